"""The ids of chunks that were met before, found from their raw bytes. A chunk is what lies between two spaces.

The cache has 2**BITS entries of four int64, and a chunk takes the place of any other with its hash. An entry is the
chunk's bytes; a byte with their number and, above it, the number of ids; and then the ids, of 32 bits each. Zeros are
the empty chunk.
"""

import sys
from typing import Any

import numpy as np
from numba import types

from textcnn._utils.jit import Built, address, inlined, intrinsic, part, prefetch, select, zeros
from textcnn._utils.simd import WIDE, find_byte, lowest_bit

BITS = 18
MAX_BYTES, MAX_IDS = 15, 4
TEXT, START, END, _LOW, _HIGH, _PLACE = range(6)  # What is listed of a chunk: also its key, and its place in the cache.
_NO_KEY = -1  # No UTF-8 has these bytes.
_SPACE = ord(" ")
_LISTED = 128  # Chunks are listed until there are this many.
# For each size, which of sixteen bytes belong to a chunk of it.
_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(MAX_BYTES + 1)), "<i8").astype(
    np.int64
)


def new_word_cache() -> np.ndarray:
    return zeros((4 * 2**BITS,), np.int64)


def new_chunk_list() -> np.ndarray:
    return np.empty((_LISTED + WIDE, 6), np.int64)


@intrinsic
def _eight_bytes(_: Any, data: Any, at: Any) -> Built:
    """As one number, with the first byte lowest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        number = context.get_value_type(types.int64)
        eight = builder.load(builder.bitcast(address(context, builder, data, *values), number.as_pointer()), align=1)
        return eight if sys.byteorder == "little" else builder.bswap(eight)

    return types.int64(data, types.intp), emit


@part
def next_chunks(
    cache: np.ndarray, data: np.ndarray, offsets: np.ndarray, text: int, at: int, chunks: np.ndarray
) -> tuple[int, int, int]:
    """List the chunks from `data[at]`, which lies in `text`, and have their entries fetched. Every text has one.

    `chunks` is from `new_chunk_list`. Returns their number, and the next `text` and `at`.
    """
    listed, scanned = 0, at
    while listed < _LISTED and text < len(offsets) - 1:
        rest, breaks = offsets[np.uint64(text + 1)] - scanned, 0
        if scanned + WIDE <= len(data):
            breaks = find_byte(data, scanned, _SPACE)
        else:
            for place in range(rest):
                breaks |= (data[np.uint64(scanned + place)] == _SPACE) << place
        breaks = select(rest < WIDE, breaks & (1 << (rest & 63)) - 1 | 1 << (rest & 63), breaks)  # The end is one too.
        while breaks:
            end = scanned + lowest_bit(breaks)
            low, high = _NO_KEY, 0
            if end - at <= MAX_BYTES and at + 16 <= len(data):
                low = _eight_bytes(data, at) & _MASKS[np.uint64(2 * (end - at))]
                high = _eight_bytes(data, at + 8) & _MASKS[np.uint64(2 * (end - at) + 1)] | end - at << 56
            mixed = (np.uint64(low) * np.uint64(0x9E3779B97F4A7C15) ^ np.uint64(high)) * np.uint64(0xD6E8FEB86659FD93)
            chunk, entry = chunks[np.uint64(listed)], np.int64(mixed >> np.uint64(64 - BITS)) * 4
            prefetch(cache, entry)
            chunk[TEXT], chunk[START], chunk[END] = text, at, end
            chunk[_LOW], chunk[_HIGH], chunk[_PLACE] = low, high, entry
            listed, at, breaks = listed + 1, end + 1, breaks & breaks - 1
        text, at, scanned = text + (rest < WIDE), at - (rest < WIDE), scanned + min(rest, WIDE)
    return listed, text, at


@inlined
def recall(cache: np.ndarray, chunk: np.ndarray, ids: np.ndarray, count: int) -> int:
    """Write the chunk's ids from `ids[count]`, which needs room for MAX_IDS. Returns their number, or -1."""
    entry = np.uint64(chunk[_PLACE])
    high = cache[entry + np.uint64(1)]
    if (cache[entry] ^ chunk[_LOW]) | (high ^ chunk[_HIGH]) << 4:
        return -1
    for index in range(MAX_IDS):
        ids[np.uint64(count + index)] = cache[entry + np.uint64(2 + index // 2)] >> 32 * (index % 2)
    return high >> 60 & 7


@inlined
def remember(cache: np.ndarray, chunk: np.ndarray, ids: np.ndarray, first: int, count: int) -> None:
    """The chunk's ids are `count` from `ids[first]`. What follows them is stored too, and never used."""
    if count <= MAX_IDS and chunk[_LOW] != _NO_KEY:
        entry = np.uint64(chunk[_PLACE])
        cache[entry], cache[entry + np.uint64(1)] = chunk[_LOW], chunk[_HIGH] | count << 60
        for pair in range(MAX_IDS // 2):
            low, high = ids[np.uint64(first + 2 * pair)], ids[np.uint64(first + 2 * pair + 1)]
            cache[entry + np.uint64(2 + pair)] = np.int64(high) << 32 | low & 0xFFFFFFFF
