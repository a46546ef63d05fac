"""Where the table is in a grid of cells: titles, the header and the columns in use."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

import pyarrow as pa

from textcnn.data.names import LABEL_NAMES, NUMBER, TEXT_NAMES, fold, listing, name_key, suggests, tidy, unused
from textcnn.data.options import Request
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

MAX_CELLS = 30_000_000
MAX_COLUMNS = 16_384
SAMPLE_ROWS = 1000
_MAX_TITLE_ROWS = 30

Grid = Sequence[Sequence[str]]


@dataclass
class Sheet:
    """The rows of one source.

    `layout` is "header" for named columns and "bare" for numbered ones. The rest have a column "text", and all but
    "plain" a column "label": "fasttext", "label-text" and "folder".
    """

    name: str
    layout: str
    batches: Iterator[pa.RecordBatch]
    overflow: dict[str, list[str]] = field(default_factory=dict)  # Unnamed columns that a column's text runs on into.
    steady: bool = False  # Whether all batches are sure to have the same columns and types.


def used_width(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def filled_columns(rows: Grid) -> list[list[str]]:
    """Each column's cells, folded, without the blank ones."""
    columns: list[list[str]] = [[] for _ in range(min(max(map(len, rows), default=0), MAX_COLUMNS))]
    for row in rows:
        for column, cell in zip(columns, row, strict=False):
            if cell := fold(cell[:200]):
                column.append(cell)
    return columns


def singleton_share(cells: Sequence[str]) -> float:
    """The share of cells whose value occurs once: about the chance that the next value is new (Good and Turing)."""
    return sum(count == 1 for count in Counter(cells).values()) / len(cells) if cells else 1.0


def is_expected(cell: str, request: Request) -> bool:
    return len(cell) < 1000 and name_key(cell) in request.names


def is_familiar(cell: str, request: Request) -> bool:
    """Whether a cell is a name that the user gave, that the model remembers or that columns often have."""
    key = name_key(cell[:100])
    return is_expected(cell, request) or key in TEXT_NAMES or key in LABEL_NAMES


def find_header(rows: Grid, request: Request) -> int | None:
    """The index of the header row. Without evidence for one, the first row is data."""
    rows = rows[:SAMPLE_ROWS]
    widths = [width for width in map(used_width, rows) if width]
    typical = Counter(reversed(widths)).most_common(1)[0][0] if widths else 0
    guess, passed = None, False  # Once a full row is passed, taking a later header could lose data.
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        width = used_width(row)
        if not width or (width == 1 and typical > 1):
            continue
        below = filled_columns([other for other in rows[index + 1 :] if other != row]) + [[]] * min(width, MAX_COLUMNS)
        cells = [(cell.strip(), column) for cell, column in zip(row, below, strict=False) if cell.strip()]
        names = [
            cell
            for cell, column in cells
            if is_familiar(cell, request) and column.count(fold(cell)) <= len(column) / 50
        ]
        expected = any(is_expected(cell, request) for cell in names)
        data = sum(_belongs(cell, column, request) for cell, column in cells)
        in_place = not passed or (index < 8 and not used_width(rows[index - 1]))
        if names and (expected or len(names) >= data) and (in_place or len(names) > 1 or (expected and typical > 1)):
            return index
        if not passed and width > 1 and list(row) == [str(number) for number in range(width)]:  # As pandas writes.
            return index
        if width >= typical:
            if data:
                break
            if in_place and typical > 1 and _reads_as_names(cells, request):
                guess = index
            passed = True
    return guess


def report_titles(rows: Grid, name: str) -> None:
    if titles := [" ".join(row).strip() for row in rows if used_width(row)]:
        log.info("%s: skipped %s above the header.", name, listing(titles, 3))


def _belongs(cell: str, column: list[str], request: Request) -> bool:
    """Whether a cell looks like the values below it."""
    if NUMBER.fullmatch(cell):
        return not column or _is_numeric(column) or fold(cell) in column
    return fold(cell[:200]) in column or request.known_share([cell]) > 0


def _is_numeric(column: list[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in column) > 0.95 * len(column)


def _reads_as_names(cells: list[tuple[str, list[str]]], request: Request) -> bool:
    """Whether cells that have no familiar name, and do not recur below, are a header all the same."""
    if any(_is_numeric(column) for _, column in cells):
        return True
    if not all(len(cell) <= 40 and len(cell.split()) <= 3 and cell[-1] not in ".!。" for cell, _ in cells):
        # Only a survey has long names, and they are questions.
        closed = any(len(column) >= 20 and singleton_share(column) == 0 for _, column in cells)
        asked = (
            cell.endswith(("?", ":")) and not any(other.endswith("?") for other in column[:5]) for cell, column in cells
        )
        return closed and any(asked)
    if any(suggests(cell, TEXT_NAMES | LABEL_NAMES) for cell, _ in cells):
        return True
    return request.memory.layout != "bare" and any(
        (len(column) >= 10 and singleton_share(column) < 0.02) or (column and median(map(len, column)) > 2 * len(cell))
        for cell, column in cells
    )


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise TextCNNError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")


def column_names(header: Sequence[str], width: int, name: str) -> list[str]:
    """Distinct names for `width` columns; one without a name is called after its position."""
    check_width(width, name)
    cells = [*header[:width], *[""] * (width - len(header))]
    taken: set[str] = set()
    return [unused(tidy(cell) or f"column_{number}", taken) for number, cell in enumerate(cells, 1)]
