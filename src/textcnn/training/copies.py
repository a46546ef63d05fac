"""Which texts are copies of each other: exact ones, and templates filled in with another name or number.

Near-copies are compared as lists of words, without case, punctuation, numbers, email addresses and capitalised names.
They must have MIN_SHARED bytes of words in common, and more for every byte in which they still differ. So a short text
may differ in nothing else, and a long one in a few words. Each text is compared with the first text of a group, never
with a later member, so a chain of small changes does not join distant texts.
"""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn._utils.jit import inlined, kernel, part, prefetch
from textcnn._utils.spill import releasing
from textcnn.text.strings import each_block, utf8_of

MIN_SHARED = 12  # bytes: about three English words, or four Korean syllables
MIN_SHARED_IF_DIFFERENT, SHARED_PER_DIFFERENT = 24, 2
_MAX_GAP = 8  # The most words in a row that two near-copies may differ in.
_BANDS = 8  # Of two MinHash values each. Texts that agree in a band are compared.
_MAX_TABLE_BITS = 24  # 128 MB. Past two million texts, a pair that lies millions of rows apart may be missed.
_LINKED = 8192  # texts in a call
_FACTOR = np.uint64(0x9E3779B97F4A7C15)

_SPACE, _LETTER, _CAPITAL, _DIGIT = range(4)
_KINDS = np.full(256, _LETTER, np.uint8)
_KINDS[:128] = [
    _CAPITAL if c.isupper() else _LETTER if c.islower() else _DIGIT if c.isdigit() or c == "@" else _SPACE
    for c in map(chr, range(128))
]
_KINDS[[0xE2, 0xF0]] = _SPACE  # The first bytes of typographic punctuation, symbols and emoji.


def duplicate_groups(texts: pa.LargeStringArray) -> np.ndarray:
    """A number for each text, counted from 0, shared by those that differ only in case or surrounding space."""
    plain = (pc.utf8_lower(pc.utf8_trim_whitespace(block)).to_pylist() for block in each_block(texts))
    hashes = np.fromiter(map(hash, chain.from_iterable(plain)), np.int64, len(texts))  # So no text is held twice.
    order = np.argsort(hashes, kind="stable").astype(np.int32)  # `np.unique` would take three times the memory.
    hashes.sort()
    starts = np.append(True, hashes[1:] != hashes[:-1])[: len(order)]
    first = np.empty_like(order)
    first[order] = order[starts][np.cumsum(starts, dtype=np.int32) - 1]
    return _numbered(first)


def _numbered(first: np.ndarray) -> np.ndarray:
    """From each text's first copy to its group's number. That goes by first occurrence, whatever the hashes were."""
    return (np.cumsum(first == np.arange(len(first), dtype=np.int32), dtype=np.int32) - 1)[first]


