"""Arrow columns from and to Python values.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which takes longer than a short prediction.
Strings are therefore built from their buffers, and constants come from `scalar`.
"""

import json
import logging
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

log = logging.getLogger(__name__)

TEXT = pa.large_string()
JSON = pa.json_(TEXT)  # For a column of nested values, or values of several types.


def strings(texts: Sequence[str]) -> pa.Array:
    try:
        encoded = [text.encode() for text in texts]
    except UnicodeEncodeError:
        log.warning("Some texts hold half of a surrogate pair, such as a cut emoji. Each half is read as U+FFFD.")
        encoded = [text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(TEXT, len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))])


@cache
def scalar(text: str) -> pa.Scalar:
    return strings([text])[0]


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def json_column(cells: Sequence[Any]) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, strings([json_text(cell) for cell in cells]))


def column_of(cells: Sequence[Any]) -> pa.Array:
    """A column that gives back the same values, whatever their types."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        return strings(cells)
    kinds.discard(type(None))
    if kinds <= {int, float} or (len(kinds) == 1 and not kinds & {list, dict}):
        try:
            return pa.array(cells, TEXT if kinds == {str} else None, from_pandas=True)
        except (pa.ArrowInvalid, OverflowError, UnicodeEncodeError):
            pass  # A number too long for 64 bits, or half a character.
    return json_column(cells)


def values(column: pa.Array) -> list[Any]:
    """The cells as Python values; NaN is a missing value."""
    if column.type == pa.float32():
        column = column.cast(TEXT).cast(pa.float64())  # 0.98, not 0.9800000190734863.
    cells = column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        cells = [cell and json.loads(cell) for cell in cells]
    return [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]


def cell_text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return json_text(cell) if isinstance(cell, list | dict | bool) else str(cell)


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings, with "" for a missing value."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column.type, pa.BaseExtensionType) or pa.types.is_nested(column.type):
        return strings([cell_text(cell) for cell in values(column)])
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(TEXT), r"\.0+($|[Z+-])", r"\1").fill_null(scalar(""))
    try:
        text = column.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Bytes that are not text.
        return strings([cell_text(cell) for cell in values(column)])
    if pa.types.is_floating(column.type):
        text = pc.if_else(pc.is_nan(column), scalar(""), text)
    return pc.coalesce(text, scalar("")) if text.null_count else text


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def joined(columns: Sequence[pa.Array], separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, scalar(separator))


def nonblank(column: pa.Array) -> pa.Array:
    """Which strings hold more than space."""
    return pc.match_substring_regex(column, r"[^\s\pZ]")


def starts_among(column: pa.Array, characters: bytes) -> pa.Array:
    """Which strings of a TEXT column begin with one of these ASCII characters. An empty one may seem to."""
    found, (_, offsets, data) = np.zeros(len(column), bool), column.buffers()
    if len(column) and data:
        starts = np.frombuffer(offsets, np.int64, len(column), 8 * column.offset)
        found = np.isin(range(256), list(characters))[np.frombuffer(data, np.uint8).take(starts, mode="clip")]
    return pa.Array.from_buffers(pa.bool_(), len(column), [None, pa.py_buffer(np.packbits(found, bitorder="little"))])


def merged_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column of any schema, in a type that holds all its values."""
    types: dict[str, list[pa.DataType]] = {}
    for schema in schemas:
        for field in schema:
            kinds = types.setdefault(field.name, [])
            if field.type not in kinds and field.type != pa.null():
                kinds.append(field.type)
    return pa.schema([(name, _common_type(kinds)) for name, kinds in types.items()])


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    if len(kinds) == 1:
        return kinds[0]
    return TEXT if all(kind in (TEXT, pa.string()) for kind in kinds) else JSON


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` with the columns of a schema from `merged_schema`."""
    if batch.schema == schema:
        return batch
    columns = []
    for field in schema:
        column = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch), field.type)
        if column.type != field.type:
            column = json_column(values(column)) if field.type == JSON else column.cast(field.type)
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, schema=schema)
