"""Copies of the training texts with typing mistakes, from which the model learns what misspelled words break into."""

import numpy as np
import pyarrow as pa

from textcnn.text.strings import utf8_of

RATE = 0.03  # for each letter that is not first or last in its word


def with_typos(texts: pa.LargeStringArray, rng: np.random.Generator) -> pa.LargeStringArray:
    """Some of the letters a to z are dropped, doubled, swapped with the next or replaced."""
    data, offsets = utf8_of(texts)
    data, offsets = data[offsets[0] : offsets[-1]].copy(), offsets - offsets[0]
    letter = (data | 32) - ord("a") < 26
    inner = np.zeros(len(data) + 1, bool)
    inner[1:-2] = letter[:-2] & letter[1:-1] & letter[2:]
    inner[offsets] = inner[offsets - 1] = False
    places = np.flatnonzero(inner)
    dropped, doubled, swapped, replaced = np.array_split(rng.choice(places, int(RATE * len(places)), replace=False), 4)
    data[swapped], data[swapped + 1] = data[swapped + 1], data[swapped]
    data[replaced] = rng.integers(ord("a"), ord("z") + 1, len(replaced))
    times = np.ones(len(data), np.int8)
    times[dropped], times[doubled] = 0, 2
    offsets = offsets + np.searchsorted(np.sort(doubled), offsets) - np.searchsorted(np.sort(dropped), offsets)
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(np.repeat(data, times)))
