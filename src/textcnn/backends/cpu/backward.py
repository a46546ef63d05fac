"""The backward pass and the updates, in the pieces that threads take."""

import numpy as np

from textcnn._utils.jit import inlined, part, prefetch
from textcnn._utils.simd import LANES, ROWS, add_scaled, fma, load, splat, store, zero_tile
from textcnn.backends import ADADELTA_RHO
from textcnn.backends.cpu.layout import Shape
from textcnn.backends.cpu.optimizers import Rule, update
from textcnn.backends.cpu.state import SHARDS, Buffers, Parameters


@inlined
def summed(gradients: np.ndarray, first: int, stride: int, texts: int) -> np.ndarray:
    """LANES gradients, summed over the texts: those of their biases."""
    gradient = splat(0.0)
    for text in range(texts):
        gradient = gradient + load(gradients, text * stride + first)
    return gradient


@part
def list_hits(rule: Rule, weights: Parameters, moments: Parameters, batch: Buffers, texts: int, first: int) -> None:
    """For LANES filters: take the gradient back to the winning windows, list those that have one, move the biases."""
    features, stride = len(batch.real), batch.logit_gradients.shape[1]
    for text in range(0, texts, ROWS):
        tile = zero_tile(ROWS, batch.logit_gradients)
        for place in range(batch.active_count[0]):
            output = load(batch.active_output, first * batch.active_output.shape[1] + place * LANES)
            tile = add_scaled(tile, batch.logit_gradients, text * stride + place, stride, output)
        for r in range(ROWS):
            at = (text + r) * features + first
            store(batch.activation_gradients, at, tile[r] * load(batch.activation_gradients, at))
    for f in range(first, first + LANES):
        count, upstream, windows = np.uint64(0), batch.hit_gradients[f], batch.hit_windows[f]
        for text in range(texts):
            own = np.uint64(text * features + f)
            upstream[count], windows[count] = batch.activation_gradients[own], batch.argmax[own]
            count += np.uint64(batch.activation_gradients[own] != 0)
        batch.hit_counts[f] = count
    gradient = summed(batch.activation_gradients, first, features, texts)
    update(rule, weights.filter_bias, moments.filter_bias, first, gradient, 1.0)


@part
def update_filters(
    shape: Shape, rule: Rule, tuned: bool, filters: np.ndarray, moments: np.ndarray, batch: Buffers, task: int
) -> None:
    """The convolution's backward pass for one shard, in one slice of the dimensions. It visits winning windows only."""
    shard, part = divmod(task, filters.shape[1])
    inputs, gradients = batch.inputs[shard % len(batch.inputs), part], batch.input_gradients[shard, part]
    for slot in range(batch.used[0] if tuned else 0):
        store(gradients, slot * LANES, splat(0.0))
    for bank in range(len(shape.banks)):
        for tap in range(shape.banks[bank, 0]):
            slots = batch.input_slots[tap:]
            for f in range(shape.filters):
                feature = (shard * len(shape.banks) + bank) * shape.padded_filters + f
                at = (task * filters.shape[2] + shape.banks[bank, 1] + tap * shape.filters + f) * LANES
                weight, gradient = load(filters, at), splat(0.0)
                upstream, windows = batch.hit_gradients[feature], batch.hit_windows[feature]
                for hit in range(batch.hit_counts[feature]):
                    scale, slot = upstream[hit], slots[windows[hit]]
                    gradient = fma(load(inputs, slot), scale, gradient)
                    if tuned:
                        store(gradients, slot, fma(weight, scale, load(gradients, slot)))
                update(rule, filters, moments, at, gradient, 1.0)


@part
def update_vectors(rule: Rule, step: int, vectors: np.ndarray, moments: np.ndarray, batch: Buffers, task: int) -> None:
    """Move the vectors of one share of the slots. No vector outside the batch has a gradient."""
    width, slots, share = vectors.shape[1], batch.inputs.shape[2], batch.shares[task]
    for index in range(1, share[0] + 1):
        slot, ahead = share[index], share[min(index + 4, share[0])]
        token = batch.tokens[slot]
        idle = 1.0 if rule.adam else ADADELTA_RHO ** float(min(step - 1 - batch.last_step[token], 1000))
        if not rule.adam:
            batch.last_step[token] = step
        for d in range(0, width, LANES):
            gradient = splat(0.0)
            for shard in range(SHARDS):
                at = (shard * width + d) * slots
                gradient = gradient + load(batch.input_gradients, at + slot * LANES)
                for line in range(0, LANES, 16):
                    prefetch(batch.input_gradients, at + ahead * LANES + line)
            for line in range(0, 2 * LANES, 16):
                prefetch(moments, 2 * (batch.tokens[ahead] * width + d) + line)
            update(rule, vectors, moments, token * width + d, gradient, idle)
