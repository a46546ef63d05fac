"""Excel and OpenDocument workbooks."""

import io
import logging
import re
import zipfile
import zlib
from datetime import date, datetime
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
import python_calamine
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from textcnn.data.arrays import MIXED, typed_column
from textcnn.data.cells import CellError, cell_text
from textcnn.data.detection.header import find_header, is_expected, is_familiar, report_titles
from textcnn.data.names import listing
from textcnn.data.options import Request
from textcnn.data.paths import not_found, position
from textcnn.data.sheet import MAX_CELLS, SAMPLE_ROWS, Sheet, Storage, column_names
from textcnn.data.streams import BLOCK_BYTES, FREE_EXPANSION_BYTES, check_expansion
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 1_000_000_000
_BATCH_ROWS = 20_000
_FORMULA = re.compile(
    rb'<c r="([A-Z]{1,4})(\d{1,10})"([^<>]*+)><f[^<>]*+>(?:[^<>]*+</f>)?(?:<v>([^<>]*+)</v>|<v ?/>)?</c>'
)


def read_workbook(data: bytes, name: str, request: Request) -> Sheet:
    try:
        uncomputed = _scan(data, name) if data.startswith(b"PK") else {}
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        has_merges = b"opendocument" not in data[:100]  # Calamine cannot list those of an OpenDocument file.
        sheet = book.get_sheet_by_name(_choose_sheet(book, name, request), load_merged_cells=has_merges)
        rows: list[Any] = sheet.to_python(preserve_errors=True)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise TextCNNError(f"Cannot read {name} as a workbook: {error}. If it has a password, unlock it.") from error
    grid = _grid(rows)
    header = find_header(grid, request)
    if has_merges:
        _fill_merged(rows, sheet, 0 if header is None else header + 1)
    report_titles(grid[: header or 0], name)
    head, rows = ([], rows) if header is None else (grid[header], rows[header + 1 :])
    width = len(grid[0]) if grid else 0
    while width > 1 and not (head and head[width - 1].strip()) and all(_is_blank(row[width - 1]) for row in rows):
        width -= 1
    names = column_names(head, width, name)
    if width > 1:
        rows = [row for row in rows if not all(map(_is_blank, row))]
    batch = pa.RecordBatch.from_arrays([_column([_typed(row[i]) for row in rows]) for i in range(width)], names)
    batches = (batch.slice(start, _BATCH_ROWS) for start in range(0, len(rows) or 1, _BATCH_ROWS))
    top, left = sheet.start or (0, 0)
    first_row = top + (0 if header is None else header + 1)
    places = {column - left for column, row in uncomputed.get(sheet.name, {}).items() if row >= first_row}
    if formulas := [title for place, title in enumerate(names) if place in places]:
        log.warning("%s: the results of the formulas in %s were not saved in the file.", name, listing(formulas))
    storage = Storage(".xlsx" if name.lower().endswith(".xlsx") else "")
    layout = "bare" if header is None else "header"
    return Sheet(name, layout, batches if width else iter(()), storage, uncomputed=formulas)


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet, first_row: int) -> None:
    """A cell merged down several rows, such as the label of a group, belongs to each of them."""
    top, left = sheet.start or (0, 0)
    for (start, column), (end, _) in sheet.merged_cell_ranges:
        if start - top >= first_row and 0 <= column - left < sheet.width:
            for above, row in pairwise(rows[index] for index in range(start - top, min(end - top + 1, len(rows)))):
                if row[column - left] != "" or above[column - left] == "":
                    break
                row[column - left] = above[column - left]


