"""CSV and TSV. PyArrow parses each block; Python's `csv` takes the blocks whose rows differ in length."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textcnn.data.arrays import TEXT, contiguous, nonblank, strings
from textcnn.data.detection.dialects import ONE_COLUMN
from textcnn.data.detection.header import Grid, filled_columns, find_header, report_titles, used_width
from textcnn.data.names import NUMBER, TEXT_NAMES, suggests
from textcnn.data.options import BadRow, Request
from textcnn.data.quoting import Dialect, whole_rows
from textcnn.data.sheet import MAX_CELLS, SAMPLE_ROWS, Sheet, Storage, check_width, column_names
from textcnn.data.streams import is_escaped, undecodable
from textcnn.errors import TextCNNError
from textcnn.text.strings import utf8_of

log = logging.getLogger(__name__)


def read_delimited(lines: Iterable[str], dialect: Dialect, name: str, request: Request) -> Sheet:
    blocks = whole_rows(lines, dialect, name)
    first_lines, block = next(blocks, (range(0), ""))
    numbered = dialect.rows(block, 50 * SAMPLE_ROWS)
    rows = [row for _, row in numbered]
    check_width(len(rows[0]) if rows else 0, name)
    header = find_header(rows, request)
    report_titles(rows[: header or 0], name)
    head, body = ([], rows) if header is None else (rows[header], rows[header + 1 :])
    skipped = 0 if header is None else numbered[header][0]
    block = "".join(islice(io.StringIO(block, newline=""), skipped, None))

    lengths = Counter(len(row) for row in body if any(row))
    cells = lengths.most_common(1)[0][0] if lengths and (not head or len(lengths) == 1) else len(head)
    if head and cells == len(head) + 1 and all(row[0] == str(number) for number, row in enumerate(body[:3], 1) if row):
        head = ["", *head]  # R gives its row numbers no cell in the header.
    named, spills = used_width(head), _ends_in_text(head, body)
    widths = Counter(map(used_width, body))
    filled = max(widths, default=0)
    width = max(named, min(filled, len(head) if spills else max(cells, len(head))), 1)
    names = column_names(head, width, name)
    parser = _Parser(name, dialect, names, max(cells, width), spills, request)
    batches = (parser.parse(text, numbers) for numbers, text in chain([(first_lines[skipped:], block)], blocks))
    rare = 20 * sum(count for used, count in widths.items() if used > named) < len(body)
    overflow = {names[named - 1]: names[named:]} if spills and rare else {}
    separator = dialect.separator.replace(ONE_COLUMN, "\t" if ".tsv" in name.lower() else ",")
    storage = Storage(".csv", separator=separator, header=head and [*head, *[""] * width][:width])
    return Sheet(name, "bare" if header is None else "header", batches, storage, True, overflow)


def _ends_in_text(head: list[str], body: Grid) -> bool:
    """Whether the last named column is the text, so that cells past it are its rest, split at an unquoted separator."""
    width = used_width(head)
    sizes = [sum(map(len, column)) for column in filled_columns(body[:SAMPLE_ROWS])[:width]]
    return width > 0 and (sizes[-1] == max(sizes) if len(sizes) == width else suggests(head[width - 1], TEXT_NAMES))


@dataclass
class _Parser:
    name: str
    dialect: Dialect
    columns: list[str]
    cells: int  # In a regular row, with any empty columns at its end.
    spills: bool
    request: Request
    merges: int = 0  # Reported so far.
    patterns: list[str] | None = None  # For the values of the first column, and of the last.

    def parse(self, block: str, lines: range) -> pa.RecordBatch:
        batch = pa.RecordBatch.from_arrays(self._regular(block) or self._ragged(block, lines.start), self.columns)
        if 0 < len(batch) < len(lines) and self.dialect.quote and self.merges < 5:
            self._report_merged_rows(batch, block, lines.start)
        if batch.num_columns > 1 and not pc.all(nonblank(batch[0])).as_py():  # Alone, a blank cell is an empty text.
            batch = batch.filter(reduce(pc.or_, map(nonblank, batch.columns)))
        return batch

    def _regular(self, block: str) -> list[pa.Array] | None:
        """The columns of a block whose rows all have the usual length; None for any other block."""
        if self.dialect.spaced or (self.request.on_bad_row and is_escaped(block)):
            return None
        data, width = block.encode(), len(self.columns)
        names = [str(number) for number in range(self.cells)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    quote_char=self.dialect.quote or False,
                    newlines_in_values=True,
                    ignore_empty_lines=width > 1,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
            )
        except pa.ArrowInvalid:
            return None
        columns = [contiguous(column) for column in table.columns]
        return None if any(nonblank(column).true_count for column in columns[width:]) else columns[:width]

    def _ragged(self, block: str, line: int) -> list[pa.Array]:
        width, separator = len(self.columns), self.dialect.separator
        rows = [(end, row) for end, row in self.dialect.rows(block) if row or width == 1]
        if width * len(rows) > MAX_CELLS:
            raise TextCNNError(f"{self.name} has {width:,} columns, but most of its rows have far fewer cells.")
        kept, start, lines = [], 0, block.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        undecoded = bool(self.request.on_bad_row) and is_escaped(block)
        for end, row in rows:
            reason = undecodable("text") if undecoded and is_escaped("".join(row)) else ""
            if len(row) > width and (used := used_width(row)) > width:
                if self.spills:
                    row[width - 1] = separator.join(row[width - 1 : used])
                else:
                    reason = (
                        f"the row has {used:,} cells where {width} were expected. "
                        f"Put double quotes around a text that holds {separator!r}, and double those inside it."
                    )
            if reason:
                self.request.reject(
                    BadRow(self.name, f"line {line + end:,}", reason, "\n".join(lines[start:end]).lstrip("\n"))
                )
            else:
                kept.append(row)
            start = end
        return [strings([row[index] if index < len(row) else "" for row in kept]) for index in range(width)]

    def _report_merged_rows(self, batch: pa.RecordBatch, block: str, line: int) -> None:
        """Two stray quotes make one valid cell of all the rows between them.

        Such a cell has a line that starts as the rows start, or ends as they end.
        """
        edge, width = re.escape(self.dialect.separator), batch.num_columns
        first, last = self.patterns = self.patterns or [_values_pattern(batch[index]) for index in (0, -1)]
        for index, column in enumerate(batch.columns):
            signs = [rf"\n(?:{first}){edge}[^\s\d]"] if first and index > 0 else []
            signs += [rf"{edge}(?:{last})\r?\n"] if last and index < width - 1 else []
            signs = [sign for sign in (signs if width > 1 else [r"\n"]) if _occurs(sign, column)]
            if not signs:
                continue
            for cell in column.filter(pc.match_substring_regex(column, "|".join(signs)))[: 5 - self.merges].to_pylist():
                opening = self.dialect.quote + re.split(r"[\r\n\"']", cell)[0]
                log.warning(
                    "%s, line %s: a quoted cell runs over %d lines, which are read as one row. If they are rows of "
                    "their own, remove the quote that opens the cell.",
                    self.name, f"{line + block.count(chr(10), 0, block.find(opening)) + 1:,}", cell.count("\n") + 1,
                )  # fmt: skip
                self.merges += 1 if width > 1 else 5
                if width == 1:  # Here every text of several lines looks the same, so one notice serves.
                    return


def _occurs(pattern: str, column: pa.Array) -> bool:
    """Searches all the cells as one string, which is several times as fast."""
    ends = np.ascontiguousarray(utf8_of(column)[1][[0, -1]])
    whole = pa.Array.from_buffers(TEXT, 1, [None, pa.py_buffer(ends), column.buffers()[2]])
    return bool(pc.match_substring_regex(whole, pattern).true_count)


def _values_pattern(column: pa.Array) -> str:
    """What matches the values of a column of numbers, ids or classes. Empty for a column of texts."""
    cells = [cell for cell in pc.unique(column[:SAMPLE_ROWS]).to_pylist() if cell]
    if cells and all(map(NUMBER.fullmatch, cells)):
        return r"[-+]?\d[\d.:/ -]*"
    if not cells or max(map(len, cells)) > 60 or any("\n" in cell for cell in cells):
        return ""
    shapes = dict.fromkeys(re.sub(r"\d+", r"\\d+", re.sub(r"([!-/:-@[-^`{-~])", r"\\\1", cell)) for cell in cells)
    return "|".join(shapes) if len(shapes) <= 200 else ""
