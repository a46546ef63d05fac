"""What each row's label columns hold, whatever way it was written: a label, a list of labels, or a weight a class."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.data.arrays import TEXT, as_text, without_errors
from textcnn.data.cells import cell_text
from textcnn.data.names import fold, label_key, whole
from textcnn.data.options import Request
from textcnn.data.paths import are_weights, is_nested
from textcnn.errors import TextCNNError


@dataclass(frozen=True, slots=True)
class MatrixRow:
    """0 or 1 for each class, or its probability."""

    names: tuple[str, ...]
    values: tuple[float, ...]


Cell = str | tuple[str, ...] | MatrixRow  # "" has no label yet; () has none of the labels.

_MARKS = (
    {"": 0.0, "x": 1.0, "✓": 1.0}
    | dict.fromkeys(["true", "yes", "y", "t"], 1.0)
    | dict.fromkeys(["false", "no", "n", "f"], 0.0)
)
_FRACTION = r"(?:\d*\.?\d+|\d+\.)(?:[eE]-?\d+)?"
_NUMBERS = re.compile(rf"\[\s*(?:{_FRACTION}(?:\s*,\s*|\s+|(?=\])))*+\]|[01](?:[,; ] ?[01]){{2,}}")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*+)'|"(?:[^"\\]|\\.)*+\"""")
_QUOTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED.pattern})[\s,]*+)++[\])}}]")


def label_cells(
    columns: dict[str, pa.Array], where: str, request: Request, class_names: Sequence[str] = ()
) -> list[Cell]:
    """Each row's cell. `class_names` are those that the file gives to a column of numbers."""
    if len(columns) > 1:
        return _matrix(columns, where)
    [column] = columns.values()
    if getattr(column.type, "value_type", None) in (TEXT, pa.string()) and pa.types.is_list(column.type):
        shared: dict[Cell, Cell] = {}  # Lists of names need no parsing.
        lists = ("" if cell is None else tuple(cell) if all(cell) else _cell(cell) for cell in column.to_pylist())
        return [shared.setdefault(cell, cell) for cell in lists]
    encoded = as_text(without_errors(column)).dictionary_encode()
    distinct: list[Any] = encoded.dictionary.to_pylist()
    if not request.options.regression:
        known = set(request.known_labels or ())
        parses = is_nested(column) or not request.options.exact_labels
        distinct = [_parsed(text) if parses and text not in known else text for text in distinct]
        distinct = _cells(distinct, bool(class_names), where)
    if class_names:
        numbers = request.options.regression or _knows_numbers(class_names, request)
        names = {} if numbers else {str(number): name for number, name in enumerate(class_names)}
        distinct = [_renamed(cell, names | {"-1": ""}) for cell in distinct]  # `datasets` writes -1 for no label.
    return list(map(distinct.__getitem__, np.from_dlpack(encoded.indices).data))


def _knows_numbers(class_names: Sequence[str], request: Request) -> bool:
    """Whether the model was trained on the classes' numbers."""
    numbers = map(str, range(len(class_names)))
    return not any(label_key(name) in request.labels for name in class_names) and any(map(request.labels.get, numbers))


def _renamed(cell: Cell, names: dict[str, str]) -> Cell:
    if isinstance(cell, tuple):
        return tuple(names.get(label, label) for label in cell)
    return names.get(cell, cell) if isinstance(cell, str) else cell


def _parsed(text: str) -> Any:
    """The list or object that a cell spells in JSON, or as Python or NumPy print it. Any other text is itself."""
    cell = text.strip()
    if _NUMBERS.fullmatch(cell):
        return [whole(number.rstrip(".")) for number in re.findall(r"[^\s,;\[\]]+", cell)]
    if cell.startswith("__label__"):
        return re.findall(r"__label__([^\s,]+)", cell)
    if not cell.startswith(("[", "{", "(")):
        return text
    try:
        return json.loads(cell)
    except ValueError, RecursionError:
        pass
    try:
        if _QUOTED_LIST.fullmatch(cell):  # NumPy writes no commas, which Python would read as one string.
            return [ast.literal_eval(match[0]) for match in _QUOTED.finditer(cell)]
        return found if cell.startswith("{") and isinstance(found := ast.literal_eval(cell), dict) else text
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return text


