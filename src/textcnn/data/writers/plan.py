"""What the writer of every format is given."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import scalar
from textcnn.data.names import fold, unused
from textcnn.data.sheet import Storage


@dataclass(frozen=True)
class Plan:
    """What a file will hold."""

    schema: pa.Schema
    storage: Storage
    own: int  # So many columns are the user's; the results follow.
    verbatim: int  # So many columns, from the first, are written without an apostrophe before formulas.
    rows: int = 0  # Known only to the formats in COUNTED.
    on_escape: Callable[[], None] = lambda: None


Append = Callable[[pa.RecordBatch], object]
Writer = Callable[[IO[bytes], Plan], AbstractContextManager[Append]]


def is_vector(kind: pa.DataType) -> bool:
    return pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type)


def flattened(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns, with one for each number of a vector."""
    columns, taken = {}, set(map(fold, batch.schema.names))
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if is_vector(column.type):
            for index in range(column.type.list_size):
                columns[unused(f"{name}_{index + 1}", taken)] = pc.list_element(column, scalar(str(index), pa.int64()))
        else:
            columns[name] = column
    return columns


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
