"""Adding the n-grams' votes to logits."""

import numpy as np

from textcnn.backends.cpu.simd import prefetch
from textcnn.jit import inlined, kernel
from textcnn.ngrams import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM


@inlined
def _hash(key: int) -> int:
    return np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(34))  # type: ignore[return-value]


@inlined
def _place(keys: np.ndarray, size: int, stride: int, key: int) -> int:
    """In a hash table of `size` (a power of two) entries: where the key is, or the free place where it would go."""
    place = _hash(key) & (size - 1)
    while (keys[place * stride] != key) & (keys[place * stride] != 0):
        place = (place + 1) & (size - 1)
    return place * stride


@kernel
def _enter(cells: np.ndarray, sieve: np.ndarray, keys: np.ndarray, offsets: np.ndarray) -> None:
    for index in range(len(keys)):
        at, bit = _place(cells, len(cells) // 2, 2, keys[index]), _hash(keys[index]) & (64 * len(sieve) - 1)
        cells[at], cells[at + 1] = keys[index], offsets[index] << 32 | offsets[index + 1]
        sieve[bit >> 6] |= 1 << (bit & 63)


@kernel
def _vote(
    cells: np.ndarray, sieve: np.ndarray, ballots: np.ndarray, scale: float,
    ids: np.ndarray, offsets: np.ndarray, scratch: np.ndarray, logits: np.ndarray,
) -> None:  # fmt: skip
    """cells: int64, pairs of a key and its range of `ballots`. ballots: int32, a class times 256 plus its votes.

    Most of a text's n-grams are unknown. The sieve, a bit for each hash, fits the cache and turns them away with no
    branch to mispredict. scratch: int64, 9 * MAX_NGRAM for each token and one more.
    """
    for text in range(len(logits)):
        first, last = max(offsets[text], 0), min(offsets[text + 1], len(ids))
        history, count = 0, 0
        for t in range(first, last):
            history = history << ID_BITS | ids[t] + 1
            for size in range(1, MAX_NGRAM + 1):
                scratch[count] = key = history & (1 << size * ID_BITS) - 1  # At the start it repeats a shorter one.
                bit = _hash(key) & (64 * len(sieve) - 1)
                count += sieve[bit >> 6] >> (bit & 63) & 1
        size = 1
        while size < 4 * count:
            size *= 2
        seen = scratch[count : count + size]
        for index in range(size):
            seen[index] = 0
        distinct = 0
        for index in range(count):
            key = scratch[index]
            prefetch(cells, 2 * _hash(key) & (len(cells) - 1))
            place = _place(seen, size, 1, key)
            scratch[distinct] = key
            distinct += seen[place] == 0
            seen[place] = key
        for index in range(distinct):
            scratch[index] = cells[_place(cells, len(cells) // 2, 2, scratch[index]) + 1]
            prefetch(ballots, scratch[index] >> 32)
        unit, row = np.float32(scale / max(last - first, 1) ** 0.5), logits[text]
        for index in range(distinct):
            at, end = np.uint64(scratch[index] >> 32), np.uint64(scratch[index] & 0xFFFFFFFF)
            while at < end:
                row[np.uint32(ballots[at] >> 8)] += unit * np.float32(ballots[at] & 255)
                at += np.uint64(1)


class Voter:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        self._classes, size = classes, 2 ** (2 * len(ngrams.keys) + 4).bit_length()
        cells, sieve = np.zeros(2 * size, np.int64), np.zeros(size // 8, np.int64)
        _enter(cells, sieve, ngrams.keys.copy(), ngrams.classes.offsets.copy())
        self._tables = cells, sieve, ngrams.classes.ids << 8 | ngrams.votes, float(ngrams.scale)

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        if logits.shape != (len(tokens), self._classes):
            raise ValueError(f"Expected logits of shape {(len(tokens), self._classes)}, got {logits.shape}.")
        scratch = np.empty(9 * MAX_NGRAM * len(tokens.ids) + 1, np.int64)  # Only the longest text's share is touched.
        _vote(*self._tables, tokens.ids, tokens.offsets, scratch, logits)
        return logits
