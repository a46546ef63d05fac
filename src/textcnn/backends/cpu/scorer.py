"""Prediction: the table as a cache over the vocabulary, filled as tokens turn up."""

from dataclasses import dataclass

import numpy as np

from textcnn._utils.float16 import widened
from textcnn._utils.jit import kernel, zeros
from textcnn._utils.locks import fork_safe_lock
from textcnn._utils.simd import LANES, ROWS, WIDE, zero_tile
from textcnn.backends.cpu import layout
from textcnn.backends.cpu.forward import AHEAD, classify, pool, project, slot_for
from textcnn.backends.cpu.layout import Shape, round_up
from textcnn.backends.precision import Precision
from textcnn.ragged import Ragged
from textcnn.weights import Weights

TABLE_BYTES = 96 << 20  # A full table is dropped and begun again.
_FILL_ROWS = 16 * ROWS


@kernel
def _lay_out(
    ids: np.ndarray, offsets: np.ndarray, gap: int, stride: int,
    slot_of: np.ndarray, tokens: np.ndarray, used: np.ndarray, slots: np.ndarray,
) -> int:  # fmt: skip
    """Fill `slots` for the texts. Returns the slots now in use, or -1 if an id or offset is out of range."""
    at = gap
    for text in range(len(offsets) - 1):
        if not at - (text + 1) * gap == offsets[text] <= offsets[text + 1] <= len(ids):
            return -1
        for t in range(offsets[text], offsets[text + 1]):
            if not 0 <= ids[t] < len(slot_of):
                return -1
            slots[at] = slot_for(ids[t], slot_of, tokens, used) * stride
            at += 1
        at += gap
    return used[0]


@kernel
def _fill(inputs: np.ndarray, count: int, dim: int, panels: np.ndarray, table: np.ndarray, first: int) -> None:
    for panel in range(len(panels)):
        project(inputs, count, dim, panels[panel], table, first * table.shape[1] + panel * LANES)


@kernel
def _forward(
    plain_shape: tuple, table: np.ndarray, slots: np.ndarray, offsets: np.ndarray, scale: np.ndarray, bias: np.ndarray,
    output: np.ndarray, output_bias: np.ndarray, pooled: np.ndarray, argmax: np.ndarray | None, logits: np.ndarray,
) -> None:  # fmt: skip
    """`pooled` and `argmax` have room for every text, or for one group, whose room the next group takes."""
    shape = Shape(*plain_shape)
    texts, features = len(offsets) - 1, len(bias)
    for first in range(0, texts, ROWS):
        at = first * features if len(pooled) > ROWS * features else 0
        for text in range(first, min(first + ROWS, texts)):
            start, length = offsets[text] + (text + 1) * shape.gap, offsets[text + 1] - offsets[text]
            pool(shape, table, slots, start, length, scale, bias, pooled, argmax, at + (text - first) * features)
        if texts - first > 1:
            classify(zero_tile(ROWS, pooled), pooled, at, output, output_bias, logits, first)
        else:
            classify(zero_tile(1, pooled), pooled, at, output, output_bias, logits, first)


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
        """The table is float32 unless a `precision` is given."""
        self._vectors, self._dtype = weights.vectors, np.dtype(precision.dtype if precision else np.float32)
        self._shape = shape = layout.shape_of(weights, weights.num_filters, WIDE if precision else LANES)
        steps = precision.steps if precision else np.ones(weights.features, np.float32)
        by_bank = steps.reshape(len(weights.filters), -1, 1)
        columns = layout.columns_of([bank / step for bank, step in zip(weights.filters, by_bank, strict=True)])
        self._panels = layout.in_slices(columns.T, shape.dim)  # (panels, dim, LANES)
        output = layout.pad_features(weights.output, shape)
        self._head = (
            layout.pad_features(steps[None], shape)[0],
            layout.pad_features(weights.filter_bias[None], shape)[0],
            output if shape.classes < LANES else layout.in_slices(output.T, output.shape[1]),
            layout.padded(weights.output_bias, round_up(shape.classes)),
        )
        self._lock = fork_safe_lock()
        self._cache = self._new_cache(0)

    def logits(self, tokens: Ragged) -> np.ndarray:
        return self._run(tokens, ROWS, None)[0]

    def features(self, tokens: Ragged) -> np.ndarray:
        return self._unpadded(self._run(tokens, round_up(len(tokens) + 1, ROWS), None)[1], len(tokens))

    def argmax(self, tokens: Ragged) -> tuple[np.ndarray, np.ndarray]:
        rows = round_up(len(tokens) + 1, ROWS)
        places = np.zeros(rows * len(self._head[0]), np.int32)
        pooled = self._run(tokens, rows, places)[1]
        starts = tokens.offsets[:-1] + self._shape.gap * np.arange(1, len(tokens) + 1)
        return self._unpadded(pooled, len(tokens)), self._unpadded(places, len(tokens)) - starts[:, None]

    def _unpadded(self, flat: np.ndarray, texts: int) -> np.ndarray:
        return layout.unpad_features(flat.reshape(-1, len(self._head[0]))[:texts], self._shape)

    def _run(self, tokens: Ragged, rows: int, argmax: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        texts = len(tokens)
        slots = np.zeros(len(tokens.ids) + (texts + 1) * self._shape.gap + AHEAD, np.uint32)
        with self._lock:
            table = self._table_for(tokens, slots)
        features = len(self._head[0])  # For one text, aligning the array would cost more than it saves.
        pooled = np.zeros(features, np.float32) if texts == 1 else zeros((rows * features,))
        logits = np.empty((texts + ROWS, self._shape.classes), np.float32)
        _forward(self._shape[:], table, slots, tokens.offsets, *self._head, pooled, argmax, logits)
        return logits[:texts], pooled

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
