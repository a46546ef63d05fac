"""Going on from a model: what carries over, and how much say the new rows get against those that it has learned."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.targets import is_among
from textcnn.training.calibration import Blend
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job
from textcnn.vectors.embedding import Embedding, completed
from textcnn.vectors.reduction import SPREAD
from textcnn.weights import Weights

_ALL_NEWS = 0.3  # Rows of which the model gets this share wrong come from a new topic or a new class.


def continued_settings(model: Model, given: dict[str, Any]) -> Settings:
    """The model's own network, and the other settings as given or else as it had them."""
    given = {name: value for name, value in given.items() if value is not None and name not in ("preset", "vectors")}
    settings = replace(model.settings, **given)
    for name in ("filter_widths", "num_filters", "activation", "padding"):
        if (wanted := getattr(settings, name)) != (own := getattr(model.settings, name)):
            raise TextCNNError(f"Cannot continue with {name}={wanted!r}: the model has {own!r}.")
    return replace(settings, embedding_dim=model.weights.dim)


def continued_embedding(model: Model, rows: TrainingRows, job: Job) -> Embedding:
    if absent := [name for name, count in zip(model.labels.names, rows.targets.counts, strict=False) if not count]:
        job.note(
            "%d of the model's classes, such as %r, have no rows here and will fade. Include some.",
            len(absent),
            absent[0],
        )
    rng = np.random.default_rng([job.seed, 1])
    grown = completed(json.loads(model.tokenizer.json), model.weights.vectors, rows.texts, SPREAD, rng)
    return replace(grown, source=model.record.vectors, coverage=model.record.coverage)


def continued_weights(model: Model, vectors: np.ndarray, bias: np.ndarray, settings: Settings) -> Weights:
    """A model's weights as its training left them, with room for new words and classes."""
    weights, temperature = model.weights, np.float32(model.record.temperature)
    output = np.pad(weights.output, ((0, len(bias) - weights.classes), (0, 0))) * temperature
    return replace(
        weights,
        vectors=vectors,
        output=output / np.float32(1 - settings.dropout),
        output_bias=np.append((weights.output_bias - model.record.shift) * temperature, bias[weights.classes :]),
    )


def say_of(rows: int, model: Model) -> float:
    """Up to 1, for as many rows as the model has learned from."""
    return min(1, rows / max(model.record.rows, 1))


def pace_of(rows: TrainingRows, model: Model, job: Job) -> float:
    """A share of the usual rate. At that rate a few rows overwrite what many have taught, but news needs more of it."""
    if (say := say_of(len(rows), model)) == 1:
        return 1
    best = model.decide(rows.texts, n_jobs=job.n_jobs, device=job.device).best[:, 0]
    news = min(1, np.mean(~is_among(best, rows.targets.rows)) / _ALL_NEWS)
    return max(say, news * say**0.5)


def rebalanced(rows: TrainingRows, model: Model) -> TrainingRows:
    """A few rows of each old class, beside all rows of a new one, would make the new class the answer to everything.

    So the other rows gain weight, until an old class weighs as much as a new one or they stand for the model's rows.
    """
    labels, known = rows.targets.rows, len(model.labels)
    by_class = np.bincount(labels.ids, rows.weights[labels.row_of_each], len(rows.targets.labels))
    old = np.bincount(labels.row_of_each, labels.ids >= known, len(rows)) == 0
    if old.all() or not by_class[:known].any() or not old.any():
        return rows
    gain = min(by_class[known:].mean() / by_class[:known].mean(), model.record.rows / old.sum())
    weights = rows.weights * np.where(old, max(gain, 1), 1)
    return replace(rows, weights=(weights / weights.mean()).astype(np.float32))


def keeps_calibration(model: Model, dev_rows: int) -> bool:
    """Far fewer dev rows than the model had would make a worse job of it."""
    return dev_rows < model.record.dev_rows / 4


def calibration_of(model: Model, classes: int) -> tuple[Blend, np.ndarray | None]:
    """Its blend and its thresholds. A new class gets their median."""
    record, thresholds = model.record, model.thresholds
    blend = Blend(record.temperature, record.vote_weight, record.shift, model.link)
    return blend, None if thresholds is None else np.pad(thresholds, (0, classes - len(thresholds)), "median")
