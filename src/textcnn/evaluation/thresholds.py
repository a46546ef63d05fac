"""What a confidence threshold does to these rows, and which threshold can be trusted on new ones.

A row is *handled* if it gets a label. Precision is the share of the given labels that are true.
"""

from typing import Any

import numpy as np
from scipy.special import bdtr

from textcnn.evaluation.intervals import wilson_interval
from textcnn.evaluation.outcomes import Outcomes

PRECISIONS = (0.9, 0.95, 0.99)
# The risk for one threshold. The lowest of many that pass fails more often, so this is a quarter of the one in ten
# that the docs allow. benchmarks/thresholds.py measures the result.
_RISK = 0.025
# 0 to 0.9 in steps of 0.01, then to 0.99 in steps of 0.001, and so on. Each is tested as a user would type it.
CANDIDATES = np.concatenate(
    [np.arange(90) / 100, *((10**digits - np.arange(100, 10, -1)) / 10**digits for digits in (3, 4, 5))]
)


def policy(outcomes: Outcomes, min_confidence: float) -> dict[str, Any]:
    """What `predict --min-confidence` does with these rows."""
    kept = outcomes.above(min_confidence)
    handled, labels = int(np.count_nonzero(kept.predicted.sum(axis=1))), kept.predicted.nnz
    precision = _ratio(kept.hits.sum(), labels)
    return {
        "min_confidence": min_confidence,
        "share": handled / len(outcomes),
        "rows": handled,
        "precision": precision,
        "interval": None if precision is None else wilson_interval(precision, labels),
    }


def policy_by_class(outcomes: Outcomes, min_confidence: float) -> list[dict[str, Any]]:
    """The share of a class's own rows that are handled, and the precision of the rows that are given its label."""
    kept = outcomes.above(min_confidence)
    rows, predicted, hits = (each.sum(axis=0) for each in (kept.truth, kept.predicted, kept.hits))
    handled = kept.truth.T @ (kept.predicted.sum(axis=1) > 0)
    return [
        {
            "label": outcomes.labels.names[c],
            "rows": int(rows[c]),
            "share": _ratio(handled[c], rows[c]),
            "predicted": int(predicted[c]),
            "precision": _ratio(hits[c], predicted[c]),
        }
        for c in np.flatnonzero(rows + outcomes.predicted.sum(axis=0))
    ]


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def recommended(outcomes: Outcomes, precision: float) -> dict[str, Any]:
    """The threshold that handles the most rows and can be expected to keep this precision on as many new ones."""
    _, labels, errors = counts_by_threshold(outcomes)
    safe = _holds(labels, errors, precision)
    level = {"precision": precision, "too_few_rows": not _holds(labels[0], 0, precision)}
    if not safe.any():
        return level | {"share": 0.0, "min_confidence": None, "rows": 0, "observed": None, "interval": None}
    # Of thresholds that keep the same labels, the highest: these rows say nothing about lower confidences.
    found = policy(outcomes, float(CANDIDATES[labels == labels[safe.argmax()]][-1]))
    return found | level | {"observed": found["precision"]}


def counts_by_threshold(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the CANDIDATES: the rows handled, the labels given, and how many of those are wrong."""

    def reaching(probabilities: np.ndarray) -> np.ndarray:
        return len(probabilities) - np.searchsorted(np.sort(probabilities), CANDIDATES.astype(np.float32))

    given = outcomes.given
    surest = np.maximum.reduceat(given.data, given.indptr[:-1][np.diff(given.indptr) > 0])
    return reaching(surest), reaching(given.data), reaching((given * outcomes.extra).data)


def _holds(labels: Any, errors: Any, precision: float) -> Any:
    """A prediction bound: whether a new sample of the same size is unlikely to have too many errors.

    Each error of two such samples is as likely to fall in either. So the test is whether a fair coin, tossed for the
    errors seen and for the fewest that would break the promise, would seldom leave as few on this side.
    """
    too_many = np.floor((1 - precision) * labels + 1e-9).astype(np.int64) + 1
    return bdtr(errors, errors + too_many, 0.5) <= _RISK


def rows_needed(precision: float) -> int:
    """The fewest rows that can support a promise of this precision, if all are right."""
    return int(_holds(np.arange(100 / (1 - precision)), 0, precision).argmax())
