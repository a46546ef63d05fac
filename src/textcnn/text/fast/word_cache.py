"""The ids of chunks that were met before, found from their raw bytes. A chunk is what lies between two spaces.

The cache is int64 (2**BITS, 4), and a chunk takes the place of any other with its hash. An entry is the chunk's bytes;
a byte with their number and, above it, the number of ids; and then the ids, of 32 bits each. Zeros are the empty chunk.
"""

import sys
from typing import Any

import numpy as np
from numba import types

from textcnn._utils.jit import Built, address, inlined, intrinsic, part, prefetch, select, trailing_zeros, zeros

BITS = 17
MAX_BYTES, MAX_IDS = 15, 4
TEXT, START, END, _LOW, _HIGH = range(5)  # What is listed of a chunk. The last two are its key.
_NO_KEY = -1  # No UTF-8 has these bytes.
_ONES = 0x0101010101010101


def new_word_cache() -> np.ndarray:
    return zeros((2**BITS, 4), np.int64)


@intrinsic
def _eight_bytes(_: Any, data: Any, at: Any) -> Built:
    """As one number, with the first byte lowest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        number = context.get_value_type(types.int64)
        eight = builder.load(builder.bitcast(address(context, builder, data, *values), number.as_pointer()), align=1)
        return eight if sys.byteorder == "little" else builder.bswap(eight)

    return types.int64(data, types.intp), emit


@inlined
def _before_space(eight: int) -> int:
    """How many of the bytes come before the first space."""
    others = np.uint64(eight ^ _ONES * ord(" "))
    spaces = others - np.uint64(_ONES) & ~others & np.uint64(_ONES) << np.uint64(7)  # Right up to the first.
    return np.int64(trailing_zeros(spaces)) >> 3  # type: ignore[return-value, call-arg]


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

    chunks: int64 (room, 5). Returns their number, and the next `text` and `at`.
    """
    for index in range(len(chunks)):
        if text == len(offsets) - 1:
            return index, text, at
        last, size, low, high = offsets[np.uint64(text + 1)], MAX_BYTES + 1, 0, 0
        if at + 16 <= len(data):
            low, high = _eight_bytes(data, at), _eight_bytes(data, at + 8)
            size = _before_space(low)
            size = min(size + select(size == 8, _before_space(high), 0), last - at)
            low, high = _first(low, size), _first(high, size - 8) | size << 56
        if size > MAX_BYTES:
            size, low, high = 0, _NO_KEY, 0
            while at + size < last and data[at + size] != ord(" "):
                size += 1
        prefetch(cache, 4 * _place(low, high))
        chunk = chunks[np.uint64(index)]
        chunk[TEXT], chunk[START], chunk[END], chunk[_LOW], chunk[_HIGH] = text, at, at + size, low, high
        text, at = text + (at + size + 1 >= last), min(at + size + 1, last)
    return len(chunks), text, at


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
