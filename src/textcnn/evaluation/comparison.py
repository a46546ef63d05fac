"""Two models on the same rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import bdtr, stdtr

from textcnn.data.names import label_key
from textcnn.evaluation import metrics
from textcnn.evaluation.outcomes import Judged, Outcomes
from textcnn.ragged import Ragged
from textcnn.targets import SCORE, Labels, Targets

EXAMPLES = 10  # Rows that got better, and as many that got worse.


def paired_scores(ours: Judged, theirs: Judged) -> dict[str, Any]:
    """Their headline scores, the rows on which ours is better and worse, and whether that could be chance.

    The test is McNemar's exact one for labels, and the paired t-test of the absolute errors for scores.
    """
    gains = theirs.errors - ours.errors
    better, worse = int((gains > 0).sum()), int((gains < 0).sum())
    if isinstance(ours, Outcomes):
        one_sided = bdtr(min(better, worse), better + worse, 0.5)
    elif len(gains := gains[~np.isnan(gains)]) > 1 and gains.any():
        statistic = abs(gains.mean()) * math.sqrt(len(gains)) / gains.std(ddof=1) if np.ptp(gains) else math.inf
        one_sided = stdtr(len(gains) - 1, -statistic)
    else:
        one_sided = 0.5
    return metrics.headlines(theirs) | {"p_value": min(1.0, 2 * float(one_sided)), "better": better, "worse": worse}


def compare(ours: Judged, theirs: Judged, texts: pa.LargeStringArray, numbers: np.ndarray) -> dict[str, Any]:
    """`paired_scores`, and the classes and rows that changed. `numbers` are what the user calls the rows."""
    scores, gains = paired_scores(ours, theirs), theirs.errors - ours.errors
    if isinstance(ours, Outcomes) and isinstance(theirs, Outcomes):
        scores["classes"] = _class_changes(ours, theirs, gains)
        gains = gains * (ours.confidence + theirs.confidence)  # The firmest disagreements make the best examples.

    def examples(sizes: np.ndarray) -> list[dict[str, Any]]:
        rows = np.flatnonzero(sizes > 0)
        rows = rows[np.argsort(-sizes[rows], kind="stable")[:EXAMPLES]]
        columns = {
            "row": numbers[rows].tolist(),
            "text": texts.take(rows).to_pylist(),
            "label": ours.take(rows).true_labels(),
            "prediction": ours.take(rows).predictions(),
            "other": theirs.take(rows).predictions(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    return scores | {"examples": {"better": examples(gains), "worse": examples(-gains)}}


def _class_changes(ours: Outcomes, theirs: Outcomes, gains: np.ndarray) -> list[dict[str, Any]]:
    """For each class that has rows, the one that lost the most first."""
    better, worse = ours.truth.T @ (gains > 0), ours.truth.T @ (gains < 0)
    own, other = ({row["label"]: row for row in metrics.class_scores(each)} for each in (ours, theirs))
    changes = [
        {
            "label": label,
            "rows": own[label]["rows"],
            "f1": other[label]["f1"],
            "change": own[label]["f1"] - other[label]["f1"],
            "better": int(better[number]),
            "worse": int(worse[number]),
        }
        for number, label in enumerate(ours.labels.names)
        if label in own and own[label]["rows"]
    ]
    return sorted(changes, key=lambda row: row["change"])


def renumbered(targets: Targets, labels: Labels) -> Targets:
    """The same truth for another model, which has its own classes in its own order, and may spell them otherwise."""
    if labels.form == SCORE:
        return targets
    ours, theirs = targets.labels.names, labels.as_text.names
    exact, respelled = set(ours) & set(theirs), {label_key(name): name for name in ours if name not in theirs}
    known = [name if name in exact else respelled.pop(label_key(name), name) for name in theirs]
    number = {name: index for index, name in enumerate(dict.fromkeys([*known, *ours]))}
    ids = np.array([number[name] for name in ours], np.int32)[targets.rows.ids]
    return Targets(replace(targets.labels, names=tuple(number)), Ragged(ids, targets.rows.offsets))
