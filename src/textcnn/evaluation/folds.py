"""Which rows each model of a cross-validation is trained on, and which it is scored on."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.training.copies import near_copy_groups
from textcnn.training.dataset import TrainingRows
from textcnn.training.splits import Split, fold_of_each, without_copies

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folds:
    """No model is trained on a copy of a text that it is scored on."""

    count: int
    fold_of: np.ndarray  # int64 (rows,); -1 for the earliest rows, which have nothing before them to learn from
    copies: np.ndarray  # int64 (rows,)
    in_time: bool = False  # Whether a model learns only from earlier folds.

    def __iter__(self) -> Iterator[Split]:
        for fold in range(self.count):
            test = self.fold_of == fold
            yield Split(without_copies(self.fold_of < fold if self.in_time else ~test, test, self.copies), test)

    @property
    def scored(self) -> np.ndarray:
        """The rows that belong to a fold."""
        return np.flatnonzero(self.fold_of >= 0)

    @property
    def row_order(self) -> np.ndarray:
        """What takes results that are listed fold by fold to the order of the scored rows."""
        return np.argsort(np.argsort(self.fold_of[self.scored], kind="stable"))


def folds_of(
    rows: TrainingRows, count: int, seed: int, times: np.ndarray | None = None, near_copies: bool = True
) -> Folds:
    """By `times` or by `rows.groups` if there are any, and otherwise by copies."""
    fixed = _in_time(times, count) if times is not None else None
    if rows.groups is not None:
        if (groups := len(np.unique(rows.groups))) < count:
            raise TextCNNError(f"Cannot make {count} folds of {groups} groups. Lower --folds, or use another column.")
        fixed = fold_of_each(rows.groups, rows.targets, count, np.random.default_rng(seed))
    copies = near_copy_groups(rows.texts, rows.distinct) if near_copies else rows.distinct
    fold_of = fold_of_each(copies, rows.targets, count, np.random.default_rng(seed)) if fixed is None else fixed
    folds = Folds(count, fold_of, copies, times is not None)
    near = rows.distinct.max() - copies.max()
    if all(split.train.any() and split.test.any() for split in folds):
        if near:
            logger.info("Near-copies of other texts, kept on the same side as those: %s.", f"{near:,}")
        return folds
    if near:
        logger.warning(
            "Nearly all texts come from %d templates, too few to keep apart. The scores hold only for those templates.",
            copies.max() + 1,
        )
        return folds_of(rows, count, seed, times, near_copies=False)
    raise TextCNNError(f"Cannot make {count} folds of {copies.max() + 1} distinct texts. Lower --folds, or add rows.")


def _in_time(times: np.ndarray, count: int) -> np.ndarray:
    """Cut the rows into `count + 1` periods of about equal size. Rows with the same time stay together."""
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) <= count:
        raise TextCNNError(
            f"Cannot make {count} folds of {len(sizes)} different times, since the earliest is only trained on. "
            + (f"Use --folds {len(sizes) - 1}." if len(sizes) > 2 else "Use a column with finer times.")
        )
    ends, starts = np.cumsum(sizes), [0]
    for left in range(count, 0, -1):
        done = ends[starts[-1]] - sizes[starts[-1]]
        nearest = np.abs(ends - done - (len(times) - done) / (left + 1)).argmin() + 1
        starts.append(int(np.clip(nearest, starts[-1] + 1, len(sizes) - left)))
    return np.searchsorted(starts, moment, side="right") - 2
