"""Scores for the rows that share a value in some column, such as a channel or a month."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import as_text
from textcnn.errors import TextCNNError
from textcnn.evaluation import metrics
from textcnn.evaluation.intervals import mean_interval, wilson_interval
from textcnn.evaluation.outcomes import Judged
from textcnn.evaluation.regression import Residuals
from textcnn.evaluation.thresholds import policy

MAX_SLICES = 10_000


def slices_of(column: pa.Array, name: str) -> pa.DictionaryArray:
    """Each row's value as text. Blank cells make one slice."""
    slices = pc.utf8_trim_whitespace(as_text(column)).dictionary_encode()
    if len(slices.dictionary) > MAX_SLICES:
        raise TextCNNError(
            f"The column {name!r} has {len(slices.dictionary):,} different values, and --by takes up to "
            f"{MAX_SLICES:,}. Choose a column with a few values, such as a channel or a month."
        )
    return slices


def slice_scores(outcomes: Judged, slices: pa.DictionaryArray, min_confidence: float | None) -> list[dict[str, Any]]:
    """The largest slice first. The interval is that of the accuracy, or of the mean absolute error."""
    numbers = slices.indices.to_numpy()
    found = []
    members = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    for value, rows in zip(slices.dictionary.to_pylist(), members, strict=False):
        if len(rows):
            part = outcomes.take(rows)
            scores = {"value": value, "rows": len(rows), **metrics.headlines(part)}
            if isinstance(part, Residuals):
                scores["interval"] = mean_interval(part.errors[part.answered])
            else:
                scores["interval"] = wilson_interval(scores["accuracy"], len(rows))
                if min_confidence is not None:
                    scores["policy"] = policy(part, min_confidence)
            found.append(scores)
    return sorted(found, key=lambda scores: (-scores["rows"], scores["value"]))
