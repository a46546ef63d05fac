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
            matrix = _projection(matrix[rows], dim)(matrix)
    spread = _spread_of(matrix[rows], name)
    # The paper takes word2vec's vectors as they are. Its rates suit any on about that scale, and no others.
    if 0.5 < spread / SPREAD < 2:
        return matrix.astype(np.float16), spread
    return (matrix * np.float32(SPREAD / spread)).astype(np.float16), SPREAD


def normalized(matrix: np.ndarray, name: str, dim: int, n_jobs: int | None = 1) -> np.ndarray:
    """For the default preset: float16, with WIDE_SPREAD. Vectors too large for `dim` get one length before the PCA."""
    sample = matrix[_sample_of(matrix, name, _BLOCK)]
    centre = sample.mean(axis=0)

    def directions(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors - centre
        vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-15)[:, None]
        return vectors

    def reduced(vectors: np.ndarray) -> np.ndarray:
        return project(directions(vectors)) if project else vectors

    with serial_blas():
        project = _projection(directions(sample), dim) if matrix.shape[1] > dim else None
        scale = np.float32(WIDE_SPREAD / _spread_of(reduced(sample), name))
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


def _projection(sample: np.ndarray, dim: int) -> Callable[[np.ndarray], np.ndarray]:
    """Onto the principal axes of the sample."""
    mean = sample.mean(axis=0)
    sample = (sample - mean) / np.float32(len(sample) ** 0.5)
    axes = np.linalg.eigh((sample.T @ sample).astype(np.float64))[1][:, : -dim - 1 : -1]
    axes = np.ascontiguousarray(axes, np.float32)
    return lambda vectors: vectors @ axes - mean @ axes