def near_copy_groups(texts: pa.LargeStringArray, exact: np.ndarray | None = None) -> np.ndarray:
    """A number for each text, counted from 0, shared by its exact copies and its near-copies.

    `exact` is the result of `duplicate_groups`, if the caller has it already.
    """
    exact = duplicate_groups(texts) if exact is None else exact
    distinct = np.flatnonzero(np.diff(np.maximum.accumulate(exact), prepend=np.int32(-1))).astype(np.int32)
    data, offsets = utf8_of(texts)
    table = np.zeros(2 ** min(_MAX_TABLE_BITS, (4 * _BANDS * len(distinct)).bit_length()), np.int64)
    words = np.empty((2, np.diff(offsets).max(initial=0) // 2 + 2), np.int64)
    factors = np.random.default_rng(0).integers(2**64, size=2 * _BANDS, dtype=np.uint64) | 1
    first, lowest = np.arange(len(distinct), dtype=np.int32), np.empty(len(factors), np.int64)
    for start in releasing(range(0, len(distinct), _LINKED)):
        _link(data, offsets, distinct[: start + _LINKED], start, _KINDS, factors, lowest, table, words, first)
    while ((further := first[first]) != first).any():
        first = further
    return _numbered(first)[exact]


@inlined
def _hash(key: int, more: int) -> int:
    mixed = (np.uint64(key) + np.uint64(more)) * _FACTOR  # Unsigned, as a signed overflow is undefined.
    return np.int64(mixed ^ mixed >> np.uint64(32))  # type: ignore[return-value]


@part
def _read_words(data: np.ndarray, offsets: np.ndarray, row: int, kinds: np.ndarray, words: np.ndarray) -> int:
    """Write each word of a text as a hash with its size in the low 8 bits, and return their number.

    A character of three bytes is a word, since Chinese has no spaces and Korean joins endings to names. Capitalised
    words after the first are left out, unless that would leave less than half, as of a title or a shouted text.
    """
    start, end, count = offsets[row], offsets[row + 1], 0
    for keep_capitals in (False, True):
        at, count, kept, names = start, 0, 0, 0
        while at < end:
            first, kind, key, number = at, kinds[data[at]], 0, False
            if data[at] >= 0xE0:
                at += 3 + (data[at] >= 0xF0)
                key = _hash(_hash(_hash(0, data[first]), data[first + 1]), data[first + 2])
            elif kind == _SPACE:
                at += 1
            else:
                while at < end and data[at] < 0xE0 and kinds[data[at]] != _SPACE:
                    number |= kinds[data[at]] == _DIGIT
                    key = _hash(key, data[at] | 32)
                    at += 1
            if kind != _SPACE and not number:
                if kind == _CAPITAL and count and not keep_capitals:
                    names += at - first
                else:
                    words[count] = key & ~255 | min(at - first, 255)
                    count, kept = count + 1, kept + at - first
        if kept >= names:
            break
    return count


@inlined
def _in_step(ours: np.ndarray, theirs: np.ndarray, i: int, j: int) -> bool:
    if i < len(ours) and j < len(theirs):
        return ours[i] == theirs[j]
    return i == len(ours) and j == len(theirs)


@part
def _are_near(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Walk both lists of words. Where they differ, skip the fewest words that bring them back in step."""
    i, j, size, only_ours, only_theirs = 0, 0, 0, 0, 0
    for word in ours:
        size += word & 255
    while i < len(ours) or j < len(theirs):
        skip, other_skip, both = 0, 0, 0
        while not _in_step(ours, theirs, i + skip, j + other_skip):
            both += skip == min(both, _MAX_GAP)
            skip = skip + 1 if skip + other_skip == both else max(0, both - _MAX_GAP)
            other_skip = both - skip
            if both > 2 * _MAX_GAP:
                return False
        for at in range(i, i + skip):
            only_ours += ours[at] & 255
        for at in range(j, j + other_skip):
            only_theirs += theirs[at] & 255
        i, j = i + skip + 1, j + other_skip + 1
        if both and size - only_ours < MIN_SHARED_IF_DIFFERENT + SHARED_PER_DIFFERENT * max(only_ours, only_theirs):
            return False
    return size >= MIN_SHARED


@kernel
def _link(
    data: np.ndarray, offsets: np.ndarray, rows: np.ndarray, start: int, kinds: np.ndarray, factors: np.ndarray,
    lowest: np.ndarray, table: np.ndarray, words: np.ndarray, first: np.ndarray,
) -> None:  # fmt: skip
    """Point `first[i]` at an earlier near-copy of text `rows[i]`, if it has one, from `start` on.

    An entry of `table` is the top half of a band's hash, and 1 more than the last text that had it.
    """
    for text in range(start, len(rows)):
        count = _read_words(data, offsets, rows[text], kinds, words[0])
        before = 0
        for index in range(len(lowest)):
            lowest[index] = 2**63 - 1
        for word in words[0, :count]:
            pair, before = _hash(word, before), _hash(word, 0)
            for index in range(len(lowest)):
                lowest[index] = min(lowest[index], np.int64(np.uint64(pair) * factors[index]))
        for band in range(_BANDS):
            lowest[band] = _hash(lowest[band], lowest[band + _BANDS])
            prefetch(table, lowest[band] & len(table) - 1)
        own, tried = text, text
        for key in lowest[:_BANDS]:
            slot = key & len(table) - 1
            entry, table[slot] = table[slot], key >> 32 << 32 | text + 1
            if entry >> 32 == key >> 32 and entry:
                other = (entry & 0xFFFFFFFF) - 1
                while first[other] != other:
                    other = first[other]
                if other != own and other != tried:
                    tried = other
                    if own != text:  # It has joined a group already, which the other may join too.
                        count = _read_words(data, offsets, rows[own], kinds, words[0])
                    other_count = _read_words(data, offsets, rows[other], kinds, words[1])
                    if _are_near(words[0, :count], words[1, :other_count]):
                        first[max(own, other)] = min(own, other)
                        own = min(own, other)
