"""Active learning: the unlabelled rows whose labels would teach a model most."""

import warnings

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from textcnn.heads import Score
from textcnn.model import Model
from textcnn.ragged import Ragged
from textcnn.training.copies import duplicate_groups
from textcnn.training.distillation.views import centred
from textcnn.training.loop import Job

CANDIDATES = 5  # for each row that is wanted
_MAX_SEEDED = 1000  # For more clusters, k-means++ would take minutes to choose the first centres.


def doubts(model: Model, texts: pa.LargeStringArray, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
    """float32 (texts,), from 0 for a clear case to 1 for a tie; -1 for an empty text.

    A text of unfamiliar tokens is in doubt only because it is unlike the data, so its doubt is scaled down.
    """

    def of(tokens: Ragged) -> np.ndarray:
        probabilities = model.token_probabilities(tokens, device)
        if isinstance(model.head, Score):
            places = np.interp(model.head.bins, model.head.bins[:: len(model.labels) - 1], (-1, 1))
            doubt = probabilities @ places**2 - (probabilities @ places) ** 2  # The variance.
        elif (thresholds := model.thresholds) is not None:
            below, above = probabilities / thresholds, (1 - probabilities) / (1 - thresholds)
            doubt = np.minimum(below, above).max(axis=1)
        else:
            second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
            doubt = 1 - (first - second)
        return np.where(tokens.lengths > 0, doubt.clip(0, 1) * model.evidence(tokens), -1).astype(np.float32)

    return np.concatenate(model.map_tokens(of, texts, n_jobs))


def candidates(texts: pa.LargeStringArray, doubt: np.ndarray, count: int) -> np.ndarray:
    """The rows from which to choose `count`: the most doubtful first, and one of each text."""
    order = np.argsort(-doubt, kind="stable")
    order = order[doubt[order] >= 0]
    firsts = np.unique(duplicate_groups(texts.take(order)), return_index=True)[1]
    return order[firsts[: CANDIDATES * count]]


def varied(vectors: np.ndarray, doubt: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` of the candidates, in their order: the one nearest to each centre of so many k-means clusters.

    The most doubtful rows alone are often much alike, and then one label says what all would (Zhdanov, 2019).
    """
    if len(vectors) <= count:
        return np.arange(len(vectors))
    points = centred(vectors)
    start = "k-means++" if count <= _MAX_SEEDED else "random"
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, init=start, n_init=1, max_iter=10, random_state=seed)
        centres = clusters.fit(points, sample_weight=doubt + 1e-6).cluster_centers_
    distances = np.linalg.norm(points - centres[clusters.labels_], axis=1)
    order = np.argsort(distances, kind="stable")
    nearest = order[np.unique(clusters.labels_[order], return_index=True)[1]]
    rest = np.setdiff1d(np.arange(len(points)), nearest)  # Texts with one vector leave some clusters empty.
    return np.sort(np.append(nearest, rest[: count - len(nearest)]))


def suggestions(
    model: Model, texts: pa.LargeStringArray, count: int, job: Job, doubt: np.ndarray | None = None
) -> np.ndarray:
    """The numbers of at most `count` distinct texts, the most doubtful first."""
    doubt = doubts(model, texts, job.n_jobs, job.device) if doubt is None else doubt
    rows = candidates(texts, doubt, count)
    return rows[varied(model.embed(texts.take(rows), job.n_jobs, job.device), doubt[rows], count, job.seed)]
