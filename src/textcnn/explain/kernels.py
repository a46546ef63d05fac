"""The inner loops of attribution.

`sums` is float32 (widest, tokens): `sums[n - 1, i]` is the weight of the `n` tokens that start at token `i` of a block.
"""

import numpy as np

from textcnn._utils.jit import inlined, kernel
from textcnn.ngrams.table import ID_BITS
from textcnn.settings import MAX_NGRAM


@kernel
def add_windows(
    terms: np.ndarray, starts: np.ndarray, widths: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    """Credit each filter's term to its winning window, less any padding. terms, starts: (texts, features)."""
    for text in range(len(terms)):
        length = offsets[text + 1] - offsets[text]
        for feature in range(len(widths) if length else 0):
            first = max(starts[text, feature], 0)
            size = min(starts[text, feature] + widths[feature], length) - first
            sums[np.uint64(size - 1), np.uint64(offsets[text] + first)] += terms[text, feature]


@inlined
def _slot(table: np.ndarray, keys: np.ndarray, key: int) -> np.uint64:
    """Where the key's number is in a hash table of them, or the free slot where it would go."""
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(34) & np.uint64(len(table) - 1)
    while table[slot] >= 0 and keys[np.uint64(table[slot])] != key:
        slot = slot + np.uint64(1) & np.uint64(len(table) - 1)
    return slot


@kernel
def fill(table: np.ndarray, keys: np.ndarray) -> None:
    """table: int32, all -1, with a power of two for its size. A binary search of the keys took 2.4 times as long."""
    for number in range(len(keys)):
        table[_slot(table, keys, keys[number])] = number


@kernel
def add_ngrams(
    table: np.ndarray, keys: np.ndarray, entries: np.ndarray, classes: np.ndarray, weights: np.ndarray, scale: float,
    ids: np.ndarray, offsets: np.ndarray, own: np.ndarray, common: np.ndarray, seen: np.ndarray, credit: np.ndarray,
    sums: np.ndarray,
) -> None:  # fmt: skip
    """Credit each n-gram's weights to its first occurrence in a text.

    The weight for class `c` counts `common[text, c]` times, and once more if `c` is `own[text]`. seen: int32 zeros,
    like `keys`. credit: room for (classes,).
    """
    for text in range(len(offsets) - 1):
        for label in range(len(credit)):
            credit[label] = common[text, label] + (label == own[text])
        unit, history = scale / np.sqrt(max(offsets[text + 1] - offsets[text], 1)), 0
        for last in range(offsets[text], offsets[text + 1]):
            history = history << ID_BITS | ids[last] + 1
            for further in range(min(MAX_NGRAM, last - offsets[text] + 1)):
                number = table[_slot(table, keys, history & (1 << ID_BITS * (further + 1)) - 1)]
                if number >= 0 and seen[number] <= text:
                    seen[number], total = text + 1, 0.0
                    for at in range(np.uint64(entries[number]), np.uint64(entries[number + 1])):
                        total += weights[at] * credit[np.uint64(classes[at])]
                    sums[further, last - further] += total * unit


@kernel
def mark_heaviest(sums: np.ndarray, offsets: np.ndarray, places: np.ndarray) -> None:
    """Fill int64 (texts, most) with the flat places of each text's heaviest positive sums, and then with -1."""
    for text in range(len(places)):
        ceiling = np.inf
        for rank in range(places.shape[1]):
            heaviest, places[text, rank] = 0.0, -1
            for further in range(len(sums)):
                for first in range(offsets[text], offsets[text + 1]):
                    if heaviest < sums[further, first] < ceiling:
                        heaviest, places[text, rank] = sums[further, first], further * sums.shape[1] + first
            ceiling = heaviest
