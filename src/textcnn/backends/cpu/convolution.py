"""Filling a batch's tables in training: in float32, or where the processor is twice as fast at it, in int16.

Each token's vector and each column is then scaled to the length 32,767 and rounded, so no sum can overflow (Cauchy and
Schwarz). A product is off by about 1e-5 of the two lengths' product. Weights and gradients stay float32.
"""

import math

import numpy as np

from textcnn._utils.jit import inlined, part, prefetch
from textcnn._utils.simd import HAS_PAIRS, LANES, ROWS, fma, load, splat, store, to_floats, total, transpose8
from textcnn.backends.cpu.forward import product, project
from textcnn.backends.cpu.layout import Shape
from textcnn.backends.cpu.state import Buffers, Workspace


@inlined
def _round(source: np.ndarray, row: int, target: np.ndarray, to: int) -> float:
    """A row of float32 (slices, rows, LANES) into int16 (pairs of slices, rows, 2 * LANES). Returns its unit."""
    squares = splat(0.0)
    for index in range(len(source)):
        values = load(source, (index * source.shape[1] + row) * LANES)
        squares = fma(values, values, squares)
    unit = (math.sqrt(total(squares)) + 1e-18) / 32767
    for index in range(len(source)):
        at = (index // 2 * target.shape[1] + to) * 2 * LANES + index % 2 * LANES
        store(target, at, load(source, (index * source.shape[1] + row) * LANES) * (1 / unit))
    return unit


@part
def look_up(vectors: np.ndarray, batch: Buffers, task: int) -> None:
    """The embedding lookup for a run of the slots, into one copy of the inputs."""
    runs, width = len(batch.shares) // len(batch.inputs), vectors.shape[1]
    copy, run = divmod(task, runs)
    inputs, count = batch.inputs[copy], batch.used[0] - 1
    for slot in range(1 + count * run // runs, 1 + count * (run + 1) // runs):
        ahead = batch.tokens[min(slot + 6, count)] * width
        for d in range(0, width, LANES):
            for line in range(0, LANES, 16):
                prefetch(vectors, ahead + d + line)
            store(inputs, d * inputs.shape[1] + slot * LANES, load(vectors, batch.tokens[slot] * width + d))
        if HAS_PAIRS:
            batch.units[copy, slot] = _round(inputs, slot, batch.rounded[copy], slot)


@inlined
def transpose(source: np.ndarray, first: int, dim: int, panel: np.ndarray) -> None:
    """LANES rows of (slices, rows, LANES), from `first`, as the columns of `panel`."""
    for d in range(0, dim, 8):
        for c in range(0, LANES, 8):
            at = ((d // LANES) * source.shape[1] + first + c) * LANES + d % LANES
            transpose8(source, at, LANES, panel, d * LANES + c)


@part
def convolve(shape: Shape, filters: np.ndarray, batch: Buffers, task: int, workspace: Workspace) -> None:
    """Fill LANES columns of one shard's table."""
    shard, column = divmod(task * LANES, filters.shape[2])
    table, copy = batch.tables[shard], shard % len(batch.inputs)
    if HAS_PAIRS:
        for c in range(LANES):
            workspace.units[c] = _round(filters[shard], column + c, workspace.rounded, c)
        pairs = (shape.dim + 1) // 2
        transpose(workspace.pairs, 0, pairs, workspace.panel)
        for row in range(0, batch.used[0], ROWS):
            tile = product(batch.pairs[copy], row, pairs, workspace.panel)
            for r in range(ROWS):
                at = column + (row + r) * table.shape[1]
                store(table, at, to_floats(tile[r]) * load(workspace.units, 0) * batch.units[copy, row + r])
    else:
        transpose(filters[shard], column, shape.dim, workspace.panel)
        project(batch.inputs[copy], batch.used[0], shape.dim, workspace.panel, table, column)
