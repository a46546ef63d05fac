"""Adding the n-gram weights of texts to their logits.

An *entry* packs a class times 256 plus its weight. An n-gram's *span* packs, from the lowest bit, the number of its
entries (8 bits), where they start (24) and the first of them, which is often the only one. A single token's
span is found by its id, and a longer n-gram's in a hash table behind a Bloom filter.
"""

import threading

import numpy as np

from textcnn._utils.jit import inlined, kernel, prefetch, select, zeros
from textcnn._utils.simd import copy_four
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM

_BUCKET = 4  # cells in a cache line
_GROUP = 2000  # Texts go through each stage together, until they have this many tokens.
_AHEAD = 48  # A key's cells are fetched this many keys before they are read.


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
def _start(span: int) -> int:
    return span >> 8 & 0xFFFFFF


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
def _first_time(span: int, seen: np.ndarray, spans: np.ndarray, count: np.uint64) -> np.uint64:
    """Append the span to `spans` unless the text has had it, with no branch to mispredict, and return the new count."""
    start = np.uint64(_start(span))
    word, bit = seen[start >> np.uint64(6)], start & np.uint64(63)
    seen[start >> np.uint64(6)], spans[count] = word | 1 << bit, span
    return count + np.uint64(~word >> bit & 1)


@inlined
def _group_end(offsets: np.ndarray, first: int) -> int:
    last = first + 1
    while last < len(offsets) - 1 and offsets[last] - offsets[first] < _GROUP:
        last += 1
    return last


@kernel
def _add_weights(
    singles: np.ndarray, cells: np.ndarray, bloom: np.ndarray, entries: np.ndarray, most: int, scale: float,
    ids: np.ndarray, offsets: np.ndarray, scratch: np.ndarray, seen: np.ndarray, gathered: np.ndarray,
    logits: np.ndarray,
) -> None:  # fmt: skip
    """cells: int64 (2**bits, 2), a key and its span. entries: int32. gathered: int32, class sums and then entries.

    seen: int64, a bit for each entry; all are 0 before and after.
    """
    texts = len(logits)
    room = (len(scratch) - texts - 1) // 2
    ends, found, spans = scratch[: texts + 1], scratch[texts + 1 : texts + 1 + room], scratch[texts + 1 + room :]
    sums, gathered = gathered[: logits.shape[1]], gathered[logits.shape[1] :]
    sums[:] = first = 0
    while first < texts:
        last, ends[first] = _group_end(offsets, first), 0
        for text in range(first, last):
            ends[text + 1] = _candidates(bloom, ids[offsets[text] : offsets[text + 1]], found, np.uint64(ends[text]))
        for index in range(np.uint64(ends[last])):
            prefetch(cells, 2 * _bucket(cells, found[index + np.uint64(_AHEAD)]))
            found[index] = _span(cells, found[index])
            if most > 1:
                prefetch(entries, _start(found[index]))
        for text in range(first, last):
            own, row, distinct = ids[offsets[text] : offsets[text + 1]], logits[text], np.uint64(0)
            for token in own:
                distinct = _first_time(_single(singles, token), seen, spans, distinct)
            for span in found[ends[text] : ends[text + 1]]:
                distinct = _first_time(span, seen, spans, distinct)
            count = 0
            for span in spans[:distinct]:
                seen[np.uint64(_start(span) >> 6)] = 0
                gathered[np.uint64(count)] = span >> 32
                for at in range(1, most, 4):  # Copying the most that any n-gram has leaves no branch to mispredict.
                    copy_four(entries, _start(span) + at, gathered, count + at)
                count += span & 255
            for entry in gathered[:count]:
                sums[np.uint32(entry >> 8)] += entry & 255
            unit = np.float32(scale) / np.sqrt(np.float32(max(len(own), 1)))
            for label in range(len(row)):
                row[label] += unit * np.float32(sums[label])
                sums[label] = 0
        first = last


class NgramScorer:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        keys, lengths = ngrams.keys, ngrams.classes.lengths
        spans = np.where(lengths, ngrams.classes.offsets[:-1] + 1 << 8 | lengths, 0)  # Entry 0 stands for no n-gram.
        entries = np.pad(ngrams.classes.ids << 8 | ngrams.weights, (1, int(lengths.max(initial=0)) + 4))
        spans |= entries[spans >> 8].astype(np.int64) << 32
        short = int(np.searchsorted(keys, 2**ID_BITS))
        singles = np.zeros(keys[:short].max(initial=0) + 1, np.int64)
        singles[keys[:short] - 1] = spans[:short]
        size = 2 ** (2 * (len(keys) - short) + 4).bit_length()
        cells, bloom = zeros((size, 2), np.int64), np.zeros(size // 8, np.int64)
        _insert(cells, bloom, keys[short:].copy(), spans[short:])
        self._classes, self._known, self._most = classes, len(keys), int(lengths.max(initial=0))
        self._tables = singles, cells, bloom, entries, self._most, float(ngrams.scale)
        self._seen_words, self._own = len(entries) // 64 + 1, threading.local()

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        texts, total = len(tokens), len(tokens.ids)
        if logits.shape != (texts, self._classes):
            raise ValueError(f"Expected logits of shape {(texts, self._classes)}, got {logits.shape}.")
        longest = int(tokens.lengths.max()) if texts > 1 else total
        distinct = 1 + min(MAX_NGRAM * longest, self._known)  # in a text
        scratch = np.empty(texts + 1 + 2 * (MAX_NGRAM * min(total, _GROUP + longest) + _AHEAD + 1), np.int64)
        if (seen := getattr(self._own, "seen", None)) is None:
            seen = self._own.seen = np.zeros(self._seen_words, np.int64)
        gathered = np.empty(self._classes + self._most * distinct + 4, np.int32)
        _add_weights(*self._tables, tokens.ids, tokens.offsets, scratch, seen, gathered, logits)
        return logits
