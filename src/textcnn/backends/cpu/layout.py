"""The weights as the kernels want them: aligned, and padded with zeros to whole vectors.

A *column* is one tap of one filter; the table holds each token's product with every column. Bank by bank, column
`tap * num_filters + f` follows the bank's first. A *slice* is LANES of a vector's dimensions, a *panel* LANES columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import zeros
from textcnn._utils.simd import LANES
from textcnn.settings import ACTIVATIONS
from textcnn.weights import Weights, margins


class Shape(NamedTuple):
    banks: np.ndarray  # int64 (banks, 4): width, first column, zeros before a text, zeros after it
    filters: int  # in a bank
    padded_filters: int
    dim: int
    classes: int
    activation: int  # index into ACTIVATIONS
    gap: int  # empty slots between texts: the widest filter
    stride: int  # numbers in a row of the table


def round_up(number: int, multiple: int = LANES) -> int:
    return -(-number // multiple) * multiple


def shape_of(weights: Weights, filters: int, lanes: int = LANES) -> Shape:
    """For `filters` of each bank, of which `lanes` are pooled at once."""
    banks, columns = [], 0
    for width in weights.widths:
        banks.append((width, columns, *margins(weights.padding, width)))
        columns += width * filters
    padded = round_up(filters, lanes)
    # Pooling reads whole vectors, so past the last filter. An odd number of vectors spreads rows over the cache's sets.
    stride = (round_up(columns + padded - filters) // LANES | 1) * LANES
    activation, gap = ACTIVATIONS.index(weights.activation), max(weights.widths)
    return Shape(np.array(banks, np.int64), filters, padded, weights.dim, weights.classes, activation, gap, stride)


def padded(array: np.ndarray, *shape: int) -> np.ndarray:
    result = zeros(shape)
    result[tuple(map(slice, array.shape))] = array
    return result


def columns_of(banks: Sequence[np.ndarray]) -> np.ndarray:
    """(columns, dim)"""
    return np.concatenate([bank.reshape(-1, bank.shape[2]) for bank in banks])


def in_slices(rows: np.ndarray, padded_rows: int) -> np.ndarray:
    """(rows, dim) -> (slices, padded_rows, LANES)"""
    sliced = padded(rows, len(rows), round_up(rows.shape[1])).reshape(len(rows), -1, LANES).swapaxes(0, 1)
    return padded(sliced, len(sliced), padded_rows, LANES)


def pad_features(array: np.ndarray, shape: Shape) -> np.ndarray:
    """(rows, features) -> (rows, banks * padded_filters)"""
    by_bank = array.reshape(len(array), len(shape.banks), shape.filters)
    return padded(by_bank, len(array), len(shape.banks), shape.padded_filters).reshape(len(array), -1)


def unpad_features(array: np.ndarray, shape: Shape) -> np.ndarray:
    by_bank = array.reshape(len(array), len(shape.banks), shape.padded_filters)[:, :, : shape.filters]
    return by_bank.reshape(len(array), len(shape.banks) * shape.filters)
