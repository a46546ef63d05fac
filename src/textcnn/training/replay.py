"""Stand-ins for the rows that a model was trained on, made from the model itself.

A warm start trains on them beside its own rows, with the network's earlier answers as their labels. They cost nothing
while the network stays as it was, and pull it back where it drifts, so the old classes are not forgotten.
"""

import numpy as np

from textcnn.backends import Examples
from textcnn.heads import head_for
from textcnn.model import Model
from textcnn.ngrams.table import ID_BITS
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM
from textcnn.targets import Distributions, Targets
from textcnn.training.loop import Job

ROWS = 3000, 200_000  # The fewest and the most.
MAX_LENGTH = 200  # tokens
_BLOCK = 2048  # rows


def replay_rows(model: Model, weight: float, lengths: np.ndarray, rng: np.random.Generator, job: Job) -> Examples:
    """Rows that weigh `weight` together, and are about as long as `lengths`."""
    count = int(np.clip(max(weight, 10 * len(model.labels)), *ROWS))
    tokens = _texts(model, np.minimum(rng.choice(lengths, count) * rng.uniform(0.5, 2, count), MAX_LENGTH), rng)
    blocks = (tokens.span(first, first + _BLOCK) for first in range(0, count, _BLOCK))
    targets = Distributions.join([_answers(model, block, job) for block in blocks])
    weights = np.full(count, weight / count, np.float32)
    return Examples(tokens, targets.classes, weights, model.labels.multi_label, shares=targets.shares)


def _answers(model: Model, tokens: Ragged, job: Job) -> Distributions:
    """The network's own, before calibration, and less the smoothing that training will add again."""
    logits = (model.scorer(job.device).logits(tokens) - model.record.shift) * model.record.temperature
    probabilities = head_for(model.labels).probabilities(logits)
    floor = model.settings.label_smoothing * probabilities.mean(axis=1, keepdims=True)
    return Targets.from_probabilities(model.labels, np.maximum(probabilities - floor, 0)).distributions


def _texts(model: Model, lengths: np.ndarray, rng: np.random.Generator) -> Ragged:
    """Each is a random string of the model's n-grams, a random share of which speak for one class."""
    phrases = _phrases(model)
    counts = np.maximum(2, np.rint(lengths / phrases.lengths.mean())).astype(np.int64)
    chosen = rng.integers(len(phrases), size=counts.sum())
    if (ngrams := model.ngrams) and len(ngrams.keys):
        by_class = np.argsort(ngrams.classes.ids, kind="stable")
        running = np.append(0, np.cumsum(ngrams.weights[by_class].astype(np.float64) ** 2))
        edges = running[np.searchsorted(ngrams.classes.ids[by_class], np.arange(len(model.labels) + 1))]
        classes = np.repeat(rng.choice(np.flatnonzero(np.diff(edges)), len(lengths)), counts)
        entries = np.searchsorted(running, rng.uniform(edges[classes], edges[classes + 1]), "right") - 1
        specific = rng.random(len(chosen)) < np.repeat(rng.random(len(lengths)), counts)
        chosen[specific] = ngrams.classes.row_of_each[by_class.take(entries[specific], mode="clip")]
    parts = phrases.take(chosen)
    return Ragged(parts.ids, parts.offsets[np.append(0, counts.cumsum())])


def _phrases(model: Model) -> Ragged:
    """The tokens of each n-gram; or, if the model has none, the single tokens that its training moved."""
    if model.ngrams and len(model.ngrams.keys):
        digits = model.ngrams.keys[:, None] >> ID_BITS * np.arange(MAX_NGRAM)[::-1] & 2**ID_BITS - 1
        tokens = np.minimum(digits[digits > 0], model.tokenizer.size) - 1
        return Ragged.from_lengths(tokens, np.count_nonzero(digits, axis=1))
    tokens = model.origins.ids if model.origins and len(model.origins.ids) else np.arange(model.tokenizer.size)
    return Ragged.from_lengths(tokens, np.ones(len(tokens), np.int64))
