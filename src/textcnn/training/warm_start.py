"""Warm start: what carries over from a model, and how much the new rows count against those that it has learned."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.heads import Sigmoid
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.targets import is_among
from textcnn.training.calibration import Calibration
from textcnn.training.dataset import TrainingRows
from textcnn.training.initial import Initial, vocabulary_texts
from textcnn.training.loop import Job
from textcnn.vectors.embedding import completed
from textcnn.vectors.reduction import SPREAD
from textcnn.weights import Weights

_NEW_TOPIC_ERRORS = 0.3  # Rows of which the model gets this share wrong come from a new topic or a new class.


def continued_settings(model: Model, given: dict[str, Any]) -> Settings:
    """The model's own network, and the other settings as given or else as it had them."""
    old = model.settings
    settings = old.updated(**{name: value for name, value in given.items() if name not in ("preset", "vectors")})
    fixed = ["filter_widths", "num_filters", "activation", "padding"]
    if "multichannel" in (settings.variant, old.variant):  # The model holds only the sum of its channels.
        fixed.append("variant")
    for name in fixed:
        if (wanted := getattr(settings, name)) != (own := getattr(old, name)):
            raise TextCNNError(f"A warm start cannot change to {name}={wanted!r}: the model has {own!r}.")
    return replace(settings, embedding_dim=model.weights.dim)


def continued_model(model: Model, rows: TrainingRows, settings: Settings, job: Job) -> Initial:
    record, classes = model.record, len(rows.targets.labels)
    texts, sources = vocabulary_texts(rows, settings)
    rng = np.random.default_rng([job.seed, 1])
    grown = completed(json.loads(model.tokenizer.json), model.weights.vectors, texts, sources, SPREAD, rng)
    return Initial(
        replace(grown, source=record.vectors, revision=record.revision, coverage=record.coverage),
        _uncalibrated_weights(model, grown.vectors, rows, settings),
        _calibration_of(model, classes),
        record.rows,
        rate_scale(rows, model, job),
        row_scales(rows, model),
        model.ngrams and model.ngrams.times(1 / record.ngram_weight),
        np.where(np.arange(classes) < len(model.labels), data_ratio(len(rows), model), 1),
        model.origins,
        model.familiarity,
    )


def _uncalibrated_weights(model: Model, vectors: np.ndarray, rows: TrainingRows, settings: Settings) -> Weights:
    """A model's weights as its training left them, with room for new words and classes."""
    weights, temperature = model.weights, np.float32(model.record.temperature)
    bias = model.head.starting_bias(rows.targets.counts, len(rows))
    output = np.pad(weights.output, ((0, len(bias) - weights.classes), (0, 0))) * temperature
    return replace(
        weights,
        vectors=vectors,
        output=output / np.float32(1 - settings.dropout),
        output_bias=np.append((weights.output_bias - model.record.shift) * temperature, bias[weights.classes :]),
    )


def _calibration_of(model: Model, classes: int) -> Calibration:
    """A new class gets the median threshold."""
    head, record = model.head, model.record
    if isinstance(head, Sigmoid) and (thresholds := model.thresholds) is not None:
        head = replace(head, thresholds=np.pad(thresholds, (0, classes - len(thresholds)), "median"))
    return Calibration(head, record.temperature, record.ngram_weight, record.shift, rows=record.dev_rows)


def data_ratio(rows: int, model: Model) -> float:
    """Up to 1, for as many rows as the model has learned from."""
    return min(1, rows / max(model.record.rows, 1))


def rate_scale(rows: TrainingRows, model: Model, job: Job) -> float:
    """At the usual rate a few rows overwrite what many have taught, but a new topic needs more than their share."""
    if (ratio := data_ratio(len(rows), model)) == 1:
        return 1
    best = model.decide(rows.texts, n_jobs=job.n_jobs, device=job.device).best[:, 0]
    novelty = min(1, np.mean(~is_among(best, rows.targets.rows)) / _NEW_TOPIC_ERRORS)
    return max(ratio, novelty * ratio**0.5)


def row_scales(rows: TrainingRows, model: Model) -> np.ndarray | float:
    """A few rows of each old class, beside all rows of a new one, would make the new class the answer to everything.

    So the other rows gain weight, until an old class weighs as much as a new one or they stand for the model's rows.
    """
    labels, known = rows.targets.rows, len(model.labels)
    by_class = np.bincount(labels.ids, rows.weights[labels.row_of_each], len(rows.targets.labels))
    old = np.bincount(labels.row_of_each, labels.ids >= known, len(rows)) == 0
    if old.all() or not by_class[:known].any() or not old.any():
        return 1.0
    gain = min(by_class[known:].mean() / by_class[:known].mean(), model.record.rows / old.sum())
    scales = np.where(old, max(gain, 1), 1)
    return scales / (rows.weights * scales).mean()
