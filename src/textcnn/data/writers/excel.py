"""Excel workbooks, with each value in its own type and text always as text."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import count
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from textcnn.data.arrays import MIXED, values
from textcnn.data.cells import CellError, cell_text
from textcnn.data.writers.plan import Append, Plan, flattened, no_rows
from textcnn.errors import TextCNNError

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_SHAPES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def check_fits_excel(rows: int, columns: int = 0) -> None:
    if rows > _EXCEL_ROWS or columns > _EXCEL_COLUMNS:
        raise TextCNNError(
            f"An Excel sheet holds {_EXCEL_ROWS:,} rows below its header and {_EXCEL_COLUMNS:,} columns, and the "
            "results have more. Write a .csv or .parquet file."
        )


@contextmanager
def excel_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    import xlsxwriter

    names = tuple(flattened(no_rows(plan.schema)))
    check_fits_excel(plan.rows, len(names))
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "book.xlsx")  # Its own file, since XlsxWriter leaves it open after an error.
        book = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        styles = {kind: book.add_format({"num_format": shape}) for kind, shape in _SHAPES.items()}
        for index, kind in enumerate(plan.schema.types):  # Excel shows a date that does not fit its column as ####.
            if pa.types.is_temporal(kind) or kind == MIXED:
                sheet.set_column(index, index, 19)
        numbers = count()

        def add(rows: Iterable[tuple[Any, ...]]) -> None:
            for cells, row in zip(rows, numbers, strict=False):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell, styles)

        try:
            add([names])
            yield lambda batch: add(zip(*map(values, flattened(batch).values()), strict=True))
        finally:
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from error
        with packed.open("rb") as finished:
            shutil.copyfileobj(finished, file)


def _fits_a_date_cell(cell: Any) -> bool:
    """Excel has no time zones, nothing finer than a millisecond, and nothing before 1900 or below zero."""
    fraction = getattr(cell, "microsecond", getattr(cell, "microseconds", 0))
    early = getattr(cell, "year", 1900) < 1900 or getattr(cell, "days", 0) < 0
    return not (getattr(cell, "tzinfo", None) or fraction % 1000 or early)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, styles: dict[Any, Any]) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif (isinstance(cell, int) and abs(cell) < 10**15) or (isinstance(cell, float) and math.isfinite(cell)):
        sheet.write_number(row, column, cell)  # Excel keeps 15 digits, so longer ids are written as text.
    elif type(cell) in styles and _fits_a_date_cell(cell):
        sheet.write_datetime(row, column, cell, styles[type(cell)])
    elif isinstance(cell, CellError) and cell in _ERRORS:
        sheet.write_formula(row, column, f"={cell}", None, str(cell))
    elif text := cell_text(cell):
        if len(text) > _EXCEL_CHARACTERS:
            raise TextCNNError(
                f"Row {row:,} has a text of {len(text):,} characters, and an Excel cell holds {_EXCEL_CHARACTERS:,}. "
                "Write a .csv or .parquet file."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as markup.
            sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(row, column, text)
