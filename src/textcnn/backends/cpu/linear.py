"""The output layer in prediction (equation 4): in float32, or for many classes in int16, which is twice as fast.

In int16, each run of WIDE features, and each class's weights for it, are scaled to a fixed length and rounded, so no
sum can overflow. The lengths also give a text's rounding error, and a text where that is too large is marked.
"""

import math
from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import part, zeros
from textcnn._utils.simd import (
    LANES,
    ROWS,
    WIDE,
    add_products,
    add_scaled,
    fma,
    load,
    store,
    to_floats,
    total,
    zero_tile,
)
from textcnn.backends.cpu.layout import padded, round_up

_LENGTH, _WEIGHTS_LENGTH = 32767, 65000  # Their product fits int32.


class Rounded(NamedTuple):
    pairs: np.ndarray  # int32 (panels, runs, WIDE / 2, LANES): two features' weights in each
    units: np.ndarray  # float32 (panels, runs, LANES): what 1 is worth
    variances: np.ndarray  # float32 (runs,): the most that rounding adds to a logit, where the features' unit is 1
    max_variance: float


class Workspace(NamedTuple):
    """A thread's room for a group of texts, which share each reading of the weights."""

    rounded: np.ndarray  # int16 (texts, features)
    pairs: np.ndarray  # the same memory as int32
    units: np.ndarray  # float32 (texts, runs)
    sums: np.ndarray  # float32 (ROWS, LANES)


@np.errstate(over="ignore")  # Every text is then too coarse.
def rounded(weights: np.ndarray, max_error: float) -> Rounded:
    """From (classes, padded features). `max_error` is the standard deviation that rounding may add to a logit."""
    runs = padded(weights, round_up(len(weights)), weights.shape[1]).reshape(-1, LANES, weights.shape[1] // WIDE, WIDE)
    lengths, largest = np.linalg.norm(runs, axis=3, keepdims=True), np.abs(runs).max(axis=3, keepdims=True)
    units = np.maximum(lengths / _WEIGHTS_LENGTH, largest / _LENGTH) + np.float32(1e-20)
    variances = (lengths**2 + (_LENGTH * units) ** 2).max(axis=(0, 1, 3)) / 12  # Both roundings' errors are uniform.
    by_class = np.rint(runs / units).astype(np.int16).view(np.int32).transpose(0, 2, 3, 1)
    pairs = zeros(by_class.shape, np.int32)
    pairs[:] = by_class
    return Rounded(pairs, units[..., 0].swapaxes(1, 2).copy(), variances, max_error**2)


def new_workspace(texts: int, features: int) -> Workspace:
    room = zeros((texts, features), np.int16)
    return Workspace(room, room.view(np.int32), zeros((texts, features // WIDE)), zeros((ROWS, LANES)))


@part
def classify(pooled: np.ndarray, at: int, weights: np.ndarray, bias: np.ndarray, logits: np.ndarray, row: int) -> None:
    """ROWS texts, from `pooled[at]` to `logits[row]`. weights: float32 (classes, padded features)."""
    classes, features = weights.shape
    for label in range(classes):
        tile = zero_tile(ROWS, weights)
        for feature in range(0, features, LANES):
            tile = add_products(tile, pooled, at + feature, features, load(weights, label * features + feature))
        for r in range(ROWS):
            logits[np.uint64(row + r), label] = total(tile[r]) + bias[label]


@part
def classify_rounded(
    pooled: np.ndarray, texts: int, weights: Rounded, bias: np.ndarray, room: Workspace,
    logits: np.ndarray, too_coarse: np.ndarray, row: int,
) -> None:  # fmt: skip
    """A group of texts, from the start of `pooled` to `logits[row]`, which needs ROWS spare rows."""
    runs, classes = len(weights.variances), logits.shape[1]
    for text in range(texts):
        variance = 0.0
        for run in range(runs):
            at = (text * runs + run) * WIDE
            low, high = load(pooled, at), load(pooled, at + LANES)
            room.units[text, run] = unit = (math.sqrt(total(fma(low, low, high * high))) + 1e-18) / _LENGTH
            store(room.rounded, at, low * (1 / unit))
            store(room.rounded, at + LANES, high * (1 / unit))
            variance += unit * unit * weights.variances[run]
        too_coarse[row + text] = variance > weights.max_variance
    for panel in range(len(weights.pairs) - 1, -1, -1):  # The last runs over into the next row, so it goes first.
        for text in range(0, texts, ROWS):
            for r in range(ROWS):
                store(room.sums, r * LANES, load(bias, panel * LANES))
            for run in range(runs):
                tile, first = zero_tile(ROWS, room.pairs), (panel * runs + run) * LANES
                for pair in range(LANES):
                    factors = load(weights.pairs, (first + pair) * LANES)
                    tile = add_scaled(tile, room.pairs, (text * runs + run) * LANES + pair, runs * LANES, factors)
                for r in range(ROWS):
                    units = load(weights.units, first) * room.units[np.uint64(text + r), np.uint64(run)]
                    store(room.sums, r * LANES, fma(to_floats(tile[r]), units, load(room.sums, r * LANES)))
            for r in range(ROWS):
                store(logits, (row + text + r) * classes + panel * LANES, load(room.sums, r * LANES))
