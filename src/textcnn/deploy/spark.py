"""Predictions as columns of a Spark DataFrame."""

import logging
import os
import pickle
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.data.names import fold, listing, unused
from textcnn.deploy.columns import decision_columns, reaching
from textcnn.errors import TextCNNError, needs_extra
from textcnn.model import Model, load_model
from textcnn.model.file import fingerprint

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.errors import AnalysisException
    from pyspark.sql import Column, DataFrame, functions
    from pyspark.sql.pandas.types import from_arrow_type

logger = logging.getLogger(__name__)

_MODELS_KEPT = 4
_loaded: dict[str, Model] = {}  # In a worker process, by fingerprint; the last used comes last.


def with_predictions(
    frame: DataFrame, model: Any, text: str | Column = "text", top_k: int = 1, min_confidence: float = 0.0,
    score: Any = None, min_score: float | None = None,
) -> DataFrame:  # fmt: skip
    """`frame` with the columns that `textcnn predict` adds. They are null where the text is.

    `model` is a fitted classifier or regressor, a `Model`, or the path of a model file on the driver. `score` names a
    label whose probability is added. With `min_score`, only the rows whose score or predicted value reaches it stay.
    """
    model = load_model(model) if isinstance(model, str | os.PathLike) else getattr(model, "model_", model)
    if not isinstance(model, Model):
        raise TextCNNError(f"Expected a fitted classifier or regressor, or a path, got {type(model).__name__}.")
    try:
        column = functions.col(text) if isinstance(text, str) else text
        texts = functions.make_valid_utf8(column.cast("string"))  # Spark's strings may hold any bytes.
        frame.select(texts).schema  # noqa: B018  Spark Connect analyses only when asked.
    except AnalysisException as error:
        raise TextCNNError(f"Found no single column {text!r} among {listing(frame.columns)}. Set `text`.") from error
    options = top_k, min_confidence, score, min_score
    usual = list(_predictions(model, pa.array([], pa.string()), *options, 1).type.value_type)
    taken = set(map(fold, frame.columns))
    kind = pa.struct([field.with_name(unused(field.name, taken)) for field in usual])
    if renamed := [new.name for new, old in zip(kind, usual, strict=True) if new.name != old.name]:
        logger.warning("The frame already has columns with the usual names, so results are in %s.", listing(renamed))
    key, pickled = fingerprint(model), pickle.dumps(model)  # Spark broadcasts a large closure by itself.

    def predict(batch: pa.Array) -> pa.Array:
        task = TaskContext.get()
        return _predictions(_model_for(key, pickled), batch, *options, task.cpus() if task else 1).view(pa.list_(kind))

    # Each text gives a list of one row or none, which `inline` spreads into columns. The plan then names the
    # function once, so Spark Connect sends the model once, and a filter on a new column does not run it again.
    result = functions.arrow_udf(predict, from_arrow_type(pa.list_(kind)))(texts)  # type: ignore[call-overload]
    return frame.select("*", functions.inline(result))


def _model_for(key: str, pickled: bytes) -> Model:
    _loaded[key] = _loaded.pop(key) if key in _loaded else pickle.loads(pickled)
    if len(_loaded) > _MODELS_KEPT:
        del _loaded[next(iter(_loaded))]
    return _loaded[key]


def _predictions(
    model: Model, texts: pa.Array, top_k: int, min_confidence: float, score: Any, min_score: float | None, cores: int
) -> pa.ListArray:
    labels = model.labels
    names = pa.array(labels.as_text.names if labels.array.dtype == object else labels.array)
    decisions = model.decide(texts, top_k, min_confidence, cores, score=score)
    columns = decision_columns(decisions, names)
    rows = pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=texts.is_null())
    kept = np.ones(len(rows), bool) if min_score is None else reaching(decisions, min_score)
    return pa.ListArray.from_arrays(np.append(0, kept.cumsum()).astype(np.int32), rows.filter(kept))
