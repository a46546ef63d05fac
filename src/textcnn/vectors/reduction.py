"""Pretrained vectors, brought to the network's size and scale."""

from collections.abc import Callable

import numpy as np

from textcnn._utils.threads import map_in_threads, serial_blas
from textcnn.errors import TextCNNError

SPREAD = 0.25 / 3**0.5  # The standard deviation of the paper's random vectors, uniform in +-0.25.
WIDE_SPREAD = 1.5 * SPREAD  # What the default preset scales pretrained vectors to.
_BLOCK = 8192  # rows


def fitted_to_size(matrix: np.ndarray, name: str, dim: int) -> tuple[np.ndarray, float]:
    """For the paper: reduced by PCA to at most `dim`. Returns float16 vectors and their standard deviation."""
    rows = _sample_of(matrix, name, 32_768)
    if matrix.shape[1] > dim:
        with serial_blas():
            matrix = _projection(matrix[rows], np.ones(len(rows)), dim)(matrix)
    spread = _spread_of(matrix[rows], name)
    # The paper takes word2vec's vectors as they are. Its rates suit any on about that scale, and no others.
    if 0.5 < spread / SPREAD < 2:
        return matrix.astype(np.float16), spread
    return (matrix * np.float32(SPREAD / spread)).astype(np.float16), SPREAD


def fitted_to_data(
    matrix: np.ndarray, name: str, dim: int, uses: np.ndarray, trust: float, n_jobs: int | None = 1
) -> np.ndarray:
    """float16, in at most `dim` dimensions: those in which the data's own tokens differ most.

    `uses` counts each token in the data. Those tokens have the share `trust` of the say, and the vocabulary the rest.
    """
    rows = _sample_of(matrix, name, _BLOCK)
    centre, say = matrix[rows].mean(axis=0), np.sqrt(uses[uses > 0])

    def directions(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors - centre
        vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-15)[:, None]
        return vectors

    def reduced(vectors: np.ndarray) -> np.ndarray:
        return project(directions(vectors)) if project else vectors

    with serial_blas():
        project = None
        if matrix.shape[1] > dim:
            shares = np.append(np.full(len(rows), (1 - trust) / len(rows)), trust * say / say.sum())
            rows = np.append(rows, np.flatnonzero(uses))
            project = _projection(directions(matrix[rows]), shares, dim)
        scale = np.float32(WIDE_SPREAD / _spread_of(reduced(matrix[rows]), name))
        blocks = np.array_split(matrix, len(matrix) // _BLOCK + 1)
        return np.concatenate(map_in_threads(lambda block: (reduced(block) * scale).astype(np.float16), blocks, n_jobs))


def _sample_of(matrix: np.ndarray, name: str, most: int) -> np.ndarray:
    if not -1e15 < matrix.min() <= matrix.max() < 1e15:
        raise TextCNNError(f"The vectors of {name} hold NaN, infinite or absurdly large numbers.")
    return np.arange(0, len(matrix), -(-len(matrix) // most))


def _spread_of(sample: np.ndarray, name: str) -> float:
    if not (spread := float(sample.std(dtype=np.float64))) > 1e-15:
        raise TextCNNError(f"The vectors of {name} are all the same.")
    return spread


def _projection(sample: np.ndarray, weights: np.ndarray, dim: int) -> Callable[[np.ndarray], np.ndarray]:
    """Onto the principal axes of the sample's weighted rows."""
    shares = (weights / weights.sum()).astype(np.float32)
    mean = shares @ sample
    sample = (sample - mean) * np.sqrt(shares)[:, None]
    axes = np.linalg.eigh((sample.T @ sample).astype(np.float64))[1][:, : -dim - 1 : -1]
    axes = np.ascontiguousarray(axes, np.float32)
    return lambda vectors: vectors @ axes - mean @ axes