def _grid(rows: list[list[Any]]) -> list[list[str]]:
    return [[cell_text(getattr(cell, "value", cell)) for cell in row] for row in rows[:SAMPLE_ROWS]]


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _typed(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18:  # Excel has only floats.
        return int(cell)
    return None if cell == "" else cell


def _column(cells: list[Any]) -> pa.Array:
    kinds = set(map(type, cells))
    if python_calamine.CellError in kinds:
        cells = [CellError(cell.value) if isinstance(cell, python_calamine.CellError) else cell for cell in cells]
    if {date, datetime} <= kinds:  # Calamine gives a time of midnight as a date.
        cells = [datetime(cell.year, cell.month, cell.day) if type(cell) is date else cell for cell in cells]
    return typed_column(cells, MIXED)


def _choose_sheet(book: CalamineWorkbook, name: str, request: Request) -> str:
    """The sheet that was asked for, or else the only one that holds a table of texts."""
    if request.options.sheet is not None:
        if (index := position(request.options.sheet, book.sheet_names)) is None:
            raise not_found(request.options.sheet, book.sheet_names, name, "sheet")
        return book.sheet_names[index]
    titles = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(titles) == 1:
        return titles[0]
    scores = {}
    for title in titles:
        grid = _grid(book.get_sheet_by_name(title, load_merged_cells=False).to_python(nrows=SAMPLE_ROWS))
        header = find_header(grid, request)
        head = [] if header is None else grid[header]
        expected = any(is_expected(cell, request) for cell in head)
        scores[title] = (len(grid) > 1, expected, min(2, sum(is_familiar(cell, request) for cell in head)), bool(grid))
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        raise TextCNNError(f"{name} has the sheets {listing(book.sheet_names)}. Choose one with --sheet.")
    log.info("%s: reading the sheet %r, of %s.", name, best[0], listing(titles))
    return best[0]


def _scan(data: bytes, name: str) -> dict[str, dict[int, int]]:
    """Check each sheet's size, and give the last row of each column that has formulas without results, from 0.

    Calamine holds every cell of a sheet's rectangle in memory, and ends the process if they do not fit.
    """
    uncomputed = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_expansion(name, len(data), unpacked, FREE_EXPANSION_BYTES)
        if unpacked > MAX_UNPACKED_BYTES:
            raise TextCNNError(f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit. Save it as CSV.")
        titles, recalculates = _sheet_titles(archive)
        for member in archive.namelist():
            if "worksheets/" not in member or not member.endswith(".xml"):
                continue
            width, height, block, computed = 0, 0, b"", False
            places: dict[bool, dict[bytes, bytes]] = {False: {}, True: {}}  # Formulas with no result, and with 0.
            with archive.open(member) as file:
                while more := file.read(BLOCK_BYTES):
                    block = block[-200:] + more
                    # Cells that are only formatted, `<c .../>`, take no room.
                    cells = re.findall(rb'\sr="([A-Z]{1,4})(\d{1,10})"[^<>]*+(?<!/)>', block)
                    width = max([width, *map(_column_number, {letters for letters, _ in cells})])
                    height = max([height, *(int(row) for _, row in cells)])
                    if width * height > MAX_CELLS:
                        raise TextCNNError(
                            f"{name} has a sheet of {height:,} rows by {width:,} columns; the limit is {MAX_CELLS:,} "
                            "cells. Delete any stray cell far from the table, or save the sheet as CSV."
                        )
                    for letters, row, attributes, result in _FORMULA.findall(block) if b"><f" in block else ():
                        if result in (b"", b"0") and b't="str"' not in attributes:
                            places[bool(result)][letters] = row
                        else:
                            computed = True
            # A program that cannot calculate writes 0 for every formula, and asks Excel to calculate on opening.
            found = places[False] | (places[True] if recalculates and not computed else {})
            title = titles.get(member.rpartition("/")[2], "")
            uncomputed[title] = {_column_number(letters) - 1: int(row) - 1 for letters, row in found.items()}
    return uncomputed


def _sheet_titles(archive: zipfile.ZipFile) -> tuple[dict[str, str], bool]:
    """Each sheet's title by the name of its file, and whether the workbook asks to be calculated on opening."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except KeyError, ElementTree.ParseError:  # Not an .xlsx file, or one that Calamine will refuse.
        return {}, False
    files = {link.get("Id"): link.get("Target", "").rpartition("/")[2] for link in links}
    titles = {
        files.get(value, ""): sheet.get("name", "")
        for sheet in book.iterfind("{*}sheets/*")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return titles, any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
