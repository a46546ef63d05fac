"""Adding the n-grams' votes to logits."""

import numpy as np

from textcnn.jit import inlined, kernel, prefetch, select, zeros
from textcnn.ngrams import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM

_BUCKET = 4  # cells in a cache line
_TEXTS_AT_ONCE = 16  # Enough that what one pass asks of memory has arrived when the next needs it.


@inlined
def _hash(key: int, size: int) -> np.uint64:
    """Below `size`, a power of two. Unsigned, which spares Numba's check for an index from the end."""
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(34) & np.uint64(size - 1)


@inlined
def _bucket(cells: np.ndarray, key: int) -> np.uint64:
    return _hash(key, len(cells)) & ~np.uint64(_BUCKET - 1)


@inlined
def _span(cells: np.ndarray, key: int) -> int:
    """The key's range of ballots, or 0. A whole bucket is read at once, which leaves no branch to mispredict."""
    cell = _bucket(cells, key)
    while True:
        span = 0
        for place in range(_BUCKET):
            span |= select(cells[cell + np.uint64(place), 0] == key, cells[cell + np.uint64(place), 1], 0)
        if span | (cells[cell + np.uint64(_BUCKET - 1), 0] == 0):
            return span
        cell = cell + np.uint64(_BUCKET) & np.uint64(len(cells) - 1)


@kernel
def _enter(cells: np.ndarray, sieve: np.ndarray, keys: np.ndarray, offsets: np.ndarray) -> None:
    for index in range(len(keys)):
        cell, bit = _bucket(cells, keys[index]), _hash(keys[index], 64 * len(sieve))
        while cells[cell, 0]:
            cell = cell + np.uint64(1) & np.uint64(len(cells) - 1)
        cells[cell, 0], cells[cell, 1] = keys[index], offsets[index] << 32 | offsets[index + 1]
        sieve[bit >> np.uint64(6)] |= 1 << (bit & np.uint64(63))


@inlined
def _collect(cells: np.ndarray, sieve: np.ndarray, ids: np.ndarray, found: np.ndarray, seen: np.ndarray) -> int:
    """Put the text's distinct n-grams that may be known into `found`, and return their number.

    Most are unknown. The sieve, a bit for each hash, fits the cache and turns them away with no branch to mispredict.
    `seen` is room for a hash set: 16 entries for each n-gram, and at least 256.
    """
    history, count = 0, np.uint64(0)
    for token in ids:
        history = history << ID_BITS | token + 1
        for size in range(1, MAX_NGRAM + 1):
            found[count] = key = history & (1 << size * ID_BITS) - 1  # At the start it repeats a shorter one.
            bit = _hash(key, 64 * len(sieve))
            count += np.uint64(sieve[bit >> np.uint64(6)] >> (bit & np.uint64(63)) & 1)
    size = 256
    while size < 8 * np.int64(count):
        size *= 2
    for place in range(size):
        seen[place] = 0
    distinct = np.uint64(0)
    for key in found[:count]:
        prefetch(cells, 2 * _bucket(cells, key))
        place = _hash(key, size)
        while (seen[place] != key) & (seen[place] != 0):
            place = place + np.uint64(1) & np.uint64(size - 1)
        found[distinct] = key
        distinct += np.uint64(seen[place] == 0)
        seen[place] = key
    return np.int64(distinct)  # type: ignore[return-value]


@kernel
def _vote(
    cells: np.ndarray, sieve: np.ndarray, ballots: np.ndarray, scale: float,
    ids: np.ndarray, offsets: np.ndarray, scratch: np.ndarray, logits: np.ndarray,
) -> None:  # fmt: skip
    """cells: int64 (2**bits, 2), a key and its range of `ballots`. ballots: int32, a class times 256 plus its votes."""
    ends, found = scratch[: _TEXTS_AT_ONCE + 1], scratch[_TEXTS_AT_ONCE + 1 :]
    ends[0] = 0
    for first in range(0, len(logits), _TEXTS_AT_ONCE):
        texts = min(_TEXTS_AT_ONCE, len(logits) - first)
        for text in range(texts):
            own, at = ids[offsets[first + text] : offsets[first + text + 1]], ends[text]
            ends[text + 1] = at + _collect(cells, sieve, own, found[at:], found[at + MAX_NGRAM * len(own) :])
        for index in range(ends[texts]):
            found[index] = _span(cells, found[index])
            prefetch(ballots, found[index] >> 32)
        for text in range(texts):
            length, row = offsets[first + text + 1] - offsets[first + text], logits[first + text]
            unit = np.float32(scale / max(length, 1) ** 0.5)
            for span in found[ends[text] : ends[text + 1]]:
                at, end = np.uint64(span >> 32), np.uint64(span & 0xFFFFFFFF)
                while at < end:
                    row[np.uint32(ballots[at] >> 8)] += unit * np.float32(ballots[at] & 255)
                    at += np.uint64(1)


class Voter:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        self._classes, size = classes, 2 ** (2 * len(ngrams.keys) + 4).bit_length()
        cells, sieve = zeros((size, 2), np.int64), np.zeros(size // 8, np.int64)
        _enter(cells, sieve, ngrams.keys.copy(), ngrams.classes.offsets.copy())
        self._tables = cells, sieve, ngrams.classes.ids << 8 | ngrams.votes, float(ngrams.scale)

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        if logits.shape != (len(tokens), self._classes):
            raise ValueError(f"Expected logits of shape {(len(tokens), self._classes)}, got {logits.shape}.")
        longest = int(tokens.lengths.max()) if len(logits) > _TEXTS_AT_ONCE else len(tokens.ids)
        scratch = np.empty(MAX_NGRAM * (min(len(tokens.ids), _TEXTS_AT_ONCE * longest) + 16 * longest) + 512, np.int64)
        _vote(*self._tables, tokens.ids, tokens.offsets, scratch, logits)
        return logits
