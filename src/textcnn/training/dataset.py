"""A caller's texts, labels and weights, checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.errors import TextCNNError
from textcnn.targets import Labels, Targets, as_targets
from textcnn.text.strings import as_texts


@dataclass(frozen=True)
class TrainingRows:
    texts: pa.LargeStringArray
    targets: Targets
    weights: np.ndarray  # float32 (rows,), all above 0, with a mean near 1

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> "TrainingRows":
        return TrainingRows(self.texts.take(rows), self.targets.take(rows), self.weights[rows])


def training_rows(
    texts: Any, labels: Any, known: Labels | None = None, sample_weight: Any = None, class_weight: Any = None
) -> TrainingRows:
    """Rows of weight 0 are left out. New classes follow the `known` ones."""
    texts, targets = as_texts(texts), as_targets(labels, known)
    check_paired(texts, targets)
    if len(targets.labels) < 2:
        raise TextCNNError(
            f"Training needs at least two classes, but the labels hold only {list(targets.labels.names)}."
        )
    weights = _checked(np.ones(len(texts)) if sample_weight is None else sample_weight, len(texts), "sample_weight")
    if class_weight is not None:
        weights = weights * _row_weights(class_weight, targets)
    if not weights.any():
        raise TextCNNError("Every row has weight 0, so there is nothing to train on.")
    rows = TrainingRows(texts, targets, (weights / weights[weights > 0].mean()).astype(np.float32))
    return rows if weights.all() else rows.take(np.flatnonzero(weights))


def check_paired(texts: pa.LargeStringArray, targets: Targets) -> None:
    if len(texts) != len(targets):
        raise TextCNNError(f"Got {len(texts):,} texts but {len(targets):,} labels; each text needs its label.")
    if not len(texts):
        raise TextCNNError("There are no rows: the lists of texts and labels are empty.")


def _row_weights(class_weight: Any, targets: Targets) -> np.ndarray:
    """The mean weight of each row's classes; 1 for a row with none."""
    names = targets.labels.names
    if isinstance(class_weight, Mapping):
        strangers = [name for name in class_weight if name not in names]
        # Spare names are a slip unless every label has its weight: then a fold merely lacks a class.
        if strangers and not all(name in class_weight for name in names):
            raise TextCNNError(f"class_weight names {strangers}, which are not among the labels.")
        by_class = _checked([class_weight.get(name, 1.0) for name in names], len(names), "class_weight")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        by_class = len(targets.rows.ids) / len(names) / np.maximum(targets.counts, 1)
    else:
        raise TextCNNError(f"class_weight must be 'balanced' or a dict from label to weight; got {class_weight!r}.")
    rows = targets.rows
    sums = np.bincount(rows.row_of_each, by_class[rows.ids], len(rows))
    return np.where(rows.lengths > 0, sums / np.maximum(rows.lengths, 1), 1.0)


def _checked(given: Any, count: int, name: str) -> np.ndarray:
    try:
        weights = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        weights = np.array(np.nan)
    if weights.shape != (count,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise TextCNNError(f"{name} must be {count:,} finite numbers, none below 0.")
    return weights
