"""The output layer in training (equation 4), for the classes that a step scores: its *active* ones.

Usually all are active. A softmax over thousands of classes is sampled instead: a step scores the batch's own labels and
every k-th other class, in turn, and each of those stands for k in the softmax's sum.
"""

import math

import numpy as np

from textcnn._utils.jit import part
from textcnn._utils.simd import LANES, ROWS, add_scaled, fma, load, splat, store, total, zero_tile
from textcnn.backends.cpu.backward import summed
from textcnn.backends.cpu.convolution import transpose
from textcnn.backends.cpu.optimizers import Rule, update
from textcnn.backends.cpu.state import Buffers, Data, Parameters


@part
def choose_classes(data: Data, classes: int, every: int, batch: Buffers, rows: np.ndarray, step: int) -> None:
    """List the active classes, and give each text's labels as places in that list."""
    for place in range(batch.active_count[0]):
        batch.place_of[batch.active[place]] = -1
    count, at = 0, 0
    for text in range(len(rows)):
        for index in range(data.label_offsets[rows[text]], data.label_offsets[rows[text] + 1]):
            label = data.labels[index]
            if batch.place_of[label] < 0:
                batch.place_of[label], batch.active[count], batch.log_counts[count] = count, label, 0
                count += 1
            batch.labels[at] = batch.place_of[label]
            at += 1
        batch.label_offsets[text + 1] = at
    log_count = math.log(every)
    for label in range(step % every, classes, every):
        if batch.place_of[label] < 0:
            batch.place_of[label], batch.active[count], batch.log_counts[count] = count, label, log_count
            count += 1
    batch.active_count[0] = count


@part
def score_classes(weights: Parameters, batch: Buffers, texts: int, first: int, panel: np.ndarray) -> None:
    """The logits of LANES active classes. Their weights are left in `batch.active_output` for the backward pass."""
    features, rows, stride = len(batch.real), batch.active_output.shape[1], batch.logits.shape[1]
    for place in range(first, min(first + LANES, batch.active_count[0])):
        label = batch.active[place]
        batch.active_bias[place] = weights.output_bias[label] + batch.log_counts[place]
        for f in range(0, features, LANES):
            store(batch.active_output, f * rows + place * LANES, load(weights.output, label * features + f))
    transpose(batch.active_output, first, features, panel)
    for text in range(0, texts, ROWS):
        tile = zero_tile(ROWS, panel)
        for f in range(features):
            tile = add_scaled(tile, batch.pooled, text * features + f, features, load(panel, f * LANES))
        for r in range(ROWS):
            store(batch.logits, (text + r) * stride + first, tile[r] + load(batch.active_bias, first))


@part
def update_output(
    rule: Rule, max_norm: float, weights: Parameters, moments: Parameters, batch: Buffers, texts: int, first: int
) -> None:
    """Move ROWS active classes' output weights, then scale each back to an L2 norm of at most `max_norm`."""
    features, stride, count = len(batch.real), batch.logits.shape[1], min(ROWS, batch.active_count[0] - first)
    for f in range(0, features, LANES):
        tile = zero_tile(ROWS, batch.logit_gradients)
        for text in range(texts):
            pooled = load(batch.pooled, text * features + f)
            tile = add_scaled(tile, batch.logit_gradients, text * stride + first, 1, pooled)
        for r in range(count):
            update(rule, weights.output, moments.output, batch.active[first + r] * features + f, tile[r], 1.0)
    for r in range(count if max_norm > 0 else 0):
        start, squares = batch.active[first + r] * features, splat(0.0)
        for at in range(start, start + features, LANES):
            squares = fma(load(weights.output, at), load(weights.output, at), squares)
        norm = math.sqrt(total(squares))
        if norm > max_norm:
            for at in range(start, start + features, LANES):
                store(weights.output, at, load(weights.output, at) * (max_norm / norm))


@part
def update_output_bias(rule: Rule, weights: Parameters, moments: Parameters, batch: Buffers, texts: int) -> None:
    sums, by_class = batch.active_bias, batch.bias_gradients  # The first has served its turn.
    for first in range(0, batch.active_count[0], LANES):
        store(sums, first, summed(batch.logit_gradients, first, batch.logits.shape[1], texts))
    for place in range(batch.active_count[0]):
        by_class[batch.active[place]] = sums[place]
    for first in range(0, len(by_class), LANES):
        update(rule, weights.output_bias, moments.output_bias, first, load(by_class, first), 1.0)
        store(by_class, first, splat(0.0))
