"""How well probabilities and decisions match the true labels."""

from typing import Any

import numpy as np

from textcnn.heads import Decisions
from textcnn.ragged import Ragged
from textcnn.targets import Targets, is_among

PRECISIONS = (0.9, 0.95, 0.99)


def all_right(decisions: Decisions, targets: Targets) -> np.ndarray:
    """bool (texts,): whether the text got exactly its labels."""
    if decisions.chosen is None:
        return decisions.best[:, 0] == targets.rows.ids
    hits = np.bincount(targets.rows.row_of_each, _chosen_among(decisions.chosen, targets.rows), len(targets))
    return (hits == targets.rows.lengths) & (hits == decisions.chosen.sum(axis=1))


def _chosen_among(chosen: np.ndarray, truth: Ragged) -> np.ndarray:
    """bool, like `truth.ids`: whether each true label was chosen. One beyond the model's classes never is."""
    known = truth.ids < chosen.shape[1]
    return chosen[truth.row_of_each, truth.ids * known] & known


def evaluate(decisions: Decisions, targets: Targets) -> dict[str, Any]:
    """The scores, ready for JSON. `targets` may have classes beyond the model's: those rows count as errors.

    Macro averages are over the classes that are true or predicted at least once. With several labels a text,
    accuracy is the share of texts whose whole set of labels is right.
    """
    classes = len(targets.labels)
    right, confidence = is_among(decisions.best[:, 0], targets.rows), decisions.confidence[:, 0]
    scores: dict[str, Any] = {"rows": len(targets), "accuracy": float(all_right(decisions, targets).mean())}
    if decisions.chosen is None:
        predicted, hit = np.bincount(decisions.best[:, 0], minlength=classes), right
    else:
        predicted = np.pad(decisions.chosen.sum(axis=0), (0, classes - decisions.chosen.shape[1]))
        hit = _chosen_among(decisions.chosen, targets.rows)
        scores["micro_f1"] = float(2 * hit.sum() / max(1, len(hit) + predicted.sum()))
        scores["precision_at_1"] = float(right.mean())
    rows, hits = targets.counts, np.bincount(targets.rows.ids, hit, classes)
    precision, recall, f1 = (hits / np.maximum(whole, 0.5) for whole in (predicted, rows, (predicted + rows) / 2))
    present = np.flatnonzero(rows + predicted)
    return scores | {
        "macro_f1": float(f1[present].mean()) if len(present) else 0.0,
        "calibration_error": calibration_error(confidence, right),
        "handled": [handled_at(target, confidence, right) for target in PRECISIONS],
        "classes": [
            {
                "label": targets.labels.names[c],
                "precision": precision[c],
                "recall": recall[c],
                "f1": f1[c],
                "rows": int(rows[c]),
            }
            for c in present
        ],
    }


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each equally wide band of confidence that has rows: their number, mean confidence and accuracy."""
    band = np.minimum((confidence * bins).astype(np.int64), bins - 1)
    rows = np.bincount(band)
    used = rows > 0
    return rows[used], np.bincount(band, confidence)[used] / rows[used], np.bincount(band, right)[used] / rows[used]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Expected calibration error: how far confidence lies from accuracy, averaged over the rows."""
    rows, expected, observed = reliability(confidence, right)
    return float(np.average(np.abs(expected - observed), weights=rows))


def precision_curve(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence, falling; the share of rows that reach it; and their precision."""
    order = np.argsort(-confidence, kind="stable")
    ends = np.flatnonzero(np.diff(confidence[order], append=-1))
    return confidence[order][ends], (ends + 1) / len(order), np.cumsum(right[order])[ends] / (ends + 1)


def handled_at(precision: float, confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The largest share of rows that a confidence threshold can keep at this precision."""
    thresholds, shares, precisions = precision_curve(confidence, right)
    enough = np.flatnonzero(precisions >= precision)
    if not len(enough):
        return {"precision": precision, "share": 0.0, "min_confidence": None}
    return {"precision": precision, "share": float(shares[enough[-1]]), "min_confidence": float(thresholds[enough[-1]])}
