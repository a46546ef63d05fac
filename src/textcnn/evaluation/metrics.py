"""How well a model's predictions and confidence match the truth."""

from typing import Any

import numpy as np
from scipy import sparse

from textcnn.evaluation.intervals import RESAMPLES, percentile_interval, wilson_interval
from textcnn.evaluation.outcomes import Judged, Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.evaluation.thresholds import PRECISIONS, recommended
from textcnn.heads import Decisions
from textcnn.targets import Targets


def all_right(decisions: Decisions, targets: Targets) -> np.ndarray:
    """bool (texts,): whether the text got exactly its labels."""
    return Outcomes.of(decisions, targets).right


def evaluate(outcomes: Judged) -> dict[str, Any]:
    """The scores, ready for JSON."""
    answered = outcomes.answered
    scores = {"rows": len(outcomes), "empty_texts": int((~answered).sum()), **headlines(outcomes)}
    if isinstance(outcomes, Residuals):
        return scores | {"constant_mae": outcomes.constant_mae()}
    return scores | {
        "calibration_error": calibration_error(outcomes.confidence[answered], outcomes.best_is_true[answered]),
        "handled": [recommended(outcomes, precision) for precision in PRECISIONS],
        "classes": class_scores(outcomes),
    }


def headlines(outcomes: Judged) -> dict[str, Any]:
    """For multi-label data, accuracy is the share of texts whose whole set of labels is right."""
    if isinstance(outcomes, Residuals):
        return outcomes.headlines()
    macro, micro = _mean_f1s(*(each.sum(axis=0) for each in (outcomes.hits, outcomes.missed, outcomes.extra)))
    scores = {"accuracy": float(outcomes.right.mean()), "macro_f1": macro}
    if outcomes.labels.multi_label:
        scores |= {"micro_f1": micro, "precision_at_1": float(outcomes.best_is_true.mean())}
    return scores


def f1_of(hits: Any, missed: Any, extra: Any) -> Any:
    return 2 * hits / np.maximum(2 * hits + missed + extra, 1)


def _mean_f1s(hits: np.ndarray, missed: np.ndarray, extra: np.ndarray) -> tuple[float, float]:
    """Macro- and micro-F1, from each class's counts.

    The macro average is over the classes that have rows. It so depends on the data alone, and not on which other
    classes a model happens to predict.
    """
    by_class = f1_of(hits, missed, extra)[hits + missed > 0]
    return float(by_class.sum() / max(1, len(by_class))), float(f1_of(hits.sum(), missed.sum(), extra.sum()))


def class_scores(outcomes: Outcomes) -> list[dict[str, Any]]:
    """For the classes that are true or predicted at least once. A score with nothing to divide by is 0."""
    hits, rows, predicted = (each.sum(axis=0) for each in (outcomes.hits, outcomes.truth, outcomes.predicted))
    f1 = f1_of(hits, rows - hits, predicted - hits)
    return [
        {
            "label": outcomes.labels.names[c],
            "precision": float(hits[c] / max(1, predicted[c])),
            "recall": float(hits[c] / max(1, rows[c])),
            "f1": float(f1[c]),
            "rows": int(rows[c]),
            "predicted": int(predicted[c]),
        }
        for c in np.flatnonzero(rows + predicted)
    ]


def intervals(outcomes: Judged) -> dict[str, Any]:
    """For each headline score, Wilson's interval. For F1 it is widened to hold the bootstrap's.

    The bootstrap alone would give "100% to 100%" where every row is right.
    """
    if isinstance(outcomes, Residuals):
        return outcomes.intervals()
    found = {name: wilson_interval(score, len(outcomes)) for name, score in headlines(outcomes).items()}
    rng = np.random.default_rng(0)
    counted = sparse.hstack([outcomes.hits, outcomes.missed, outcomes.extra], format="csr")
    # Rows with the same outcome are drawn together, which keeps many rows cheap.
    _, kinds, sizes = np.unique(counted @ rng.random(counted.shape[1]), return_index=True, return_counts=True)
    by_kind = counted[kinds].T
    draws = (rng.multinomial(sizes.sum(), sizes / sizes.sum()) for _ in range(RESAMPLES))
    macro, micro = zip(*(_mean_f1s(*(by_kind @ draw).reshape(3, -1)) for draw in draws), strict=True)
    for name, resampled in (("macro_f1", macro), ("micro_f1", micro)):
        if name in found:
            ends = [*found[name], *percentile_interval(list(resampled))]
            found[name] = [min(ends), max(ends)]
    return found


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each equally wide band of confidence that has rows: their number, mean confidence and accuracy."""
    band = np.minimum((confidence * bins).astype(np.int64), bins - 1)
    rows = np.bincount(band)
    used = rows > 0
    return rows[used], np.bincount(band, confidence)[used] / rows[used], np.bincount(band, right)[used] / rows[used]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Expected calibration error: how far confidence lies from accuracy, averaged over the rows."""
    rows, expected, observed = reliability(confidence, right)
    return float(np.abs(expected - observed) @ rows / max(1, len(right)))
