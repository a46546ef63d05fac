"""Where the table is in a grid of cells: titles, the header and the columns in use."""

import logging
from collections import Counter
from collections.abc import Sequence
from statistics import median

from textcnn.data.names import (
    LABEL_NAMES,
    NUMBER,
    SCORE_NAMES,
    TEXT_NAMES,
    fold,
    is_incidental,
    listing,
    name_key,
    suggests,
)
from textcnn.data.options import Request
from textcnn.data.sheet import MAX_COLUMNS, SAMPLE_ROWS

log = logging.getLogger(__name__)

_MAX_TITLE_ROWS = 30
_MISSING = frozenset({"n/a", "n.a.", "na", "nan", "#n/a", "null", "none", "unknown", "tbd", "-", "?"})

Grid = Sequence[Sequence[str]]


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
    if max(widths, default=0) == 1 or (
        typical == 1 and not any(_holds_names(row, request) for row in rows[:_MAX_TITLE_ROWS])
    ):
        return _header_of_one_column(rows, request)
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


def _holds_names(row: Sequence[str], request: Request) -> bool:
    return used_width(row) > 1 and any(is_familiar(cell, request) for cell in row)


def _header_of_one_column(rows: Grid, request: Request) -> int | None:
    """Any line of one column could be a text, so a header lies below other lines only if the user named it."""
    cells = [(index, row[0].strip()) for index, row in enumerate(rows[:_MAX_TITLE_ROWS]) if used_width(row)]
    named = next((index for index, cell in cells if name_key(cell[:1000]) in request.given_names), None)
    return cells[0][0] if named is None and cells and is_familiar(cells[0][1], request) else named


def report_titles(rows: Grid, name: str) -> None:
    if titles := [" ".join(row).strip() for row in rows if used_width(row)]:
        log.info("%s: skipped %s above the header.", name, listing(titles, 3))


def _belongs(cell: str, column: list[str], request: Request) -> bool:
    """Whether a cell looks like the values below it."""
    if fold(cell) in _MISSING:
        return True
    if NUMBER.fullmatch(cell):
        return not column or _is_numeric(column) or fold(cell) in column
    return fold(cell[:200]) in column or request.known_share([cell]) > 0


def _is_numeric(column: list[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in column) > 0.95 * len(column)


def _reads_as_names(cells: list[tuple[str, list[str]]], request: Request) -> bool:
    """Whether cells that have no familiar name, and do not recur below, are a header all the same."""
    above_numbers = [cell for cell, column in cells if _is_numeric(column)]
    if len(above_numbers) > 1 or any(is_incidental(c) or suggests(c, LABEL_NAMES | SCORE_NAMES) for c in above_numbers):
        return True
    if not all(len(cell) <= 40 and len(cell.split()) <= 3 and cell[-1] not in ".!。" for cell, _ in cells):
        # Only a survey has long names, and they are questions.
        closed = bool(above_numbers) or any(len(column) >= 20 and singleton_share(column) == 0 for _, column in cells)
        asked = (
            cell.endswith(("?", ":")) and not any(other.endswith("?") for other in column[:5]) for cell, column in cells
        )
        return closed and any(asked)
    if above_numbers or any(suggests(cell, TEXT_NAMES | LABEL_NAMES) for cell, _ in cells):
        return True
    return request.saved.layout != "bare" and any(
        (len(column) >= 10 and singleton_share(column) < 0.02) or (column and median(map(len, column)) > 2 * len(cell))
        for cell, column in cells
    )
