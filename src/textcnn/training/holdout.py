"""Which rows a fit holds out, to choose its epoch and to calibrate on."""

import numpy as np

from textcnn.settings import Settings
from textcnn.training.copies import near_copy_groups
from textcnn.training.dataset import TrainingRows
from textcnn.training.splits import Split, dev_folds, dev_split
from textcnn.training.weighting import effective_rows

ENOUGH_DEV_ROWS = 200
FOLDS = 5


def dev_splits(rows: TrainingRows, settings: Settings, rng: np.random.Generator) -> list[Split]:
    """One split, or none if no row can be spared. Where one has too few dev rows, as many folds as make up for that."""
    if not (fraction := min(settings.dev_fraction, settings.recipe.max_dev_rows / len(rows))):
        return []
    copies = near_copy_groups(rows.texts, exact=rows.distinct) if rows.sources is None else rows.sources
    split = dev_split(copies, rows.targets, fraction, rng, rows.groups)
    if effective_rows(rows.weights[split.test]) >= ENOUGH_DEV_ROWS or len(rows) > settings.recipe.refit_rows:
        return [split] if split.test.any() else []
    splits, held = [], np.zeros(len(rows), bool)
    for split in dev_folds(copies, rows.targets, FOLDS, rng, rows.groups):
        splits.append(split)
        held |= split.test
        if effective_rows(rows.weights[held]) >= ENOUGH_DEV_ROWS:
            break
    return splits
