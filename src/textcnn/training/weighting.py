"""Row and class weights.

Stochastic steps cannot follow extreme weights: one heavy row swamps the optimiser's running means, and a rare class is
learned by heart long before its weight moves the boundary. So the network trains on `moderated` weights, and
calibration, which sees the classes' full weights, shifts the logits by the rest.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.targets import Targets

LINEAR_RANGE = 20  # A weight counts in full up to this many times the usual one, and by its logarithm beyond.
_SMALLEST = 1e-12  # Of the largest weight. It keeps all sums within float32.


def row_weights(targets: Targets, sample_weight: Any, class_weight: Any) -> np.ndarray:
    """float32 (rows,), with a mean of 1 over those above 0. A row far heavier than its class's others is capped."""
    if sample_weight is None and class_weight is None:
        return np.ones(len(targets), np.float32)
    weights = _checked(np.ones(len(targets)) if sample_weight is None else sample_weight, len(targets), "sample_weight")
    if sample_weight is not None:
        weights = _compressed(weights, _mean_of_classes(_class_medians(weights, targets), targets, weights))
    if class_weight is not None:
        by_class = _class_weights(class_weight, targets)
        weights = weights * _mean_of_classes(by_class[:-1], targets, by_class[-1])
    if not weights.any():
        raise TextCNNError("Every row has weight 0, so there is nothing to train on.")
    return (weights / weights[weights > 0].mean()).astype(np.float32)


def moderated(weights: np.ndarray) -> np.ndarray:
    """What the network trains on, with a mean of 1."""
    if weights.max() <= LINEAR_RANGE * (usual := np.median(weights)):
        return weights
    weights = _compressed(weights, usual)
    return (weights / weights.mean()).astype(np.float32)


def log_class_weights(weights: np.ndarray, targets: Targets) -> np.ndarray:
    """float32 (classes,): the log of each class's usual weight, over that of the usual row."""
    if weights.min() == weights.max():
        return np.zeros(len(targets.labels), np.float32)
    return np.log(_class_medians(weights, targets) / np.median(weights), dtype=np.float32)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size: how many rows of equal weight would say as much."""
    return float(weights.sum(dtype=np.float64) ** 2 / max(np.square(weights, dtype=np.float64).sum(), 1e-300))


def _compressed(weights: np.ndarray, usual: Any) -> np.ndarray:
    limit = np.maximum(LINEAR_RANGE * usual, _SMALLEST)
    return np.where(weights > limit, limit * (1 + np.log(np.maximum(weights / limit, 1)) / 4), weights)


def _class_medians(weights: np.ndarray, targets: Targets) -> np.ndarray:
    """Of the weights above 0. A class that has none gets the median of all."""
    rows, classes = targets.rows.row_of_each, targets.rows.ids
    own, classes = weights[rows][weights[rows] > 0], classes[weights[rows] > 0]
    counts = np.bincount(classes, minlength=len(targets.labels))
    in_order = np.append(own[np.lexsort((own, classes))], np.median(weights[weights > 0]) if weights.any() else 1)
    return in_order[np.where(counts > 0, counts.cumsum() - counts + (counts - 1) // 2, -1)]


def _mean_of_classes(by_class: np.ndarray, targets: Targets, otherwise: Any) -> np.ndarray:
    """For each row, the mean over its classes; `otherwise` for a row with none."""
    rows = targets.rows
    sums = np.bincount(rows.row_of_each, by_class[rows.ids], len(rows))
    return np.where(rows.lengths > 0, sums / np.maximum(rows.lengths, 1), otherwise)


def _class_weights(class_weight: Any, targets: Targets) -> np.ndarray:
    """Each class's weight, and then that of a row with no class."""
    names = targets.labels.names
    if isinstance(class_weight, Mapping):
        strangers = [name for name in class_weight if name not in names]
        # Spare names are a slip unless every label has its weight: then a fold merely lacks a class.
        if strangers and not all(name in class_weight for name in names):
            raise TextCNNError(f"class_weight names {strangers}, which are not among the labels.")
        return _checked([*(class_weight.get(name, 1.0) for name in names), 1], len(names) + 1, "class_weight")
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.append(len(targets.rows.ids) / len(names) / np.maximum(targets.counts, 1), 1)
    raise TextCNNError(f"class_weight must be 'balanced' or a dict from label to weight; got {class_weight!r}.")


def _checked(given: Any, count: int, name: str) -> np.ndarray:
    """Scaled so that the largest is 1."""
    try:
        weights = np.asarray(given, np.float64)
    except TypeError, ValueError, OverflowError:
        weights = np.array(np.nan)
    if weights.shape != (count,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise TextCNNError(f"{name} must hold a finite number, 0 or more, for each {name.split('_')[0]}.")
    return np.where(weights > 0, np.maximum(weights / (weights.max() or 1), _SMALLEST), 0)
