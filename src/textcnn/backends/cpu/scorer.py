"""Prediction: the table as a cache over the vocabulary, filled as tokens turn up."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from textcnn._utils.float16 import widened
from textcnn._utils.jit import kernel, zeros
from textcnn._utils.locks import fork_safe_lock
from textcnn._utils.simd import LANES, ROWS, WIDE
from textcnn._utils.struct import Struct
from textcnn.backends.cpu import layout, linear
from textcnn.backends.cpu.forward import pool, project, slot_for
from textcnn.backends.cpu.layout import Shape, round_up
from textcnn.backends.precision import Precision
from textcnn.ragged import Ragged
from textcnn.weights import Weights

TABLE_BYTES = 96 << 20  # A full table is dropped and begun again.
_AHEAD = 32  # A token's row is fetched this many tokens before it is needed.
_FILL_ROWS = 16 * ROWS
_MAX_TILES = 8  # in a group of texts


@kernel
def _lay_out(
    ids: np.ndarray, offsets: np.ndarray, gap: int, stride: int,
    slot_of: np.ndarray, tokens: np.ndarray, used: np.ndarray, slots: np.ndarray,
) -> int:  # fmt: skip
    """Fill `slots` (2, places) with the texts' slots, and the upcoming ones.

    Returns the slots now in use, or -1 if an id or offset is out of range.
    """
    at = gap
    for text in range(len(offsets) - 1):
        if not at - (text + 1) * gap == offsets[text] <= offsets[text + 1] <= len(ids):
            return -1
        for t in range(offsets[text], offsets[text + 1]):
            token, ahead = ids[np.uint64(t)], ids[np.uint64(min(t + _AHEAD, len(ids) - 1))]
            if np.uint64(max(np.uint32(token), np.uint32(ahead))) >= np.uint64(len(slot_of)):
                return -1
            slots[0, np.uint64(at)] = slot_for(token, slot_of, tokens, used) * stride
            slots[1, np.uint64(at)] = max(slot_of[np.uint32(ahead)], 0) * stride
            at += 1
        at += gap
    return used[0]


@kernel
def _fill(inputs: np.ndarray, count: int, dim: int, panels: np.ndarray, table: np.ndarray, first: int) -> None:
    for panel in range(len(panels)):
        project(inputs, count, dim, panels[panel], table, first * table.shape[1] + panel * LANES)


class _Biases(NamedTuple):
    scale: np.ndarray  # float32 (padded features,): what one unit of the table is worth
    filters: np.ndarray  # the same shape
    output: np.ndarray  # float32 (padded classes,)


@kernel
def _forward(
    shape: Shape, table: np.ndarray, slots: np.ndarray, offsets: np.ndarray, biases: _Biases, pooled: np.ndarray,
    argmax: np.ndarray | None, output: np.ndarray | None, logits: np.ndarray,
    rounded: linear.Rounded | None, room: linear.Workspace | None, too_coarse: np.ndarray | None,
) -> None:  # fmt: skip
    """With `output`, or else with the last three. The texts go through `pooled` in groups, as many as it holds."""
    texts, features = len(offsets) - 1, len(biases.filters)
    for first in range(0, texts, len(pooled) // features):
        count = min(len(pooled) // features, texts - first)
        for text in range(first, first + count):
            start, length = offsets[text] + (text + 1) * shape.gap, offsets[text + 1] - offsets[text]
            at = (text - first) * features
            pool(shape, table, slots[0], slots[1], start, length, biases.scale, biases.filters, pooled, argmax, at)
        if output is not None:
            for text in range(0, count, ROWS):
                linear.classify(pooled, text * features, output, biases.output, logits, first + text)
        if rounded is not None:
            linear.classify_rounded(pooled, count, rounded, biases.output, room, logits, too_coarse, first)


@dataclass
class _Cache:
    """Rows are only ever added, so a thread may go on reading those that it asked for without the lock."""

    slot_of: np.ndarray  # int32 (vocabulary,), -1 for a token with no slot yet
    tokens: np.ndarray  # int32 (vocabulary + 1,)
    used: np.ndarray  # int64 (1,)
    table: np.ndarray  # (slots + ROWS, stride)
    filled: int = 1


class CpuScorer:
    def __init__(self, weights: Weights, precision: Precision | None = None) -> None:
        """All is float32 unless a `precision` is given."""
        self._vectors, self._dtype = weights.vectors, np.dtype(precision.dtype if precision else np.float32)
        self._shape = shape = layout.shape_of(weights, weights.num_filters, WIDE)
        steps = precision.steps if precision else np.ones(weights.features, np.float32)
        by_bank = steps.reshape(len(weights.filters), -1, 1)
        columns = layout.columns_of([bank / step for bank, step in zip(weights.filters, by_bank, strict=True)])
        self._panels = layout.in_slices(columns.T, shape.dim)  # (panels, dim, LANES)
        self._output = layout.pad_features(weights.output, shape)
        scale, bias = (layout.pad_features(each[None], shape)[0] for each in (steps, weights.filter_bias))
        self._fixed = (
            Struct(shape),
            Struct(_Biases(scale, bias, layout.padded(weights.output_bias, round_up(shape.classes)))),
        )
        self._features, self._rounded, self._group = len(bias), None, ROWS
        if precision and shape.classes >= LANES:
            self._rounded = Struct(linear.rounded(self._output, precision.output_error))
            self._group *= min(_MAX_TILES, 1 + shape.classes // 256)
        self._lock, self._own = fork_safe_lock(), threading.local()
        self._cache = self._new_cache(0)

    def logits(self, tokens: Ragged) -> np.ndarray:
        if not (own := vars(self._own)):
            own["pooled"] = zeros((self._group * self._features,))
            own["room"] = self._rounded and Struct(linear.new_workspace(self._group, self._features))
        if not self._rounded:
            return self._run(tokens, own["pooled"], output=self._output)
        too_coarse = np.empty(len(tokens), bool)
        logits = self._run(tokens, own["pooled"], rounding=(self._rounded, own["room"], too_coarse))
        if np.count_nonzero(too_coarse):
            logits[too_coarse] = self._run(tokens.take(np.flatnonzero(too_coarse)), own["pooled"], output=self._output)
        return logits

    def features(self, tokens: Ragged) -> np.ndarray:
        return self._unpadded(self._pooled(tokens, None), len(tokens))

    def argmax(self, tokens: Ragged) -> tuple[np.ndarray, np.ndarray]:
        places = np.zeros(len(tokens) * self._features, np.int32)
        pooled = self._pooled(tokens, places)
        starts = tokens.offsets[:-1] + self._shape.gap * np.arange(1, len(tokens) + 1)
        return self._unpadded(pooled, len(tokens)), self._unpadded(places, len(tokens)) - starts[:, None]

    def _pooled(self, tokens: Ragged, argmax: np.ndarray | None) -> np.ndarray:
        pooled = zeros((round_up(len(tokens) + 1, ROWS) * self._features,))
        self._run(tokens, pooled, argmax, self._output[:0])  # With no class, this needs no kernel of its own.
        return pooled

    def _unpadded(self, flat: np.ndarray, texts: int) -> np.ndarray:
        return layout.unpad_features(flat.reshape(-1, self._features)[:texts], self._shape)

    def _run(
        self, tokens: Ragged, pooled: np.ndarray, argmax: np.ndarray | None = None, output: np.ndarray | None = None,
        rounding: tuple[Any, ...] = (None, None, None),
    ) -> np.ndarray:  # fmt: skip
        texts, (shape, biases) = len(tokens), self._fixed
        slots = np.zeros((2, len(tokens.ids) + (texts + 1) * self._shape.gap), np.uint32)
        with self._lock:
            table = self._table_for(tokens, slots)
        logits = np.empty((texts + ROWS, self._shape.classes if output is None else len(output)), np.float32)
        _forward(shape, table, slots, tokens.offsets, biases, pooled, argmax, output, logits, *rounding)
        return logits[:texts]

    def _new_cache(self, needed: int) -> _Cache:
        vocabulary, stride = len(self._vectors), self._shape.stride
        slots = 1 + min(vocabulary, max(needed, TABLE_BYTES // (stride * self._dtype.itemsize)))
        if (slots + ROWS) * stride >= 2**32:
            raise MemoryError(f"A table for {needed:,} distinct tokens at once is too large. Set max_length.")
        slot_of, tokens = np.full(vocabulary, -1, np.int32), np.zeros(vocabulary + 1, np.int32)
        return _Cache(slot_of, tokens, np.ones(1, np.int64), zeros((slots + ROWS, stride), self._dtype))

    def _table_for(self, tokens: Ragged, slots: np.ndarray) -> np.ndarray:
        """Fill `slots`, and return a table that has all their rows."""
        cache, shape = self._cache, self._shape
        used = _lay_out(
            tokens.ids, tokens.offsets, shape.gap, shape.stride, cache.slot_of, cache.tokens, cache.used, slots
        )
        if used < 0:
            raise ValueError(f"Ids must lie between 0 and {len(self._vectors) - 1}, and offsets must rise from 0.")
        if used + ROWS > len(cache.table):
            self._cache = self._new_cache(len(np.unique(tokens.ids)))
            return self._table_for(tokens, slots)
        while cache.filled < used:
            new = cache.tokens[cache.filled : min(used, cache.filled + _FILL_ROWS)]
            inputs = layout.in_slices(widened(self._vectors[new]), round_up(len(new), ROWS))
            _fill(inputs, len(new), shape.dim, self._panels, cache.table, cache.filled)
            cache.filled += len(new)
        return cache.table
