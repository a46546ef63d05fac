"""The formats that results can be written in."""

import codecs
import datetime
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textcnn.data.arrays import as_text, cell_text, json_text, scalar, starts_among, strings, values
from textcnn.data.names import fold, unused
from textcnn.errors import TextCNNError

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_HARMLESS = r"^\s*[+-]?(?:\d*[.,]?\d+(?:[eE][+-]?\d+)?)?$"  # A signed number, or a sign alone.


@dataclass(frozen=True)
class Plan:
    """What a file will hold."""

    schema: pa.Schema
    verbatim: bool
    rows: int = 0  # Known only to the formats in COUNTED.


Append = Callable[[pa.RecordBatch], object]
Writer = Callable[[IO[bytes], Plan], AbstractContextManager[Append]]


def _is_vector(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type)


def _flat(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns, with one for each number of a vector."""
    columns, taken = {}, set(map(fold, batch.schema.names))
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if _is_vector(column.type):
            for index in range(column.type.list_size):
                number = pc.list_element(column, scalar(str(index)).cast(pa.int64()))
                columns[unused(f"{name}_{index + 1}", taken)] = number
        else:
            columns[name] = column
    return columns


def _escaped(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    doubtful = starts_among(texts, b"=+@- \t\n\f\r")  # A tenth of the time that searching every text takes.
    some = texts.filter(doubtful)
    risky = pc.and_not(pc.match_substring_regex(some, _FORMULA), pc.match_substring_regex(some, _HARMLESS))
    if not risky.true_count:
        return texts
    return pc.replace_with_mask(texts, doubtful, pc.if_else(risky, pc.utf8_replace_slice(some, 0, 0, "'"), some))


def delimited(batch: pa.RecordBatch, separator: str, header: bool, verbatim: bool) -> bytes:
    """The batch as lines of CSV or TSV."""

    def cells(column: pa.Array) -> pa.Array:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column
        if pa.types.is_dictionary(column.type):
            return cells(column.dictionary).take(column.indices)
        return as_text(column) if verbatim else _escaped(as_text(column))

    def lines(columns: list[pa.Array]) -> bytes:
        table = pa.table([cells(column) for column in columns], [""] * len(columns))
        try:
            return _csv(table, separator, "none")
        except pa.ArrowInvalid:  # Some cell needs quotes, and PyArrow then quotes every string.
            return _csv(table, separator, "needed")

    columns = _flat(batch)
    return (lines([strings([name]) for name in columns]) if header else b"") + lines(list(columns.values()))


def _csv(table: pa.Table, separator: str, quoting: str) -> bytes:
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    pyarrow.csv.write_csv(table, sink, options)
    return sink.getvalue().to_pybytes()


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


@contextmanager
def _delimited_file(separator: str, file: IO[bytes], plan: Plan) -> Iterator[Append]:
    file.write(codecs.BOM_UTF8)  # Without the mark, Excel assumes a legacy encoding.
    file.write(delimited(_no_rows(plan.schema), separator, True, plan.verbatim))
    yield lambda batch: file.write(delimited(batch, separator, False, plan.verbatim))


def _json_rows(batch: pa.RecordBatch) -> Iterator[bytes]:
    names = batch.schema.names
    for row in zip(*map(values, batch.columns), strict=True):
        yield json_text(dict(zip(names, row, strict=True))).encode()


@contextmanager
def _json_lines_file(file: IO[bytes], _: Plan) -> Iterator[Append]:
    yield lambda batch: file.writelines(row + b"\n" for row in _json_rows(batch))


@contextmanager
def _json_file(file: IO[bytes], _: Plan) -> Iterator[Append]:
    separators = chain([b"\n"], repeat(b",\n"))
    file.write(b"[")
    yield lambda batch: file.writelines(next(separators) + row for row in _json_rows(batch))
    file.write(b"\n]\n")


@contextmanager
def _parquet_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    import pyarrow.parquet as pq

    # The limit stops the search for repeats among texts early, and leaves room for labels.
    with pq.ParquetWriter(file, plan.schema, dictionary_pagesize_limit=1 << 16) as writer:
        yield writer.write_batch


@contextmanager
def _matrix_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    if len(plan.schema) and not _is_vector(plan.schema.types[-1]):
        raise TextCNNError("A .npy file holds only embeddings. Write predictions as .csv, .xlsx or .parquet.")
    shape = plan.rows, plan.schema.types[-1].list_size if len(plan.schema) else 0
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    yield lambda batch: len(batch) and file.write(np.from_dlpack(batch.columns[-1].flatten().cast(pa.float32())).data)


def check_fits_excel(rows: int, columns: int = 0) -> None:
    if rows > _EXCEL_ROWS or columns > _EXCEL_COLUMNS:
        raise TextCNNError(
            f"An Excel sheet holds {_EXCEL_ROWS:,} rows below its header and {_EXCEL_COLUMNS:,} columns, and the "
            "results have more. Write a .csv or .parquet file."
        )


@contextmanager
def _excel_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    import xlsxwriter

    names = tuple(_flat(_no_rows(plan.schema)))
    check_fits_excel(plan.rows, len(names))
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "book.xlsx")  # Its own file, since XlsxWriter leaves it open after an error.
        book = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        shapes = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.time: "hh:mm:ss"}
        styles = {kind: book.add_format({"num_format": shape}) for kind, shape in shapes.items()}
        numbers = count()

        def add(rows: Iterable[tuple[Any, ...]]) -> None:
            for cells, row in zip(rows, numbers, strict=False):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell, styles)

        try:
            add([names])
            yield lambda batch: add(zip(*map(values, _flat(batch).values()), strict=True))
        finally:
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from error
        with packed.open("rb") as finished:
            shutil.copyfileobj(finished, file)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, styles: dict[Any, Any]) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif (isinstance(cell, int) and abs(cell) < 10**15) or (isinstance(cell, float) and math.isfinite(cell)):
        sheet.write_number(row, column, cell)  # Excel keeps 15 digits, so longer ids are written as text.
    elif type(cell) in styles and not getattr(cell, "tzinfo", None) and getattr(cell, "year", 1900) >= 1900:
        sheet.write_datetime(row, column, cell, styles[type(cell)])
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


COUNTED = (".xlsx", ".npy")
FORMATS: dict[str, Writer] = {
    ".csv": partial(_delimited_file, ","),
    ".tsv": partial(_delimited_file, "\t"),
    ".txt": partial(_delimited_file, "\t"),
    ".xlsx": _excel_file,
    ".jsonl": _json_lines_file,
    ".ndjson": _json_lines_file,
    ".json": _json_file,
    ".parquet": _parquet_file,
    ".npy": _matrix_file,
}
