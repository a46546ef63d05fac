"""The ids of chunks that were met before, found from their raw bytes. A chunk is what lies between two spaces.

The cache is int64 (2**BITS, 4), and a chunk takes the place of any other with its hash. An entry is the chunk's bytes;
a byte with their number and, above it, the number of ids; and then the ids, of 32 bits each. Zeros are the empty chunk.
"""

import sys
from typing import Any

import numpy as np
from numba import types

from textcnn._utils.jit import Built, address, inlined, intrinsic, part, prefetch, select, zeros

BITS = 17
MAX_BYTES, MAX_IDS = 15, 4
TEXT, START, END, _LOW, _HIGH = range(5)  # What is listed of a chunk. The last two are its key.
_NO_KEY = -1  # No UTF-8 has these bytes.
_LISTED, _SCANNED = 128, 256  # Chunks are listed until there are this many, from this many bytes at a time.


def new_word_cache() -> np.ndarray:
    return zeros((2**BITS, 4), np.int64)


def new_chunk_list() -> np.ndarray:
    return np.empty((_LISTED + _SCANNED + 1, 5), np.int64)


@intrinsic
def _eight_bytes(_: Any, data: Any, at: Any) -> Built:
    """As one number, with the first byte lowest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        number = context.get_value_type(types.int64)
        eight = builder.load(builder.bitcast(address(context, builder, data, *values), number.as_pointer()), align=1)
        return eight if sys.byteorder == "little" else builder.bswap(eight)

    return types.int64(data, types.intp), emit


@inlined
def _first(eight: int, count: int) -> int:
    return eight & select(count > 7, -1, (1 << 8 * (max(count, 0) & 7)) - 1)


@inlined
def _place(low: int, high: int) -> np.uint64:
    mixed = (np.uint64(low) * np.uint64(0x9E3779B97F4A7C15) ^ np.uint64(high)) * np.uint64(0xD6E8FEB86659FD93)
    return mixed >> np.uint64(64 - BITS)


@part
def next_chunks(
    cache: np.ndarray, data: np.ndarray, offsets: np.ndarray, text: int, at: int, chunks: np.ndarray
) -> tuple[int, int, int]:
    """List the chunks from `data[at]`, which lies in `text`, and have their entries fetched. Every text has one.

    `chunks` is from `new_chunk_list`. Returns their number, and the next `text` and `at`. The spaces are found first,
    so that no chunk's key has to wait for the one before it.
    """
    listed, scanned = np.uint64(0), at
    while listed < _LISTED and text < len(offsets) - 1:
        first, last = listed, offsets[text + 1]
        stop = min(scanned + _SCANNED, last)
        for place in range(np.uint64(scanned), np.uint64(stop)):
            chunks[listed, END] = place
            listed += np.uint64(data[place] == ord(" "))
        chunks[listed, END] = last
        listed += np.uint64(stop == last)
        for index in range(first, listed):
            chunk = chunks[index]
            size, low, high = chunk[END] - at, _NO_KEY, 0
            if size <= MAX_BYTES and at + 16 <= len(data):
                low = _first(_eight_bytes(data, at), size)
                high = _first(_eight_bytes(data, at + 8), size - 8) | size << 56
            prefetch(cache, 4 * _place(low, high))
            chunk[TEXT], chunk[START], chunk[_LOW], chunk[_HIGH] = text, at, low, high
            at += size + 1
        text, at, scanned = text + (stop == last), min(at, last), stop
    return np.int64(listed), text, at  # type: ignore[return-value]


@inlined
def recall(cache: np.ndarray, chunk: np.ndarray, ids: np.ndarray, count: int) -> int:
    """Write the chunk's ids from `ids[count]`, which needs room for MAX_IDS. Returns their number, or -1."""
    entry = cache[_place(chunk[_LOW], chunk[_HIGH])]
    if (entry[0] ^ chunk[_LOW]) | (entry[1] ^ chunk[_HIGH]) << 4:
        return -1
    for index in range(MAX_IDS):
        ids[np.uint64(count + index)] = entry[2 + index // 2] >> 32 * (index % 2)
    return entry[1] >> 60


@inlined
def remember(cache: np.ndarray, chunk: np.ndarray, ids: np.ndarray) -> None:
    if len(ids) <= MAX_IDS and chunk[_LOW] != _NO_KEY:
        entry = cache[_place(chunk[_LOW], chunk[_HIGH])]
        entry[0], entry[1], entry[2], entry[3] = chunk[_LOW], chunk[_HIGH] | len(ids) << 60, 0, 0
        for index in range(len(ids)):
            entry[2 + index // 2] |= np.int64(ids[index]) << 32 * (index % 2)
