"""Arrow columns from and to Python values, and as text.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which takes longer than a short prediction.
Strings and numbers are therefore built from their buffers, and constants come from `scalar`.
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

from textcnn.data.cells import CellError, cell_text, json_text, kind_of, parse_cell

log = logging.getLogger(__name__)

TEXT = pa.large_string()
JSON = pa.json_(TEXT)  # For a column of nested values, or of JSON values of several types.
MIXED = pa.struct([("textcnn.kind", TEXT), ("text", TEXT)])  # For a spreadsheet's column of several types.


def strings(texts: Sequence[str]) -> pa.Array:
    try:
        encoded = [text.encode() for text in texts]
    except UnicodeEncodeError:
        log.warning("Some texts hold half of a surrogate pair, such as a cut emoji. Each half is read as U+FFFD.")
        encoded = [text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(TEXT, len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))])


def from_numpy(numbers: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans, with a missing value wherever `present` is false."""
    valid = None if present is None or present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else np.ascontiguousarray(numbers)
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [valid, pa.py_buffer(data)])


def flags(column: pa.Array) -> np.ndarray:
    """A column of booleans, with False for a missing value."""
    if not len(column):
        return np.zeros(0, bool)
    return (
        np.from_dlpack(pc.and_kleene(column, column.is_valid()).cast(pa.uint8()).fill_null(scalar("0", pa.uint8()))) > 0
    )


@cache
def scalar(text: str, kind: pa.DataType = TEXT) -> pa.Scalar:
    return strings([text]).cast(kind)[0]


def json_column(cells: Sequence[Any]) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, strings([json_text(cell) for cell in cells]))


def mixed_column(cells: Sequence[Any]) -> pa.Array:
    parts = [strings([function(cell) for cell in cells]) for function in (kind_of, cell_text)]
    return pa.StructArray.from_arrays(parts, fields=list(MIXED))


def typed_column(cells: Sequence[Any], otherwise: pa.DataType = JSON) -> pa.Array:
    """A column that gives back the same values. Those that share no type go in a JSON or a MIXED column."""
    kinds = set(map(type, cells))
    if kinds == {str}:
        return strings(cells)
    kinds.discard(type(None))
    if kinds <= {int, float} or (len(kinds) == 1 and not kinds & {list, dict, CellError}):
        try:
            return pa.array(cells, TEXT if kinds == {str} else None, from_pandas=True)
        except pa.ArrowInvalid, OverflowError, UnicodeEncodeError:
            pass  # A number too long for 64 bits, or half a character.
    return mixed_column(cells) if otherwise == MIXED else json_column(cells)


def values(column: pa.Array) -> list[Any]:
    """The cells as Python values. NaN is a missing value, and times finer than Python's microseconds are text."""
    if column.type == MIXED:
        return list(map(parse_cell, *(part.to_pylist() for part in column.flatten()), strict=True))
    if column.type == pa.float32():
        column = column.cast(TEXT).cast(pa.float64())  # 0.98, not 0.9800000190734863.
    if (coarse := _without_nanoseconds(column.type, False)) != column.type:
        try:
            column = column.cast(coarse)
        except pa.ArrowInvalid:
            nested = pa.types.is_nested(column.type)
            column = column.cast(_without_nanoseconds(column.type, True)) if nested else _time_text(column)
    cells = column.to_pylist(maps_as_pydicts="lossy")
    if isinstance(column.type, pa.JsonType):
        return [cell and json.loads(cell) for cell in cells]
    if not pa.types.is_floating(getattr(column.type, "value_type", column.type)):
        return cells
    return [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]


def _without_nanoseconds(kind: pa.DataType, as_strings: bool) -> pa.DataType:
    """`kind` with microseconds, or strings, wherever it has nanoseconds."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_without_nanoseconds(field.type, as_strings))

    if getattr(kind, "unit", None) == "ns":
        if as_strings:
            return TEXT
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    return pa.large_list(inner(kind.value_field)) if hasattr(kind, "value_field") else kind


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings, with "" for a missing value."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == MIXED:
        column = column.flatten()[1]
    if isinstance(column.type, pa.BaseExtensionType) or pa.types.is_nested(column.type):
        return strings([cell_text(cell) for cell in values(column)])
    try:
        text = _time_text(column) if pa.types.is_temporal(column.type) else column.cast(TEXT)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # Bytes that are not text.
        return strings([cell_text(cell) for cell in values(column)])
    if pa.types.is_floating(column.type):
        text = pc.if_else(pc.is_nan(column), scalar(""), text)
    return pc.coalesce(text, scalar("")) if text.null_count else text


def _time_text(column: pa.Array) -> pa.Array:
    """Dates, times and durations, without a fraction of a second that is zero. A duration reads `30:05:00`."""
    if pa.types.is_duration(column.type):
        ticks = np.from_dlpack(column.cast(pa.int64()).fill_null(scalar("0", pa.int64())))
        digits = {"s": 0, "ms": 3, "us": 6, "ns": 9}[column.type.unit]
        hours, rest = np.divmod(np.abs(ticks), 3600 * 10**digits)
        clock = from_numpy(rest * 10 ** (9 - digits), flags(column.is_valid())).cast(pa.time64("ns")).cast(TEXT)
        sign = pc.if_else(from_numpy(ticks < 0), scalar("-"), scalar(""))
        text = joined([sign, from_numpy(hours).cast(TEXT), pc.utf8_slice_codeunits(clock, 2)], "")
    else:
        text = column.cast(TEXT)
    return pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")


def without_errors(column: pa.Array) -> pa.Array:
    """A spreadsheet's `#N/A` is no text and no label."""
    if column.type != MIXED:
        return column
    kinds, texts = column.flatten()
    return pc.if_else(pc.equal(kinds, scalar("error")), scalar(""), texts)


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def joined(columns: Sequence[pa.Array | pa.Scalar], separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, scalar(separator))


def joined_lines(columns: Sequence[pa.Array]) -> pa.Array:
    """Several text columns as one, a line for each. Files and frames must agree on this, as one model reads both."""
    return columns[0] if len(columns) == 1 else pc.utf8_trim(joined(columns, "\n"), "\n")


def nonblank(column: pa.Array) -> pa.Array:
    """Which strings hold more than space."""
    return pc.match_substring_regex(column, r"[^\s\pZ]")


def starts_among(column: pa.Array, characters: bytes) -> pa.Array:
    """Which strings of a TEXT column begin with one of these ASCII characters. An empty one may seem to."""
    found, (_, offsets, data) = np.zeros(len(column), bool), column.buffers()
    if len(column) and data:
        starts = np.frombuffer(offsets, np.int64, len(column), 8 * column.offset)
        found = np.isin(range(256), list(characters))[np.frombuffer(data, np.uint8).take(starts, mode="clip")]
    return from_numpy(found)


def merged_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column of any schema, in a type that holds all its values."""
    if len(schemas) == 1:
        return schemas[0]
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
    if all(kind in (TEXT, pa.string()) for kind in kinds):
        return TEXT
    return MIXED if any(kind == MIXED or pa.types.is_temporal(kind) for kind in kinds) else JSON


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` with the columns of a schema from `merged_schema`."""
    if batch.schema == schema:
        return batch
    columns = []
    for field in schema:
        column = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch), field.type)
        if column.type != field.type and field.type in (JSON, MIXED):
            column = (json_column if field.type == JSON else mixed_column)(values(column))
        columns.append(column if column.type == field.type else column.cast(field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    schema = merged_schema([batch.schema for batch in batches])
    return batches[0] if len(batches) == 1 else pa.concat_batches([conformed(batch, schema) for batch in batches])
