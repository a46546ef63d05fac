"""CSV and TSV, in which no text runs as a spreadsheet's formula."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from textcnn.data.arrays import as_text, starts_among, strings
from textcnn.data.writers.plan import Append, Plan, flattened, no_rows

_FORMULA = r"^(?:[\t\r]|\s*[=+@-])"
_NO_FORMULA = r"^\s*[+-]?(?:\d*[.,]?\d+(?:[eE][+-]?\d+)?|\d+:\d\d:[\d.]+)?$"  # A signed number or duration, or a sign.


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run. If there is none, `texts` itself."""
    doubtful = starts_among(texts, b"=+@- \t\n\f\r")  # A tenth of the time that searching every text takes.
    some = texts.filter(doubtful)
    risky = pc.and_not(pc.match_substring_regex(some, _FORMULA), pc.match_substring_regex(some, _NO_FORMULA))
    if not risky.true_count:
        return texts
    return pc.replace_with_mask(texts, doubtful, pc.if_else(risky, pc.utf8_replace_slice(some, 0, 0, "'"), some))


def header_line(plan: Plan) -> bytes:
    names, original = list(flattened(no_rows(plan.schema))), plan.storage.header
    if original is not None and not original:
        return b""
    return _lines([strings([name]) for name in [*(original or ()), *names[len(original or ()) :]]], plan)


def body_lines(batch: pa.RecordBatch, plan: Plan) -> bytes:
    return _lines(list(flattened(batch).values()), plan)


def _lines(columns: list[pa.Array], plan: Plan) -> bytes:
    def cells(column: pa.Array, verbatim: bool) -> pa.Array:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column
        if pa.types.is_dictionary(column.type):
            return cells(column.dictionary, verbatim).take(column.indices)
        texts = as_text(column)
        if not verbatim and (escaped := escape_formulas(texts)) is not texts:
            plan.on_escape()
            return escaped
        return texts

    def written(quoting: str) -> bytes:
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=plan.storage.separator, quoting_style=quoting
        )
        pyarrow.csv.write_csv(table, sink, options)
        return sink.getvalue().to_pybytes()

    table = pa.table(
        [cells(column, index < plan.verbatim) for index, column in enumerate(columns)], [""] * len(columns)
    )
    try:
        return written("none")
    except pa.ArrowInvalid:  # Some cell needs quotes, and PyArrow then quotes every string.
        return written("needed")


@contextmanager
def delimited_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    if plan.storage.byte_order_mark:  # Without it, Excel assumes a legacy encoding.
        file.write(codecs.BOM_UTF8)
    file.write(header_line(plan))
    yield lambda batch: file.write(body_lines(batch, plan))
