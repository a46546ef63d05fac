"""Dev rows and folds: stratified by class, with all copies of a text, and all rows of a user's group, on one side.

`copies` and `groups` give each row a number, which the rows that belong together share.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import as_text
from textcnn.targets import Targets

_MAX_DEV_RATE = 0.5  # Of the groups that are small enough to be dev rows.
_CANDIDATES, _MIN_GROUPS = 1_000_000, 100  # The fewest rows and groups to choose dev rows from, where there are more.


class Split(NamedTuple):
    """Two bool masks (rows,). A row may be in neither, if a copy of it lies on the other side of its group."""

    train: np.ndarray
    test: np.ndarray


def group_numbers(column: pa.Array) -> np.ndarray:
    """From a column such as a customer's id. A row with a blank cell is a group of its own."""
    names = pc.utf8_trim_whitespace(as_text(column))
    numbers = names.dictionary_encode().indices.to_numpy().astype(np.int64)
    return np.where(pc.binary_length(names).to_numpy() == 0, len(names) + np.arange(len(names)), numbers)


def dev_split(
    copies: np.ndarray, targets: Targets, fraction: float, rng: np.random.Generator, groups: np.ndarray | None = None
) -> Split:
    """About `fraction` of each class, but never all of one."""
    groups = copies if groups is None else groups
    # On huge data, every so many groups are enough to choose from, and take far less memory.
    every = int(min(len(groups) / max(_CANDIDATES, 10 * fraction * len(groups)), groups.max() / _MIN_GROUPS))
    if every > 1 and len(rows := np.flatnonzero(groups % every == rng.integers(every))):
        held = np.zeros(len(groups), bool)
        held[rows] = dev_rows(groups[rows], targets.take(rows), fraction * every, rng)
    else:
        held = dev_rows(groups, targets, fraction, rng)
    return Split(~held, without_copies(held, ~held, copies))


def dev_folds(
    copies: np.ndarray, targets: Targets, folds: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> Iterator[Split]:
    """Splits whose dev rows do not overlap, and never take all of a class. One with no dev row is left out."""
    groups = copies if groups is None else groups
    fold_of = fold_of_each(groups, targets, folds, rng)
    for fold in range(folds):
        held = _sparing_classes(fold_of == fold, groups, targets)
        if (test := without_copies(held, ~held, copies)).any() and not held.all():
            yield Split(~held, test)


def _sparing_classes(held: np.ndarray, groups: np.ndarray, targets: Targets) -> np.ndarray:
    """Without the groups of a class that would have no row left to train on."""
    rows, classes = targets.rows.row_of_each, targets.rows.ids
    lost = np.bincount(classes[~held[rows]], minlength=len(targets.labels)) == 0
    return held & ~np.isin(groups, groups[rows[lost[classes]]])


def without_copies(rows: np.ndarray, others: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The mask `rows`, less those that have a copy among the `others`."""
    among = np.zeros(copies.max(initial=0) + 1, bool)
    among[copies[others]] = True
    return rows & ~among[copies]


def _by_class(groups: np.ndarray, targets: Targets, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Number the groups by their rarest class, and at random within it: each row's group, and each group's class."""
    rarity = np.argsort(np.argsort(targets.counts, kind="stable"))
    groups = (np.cumsum(np.bincount(groups) > 0) - 1)[groups]
    stratum = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(stratum, groups[targets.rows.row_of_each], rarity[targets.rows.ids])
    order = np.lexsort((rng.permutation(len(stratum)), stratum))
    return np.argsort(order)[groups], stratum[order]


def dev_rows(groups: np.ndarray, targets: Targets, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """bool (rows,): every so many groups. One that would make up half of the dev rows is taken only if all would."""
    groups = _by_class(groups, targets, rng)[0]
    sizes, wanted = np.bincount(groups), fraction * len(groups)
    small = sizes <= max(wanted / 2, np.median(sizes))
    rate = max(fraction, min(wanted / sizes[small].sum(), _MAX_DEV_RATE))
    taken = np.diff(np.floor(np.cumsum(small) * rate), prepend=0) > 0
    if not taken.any() and wanted >= 1 and len(sizes) > 1:
        taken[sizes.argmin()] = True
    return _sparing_classes(taken[groups], groups, targets)


def fold_of_each(groups: np.ndarray, targets: Targets, folds: int, rng: np.random.Generator) -> np.ndarray:
    """int64 (rows,). Class by class, the largest group first, each joins the fold with the fewest rows of it."""
    groups, stratum = _by_class(groups, targets, rng)
    sizes, fold_of = np.bincount(groups), np.empty(len(stratum), np.int64)
    loads = [(0, 0, fold) for fold in range(folds)]  # Rows of the class at hand, and rows in all.
    for members in np.split(np.lexsort((-sizes, stratum)), np.flatnonzero(np.diff(stratum)) + 1):
        loads = sorted((0, rows, fold) for _, rows, fold in loads)
        for group, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            of_class, rows, fold_of[group] = emptiest = loads[0]
            heapq.heapreplace(loads, (of_class + size, rows + size, emptiest[2]))
    return fold_of[groups]
