"""Texts as centred unit vectors, each linked to its nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from textcnn._utils.threads import map_in_threads
from textcnn.ragged import Ragged

_NEIGHBORS = 10
_BLOCK = 512  # rows
_STEPS = 3
_LOW_QUANTILE, _MAX_LOW_SHARE = 0.05, 0.25
_ALIGNED_ROWS = 1000


def unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), np.float32(1e-12))


def centred(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors around the texts' own mean: what all texts share says nothing of their classes."""
    vectors = unit_rows(vectors)
    return unit_rows(vectors - vectors.mean(axis=0))


def standardized(vectors: np.ndarray) -> np.ndarray:
    """Centred, with the same spread in every dimension. A few dimensions of an inner layer would outweigh the rest."""
    vectors = centred(vectors)
    return unit_rows(vectors / (vectors.std(axis=0) + np.float32(1e-6)))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return unit_rows(np.hstack(parts))


def bag_of(tokens: Ragged, size: int) -> sparse.csr_array:
    """(texts, size): how often each text holds each id."""
    ones = np.ones(len(tokens.ids), np.float32)
    return sparse.csr_array((ones, (tokens.row_of_each, tokens.ids)), (len(tokens), size))


@dataclass(frozen=True)
class View:
    """The labelled texts come first, and then the pool."""

    raw: np.ndarray  # float32 (texts, dim)
    links: sparse.csr_array  # (texts, texts), symmetric

    @classmethod
    def of(cls, vectors: np.ndarray, labelled: int, n_jobs: int | None) -> View:
        """Each text is linked to its nearest ones in the pool."""
        points, count = centred(vectors), min(_NEIGHBORS, len(vectors) - labelled)

        def links_from(first: int) -> sparse.csr_array:
            cosines = points[first : first + _BLOCK] @ points[labelled:].T
            np.fill_diagonal(cosines[max(labelled - first, 0) :, max(first - labelled, 0) :], -1)
            nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
            weights = np.take_along_axis(cosines, nearest, axis=1).clip(0) ** 3
            parts = weights.ravel(), nearest.ravel() + labelled, np.arange(len(cosines) + 1) * count
            return sparse.csr_array(parts, (len(cosines), len(points)))

        links = sparse.vstack(map_in_threads(links_from, range(0, len(points), _BLOCK), n_jobs), "csr")
        return cls(vectors, links + links.T)

    @classmethod
    def mixed(cls, views: Sequence[View], classes: np.ndarray) -> View:
        """Several views of the same texts as one. Those that suit the `classes` of the first texts count most."""
        if len(views) == 1:
            return views[0]
        weights = np.array([_alignment(view.vectors, classes) + 0.1 for view in views], np.float32) ** 2
        pairs = list(zip(weights / weights.max(), views, strict=True))
        return cls(np.hstack([w * view.vectors for w, view in pairs]), sum(w**2 * view.links for w, view in pairs))

    def take(self, rows: np.ndarray) -> View:
        return View(self.raw[rows], self.links[rows][:, rows])

    @cached_property
    def vectors(self) -> np.ndarray:
        return centred(self.raw)

    @cached_property
    def smoothed(self) -> np.ndarray:
        """Each vector drawn towards its neighbours', which takes out much of what is peculiar to one text."""
        return unit_rows(self.propagated(self.vectors))

    def propagated(self, values: np.ndarray) -> np.ndarray:
        """Label propagation: each row is half its own values and half the mean of its neighbours' results."""
        share, result = 0.5 / np.maximum(self.links.sum(axis=1), 1e-12)[:, None].astype(np.float32), values
        for _ in range(_STEPS):
            result = 0.5 * values + share * (self.links @ result)
        return result

    def on_topic(self, labelled: int) -> np.ndarray:
        """bool (pool,): all, unless far more of the pool than of the labelled texts lies away from the latter."""
        known = self.smoothed[:labelled]
        total = known.sum(axis=0)
        usual = (known @ total - 1) / max(labelled - 1, 1)  # The mean cosine with the others.
        near = self.smoothed[labelled:] @ total / labelled >= np.quantile(usual, _LOW_QUANTILE)
        return near | (near.mean() >= 1 - _MAX_LOW_SHARE)


def _alignment(vectors: np.ndarray, classes: np.ndarray) -> float:
    """How much higher the cosine is between texts of one class than between others, in standard deviations."""
    classes = classes[:_ALIGNED_ROWS]
    pairs = np.triu_indices(len(classes), 1)
    same, cosines = (classes[:, None] == classes)[pairs], (vectors[: len(classes)] @ vectors[: len(classes)].T)[pairs]
    if same.all() or not same.any():
        return 0.0
    return max(0.0, float((cosines[same].mean() - cosines[~same].mean()) / (cosines.std() + 1e-9)))
