"""Adding the n-gram weights of texts to their logits.

An *entry* packs a class times 256 plus its weight. An n-gram's *span* packs, from the lowest bit, the number of its
entries (8 bits), where they start (24) and the first of them, which is often the only one. A single token's
span is found by its id, and a longer n-gram's in a hash table behind a Bloom filter.
"""

import threading
from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import inlined, kernel, prefetch, select, zeros
from textcnn._utils.simd import copy_eight
from textcnn._utils.struct import Struct
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM

_BUCKET = 4  # cells in a cache line
_GROUP = 2000  # Texts go through each stage together, until they have this many tokens.
_AHEAD = 48  # A key's cells are fetched this many keys before they are read.
_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so no two keys have the same hash.


class _Index(NamedTuple):
    singles: np.ndarray  # int64: each token's span. The last is 0, and serves for all later tokens.
    cells: np.ndarray  # int64 (2 * 2**bits,): a hash, then its span
    bloom: np.ndarray  # int64 (2**bits / 8,)
    shift: np.uint64  # What is left of a hash after this shift is its bit in the Bloom filter.
    entries: np.ndarray  # int32
    most: int  # entries of one n-gram
    scale: float


@inlined
def _bucket(index: _Index, hashed: int) -> np.uint64:
    """Its place in `cells`. Unsigned, which spares Numba's check for an index from the end."""
    return np.uint64(hashed) >> index.shift + np.uint64(2) & ~np.uint64(2 * _BUCKET - 1)


@kernel
def _insert(index: _Index, hashes: np.ndarray, spans: np.ndarray) -> None:
    for number in range(len(hashes)):
        cell, bit = _bucket(index, hashes[number]), np.uint64(hashes[number]) >> index.shift
        while index.cells[cell]:
            cell = cell + np.uint64(2) & np.uint64(len(index.cells) - 1)
        index.cells[cell], index.cells[cell + np.uint64(1)] = hashes[number], spans[number]
        index.bloom[bit >> np.uint64(6)] |= 1 << (bit & np.uint64(63))


@inlined
def _span(index: _Index, hashed: int) -> int:
    """Or 0. A whole bucket is read at once, which leaves no branch to mispredict."""
    cells, first = index.cells, _bucket(index, hashed)
    while True:
        span = 0
        for place in range(0, 2 * _BUCKET, 2):
            span = select(cells[first + np.uint64(place)] == hashed, cells[first + np.uint64(place + 1)], span)
        if span | (cells[first + np.uint64(2 * _BUCKET - 2)] == 0):
            return span
        first = first + np.uint64(2 * _BUCKET) & np.uint64(len(cells) - 1)


@inlined
def _candidates(index: _Index, ids: np.ndarray, first: int, last: int, found: np.ndarray, count: int) -> int:
    """Append the hashes of a text's longer n-grams that may be known to `found`, and return its new count.

    Most are unknown. The Bloom filter fits the cache, and turns them away with no branch to mispredict.
    """
    history, bloom = 0, index.bloom
    for at in range(first, last):
        history = history << ID_BITS | ids[np.uint64(at)] + 1
        for size in range(2, MAX_NGRAM + 1):  # At the start it repeats a shorter one.
            found[np.uint64(count)] = hashed = np.uint64(history & (1 << size * ID_BITS) - 1) * _FACTOR
            bit = hashed >> index.shift
            count += bloom[bit >> np.uint64(6)] >> np.int64(bit & np.uint64(63)) & 1
    return count


@inlined
def _count(span: int, seen: np.ndarray, sums: np.ndarray, spans: np.ndarray, count: int) -> int:
    """Unless the text has had the n-gram, add its first entry to `sums` and append it to `spans`, with no branch."""
    word, bit = np.uint64(span >> 14 & 0x3FFFF), span >> 8 & 63
    new = ~seen[word] >> bit & 1
    seen[word] |= 1 << bit
    sums[np.uint64(span >> 40)] += span >> 32 & 255 * new
    spans[np.uint64(count)] = span
    return count + new


