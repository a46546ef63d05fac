"""CSV and TSV. PyArrow parses each block; Python's `csv` takes the blocks whose rows differ in length."""

import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textcnn.data.arrays import TEXT, contiguous, nonblank, strings
from textcnn.data.grid import (
    MAX_CELLS,
    SAMPLE_ROWS,
    Grid,
    Sheet,
    check_width,
    column_names,
    filled_columns,
    find_header,
    is_expected,
    is_familiar,
    report_titles,
    singleton_share,
    used_width,
)
from textcnn.data.names import TEXT_NAMES, suggests
from textcnn.data.options import Request
from textcnn.data.quoting import Dialect, whole_rows
from textcnn.errors import TextCNNError

_ONE_COLUMN = "\x1f"  # A separator that texts do not hold.
_HEAD_CHARACTERS = 200_000


def find_dialect(head: str, tabular: bool, request: Request) -> Dialect | None:
    """How to split the lines of `head`, or None if each line is one text. `tabular` says the name ends like .csv."""
    if len(head) > _HEAD_CHARACTERS:
        head = head[:_HEAD_CHARACTERS] + "\n"
    dialects = [
        Dialect(separator, spaced=separator != "\t" and head.count(separator + " ") == head.count(separator))
        for separator in "\t,;|"
        if separator in head
    ]
    scores = [_evidence(head, replace(dialect), tabular, request) for dialect in dialects]
    headed, is_table, _ = best = max(scores, default=(False, False, 0.0))
    first = head.lstrip().partition("\n")[0].strip().strip('"')
    one_name = is_expected(first, request) or (tabular and is_familiar(first, request))
    if headed or (is_table and not one_name):
        return dialects[scores.index(best)]
    return Dialect(_ONE_COLUMN) if tabular or one_name else None


def _evidence(head: str, dialect: Dialect, tabular: bool, request: Request) -> tuple[bool, bool, float]:
    """Whether the dialect reveals a header, whether it reveals a table, and the share of rows of the usual length."""
    separator = dialect.separator
    _, block = next(whole_rows([head], dialect, "", quiet=True), (0, ""))
    rows = [row for _, row in dialect.rows(block, 200) if used_width(row)]
    header = find_header(rows, request)
    body = rows[header or 0 :]
    width, count = Counter(map(len, reversed(body))).most_common(1)[0] if body else (0, 0)
    share = count / len(body) if width > 1 else 0
    prose = separator != "\t" and head.count(separator + " ") > 0.8 * head.count(separator)

    names = [] if header is None else rows[header]
    tight = not any(name.startswith(" ") for name in names) and not dialect.spaced
    headed = len(names) > 1 and any(is_familiar(name, request) for name in names)
    headed &= tabular or (tight and (header == 0 or share > 0.9)) or (count >= 3 and share > 0.9)

    has_labels = any(
        request.known_share(column) > 0.8 or (request.labelled and len(column) > 2 and singleton_share(column) < 0.2)
        for column in filled_columns(body)[:width]
    )
    as_trained = (separator, "bare", width) == ("\t", request.memory.layout, request.memory.width)
    if prose:
        is_table = tabular and (has_labels or header is not None) and count >= 3
    elif tabular or has_labels or as_trained or request.options.text:
        is_table = True
    else:
        is_table = share >= 0.95 and count >= (3 if separator == "\t" else 10)
    return headed, is_table and share >= 0.7, share


def read_delimited(lines: Iterable[str], dialect: Dialect, name: str, request: Request) -> Sheet:
    blocks = whole_rows(lines, dialect, name)
    _, block = next(blocks, (0, ""))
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
    filled = max(map(used_width, body), default=0)
    width = max(named, min(filled, len(head) if spills else max(cells, len(head))), 1)
    names = column_names(head, width, name)
    parser = _Parser(name, dialect, names, max(cells, width), spills)
    batches = (parser.parse(text, line) for line, text in chain([(skipped, block)], blocks))
    rare = 20 * sum(used_width(row) > named for row in body) < len(body)
    overflow = {names[named - 1]: names[named:]} if spills and rare else {}
    return Sheet(name, "bare" if header is None else "header", batches, overflow, steady=True)


def _ends_in_text(head: list[str], body: Grid) -> bool:
    """Whether the last named column is the text, so that cells past it are its rest, split at an unquoted separator."""
    width = used_width(head)
    sizes = [sum(map(len, column)) for column in filled_columns(body[:SAMPLE_ROWS])[:width]]
    return width > 0 and (sizes[-1] == max(sizes) if len(sizes) == width else suggests(head[width - 1], TEXT_NAMES))


@dataclass(frozen=True)
class _Parser:
    name: str
    dialect: Dialect
    columns: list[str]
    cells: int  # In a regular row, with any empty columns at its end.
    spills: bool

    def parse(self, block: str, line: int) -> pa.RecordBatch:
        batch = pa.RecordBatch.from_arrays(self._regular(block) or self._ragged(block, line), self.columns)
        if batch.num_columns > 1 and not pc.all(nonblank(batch[0])).as_py():  # Alone, a blank cell is an empty text.
            batch = batch.filter(reduce(pc.or_, map(nonblank, batch.columns)))
        return batch

    def _regular(self, block: str) -> list[pa.Array] | None:
        """The columns of a block whose rows all have the usual length; None for any other block."""
        if self.dialect.spaced:
            return None
        data, width = block.encode(), len(self.columns)
        names = [str(number) for number in range(self.cells)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    quote_char=self.dialect.quoted and '"',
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
        for end, row in rows:
            if len(row) > width and (used := used_width(row)) > width:
                if not self.spills:
                    raise TextCNNError(
                        f"{self.name}, line {line + end:,}: the row has {used:,} cells where {width} were expected. "
                        f"Put double quotes around a text that holds {separator!r}, and double those inside it."
                    )
                row[width - 1] = separator.join(row[width - 1 : used])
        return [strings([row[index] if index < len(row) else "" for _, row in rows]) for index in range(width)]
