"""A caller's labels as class numbers, and back."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.ragged import Ragged
from textcnn.settings import MAX_CLASSES

SINGLE, LISTS, MATRIX = "single", "lists", "matrix"
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Labels:
    """The classes, in the order of the logits, and the form in which labels went in and so come out."""

    names: tuple[Any, ...]  # Strings, integers, floats or booleans.
    form: str = SINGLE

    def __post_init__(self) -> None:
        if not all(isinstance(name, str | int | float) for name in self.names) or self.form not in (
            SINGLE,
            LISTS,
            MATRIX,
        ):
            raise ValueError("Labels must be strings or numbers.")

    def __len__(self) -> int:
        return len(self.names)

    @property
    def multi_label(self) -> bool:
        return self.form != SINGLE

    @cached_property
    def array(self) -> np.ndarray:
        """Numbers of one type as such; anything else as objects, which NumPy leaves alone."""
        kinds = set(map(type, self.names))
        exact = len(kinds) == 1 and kinds != {str} and all(abs(name) < 2**63 for name in self.names)
        return np.array(self.names, None if exact else object)

    @cached_property
    def as_text(self) -> "Labels":
        """As a file spells them."""
        whole = (int(name) if isinstance(name, float) and name.is_integer() else name for name in self.names)
        return Labels(tuple(map(str, whole)), self.form)

    def from_indicators(self, chosen: np.ndarray) -> Any:
        """Multi-label decisions, bool (texts, classes), in the caller's form."""
        return chosen.astype(np.int64) if self.form == MATRIX else [self.array[row].tolist() for row in chosen]


@dataclass(frozen=True)
class Targets:
    """The classes of each row."""

    labels: Labels
    rows: Ragged

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Targets":
        return Targets(self.labels, self.rows.take(rows))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.rows.ids, minlength=len(self.labels))


def as_targets(y: Any, known: Labels | None = None) -> Targets:
    """From a label a row, a list of them a row, or a 0/1 matrix. New classes follow the `known` ones, sorted."""
    values, form, width = _rows_of(y)
    flat = values if form == SINGLE else list(chain.from_iterable(values))
    try:
        found = set(range(width)) if form == MATRIX else set(flat)
    except TypeError:
        raise TextCNNError("Give every row one label, or every row a list of labels, not a mixture.") from None
    names = known.names if known else ()
    new = [_plain(name) for name in found.difference(names)]
    names += tuple(sorted(new, key=lambda name: (isinstance(name, str), name)))
    if len(names) > MAX_CLASSES:
        raise TextCNNError(f"The labels have {len(names):,} classes; the limit is {MAX_CLASSES:,}. Are they ids?")
    if known and form != SINGLE and not known.multi_label:
        raise TextCNNError("These rows have lists of labels, but the model gives each text exactly one.")
    index = {name: number for number, name in enumerate(names)}
    ids = np.fromiter(map(index.__getitem__, flat), np.int32, len(flat))
    lengths = np.ones(len(ids), np.int64) if form == SINGLE else [len(row) for row in values]
    return Targets(Labels(names, known.form if known else form), Ragged.from_lengths(ids, lengths))


def _rows_of(y: Any) -> tuple[list[Any], str, int]:
    """Labels or lists of distinct labels; their form; and the width of a matrix, whose labels are column numbers."""
    if isinstance(y, str | bytes | dict | set) or not isinstance(y, Iterable):
        raise TextCNNError(f"Expected one label for each text, got {type(y).__name__}.")
    if len(getattr(y, "shape", ())) == 2:
        table = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if table.shape[1] == 1:
            return table[:, 0].tolist(), SINGLE, 0
        if not np.isin(table, (0, 1)).all():
            raise TextCNNError(f"A table of labels must hold only 0 and 1; this one, of shape {table.shape}, does not.")
        return [np.flatnonzero(row).tolist() for row in table], MATRIX, table.shape[1]
    convert = next((getattr(y, name) for name in ("to_pylist", "to_list", "tolist") if hasattr(y, name)), None)
    values = convert() if convert else list(y)
    if not values or not all(isinstance(row, _COLLECTIONS) for row in values):
        return values, SINGLE, 0
    rectangular = len(set(map(len, values))) == 1 and len(values[0]) > 1 and not isinstance(values[0], set | frozenset)
    if rectangular and all(label in (0, 1) for row in values for label in row):
        return _rows_of(np.array(values))
    return [list(dict.fromkeys(row)) for row in values], LISTS, 0


def _plain(name: Any) -> Any:
    name = name.item() if isinstance(name, np.generic) else name
    if name is None or (isinstance(name, float) and not np.isfinite(name)) or type(name).__name__ == "NAType":
        raise TextCNNError(f"Some rows have no label ({name!r}). Label them or leave them out.")
    if not isinstance(name, str | int | float):
        raise TextCNNError(f"A label must be a string or a number; got {type(name).__name__} ({name!r:.60}).")
    return name


def is_among(predicted: np.ndarray, truth: Ragged) -> np.ndarray:
    """bool (texts,): whether each text's predicted class is one of its true ones."""
    rows = truth.row_of_each
    return np.bincount(rows[predicted[rows] == truth.ids], minlength=len(truth)) > 0
