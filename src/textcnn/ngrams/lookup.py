"""Adding the n-gram weights of texts to their logits.

An *entry* packs a class times 256 plus its weight. An n-gram's *span* is where its entries start, times 256, plus their
number. A single token's span is found by its id, and a longer n-gram's in a hash table behind a Bloom filter.
"""

import numpy as np

from textcnn._utils.jit import inlined, kernel, prefetch, select, zeros
from textcnn._utils.simd import copy_four
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM

_SPAN_BITS = 31
_BUCKET = 4  # cells in a cache line
_GROUP = 8  # texts. What one stage asks of memory for a group arrives while the other stages work on earlier ones.


@inlined
def _hash(key: int, size: int) -> np.uint64:
    """Below `size`, a power of two. Unsigned, which spares Numba's check for an index from the end."""
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(34) & np.uint64(size - 1)


@inlined
def _bucket(cells: np.ndarray, key: int) -> np.uint64:
    return _hash(key, len(cells)) & ~np.uint64(_BUCKET - 1)


@inlined
def _span(cells: np.ndarray, key: int) -> int:
    """The key's span, or 0. A whole bucket is read at once, which leaves no branch to mispredict."""
    cell = _bucket(cells, key)
    while True:
        span = 0
        for place in range(_BUCKET):
            span |= select(cells[cell + np.uint64(place), 0] == key, cells[cell + np.uint64(place), 1], 0)
        if span | (cells[cell + np.uint64(_BUCKET - 1), 0] == 0):
            return span
        cell = cell + np.uint64(_BUCKET) & np.uint64(len(cells) - 1)


@inlined
def _single(singles: np.ndarray, token: int) -> int:
    """A token's span. The last entry is 0, and serves for all later tokens."""
    return singles[min(np.uint64(token), np.uint64(len(singles) - 1))]


@kernel
def _insert(cells: np.ndarray, bloom: np.ndarray, keys: np.ndarray, spans: np.ndarray) -> None:
    for index in range(len(keys)):
        cell, bit = _bucket(cells, keys[index]), _hash(keys[index], 64 * len(bloom))
        while cells[cell, 0]:
            cell = cell + np.uint64(1) & np.uint64(len(cells) - 1)
        cells[cell, 0], cells[cell, 1] = keys[index], spans[index]
        bloom[bit >> np.uint64(6)] |= 1 << (bit & np.uint64(63))


@inlined
def _candidates(bloom: np.ndarray, ids: np.ndarray, found: np.ndarray, count: np.uint64) -> np.uint64:
    """Append the keys of the text's longer n-grams that may be known to `found`, and return its new count.

    Most are unknown. The Bloom filter fits the cache, and turns them away with no branch to mispredict.
    """
    history = 0
    for token in ids:
        history = history << ID_BITS | token + 1
        for size in range(2, MAX_NGRAM + 1):
            found[count] = key = history & (1 << size * ID_BITS) - 1  # At the start it repeats a shorter one.
            bit = _hash(key, 64 * len(bloom))
            count += np.uint64(bloom[bit >> np.uint64(6)] >> (bit & np.uint64(63)) & 1)
    return count


@inlined
def _gather(
    entries: np.ndarray, most: int, span: int, text: int, seen: np.ndarray, gathered: np.ndarray, count: int
) -> int:
    """Append the span's entries to `gathered`, unless the text has had them, and return its new count.

    `seen` is a hash set of spans, in which those of earlier texts count as free places. Copying the `most` entries that
    any n-gram has, and keeping fewer, leaves no branch to mispredict.
    """
    mark, place = text + 1 << _SPAN_BITS | span, _hash(span, len(seen))
    while np.uint64(seen[place] ^ mark) - np.uint64(1) < np.uint64((1 << _SPAN_BITS) - 1):  # Another of this text's.
        place = place + np.uint64(1) & np.uint64(len(seen) - 1)
    new, seen[place] = seen[place] != mark, mark
    for at in range(0, most, 4):
        copy_four(entries, (span >> 8) + at, gathered, count + at)
    return count + select(new, span & 255, 0)


