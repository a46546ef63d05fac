"""Which classes a model mistakes for which."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from textcnn.evaluation.outcomes import Outcomes

_NAME_LENGTH = 80  # characters


@dataclass(frozen=True)
class Matrix:
    classes: list[int]
    names: dict[int, str]
    counts: list[list[int]]

    @property
    def dense(self) -> bool:
        return len(self.classes) > 30

    @property
    def parts(self) -> list[tuple[int, int]]:
        """Runs of columns that fit across A4, by the sizes in pixels that page.css gives the printed matrix."""
        room, cell, line, letters_in_line = (510, 12, 7.5, 30) if self.dense else (510, 36, 10.5, 22)
        letters = (len(name) + sum(letter >= "\u1100" for letter in name) for name in self.names.values())
        ends = np.cumsum([0, *(max(cell, line * math.ceil(count / letters_in_line)) for count in letters)])
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], math.ceil(ends[-1] / room) + 1))
        return list(pairwise(cuts.tolist()))


def confused_pairs(outcomes: Outcomes, most: int) -> list[tuple[int, int, int]]:
    """The class that was missed, the class that was given, and the rows; the commonest first."""
    pairs = outcomes.confusions()
    order = np.lexsort((pairs.col, pairs.row, -pairs.data))[:most]
    return list(zip(*(each[order].tolist() for each in (pairs.row, pairs.col, pairs.data)), strict=True))


def confusion_matrix(outcomes: Outcomes, most: int) -> Matrix:
    """The classes with the most errors, those that are confused with each other side by side."""
    hits, errors = outcomes.hits.sum(axis=0), (outcomes.missed + outcomes.extra).sum(axis=0)
    present = np.flatnonzero(hits + errors)
    classes = np.sort(present[np.argsort(-errors[present], kind="stable")[:most]])
    counts = outcomes.confusions().tocsr()[classes][:, classes].toarray()
    order = np.arange(len(classes))
    if len(classes) > 12:  # Fewer are easier to read in their own order, such as one to five stars.
        distances = squareform(1 / (1 + counts + counts.T), checks=False)
        order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    names = {number: _shortened(str(outcomes.labels.names[number])) for number in classes[order].tolist()}
    return Matrix(list(names), names, (counts + np.diag(hits[classes]))[np.ix_(order, order)].tolist())


def _shortened(name: str) -> str:
    """Cut in the middle, since long labels often begin alike."""
    half = _NAME_LENGTH // 2
    return name if len(name) <= _NAME_LENGTH else f"{name[:half]}…{name[-half:]}"
