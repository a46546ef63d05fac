"""Which rows a fit holds out, to choose its epoch and to calibrate on."""

from typing import NamedTuple

import numpy as np

from textcnn.settings import Settings
from textcnn.training.dataset import TrainingRows
from textcnn.training.splits import dev_rows, fold_of_each
from textcnn.training.weighting import effective_rows

ENOUGH_DEV_ROWS = 200
FOLDS = 5


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def dev_splits(rows: TrainingRows, settings: Settings, rng: np.random.Generator) -> list[Split]:
    """One split, or none if no row can be spared. Where one has too few dev rows, as many folds as make up for that."""
    recipe = settings.recipe
    if not settings.dev_fraction:
        return []
    held = dev_rows(rows.distinct, rows.targets, min(settings.dev_fraction, recipe.max_dev_rows / len(rows)), rng)
    if effective_rows(rows.weights[held]) >= ENOUGH_DEV_ROWS or len(rows) > recipe.refit_rows:
        return [Split(~held, held)] if held.any() else []
    splits, seen = [], np.zeros(len(rows), bool)
    fold_of = fold_of_each(rows.distinct, rows.targets, FOLDS, rng)
    for fold in range(FOLDS):
        test = _sparing_last_rows(fold_of == fold, rows)
        if test.any() and not test.all() and effective_rows(rows.weights[seen]) < ENOUGH_DEV_ROWS:
            splits.append(Split(~test, test))
            seen |= test
    return splits


def _sparing_last_rows(test: np.ndarray, rows: TrainingRows) -> np.ndarray:
    """Without the rows of a class that would have none left to train on."""
    row, classes = rows.targets.rows.row_of_each, rows.targets.rows.ids
    lost = np.bincount(classes[~test[row]], minlength=len(rows.targets.labels)) == 0
    return test & ~np.isin(rows.distinct, rows.distinct[row[lost[classes]]])