@inlined
def _group(first: int, texts: int) -> tuple[int, int]:
    return min(max(first, 0), texts), min(max(first + _GROUP, 0), texts)


@kernel
def _add_weights(
    singles: np.ndarray, cells: np.ndarray, bloom: np.ndarray, entries: np.ndarray, most: int, scale: float,
    ids: np.ndarray, offsets: np.ndarray, scratch: np.ndarray, seen: np.ndarray, gathered: np.ndarray,
    logits: np.ndarray,
) -> None:  # fmt: skip
    """cells: int64 (2**bits, 2), a key and its span. entries: int32. gathered: int32, class sums and then entries."""
    texts = len(logits)
    ends, found = scratch[: texts + 1], scratch[texts + 1 :]
    sums, gathered = gathered[: logits.shape[1]], gathered[logits.shape[1] :]
    sums[:] = ends[0] = 0
    for step in range(0, texts + 2 * _GROUP, _GROUP):
        first, last = _group(step, texts)
        for text in range(first, last):
            ends[text + 1] = _candidates(bloom, ids[offsets[text] : offsets[text + 1]], found, np.uint64(ends[text]))
        for key in found[ends[first] : ends[last]]:
            prefetch(cells, 2 * _bucket(cells, key))

        first, last = _group(step - _GROUP, texts)
        for token in ids[offsets[first] : offsets[last]]:
            prefetch(entries, _single(singles, token) >> 8)
        for index in range(np.uint64(ends[first]), np.uint64(ends[last])):
            found[index] = _span(cells, found[index])
            prefetch(entries, found[index] >> 8)

        first, last = _group(step - 2 * _GROUP, texts)
        for text in range(first, last):
            own, row, count = ids[offsets[text] : offsets[text + 1]], logits[text], 0
            for token in own:
                span = _single(singles, token)
                count = _gather(entries, most, span, text, seen, gathered, count)
            for span in found[ends[text] : ends[text + 1]]:
                count = _gather(entries, most, span, text, seen, gathered, count)
            for entry in gathered[:count]:
                sums[np.uint32(entry >> 8)] += entry & 255
            unit = np.float32(scale) / np.sqrt(np.float32(max(len(own), 1)))
            for label in range(len(row)):
                row[label] += unit * np.float32(sums[label])
                sums[label] = 0


class NgramScorer:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        keys, lengths = ngrams.keys, ngrams.classes.lengths
        spans, short = ngrams.classes.offsets[:-1] << 8 | lengths, int(np.searchsorted(keys, 2**ID_BITS))
        singles = np.zeros(keys[:short].max(initial=0) + 1, np.int32)
        singles[keys[:short] - 1] = spans[:short]
        size = 2 ** (2 * (len(keys) - short) + 4).bit_length()
        cells, bloom = zeros((size, 2), np.int64), np.zeros(size // 8, np.int64)
        _insert(cells, bloom, keys[short:].copy(), spans[short:])
        self._classes, self._known, self._most = classes, len(keys), int(lengths.max(initial=0))
        entries = np.pad(ngrams.classes.ids << 8 | ngrams.weights, (0, self._most + 4))
        self._tables = singles, cells, bloom, entries, self._most, float(ngrams.scale)

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        texts, total = len(tokens), len(tokens.ids)
        if logits.shape != (texts, self._classes):
            raise ValueError(f"Expected logits of shape {(texts, self._classes)}, got {logits.shape}.")
        distinct = 1 + min(MAX_NGRAM * (int(tokens.lengths.max()) if texts > 1 else total), self._known)  # in a text
        scratch = np.empty(texts + MAX_NGRAM * total + 2, np.int64)
        seen = np.zeros(1 << max(2 * distinct, min(8 * total, 2047)).bit_length(), np.int64)
        gathered = np.empty(self._classes + self._most * distinct + 4, np.int32)
        _add_weights(*self._tables, tokens.ids, tokens.offsets, scratch, seen, gathered, logits)
        return logits
