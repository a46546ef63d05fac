"""A model's decisions as the Arrow columns that are added to a user's table."""

import numpy as np
import pyarrow as pa

from textcnn.data.arrays import from_numpy
from textcnn.errors import TextCNNError
from textcnn.heads import Decisions


def decision_columns(decisions: Decisions, names: pa.Array) -> dict[str, pa.Array]:
    """prediction and confidence, then the runners-up. For a multi-label model, prediction is a list.

    A regression model has only prediction, a number. `score` comes last, if one was asked for.
    """
    if decisions.value is not None:
        return {"prediction": from_numpy(decisions.value, decisions.answered)}
    columns = {}
    for rank in range(decisions.best.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"prediction{suffix}"] = names.take(from_numpy(decisions.best[:, rank], decisions.answered))
        columns[f"confidence{suffix}"] = from_numpy(decisions.confidence[:, rank])
    if decisions.chosen is not None:
        ends = np.append(0, decisions.chosen.sum(axis=1).cumsum()).astype(np.int32)
        chosen = names.take(from_numpy(decisions.chosen.nonzero()[1]))
        ranked = {"prediction_1": columns["prediction"]} if decisions.best.shape[1] > 1 else {}
        columns |= {"prediction": pa.ListArray.from_arrays(from_numpy(ends), chosen), **ranked}
    if decisions.score is not None:
        columns["score"] = from_numpy(decisions.score, ~np.isnan(decisions.score))
    return columns


def reaching(decisions: Decisions, min_score: float) -> np.ndarray:
    """bool (texts,): whose score, or predicted value, is at least `min_score`. An empty text has none."""
    scores = decisions.score if decisions.value is None else decisions.value
    if scores is None:
        raise TextCNNError("A minimum score needs a label to score, unless the model is a regression. Name one.")
    return (scores >= scores.dtype.type(min_score)) & (decisions.answered | (decisions.value is None))