@kernel
def _add_weights(
    index: _Index, ids: np.ndarray, offsets: np.ndarray, ends: np.ndarray, found: np.ndarray, spans: np.ndarray,
    seen: np.ndarray, sums: np.ndarray, gathered: np.ndarray, logits: np.ndarray,
) -> None:  # fmt: skip
    """`seen` has a bit for each entry, and `sums` an int32 for each class. Both are all 0 before and after."""
    texts, classes = logits.shape
    singles, cells, entries, listed = index.singles, index.cells, index.entries, 0
    for text in range(texts):
        if text == listed:  # Find the spans of the next group's longer n-grams.
            ends[text] = 0
            while listed < texts and (listed == text or offsets[listed] - offsets[text] < _GROUP):
                ends[listed + 1] = _candidates(index, ids, offsets[listed], offsets[listed + 1], found, ends[listed])
                listed += 1
            for at in range(np.uint64(ends[listed])):
                prefetch(cells, _bucket(index, found[at + np.uint64(_AHEAD)]))
                found[at] = _span(index, found[at])
                if index.most > 1:
                    prefetch(entries, found[at] >> 8 & 0xFFFFFF)
        distinct, others = 0, 0  # The text's n-grams, and their entries after the first.
        for at in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            token = min(np.uint64(ids[at]), np.uint64(len(singles) - 1))
            distinct = _count(singles[token], seen, sums, spans, distinct)
        for at in range(np.uint64(ends[text]), np.uint64(ends[text + 1])):
            distinct = _count(found[at], seen, sums, spans, distinct)
        for at in range(np.uint64(distinct)):
            seen[np.uint64(spans[at] >> 14 & 0x3FFFF)] = 0
        for at in range(np.uint64(distinct if index.most > 1 else 0)):
            for more in range(1, index.most, 8):  # Copying the most that any n-gram has leaves no branch to mispredict.
                copy_eight(entries, (spans[at] >> 8 & 0xFFFFFF) + more, gathered, others + more - 1)
            others += max(spans[at] & 255, 1) - 1
        for at in range(np.uint64(others)):
            sums[np.uint32(gathered[at] >> 8)] += gathered[at] & 255
        row, length = logits[text], max(offsets[text + 1] - offsets[text], 1)
        unit = np.float32(index.scale) / np.sqrt(np.float32(length))
        for label in range(classes):
            row[label], sums[label] = row[label] + unit * np.float32(sums[label]), 0


class NgramScorer:
    def __init__(self, ngrams: Ngrams, classes: int) -> None:
        ngrams.check(classes)
        keys, lengths = ngrams.keys, ngrams.classes.lengths
        self._classes, self._known, self._most = classes, len(keys), int(lengths.max(initial=0))
        spans = np.where(lengths, ngrams.classes.offsets[:-1] + 1 << 8 | lengths, 0)  # Entry 0 stands for no n-gram.
        entries = np.pad(ngrams.classes.ids << 8 | ngrams.weights, (1, self._most + 8))
        spans |= entries[spans >> 8].astype(np.int64) << 32
        short = int(np.searchsorted(keys, 2**ID_BITS))
        singles = np.zeros(keys[:short].max(initial=0) + 1, np.int64)
        singles[keys[:short] - 1] = spans[:short]
        bits = (2 * (len(keys) - short) + 4).bit_length()
        cells, bloom = zeros((2 * 2**bits,), np.int64), np.zeros(2**bits // 8, np.int64)
        shift = np.uint64(64 - 3 - bits)  # The Bloom filter has eight bits for each cell.
        self._index = Struct(_Index(singles, cells, bloom, shift, entries, self._most, float(ngrams.scale)))
        _insert(self._index, (keys[short:].astype(np.uint64) * _FACTOR).view(np.int64), spans[short:])
        self._seen_words, self._own = len(entries) // 64 + 1, threading.local()

    def add_to(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        texts, total = len(tokens), len(tokens.ids)
        if logits.shape != (texts, self._classes):
            raise ValueError(f"Expected logits of shape {(texts, self._classes)}, got {logits.shape}.")
        longest = int(tokens.lengths.max()) if texts > 1 else total
        distinct = 2 + min(MAX_NGRAM * longest, self._known)  # in a text
        ends, spans = np.empty(texts + 1, np.int64), np.empty(distinct, np.int64)
        found = np.empty((MAX_NGRAM - 1) * min(total, _GROUP + longest) + _AHEAD + 1, np.int64)
        if (blank := getattr(self._own, "blank", None)) is None:
            blank = self._own.blank = np.zeros(self._seen_words, np.int64), np.zeros(self._classes, np.int32)
        gathered = np.empty(self._most * distinct + 8, np.int32)
        _add_weights(self._index, tokens.ids, tokens.offsets, ends, found, spans, *blank, gathered, logits)
        return logits