def _cells(parsed: list[Any], numbered: bool, where: str) -> list[Cell]:
    """`numbered` says that numbers in lists are classes, and so not a row of a matrix."""
    objects = [cell for cell in parsed if isinstance(cell, dict)]
    if are_weights(objects):
        return [_weights(list(cell), list(cell.values())) if isinstance(cell, dict) else _cell(cell) for cell in parsed]
    # An object of one field, such as {"choices": [...]}, stands for its value.
    if len({key for cell in objects for key in cell}) == 1:
        parsed = [next(iter(cell.values()), None) if isinstance(cell, dict) else cell for cell in parsed]
    lists = [cell for cell in parsed if isinstance(cell, list) and cell]
    rows = [] if numbered else [[_weight(cell_text(item), False) for item in cell] for cell in lists]
    if not rows or any(None in row for row in rows):
        return list(map(_cell, parsed))
    lengths = set(map(len, rows))
    # [0], [1] and [0, 1] list the classes 0 and 1. A row of a matrix repeats a value, or holds a fraction.
    if all(set(row) <= {0, 1} and len(set(row)) == len(row) for row in rows) and (lengths != {2} or len(rows) == 1):
        return list(map(_cell, parsed))
    if len(lengths) > 1:
        raise TextCNNError(
            f"{where} holds lists of {min(lengths)} to {max(lengths)} numbers. Give each row one a class."
        )
    names, matrix = tuple(map(str, range(len(rows[0])))), iter(rows)
    return [_weights(names, next(matrix)) if isinstance(cell, list) and cell else _cell(cell) for cell in parsed]


def _cell(value: Any) -> Cell:
    return tuple(map(cell_text, value)) if isinstance(value, list) else cell_text(value)


def _weights(names: Sequence[Any], weights: Sequence[float | None]) -> Cell:
    if all(weight is None for weight in weights):
        return ""
    return MatrixRow(tuple(map(str, names)), tuple(float(weight or 0) for weight in weights))


def _weight(text: str, words: bool = True) -> float | None:
    """The number from 0 to 1 that a cell holds, or None."""
    try:
        weight = float(text.replace(",", "."))
    except ValueError:
        return _MARKS.get(fold(text)) if words or text in ("true", "false") else None
    return weight if 0 <= weight <= 1 else None


def _matrix(columns: dict[str, pa.Array], where: str) -> list[Cell]:
    """A column for each class. A row that is blank in all of them has no label yet."""
    weights = []
    for name, column in columns.items():
        cells = as_text(without_errors(column)).to_pylist()
        spelled = {cell: _weight(cell) for cell in dict.fromkeys(cells)}
        if wrong := [cell for cell, weight in spelled.items() if weight is None]:
            raise TextCNNError(
                f"{where}, row {cells.index(wrong[0]) + 1:,}: {name!r} is {wrong[0][:40]!r}. With several --label "
                "columns, each stands for one class and holds 0 or 1, or a probability."
            )
        weights.append([spelled[cell] if cell.strip() else None for cell in cells])
    names, rows = _class_names(list(columns)), list(zip(*weights, strict=True))
    distinct = {row: _weights(names, row) for row in set(rows)}
    return list(map(distinct.__getitem__, rows))


def _class_names(paths: list[str]) -> list[str]:
    """The fields of one object, such as `cats.billing` and `cats.fraud`, go by their own names."""
    parents = {path.rpartition(".")[0] for path in paths}
    return (
        [path.rpartition(".")[2] for path in paths]
        if len(parents) == 1 and not any(path[:1].isdecimal() for path in paths)
        else paths
    )
