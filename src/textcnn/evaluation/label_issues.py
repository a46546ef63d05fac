"""Rows whose labels deserve a second look."""

import numpy as np
import pyarrow as pa

from textcnn.data import Labelled
from textcnn.data.names import fold
from textcnn.evaluation.cross_validation import OutOfFold
from textcnn.evaluation.outcomes import Outcomes
from textcnn.training.dataset import TrainingRows

DISPUTED_ERROR = 2  # A score is disputed if its error is this many times the root mean squared error.
_REASONS = np.array(["", "disputed", "conflicting duplicate", "disputed, conflicting duplicate"])


def suspects_among(rows: TrainingRows, result: OutOfFold, numbers: np.ndarray) -> pa.Table:
    """Rows that their out-of-fold model labels otherwise, and all copies of a text that has more than one labelling.

    The most doubtful comes first. `numbers` are what the user calls the rows. An empty text is no evidence.
    """
    outcomes, scored, targets = result.outcomes, result.folds.scored, rows.targets
    labelling = targets.values.tolist() if targets.values is not None else list(map(sorted, targets.rows.tolist()))
    first = np.unique(rows.distinct, return_index=True)[1][rows.distinct]
    differs = [own != labelling[other] for own, other in zip(labelling, first.tolist(), strict=True)]
    conflicting = np.isin(rows.distinct, rows.distinct[differs])[scored]
    if isinstance(outcomes, Outcomes):
        disputed, doubt = ~outcomes.right, -result.support
    else:
        doubt = outcomes.errors
        disputed = doubt > DISPUTED_ERROR * (outcomes.headlines()["rmse"] or 0)
    reason = (disputed + 2 * conflicting) * outcomes.answered
    listed = np.flatnonzero(reason)
    listed = listed[np.argsort(-doubt[listed], kind="stable")]

    suspects = outcomes.take(listed)
    if isinstance(suspects, Outcomes):
        kind = pa.list_(pa.string()) if targets.labels.multi_label else pa.string()
        evidence = {
            "label": pa.array(suspects.true_labels(), kind),
            "label_probability": result.support[listed],
            "prediction": pa.array(suspects.predictions(), kind),
            "confidence": suspects.confidence,
        }
    else:
        evidence = {"label": suspects.truth, "prediction": suspects.predicted, "error": suspects.errors}
    return pa.table(
        {
            "row": numbers[scored[listed]],
            "text": rows.texts.take(scored[listed]),
            **evidence,
            "reason": _REASONS[reason[listed]],
            "first_copy": pa.array(numbers[first[scored[listed]]], mask=~conflicting[listed]),
        }
    )


def with_own_columns(suspects: pa.Table, data: Labelled) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The user's columns for these rows, after `row`; and those of ours that would not repeat one under its name."""
    assert data.table is not None
    own = data.table.take(np.searchsorted(data.rows, suspects["row"]))
    added, taken = {name: suspects[name] for name in suspects.column_names}, set(map(fold, own.column_names))
    for name, sources in (("text", data.columns["text"]), ("label", [data.columns["label"]])):
        if name in taken and name in map(fold, map(str, sources)):
            del added[name]
    return own if "row" in taken else own.add_column(0, "row", added.pop("row")), added
