"""Warm start: what carries over from a model, and how much the new rows count against those that it has learned."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.heads import Sigmoid
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.training.calibration import Calibration
from textcnn.training.dataset import TrainingRows
from textcnn.training.initial import Initial, vocabulary_texts
from textcnn.training.loop import Job
from textcnn.training.replay import replay_rows
from textcnn.vectors.choice import sample_of
from textcnn.vectors.embedding import completed
from textcnn.vectors.reduction import SPREAD
from textcnn.weights import Weights

MIN_RATE_SCALE = 0.5  # With fewer rows than the model has learned from, the learning rate falls to this share.
_FEW_FEATURES = 192  # So small a network keeps the full rate. At half of it, it found only half of a new class.
REPLAY_WEIGHT = 6  # Replayed rows weigh at most this many times as much as the real ones.
_FEW_CLASSES = 0.1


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
    record, known, rng = model.record, len(model.labels), np.random.default_rng([job.seed, 1])
    absent = rows.targets.counts[:known] == 0
    is_new = np.bincount(rows.targets.rows.row_of_each, rows.targets.rows.ids >= known, len(rows)) > 0
    _check_keepable(model, rows, absent, is_new, job)
    texts, sources = vocabulary_texts(rows, settings)
    grown = completed(json.loads(model.tokenizer.json), model.weights.vectors, texts, sources, SPREAD, rng)
    ratio = min(1, len(rows) / max(record.rows, 1))
    initial = Initial(
        replace(grown, source=record.vectors, revision=record.revision, coverage=record.coverage),
        _uncalibrated_weights(model, grown.vectors, rows, settings, job),
        _calibration_of(model, len(rows.targets.labels)),
        # Far fewer dev rows than the model had, or rows of only some classes, would calibrate it worse.
        min_dev_rows=np.inf if absent.mean() > _FEW_CLASSES else record.dev_rows / 4,
        rows=record.rows,
        rate_scale=max(ratio, MIN_RATE_SCALE) if model.weights.features > _FEW_FEATURES else 1,
        ngrams=model.ngrams and model.ngrams.times(1 / record.ngram_weight),
        ngram_scales=np.where(np.arange(len(rows.targets.labels)) < known, ratio, 1),
        origins=model.origins,
        familiarity=model.familiarity,
    )
    if (missing := max(record.rows - np.count_nonzero(~is_new), record.rows * absent.mean())) <= 0:
        return initial
    lengths = model.tokenizer.encode(sample_of(rows.texts), job.n_jobs).lengths
    replay = replay_rows(model, min(REPLAY_WEIGHT * len(rows), 2 * float(missing)), lengths, rng, job)
    return replace(initial, replay=replay, row_scales=_new_class_scales(is_new, rows, model))


def _check_keepable(model: Model, rows: TrainingRows, absent: np.ndarray, is_new: np.ndarray, job: Job) -> None:
    """Raise where the model could not learn these rows, or replayed ones could not keep its old classes."""
    if (scores := rows.targets.values) is not None:
        low, high = model.labels.names[0], model.labels.names[-1]
        if max(low - scores.min(), scores.max() - high) > 0.1 * (high - low):
            raise TextCNNError(
                f"The model predicts scores from {low:g} to {high:g}, and a warm start cannot widen that to these "
                f"rows' {scores.min():g} to {scores.max():g}. Train a new model."
            )
        return
    names, truth = model.labels.as_text.names, rows.targets.rows
    advice = "Add rows of each of the model's classes, or train a new model on the old and new rows together."
    if not model.ngrams:  # Its replayed rows are mere strings of words, which hold it less firmly.
        old_rows, needed = np.count_nonzero(~is_new), (model.record.rows + 1) // 2
        if absent.mean() > _FEW_CLASSES:
            raise TextCNNError(
                f"{absent.sum()} of the model's {len(names)} classes, such as {names[absent.argmax()]!r}, have no rows "
                f"here, and it would forget them. {advice}"
            )
        if is_new.any() and old_rows < needed:
            raise TextCNNError(
                f"To learn a new class without forgetting, a model with no n-gram weights needs {needed:,} rows of "
                f"its own classes, and these data have {old_rows:,}. {advice}"
            )
    if model.labels.multi_label or not absent.any():
        return
    decisions = model.decide(rows.texts, n_jobs=job.n_jobs, device=job.device)
    best = decisions.best[:, 0]
    taken = absent[best] & (decisions.confidence[:, 0] >= 0.5)
    counts = np.bincount(truth.ids[taken], minlength=len(rows.targets.labels))
    if (contested := counts >= np.maximum(5, rows.targets.counts / 2)).any():
        label = contested.argmax()
        old = np.bincount(best[taken & (truth.ids == label)]).argmax()
        raise TextCNNError(
            f"The model takes {counts[label]:,} of the rows labelled {rows.targets.labels.names[label]!r} for classes "
            f"that have no rows here, such as {names[old]!r}, so it could not learn to tell them apart. {advice}"
        )


def _new_class_scales(is_new: np.ndarray, rows: TrainingRows, model: Model) -> np.ndarray | float:
    """New classes gain weight until they match the other rows, or each is as large as an old class was."""
    if not is_new.any():
        return 1.0
    old_size = model.record.rows / len(model.labels) * (len(rows.targets.labels) - len(model.labels))
    return np.where(is_new, max(1, min(np.count_nonzero(~is_new), old_size) / is_new.sum()), 1)


def _uncalibrated_weights(
    model: Model, vectors: np.ndarray, rows: TrainingRows, settings: Settings, job: Job
) -> Weights:
    """A model's weights as its training left them, with room for new words and classes."""
    weights, temperature = model.weights, np.float32(model.record.temperature)
    bias = model.head.starting_bias(rows.targets.counts, len(rows))
    output = np.vstack([weights.output, *_imprinted(model, rows, job)]) * temperature
    return replace(
        weights,
        vectors=vectors,
        output=output / np.float32(1 - settings.dropout),
        output_bias=np.append((weights.output_bias - model.record.shift) * temperature, bias[weights.classes :]),
    )


def _imprinted(model: Model, rows: TrainingRows, job: Job) -> Iterator[np.ndarray]:
    """Each new class starts from the output weights of the old classes that its texts get now, so it learns sooner."""
    truth, output = rows.targets.rows, model.weights.output
    for label in range(len(model.labels), len(rows.targets.labels)):
        texts = rows.texts.take(truth.row_of_each[truth.ids == label][:1000])
        yield model.probabilities(texts, job.n_jobs, job.device).mean(axis=0) @ output if len(texts) else 0 * output[0]


def _calibration_of(model: Model, classes: int) -> Calibration:
    """A new class gets the median threshold."""
    head, record = model.head, model.record
    if isinstance(head, Sigmoid) and (thresholds := model.thresholds) is not None:
        head = replace(head, thresholds=np.pad(thresholds, (0, classes - len(thresholds)), "median"))
    return Calibration(head, record.temperature, record.ngram_weight, record.shift, rows=record.dev_rows)
