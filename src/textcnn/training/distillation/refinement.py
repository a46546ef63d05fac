"""Pseudo-labels for single-label data, improved by what the pool says of the classes.

A few labels place each class only roughly. Each round therefore fits two classifiers to the whole pool's current
labels: linear discriminant analysis on the texts' vectors, and naive Bayes on their words. These err on different
texts, so each corrects the other, and a little of an anchor that never changes keeps the classes from drifting.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import brentq

from textcnn.heads.softmax import softmax
from textcnn.ngrams.table import keys_in
from textcnn.ragged import Ragged
from textcnn.training.distillation.views import View, bag_of

_CONFIDENCE = 0.85  # Scores are mixed once each has this mean top probability, whatever its own scale.
_SHRINKAGE = 0.25  # Added to the covariance's diagonal, as a share of the mean variance.
_LABELLED_MASS = 0.2  # The labelled rows together weigh at least this share of the pool.
_PROPAGATED_WEIGHT = 5  # Among its neighbours, a real label counts as this many guesses.
_SMOOTHING = 0.1
_EVENNESS = 0.8
_MAX_COUNTS = 20_000_000  # n-grams times classes


@dataclass(frozen=True)
class Mix:
    """Shares of the mixed scores. The vectors' classifier has the rest."""

    first_anchor: float  # before the first round
    anchor: float
    words: float
    rounds: int = 4


def sharpened(logits: np.ndarray, confidence: float = _CONFIDENCE) -> np.ndarray:
    """Scaled so that the mean of the top probabilities is `confidence`, or as near as ties allow."""
    logits = logits - logits.max(axis=1, keepdims=True)
    logits = (logits / max(logits.std(), 1e-12)).astype(np.float32)
    sample = logits[:: 1 + len(logits) // 500]

    def excess(log_scale: float) -> float:
        return float((1 / np.exp(sample * np.float32(np.exp(log_scale))).sum(axis=1)).mean()) - confidence

    return logits * np.float32(np.exp(brentq(excess, -6, 6, xtol=0.01) if excess(6) > 0 else 0))


def evened(logits: np.ndarray) -> np.ndarray:
    """Shifted most of the way to equal class shares, so that a name that is near every text does not take them all."""
    logits = sharpened(logits)
    probabilities, factors = softmax(logits), np.ones(logits.shape[1], np.float32)
    for _ in range(15):  # Sinkhorn's iteration, with a soft constraint on the classes.
        factors = (len(factors) * (1 / (probabilities @ factors)) @ probabilities / len(logits) + 1e-9) ** -_EVENNESS
    return logits + np.log(factors)


def ngram_presence(tokens: Ragged, classes: int) -> sparse.csr_array:
    """(texts, n-grams): 1 where a text holds a token or a pair of tokens that another text holds too."""
    keys = keys_in(tokens, 2).T
    numbers, counts = np.unique(keys[keys > 0], return_inverse=True, return_counts=True)[1:]
    ends = np.append(0, np.count_nonzero(keys, axis=1).cumsum())[tokens.offsets]
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), _MAX_COUNTS // classes)]
    return bag_of(Ragged(numbers, ends), len(counts))[:, commonest]


def refined(
    first: np.ndarray, anchor: np.ndarray, known: np.ndarray, vectors: np.ndarray, view: View,
    presence: sparse.csr_array, mix: Mix,
) -> np.ndarray:  # fmt: skip
    """Logits (texts, classes), from a `first` guess. `known` has the classes of the first texts."""
    labelled, (texts, classes) = len(known), first.shape
    weights = np.ones(texts, np.float32)
    weights[:labelled] = max(1, _LABELLED_MASS * (texts - labelled) / max(labelled, 1))
    moments = (vectors.T * (weights / weights.sum())) @ vectors
    anchor = sharpened(anchor)
    logits = (1 - mix.first_anchor) * sharpened(first) + mix.first_anchor * anchor
    for _ in range(mix.rounds):
        labels = np.append(known, logits[labelled:].argmax(axis=1))
        members = np.eye(classes, dtype=np.float32)[labels]
        by_vectors = softmax(sharpened(_discriminants(vectors, members * weights[:, None], moments)))
        by_vectors[:labelled] = _PROPAGATED_WEIGHT * members[:labelled]
        logits = (1 - mix.words - mix.anchor) * sharpened(np.log(view.propagated(by_vectors) + 1e-9))
        logits += mix.words * sharpened(_naive_bayes(presence, members, labels)) + mix.anchor * anchor
    return logits


def _discriminants(vectors: np.ndarray, members: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """With equal priors, as the pool's class shares are unknown. `members` (texts, classes) holds the rows' weights."""
    sizes = members.sum(axis=0) + 1e-6
    means = members.T @ vectors / sizes[:, None]
    within = moments - (means.T * (sizes / sizes.sum())) @ means
    within[np.diag_indices_from(within)] += _SHRINKAGE * np.trace(moments) / len(moments) + 1e-6
    axes = linalg.cho_solve(linalg.cho_factor(within), means.T)
    return vectors @ axes - (means * axes.T).sum(axis=1) / 2


def _naive_bayes(presence: sparse.csr_array, members: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each text is scored without its own counts, or it would only confirm its label. N-grams weigh by their IDF."""
    counts = presence.T @ members
    totals = counts.sum(axis=0)
    prior = _SMOOTHING * len(totals) * totals / max(totals.sum(), 1) + 1e-6
    idf = 1 + np.log(len(labels) / np.maximum(counts.sum(axis=1), 1))
    rows, ngrams = np.repeat(np.arange(len(labels)), np.diff(presence.indptr)), presence.indices
    own = counts[ngrams, labels[rows]] + prior[labels[rows]]
    logits = presence @ (np.log1p(counts / prior) * idf[:, None])
    logits[np.arange(len(labels)), labels] -= np.bincount(
        rows, idf[ngrams] * np.log(own / np.maximum(own - 1, prior[labels[rows]])), len(labels)
    )
    return logits / np.sqrt(presence @ idf**2 + 1e-6)[:, None]
