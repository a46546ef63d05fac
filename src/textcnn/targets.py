"""A caller's labels, probabilities or scores as class numbers, and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from textcnn._utils.locks import cached_property
from textcnn.errors import TextCNNError
from textcnn.ragged import Ragged
from textcnn.settings import MAX_CLASSES

SINGLE, LISTS, MATRIX, SCORE = FORMS = "single", "lists", "matrix", "score"
_NEGLIGIBLE = 1e-3  # A smaller target probability is trained as 0, so that soft labels over many classes stay sparse.
_SUM_ERROR = 0.03  # Probabilities that were rounded for a file still count as summing to 1.
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class Labels:
    """The classes, in the order of the logits, and the form in which labels went in and so come out."""

    names: tuple[Any, ...]  # Strings, integers, floats or booleans. For scores, the values of the bins.
    form: str = SINGLE

    def __post_init__(self) -> None:
        if not all(isinstance(name, str | int | float) for name in self.names) or self.form not in FORMS:
            raise ValueError("Labels must be strings or numbers.")

    def __len__(self) -> int:
        return len(self.names)

    @property
    def multi_label(self) -> bool:
        return self.form in (LISTS, MATRIX)

    @property
    def classes(self) -> int | None:
        """How many there are; None for scores."""
        return None if self.form == SCORE else len(self.names)

    @cached_property
    def array(self) -> np.ndarray:
        """Numbers of one type as such; anything else as objects, which NumPy leaves alone."""
        kinds = set(map(type, self.names))
        exact = len(kinds) == 1 and kinds != {str} and all(abs(name) < 2**63 for name in self.names)
        return np.array(self.names, None if exact else object)

    @cached_property
    def as_text(self) -> Labels:
        """As a file spells them."""
        if self.form == SCORE:
            return self
        whole = (int(name) if isinstance(name, float) and name.is_integer() else name for name in self.names)
        return Labels(tuple(map(str, whole)), self.form)

    def from_indicators(self, chosen: np.ndarray) -> Any:
        """Multi-label decisions, bool (texts, classes), in the caller's form."""
        return chosen.astype(np.int64) if self.form == MATRIX else [self.array[row].tolist() for row in chosen]


