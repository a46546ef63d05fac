"""CSV and TSV. PyArrow parses each block; Python's `csv` takes the blocks whose rows differ in length."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textcnn.data.arrays import TEXT, nonblank, strings
from textcnn.data.grid import (
    SAMPLE_ROWS,
    Grid,
    Sheet,
    column_names,
    filled_columns,
    find_header,
    is_expected,
    is_familiar,
    singleton_share,
    used_width,
)
from textcnn.data.options import Request
from textcnn.data.streams import MAX_ROW_BYTES, row_too_long
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

ONE_COLUMN = "\x1f"  # A separator that texts do not hold.
_INSIDE_QUOTES = r'[^"]*+(?:""[^"]*+)*+'


@dataclass
class Dialect:
    separator: str
    spaced: bool = False  # A space follows each separator.
    quoted: bool = True

    def rows(self, block: str, most: int | None = None) -> list[tuple[int, list[str]]]:
        """Each row's cells, with the number of lines up to its end."""
        reader = csv.reader(
            io.StringIO(block, newline=""),
            delimiter=self.separator,
            skipinitialspace=self.spaced,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
        )
        limit = csv.field_size_limit(4 * MAX_ROW_BYTES)
        try:
            return [(reader.line_num, row) for row in islice(reader, most)]
        finally:
            csv.field_size_limit(limit)

    def sound(self, inside: str = _INSIDE_QUOTES) -> re.Pattern[str]:
        """Matches up to the first quote that opens a cell without closing it."""
        separator = re.escape(self.separator)
        start = rf"(?<![^{separator}\r\n])" + (rf"|(?<={separator} )" if self.spaced else "")
        return re.compile(rf'(?:[^"]*+(?:(?:{start})"{inside}"(?= *[{separator}\r\n])|(?!{start})"))*+[^"]*+')


def find_dialect(head: str, tabular: bool, request: Request) -> Dialect | None:
    """How to split the lines of `head`, or None if each line is one text. `tabular` says the name ends like .csv."""
    head = head[: head.find("\n", 100_000) + 1 or None]
    scored = [(_evidence(head, separator, tabular, request)) for separator in "\t,;|"]
    score, dialect = max(scored, key=lambda pair: pair[0])
    if score[0]:
        return dialect
    first = head.lstrip().partition("\n")[0].strip().strip('"')
    if is_expected(first, request) or (tabular and is_familiar(first, request)):
        return Dialect(ONE_COLUMN)
    return dialect if score[1] else Dialect(ONE_COLUMN) if tabular else None


def _evidence(head: str, separator: str, tabular: bool, request: Request) -> tuple[tuple[bool, bool, float], Dialect]:
    """Whether the separator reveals a header, whether it reveals a table, and how many rows agree on their length."""
    dialect = Dialect(separator)
    if separator not in head:
        return (False, False, 0), dialect
    dialect.spaced = head.count(separator + " ") == head.count(separator) and separator != "\t"
    block = next(_whole_rows([head], Dialect(separator, dialect.spaced), "", quiet=True), (0, ""))[1]
    dialect.quoted = not _is_unquoted(head, dialect, True)
    rows = [row for _, row in dialect.rows(block, 200) if used_width(row)]
    width, count = Counter(len(row) for row in reversed(rows)).most_common(1)[0] if rows else (0, 0)
    header = find_header(rows, request)
    body = rows[header or 0 :]
    share = sum(len(row) == width for row in body) / len(body) if width > 1 else 0
    prose = separator != "\t" and head.count(separator + " ") > 0.8 * head.count(separator)
    headed = (
        header is not None
        and len(rows[header]) > 1
        and any(is_familiar(cell, request) for cell in rows[header])
        and (tabular or not dialect.spaced or (count >= 3 and share > 0.9))
        and (tabular or header == 0 or share > 0.9)
    )
    has_labels = any(
        request.known_share(column) > 0.8 or (request.labelled and singleton_share(column) < 0.2 and len(column) > 2)
        for column in filled_columns(body)[:width]
    )
    expected = tabular or bool(request.options.text) or (request.memory.layout, request.memory.width) == ("bare", width)
    regular = share >= 0.7 if expected else share >= 0.95 and count >= (3 if separator == "\t" else 10)
    is_table = (share >= 0.7 and has_labels and (count >= 3 or not prose)) or (regular and not prose)
    return (headed, is_table, share), dialect


def _is_unquoted(block: str, dialect: Dialect, final: bool) -> bool:
    """Whether this is TSV written without quoting: some quote stays open on its line, yet every line is a whole row."""
    if dialect.separator != "\t" or '"' not in block:
        return False
    stop = _end(dialect.sound(r'[^"\n]*+(?:""[^"\n]*+)*+'), block)
    if stop == len(block) or (not final and block.find("\n", stop) == len(block) - 1):
        return False
    tabs = [line.count("\t") for line in block[block.rfind("\n", 0, stop) + 1 :].split("\n") if line.strip()]
    return min(tabs) == max(tabs) > 0 and (len(tabs) > 1 or final)


def _end(pattern: re.Pattern[str], text: str, start: int = 0, stop: int | None = None) -> int:
    match = pattern.match(text, start, len(text) if stop is None else stop)
    return match.end() if match else start


