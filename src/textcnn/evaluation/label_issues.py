"""Rows whose labels deserve a second look."""

import numpy as np
import pyarrow as pa

from textcnn.evaluation.cross_validation import OutOfFold
from textcnn.evaluation.metrics import all_right
from textcnn.training.splits import duplicate_groups

_REASONS = np.array(["", "disputed", "conflicting duplicate", "disputed, conflicting duplicate"])


def suspects_among(texts: pa.LargeStringArray, result: OutOfFold, numbers: np.ndarray) -> pa.Table:
    """Rows that their out-of-fold model labels otherwise, and all copies of a text that has more than one labelling.

    The least likely label comes first. `numbers` are what the user calls the rows. An empty text is no evidence.
    """
    targets, decisions = result.targets, result.decisions
    groups, given = duplicate_groups(texts), [sorted(classes) for classes in targets.rows.tolist()]
    first = np.unique(groups, return_index=True)[1][groups]
    differs = [own != given[other] for own, other in zip(given, first.tolist(), strict=True)]
    conflicting = np.isin(groups, groups[differs])
    reason = (~all_right(decisions, targets) + 2 * conflicting) * decisions.answered
    rows = np.flatnonzero(reason)
    rows = rows[np.argsort(result.support[rows], kind="stable")]

    names = np.array(targets.labels.as_text.names, object)
    if decisions.chosen is None:
        label, prediction = (
            pa.array(names[each], pa.string()) for each in (targets.rows.ids[rows], decisions.best[rows, 0])
        )
    else:
        label, prediction = (
            pa.array([names[each[row]].tolist() for row in rows], pa.list_(pa.string()))
            for each in (given, decisions.chosen)
        )
    return pa.table(
        {
            "row": numbers[rows],
            "text": texts.take(rows),
            "label": label,
            "label_probability": result.support[rows],
            "prediction": prediction,
            "confidence": decisions.confidence[rows, 0],
            "reason": _REASONS[reason[rows]],
            "first_copy": pa.array(numbers[first[rows]], mask=~conflicting[rows]),
        }
    )
