"""Adding the n-grams' votes to logits."""

import numpy as np

from textcnn.backends.cpu.simd import prefetch
from textcnn.jit import inlined, kernel
from textcnn.ngrams import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM


@inlined
def _home(cells: np.ndarray, key: int) -> int:
    return np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & (len(cells) - 1)  # type: ignore[return-value]


@inlined
def _cell(cells: np.ndarray, key: int) -> int:
    """Where the key is, or the free cell where it would go."""
    cell = _home(cells, key)
    while (cells[cell, 0] != key) & (cells[cell, 0] != 0):
        cell = (cell + 1) & (len(cells) - 1)
    return cell


@kernel
def _enter(cells: np.ndarray, keys: np.ndarray, offsets: np.ndarray) -> None:
    for index in range(len(keys)):
        cell = _cell(cells, keys[index])
        cells[cell, 0], cells[cell, 1] = keys[index], offsets[index] << 32 | offsets[index + 1]


@kernel
def _vote(
    cells: np.ndarray, ballots: np.ndarray, scale: float, ids: np.ndarray, offsets: np.ndarray, logits: np.ndarray
) -> None:
    """cells: int64 (2**bits, 2), a key and its range of `ballots`. ballots: int32, a class times 256 plus its votes."""
    for text in range(len(logits)):
        first, last = max(offsets[text], 0), min(offsets[text + 1], len(ids))
        unit, row = np.float32(scale / max(last - first, 1) ** 0.5), logits[text]
        history = 0
        for t in range(first, last):
            history = history << ID_BITS | ids[t] + 1
            for size in range(1, MAX_NGRAM + 1):
                prefetch(cells, 2 * _home(cells, history & (1 << size * ID_BITS) - 1))
        for t in range(first, last):
            history = history << ID_BITS | ids[t] + 1
            for size in range(1, min(MAX_NGRAM, t - first + 1) + 1):
                span = cells[_cell(cells, history & (1 << size * ID_BITS) - 1), 1]
                for ballot in ballots[span >> 32 : span & 0xFFFFFFFF]:
                    row[ballot >> 8] += unit * np.float32(ballot & 255)


class Voter:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        self._classes, self._scale = classes, float(ngrams.scale)
        self._ballots = ngrams.classes.ids << 8 | ngrams.votes
        self._cells = np.zeros((2 ** (3 * len(ngrams.keys)).bit_length(), 2), np.int64)
        _enter(self._cells, ngrams.keys.copy(), ngrams.classes.offsets.copy())

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        if logits.shape != (len(tokens), self._classes):
            raise ValueError(f"Expected logits of shape {(len(tokens), self._classes)}, got {logits.shape}.")
        _vote(self._cells, self._ballots, self._scale, tokens.ids, tokens.offsets, logits)
        return logits