@dataclass(frozen=True)
class Distributions:
    """What training aims at: for each row, a probability for some classes, and 0 for the others."""

    classes: Ragged
    shares: np.ndarray  # float32, like `classes.ids`

    @classmethod
    def certain(cls, classes: Ragged) -> Distributions:
        return cls(classes, np.ones(len(classes.ids), np.float32))

    @classmethod
    def join(cls, parts: Sequence[Distributions]) -> Distributions:
        if len(parts) == 1:
            return parts[0]
        return cls(Ragged.join([part.classes for part in parts]), np.concatenate([part.shares for part in parts]))

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: np.ndarray) -> Distributions:
        return Distributions(self.classes.take(rows), self.shares[self.classes.places(rows)])

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the class of each share, to index a matrix with."""
        return self.classes.row_of_each, self.classes.ids

    def dense(self, classes: int) -> np.ndarray:
        """float32 (rows, classes)"""
        matrix = np.zeros((len(self), classes), np.float32)
        matrix[self.places] = self.shares
        return matrix

    def share_of(self, predicted: np.ndarray) -> np.ndarray:
        """For each row, the target probability of its entry in `predicted`: with hard labels, whether it is right."""
        rows, classes = self.places
        return np.bincount(rows, self.shares * (predicted[rows] == classes), len(self))


@dataclass(frozen=True)
class Targets:
    """The truth for each row."""

    labels: Labels
    rows: Ragged  # The classes. Of soft labels, the likeliest, or those at 0.5 or more; of a score, the nearest bin.
    soft: Distributions | None = None
    values: np.ndarray | None = None  # float64 (rows,): the scores

    @classmethod
    def from_probabilities(cls, labels: Labels, probabilities: np.ndarray) -> Targets:
        """From a matrix (rows, classes). Unless the labels are multi-label, each row is scaled to sum to 1."""
        kept = np.where(probabilities >= _NEGLIGIBLE * probabilities.max(axis=1, keepdims=True), probabilities, 0)
        if labels.multi_label:
            rows = Ragged.from_indicators(kept >= 0.5)
        else:
            kept = kept / kept.sum(axis=1, keepdims=True)
            rows = Ragged.from_lengths(kept.argmax(axis=1), np.ones(len(kept), np.int64))
        soft = Distributions(Ragged.from_indicators(kept), kept[kept > 0].astype(np.float32))
        return cls(labels, rows, soft, kept @ labels.array if labels.form == SCORE else None)

    @classmethod
    def join(cls, parts: Sequence[Targets]) -> Targets:
        first = parts[0]
        soft = Distributions.join([part.distributions for part in parts]) if any(p.soft for p in parts) else None
        values = None if first.values is None else np.concatenate([part.values for part in parts])
        return cls(first.labels, Ragged.join([part.rows for part in parts]), soft, values)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> Targets:
        values = None if self.values is None else self.values[rows]
        return Targets(self.labels, self.rows.take(rows), self.soft and self.soft.take(rows), values)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.rows.ids, minlength=len(self.labels))

    @property
    def distributions(self) -> Distributions:
        return self.soft or Distributions.certain(self.rows)


def as_targets(y: Any, known: Labels | None = None) -> Targets:
    """From a label a row, a list of them a row, or a matrix. New classes follow the `known` ones, sorted."""
    if known and known.form == SCORE:
        return as_scores(y, known)
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:
        return _from_matrix(y, known)
    values, form = _rows_of(y)
    if form == MATRIX:
        return _from_matrix(np.array(values, np.int64), known)
    flat = values if form == SINGLE else list(chain.from_iterable(values))
    try:
        labels = _extended(known, set(flat), form)
    except TypeError:
        raise TextCNNError("Give every row one label, or every row a list of labels, not a mixture.") from None
    index = {name: number for number, name in enumerate(labels.names)}
    ids = np.fromiter(map(index.__getitem__, flat), np.int32, len(flat))
    if form == SINGLE:
        return Targets(labels, Ragged(ids, np.arange(len(ids) + 1, dtype=np.int64)))
    return Targets(labels, Ragged.from_lengths(ids, [len(row) for row in values]))


def as_scores(y: Any, known: Labels | None = None) -> Targets:
    """From a number a row. Each is split between its two nearest bins, which may be `known`."""
    try:
        values = np.array(_rows_of(y)[0] if not isinstance(y, np.ndarray) else y, np.float64)
    except (TypeError, ValueError) as error:
        raise TextCNNError(f"Expected one number for each text: {error}.") from None
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise TextCNNError(f"Expected one number for each text, got a table of shape {values.shape}.")
    if not (np.abs(values) < 1e150).all():
        row = int(np.argmin(np.abs(values) < 1e150))
        raise TextCNNError(f"Score {row} is {values[row]}. Give every text a finite number, or leave it out.")
    if not known and len(np.unique(values)) < 2:
        raise TextCNNError(f"Training needs at least two different scores; got {np.unique(values).tolist()}.")
    labels = known or Labels(_bins(values), SCORE)
    places = np.interp(values, labels.names, np.arange(len(labels)))
    shares = np.maximum(1 - np.abs(places[:, None] - np.arange(len(labels))), 0)
    return replace(Targets.from_probabilities(labels, shares), values=values)


def _bins(values: np.ndarray) -> tuple[float, ...]:
    """The lowest, middle and highest score. A long tail gets bins of its own, or it would squeeze all other scores."""
    bins = [float(np.median(values))]
    for end, shares in ((values.min(), (0.1, 0.01)), (values.max(), (0.9, 0.99))):
        inner = np.quantile(values, shares).tolist()
        bins += [float(end), *(value for value in inner if abs(end - bins[0]) > 3 * abs(value - bins[0]))]
    return tuple(sorted(set(bins)))


def _extended(known: Labels | None, found: Iterable[Any], form: str) -> Labels:
    names = known.names if known else ()
    new = [_plain(name) for name in set(found).difference(names)]
    names += tuple(sorted(new, key=lambda name: (isinstance(name, str), name)))
    if len(names) > MAX_CLASSES:
        raise TextCNNError(f"The labels have {len(names):,} classes; the limit is {MAX_CLASSES:,}. Are they ids?")
    if known and form != SINGLE and not known.multi_label:
        raise TextCNNError("These rows have several labels each, but the model gives each text exactly one.")
    return Labels(names, known.form if known else form)


def _from_matrix(y: Any, known: Labels | None) -> Targets:
    """A matrix of 0 and 1 is multi-label, with column numbers for labels. Any other holds soft labels.

    So does an Arrow table, as the file readers give. A frame's columns then name the classes.
    """
    names, is_arrow = list(getattr(y, "column_names", getattr(y, "columns", ()))), hasattr(y, "column_names")
    try:
        table = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        table = table.astype(np.float64) if table.dtype.kind not in "biuf" else table
    except TypeError, ValueError:
        table = np.array(np.nan)
    if not ((table >= 0) & (table <= 1 + 1e-6)).all():
        raise TextCNNError(f"A table of labels must hold 0 and 1, or probabilities; this one, {y.shape}, does not.")
    hard = ((table == 0) | (table == 1)).all()
    if not names or (hard and not (is_arrow or (known and set(names) <= set(known.names)))):
        names = list(range(table.shape[1]))
    if len(set(names)) < len(names):
        raise TextCNNError(f"Each column of the labels must name another class; got {names!r:.200}.")
    numbered = names == list(range(len(names)))
    single = (abs(table.sum(axis=1) - 1) <= _SUM_ERROR).all() and not (hard and numbered)
    labels = _extended(known, names, SINGLE if single else MATRIX if numbered else LISTS)
    index = {name: number for number, name in enumerate(labels.names)}
    ordered = np.zeros((len(table), len(labels)), bool if hard else np.float32)
    ordered[:, [index[name] for name in names]] = table
    return Targets(labels, Ragged.from_indicators(ordered)) if hard else Targets.from_probabilities(labels, ordered)


def _rows_of(y: Any) -> tuple[list[Any], str]:
    """Labels, lists of distinct labels, or the rows of a 0/1 matrix; and which of these they are."""
    if isinstance(y, str | bytes | dict | set) or not isinstance(y, Iterable):
        raise TextCNNError(f"Expected one label for each text, got {type(y).__name__}.")
    if len(getattr(y, "shape", ())) == 2:
        table = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        return (table[:, 0] if table.shape[1] == 1 else table).tolist(), SINGLE
    convert = next((getattr(y, name) for name in ("to_pylist", "to_list", "tolist") if hasattr(y, name)), None)
    values = convert() if convert else y if isinstance(y, list) else list(y)
    if not values or not all(isinstance(row, _COLLECTIONS) for row in values):
        return values, SINGLE
    if len(set(map(len, values))) == 1 and len(values[0]) > 1 and not isinstance(values[0], set | frozenset):
        if all(label in (0, 1) for row in values for label in row):
            return values, MATRIX
        if all(isinstance(label, int | float | np.number) and 0 <= label <= 1 for row in values for label in row):
            raise TextCNNError(
                "The labels are lists of probabilities, and each number would become a class. To train on them as "
                "soft labels, pass numpy.array(y), or a frame whose columns name the classes."
            )
    return [list(dict.fromkeys(row)) for row in values], LISTS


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
