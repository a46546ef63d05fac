"""Find a column by its name or position, and a field of nested records by its path, such as `messages.1.content`."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import MIXED, TEXT, typed_column, values
from textcnn.data.names import LABEL_NAMES, SCORE_NAMES, fold, listing, name_key, suggests
from textcnn.data.sheet import RECORD, SAMPLE_ROWS
from textcnn.errors import TextCNNError

_INDEX = re.compile(r"-?\d{1,9}")
_ITEMS_SEARCHED, _FIELDS_SEARCHED = 4, 100  # Of each list of records, and of each column. Any other can be named.


def find(wanted: str, names: Sequence[str]) -> int | None:
    for key in (str, fold, name_key):
        if key(wanted) in (keys := [key(name) for name in names]):
            return keys.index(key(wanted))
    return None


def position(wanted: str, names: Sequence[str]) -> int | None:
    """The index of a column or sheet, given as a name in any case or a position from 1."""
    if (index := find(wanted, names)) is None and re.fullmatch(r"\d{1,9}", wanted) and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    return index


def not_found(wanted: str, names: list[str], source: str, kind: str = "column") -> TextCNNError:
    return TextCNNError(
        f"{source} has no {kind} {wanted!r}. It has {listing(names, 30)}; give a name, or a position from 1."
    )


def resolve(wanted: str, batch: pa.RecordBatch, source: str) -> str:
    """The name or path of the column that an option asks for."""
    names = own_names(batch)
    if (index := position(wanted, names)) is not None:
        return names[index]
    if select(batch, wanted) is None:
        raise not_found(wanted, field_names(batch), source)
    return wanted


def own_names(batch: pa.RecordBatch) -> list[str]:
    return [name for name in batch.schema.names if name != RECORD]


def field_names(batch: pa.RecordBatch) -> list[str]:
    """The columns, each nested one as the paths to its values."""
    return [path for name in own_names(batch) for path, _ in fields(name, sample(batch[name]))]


def select(batch: pa.RecordBatch, path: str) -> pa.Array | None:
    """The column of this name, or else the values at this path. None if no row has one."""
    names = batch.schema.names
    if (index := find(path, names)) is not None:
        return batch[index]
    for dot in re.finditer(r"\.", path):
        if (index := find(path[: dot.start()], names)) is not None:
            column = descend(batch[index], path[dot.end() :].split("."))
            if column.null_count < len(column):
                return column
    return None


def descend(column: pa.Array, steps: list[str]) -> pa.Array:
    while steps:
        if pa.types.is_struct(column.type) and column.type.get_field_index(steps[0]) >= 0:
            column = pc.struct_field(column, [column.type.get_field_index(steps[0])])
        else:
            return typed_column([_follow(cell, steps) for cell in values(column)])
        steps = steps[1:]
    return column


def _follow(value: Any, steps: list[str]) -> Any:
    if not steps:
        return value
    if isinstance(value, str) and value.startswith(("{", "[")):  # JSON in a cell of a spreadsheet.
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            return None
    if isinstance(value, list) and steps[0] == "*":  # Every item's value, in one flat list.
        found = [_follow(item, steps[1:]) for item in value]
        return [each for item in found if item is not None for each in (item if isinstance(item, list) else [item])]
    if isinstance(value, list) and _INDEX.fullmatch(steps[0]) and -len(value) <= int(steps[0]) < len(value):
        return _follow(value[int(steps[0])], steps[1:])
    if isinstance(value, dict):
        for count in range(1, len(steps) + 1):  # A key may hold dots itself.
            if (key := ".".join(steps[:count])) in value:
                return _follow(value[key], steps[count:])
        return next((_follow(value[key], steps[1:]) for key in value if fold(str(key)) == fold(steps[0])), None)
    return None


def sample(column: pa.Array) -> pa.Array:
    """Runs of cells from all over the column, because files are often sorted by label."""
    if len(column) <= SAMPLE_ROWS:
        return column
    runs = [column.slice(start, SAMPLE_ROWS // 20) for start in range(0, len(column), len(column) // 20)]
    return pa.concat_arrays(runs)


def is_nested(column: pa.Array) -> bool:
    return isinstance(column.type, pa.JsonType) or (pa.types.is_nested(column.type) and column.type != MIXED)


def fields(name: str, column: pa.Array) -> list[tuple[str, pa.Array]]:
    """The column itself or, if it holds records, each of their fields by its path."""
    found = list(islice(_leaves(name, values(column)), _FIELDS_SEARCHED)) if is_nested(column) else []
    return [(path, typed_column(cells)) for path, cells in found] or [
        (name, column if len(column) else pa.nulls(0, TEXT))
    ]


def _leaves(path: str, cells: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    objects = [cell for cell in cells if isinstance(cell, dict)]
    lists = [cell for cell in cells if isinstance(cell, list) and cell and isinstance(cell[0], dict)]
    keys = [*dict.fromkeys(chain.from_iterable(objects)), *range(min(max(map(len, lists), default=0), _ITEMS_SEARCHED))]
    if (
        len(keys) > 1
        and are_weights(objects)
        and not any(suggests(str(key), LABEL_NAMES | SCORE_NAMES) for key in keys)
    ):
        keys = []  # The keys are classes, not fields.
    if not keys or any(isinstance(cell, str) for cell in cells):
        yield path, cells
    for key in map(str, keys):
        yield from _leaves(f"{path}.{key}", [None if isinstance(cell, str) else _follow(cell, [key]) for cell in cells])


def are_weights(objects: list[dict[str, Any]]) -> bool:
    """Whether objects map names to 0 or 1, or to probabilities."""
    weights = [weight for each in objects for weight in each.values() if weight is not None]
    return bool(weights) and all(isinstance(weight, int | float) and 0 <= weight <= 1 for weight in weights)