def _mend_quotes(block: str, dialect: Dialect, final: bool) -> tuple[str, str, int | None]:
    """Split `block` into whole, well-quoted rows and an unfinished rest. Also gives the place of the first mended cell.

    Left as it is, a quote that opens a cell and never closes it would swallow the rows below.
    """
    sound, separator = dialect.sound(), re.escape(dialect.separator)
    unfinished = re.compile(rf'"{_INSIDE_QUOTES}\Z')
    backslashed = re.compile(rf'"((?:[^"\\\n]|\\.)*+)"(?=[{separator}\r\n])')
    literal = re.compile(rf"[^{separator}\r\n]*+")
    pieces, start, first = [], 0, None
    while (stop := _end(sound, block, start)) < len(block) and (final or not unfinished.match(block, stop)):
        if match := backslashed.match(block, stop):
            cell, end = re.sub(r'\\(["\\])', r"\1", match[1]), match.end()
        else:
            end = _end(literal, block, stop)
            cell, first = block[stop:end], stop if first is None else first
        pieces += [block[start:stop], '"', cell.replace('"', '""'), '"']
        start = end
    if pieces:
        stop += sum(map(len, pieces)) - start
        block = "".join([*pieces, block[start:]])
    cut = len(block)
    while stop < cut:
        cut = block.rfind("\n", 0, stop) + 1
        stop = _end(sound, block, 0, cut)
    return block[:cut], block[cut:], first


def _whole_rows(blocks: Iterable[str], dialect: Dialect, name: str, quiet: bool = False) -> Iterator[tuple[int, str]]:
    """Regroup whole lines into whole rows, each block with the number of lines before it."""
    rest, line = "", 0
    for block in chain(blocks, [""]):
        final, block, rest = not block, rest + block, ""
        if dialect.quoted and _is_unquoted(block, dialect, final):
            dialect.quoted = False
        if dialect.quoted and '"' in block:
            block, rest, mended = _mend_quotes(block, dialect, final)
            if mended is not None and not quiet:
                where = f"{name}, line {line + block.count(chr(10), 0, mended) + 1:,}"
                log.warning("%s: a quote opens a cell but does not close it, so it is read as part of the text.", where)
                quiet = True
        if block:
            yield line, block
            line += block.count("\n")
        if len(rest) > MAX_ROW_BYTES:
            raise row_too_long(name, line + 1)


def read_delimited(lines: Iterable[str], dialect: Dialect, name: str, request: Request) -> Sheet:
    blocks = _whole_rows(lines, dialect, name)
    _, block = next(blocks, (0, ""))
    numbered = dialect.rows(block, 50 * SAMPLE_ROWS)
    rows = [row for _, row in numbered]
    header = find_header(rows, request)
    skipped = 0 if header is None else numbered[header][0]
    head, body = ([], rows) if header is None else (rows[header], rows[header + 1 :])
    spills = _spills(head, body)
    width = used_width(head) if spills else _width(head, body)
    names = column_names(head, width, name)
    block = "".join(islice(io.StringIO(block, newline=""), skipped, None)) if skipped else block
    batches = (_parse(text, line, names, dialect, spills, name) for line, text in chain([(skipped, block)], blocks))
    return Sheet(name, "bare" if header is None else "header", batches)


def _width(head: list[str], body: Grid) -> int:
    """The number of columns: those that rows normally have, less the empty ones at the end."""
    lengths = Counter(len(row) for row in body if any(row))
    usual = len(head) or (lengths.most_common(1)[0][0] if lengths else 1)
    if head and lengths and min(lengths) > len(head):
        usual = min(lengths) if len(lengths) == 1 else usual
    return max(used_width(head), min(usual, max(map(used_width, body), default=0)), 1)


def _spills(head: list[str], body: Grid) -> bool:
    """Whether cells past the last named column are the rest of its text, split at an unquoted separator."""
    width = used_width(head)
    sample = body[:SAMPLE_ROWS]
    sizes = [sum(map(len, column)) for column in filled_columns(sample)[:width]]
    return (
        width > 0
        and len(sizes) == width
        and sizes[-1] == max(sizes)
        and any(used_width(row) == width for row in sample)
    )


def _parse(block: str, line: int, names: list[str], dialect: Dialect, spills: bool, name: str) -> pa.RecordBatch:
    batch = None if dialect.spaced else _parse_regular(block, names, dialect)
    if batch is None:
        width, rows = len(names), []
        for end, row in dialect.rows(block):
            if len(row) > width and (used := used_width(row)) > width:
                if not spills:
                    raise TextCNNError(
                        f"{name}, line {line + end:,}: the row has {used} cells where {width} were expected. "
                        f"Put double quotes around a text that holds {dialect.separator!r}, and double those inside it."
                    )
                row[width - 1] = dialect.separator.join(row[width - 1 : used])
            rows.append(row if len(row) >= width else row + [""] * (width - len(row)))
        batch = pa.RecordBatch.from_arrays([strings([row[index] for row in rows]) for index in range(width)], names)
    if len(names) > 1 and not pc.all(nonblank(batch[0])).as_py():  # In a single column, a blank row is an empty text.
        batch = batch.filter(reduce(pc.or_, map(nonblank, batch.columns)))
    return batch


def _parse_regular(block: str, names: list[str], dialect: Dialect) -> pa.RecordBatch | None:
    """Parse a block in which every row has one cell for each name; None for any other."""
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quoted and '"',
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    return next(iter(table.combine_chunks().to_batches()), None)
