"""The forward pass, shared by training and prediction.

Each distinct token has a *slot*: its row in the table. Slot 0 is the zero vector. A batch is one array of slots with
`shape.gap` zeros around each text, so a window may hang over either end of its text.
"""

import math

import numpy as np

from textcnn._utils.jit import inlined, part, prefetch
from textcnn._utils.simd import (
    LANES,
    ROWS,
    add_scaled,
    fma,
    lanes_in,
    load,
    per_cache_line,
    splat,
    splat_beside,
    store,
    to_floats,
    where_greater,
    zero_tile,
)  # fmt: skip
from textcnn.backends.cpu.layout import Shape
from textcnn.settings import ACTIVATIONS

RELU, TANH = ACTIVATIONS.index("relu"), ACTIVATIONS.index("tanh")


@inlined
def slot_for(token: int, slot_of: np.ndarray, tokens: np.ndarray, used: np.ndarray) -> int:
    """A token's slot, which is the next free one if it has none. `used[0]` counts slots; `tokens` inverts `slot_of`."""
    slot = slot_of[np.uint32(token)]
    if slot < 0:
        slot = slot_of[token] = used[0]
        tokens[slot] = token
        used[0] = slot + 1
    return slot


@inlined
def product(inputs: np.ndarray, row: int, dim: int, panel: np.ndarray) -> tuple:
    """A tile of the convolution's one matrix product: the token vectors from `row`, ROWS of them, times LANES columns.

    inputs: (slices, rows, LANES). panel: (dim, LANES).
    """
    tile = zero_tile(ROWS, panel)
    for first in range(0, dim, LANES):
        source = first * inputs.shape[1] + row * LANES
        for lane in range(min(LANES, dim - first)):
            tile = add_scaled(tile, inputs, source + lane, LANES, load(panel, (first + lane) * LANES))
    return tile


@part
def project(inputs: np.ndarray, count: int, dim: int, panel: np.ndarray, table: np.ndarray, at: int) -> None:
    """The product for `count` tokens, into the table (slots, stride) from `at`. Both need room for ROWS more."""
    for row in range(0, count, ROWS):
        tile = product(inputs, row, dim, panel)
        for r in range(ROWS):
            store(table, at + (row + r) * table.shape[1], tile[r])


@inlined
def _slice(table: np.ndarray, slots: np.ndarray, upcoming: np.ndarray, place: int, column: int) -> np.ndarray:
    vector = load(table, slots[np.uint64(place)] + column)
    for line in range(0, lanes_in(vector), per_cache_line(table)):
        prefetch(table, upcoming[np.uint64(place)] + column + line)
    return vector


@inlined
def _response(
    table: np.ndarray, slots: np.ndarray, upcoming: np.ndarray, window: int, width: int, column: int, filters: int
) -> np.ndarray:
    """`w . x[window : window + width]` for a vector of filters: one slice of each token's row, summed (equation 2)."""
    response = _slice(table, slots, upcoming, window, column)
    if width > 1:
        response = response + _slice(table, slots, upcoming, window + 1, column + filters)
    if width > 2:
        response = response + _slice(table, slots, upcoming, window + 2, column + 2 * filters)
    for tap in range(3, width):
        response = response + _slice(table, slots, upcoming, window + tap, column + tap * filters)
    return response


@part
def pool(
    shape: Shape, table: np.ndarray, slots: np.ndarray, upcoming: np.ndarray, start: int, length: int,
    scale: np.ndarray, bias: np.ndarray, pooled: np.ndarray, argmax: np.ndarray | None, at: int,
) -> None:  # fmt: skip
    """Max-over-time pooling of the text at `slots[start : start + length]`, into `pooled` from `at`.

    slots: uint32, each slot times the table's stride. upcoming: the same, for rows to fetch meanwhile.
    scale, bias: float32 (padded features,); `scale` turns the table's units into real ones.
    `argmax` gets the place in `slots` of each filter's first best window.
    Every activation rises with its input, so it is applied once, after the maximum.
    """
    for bank in range(len(shape.banks)):
        width, first = shape.banks[bank, 0], start - shape.banks[bank, 2]
        last = start + length + shape.banks[bank, 3] - width
        for f in range(0, shape.filters, lanes_in(load(table, 0))):
            column, feature = shape.banks[bank, 1] + f, at + bank * shape.padded_filters + f
            best = _response(table, slots, upcoming, first, width, column, shape.filters)
            place = splat_beside(best, first)
            for window in range(first + 1, last + 1):
                response = _response(table, slots, upcoming, window, width, column, shape.filters)
                place = where_greater(response, best, splat_beside(best, window), place)
                best = where_greater(response, best, response, best)
            store(pooled, feature, to_floats(best))
            if argmax is not None:
                store(argmax, feature, place)
    floor = splat(0.0 if shape.activation == RELU else -np.inf)
    for f in range(0, len(bias), LANES):
        value = fma(load(pooled, at + f), load(scale, f), load(bias, f))
        store(pooled, at + f, where_greater(floor, value, floor, value))
    if shape.activation == TANH:
        for feature in range(at, at + len(bias)):
            pooled[feature] = math.tanh(pooled[feature])
