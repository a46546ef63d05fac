"""The backward pass and the updates, in the pieces that threads take."""

import numpy as np

from textcnn._utils.jit import inlined, part, prefetch
from textcnn._utils.simd import GROUP, LANES, add_scaled, fma, load, splat, store, total, zero_tile
from textcnn.backends import ADADELTA_RHO
from textcnn.backends.cpu.layout import Shape
from textcnn.backends.cpu.optimizers import Rule, update
from textcnn.backends.cpu.state import HALVES, Batch, Parameters


@inlined
def _summed(gradients: np.ndarray, first: int, stride: int, texts: int) -> np.ndarray:
    """LANES gradients, summed over the texts: those of their biases."""
    gradient = splat(0.0)
    for text in range(texts):
        gradient = gradient + load(gradients, text * stride + first)
    return gradient


@part
def list_hits(rule: Rule, weights: Parameters, moments: Parameters, batch: Batch, texts: int, first: int) -> None:
    """For LANES filters: take the gradient back to the winning windows, list those that have one, move the biases."""
    features, stride = len(batch.real), batch.errors.shape[1]
    for text in range(0, texts, GROUP):
        tile = zero_tile(GROUP, batch.errors)
        for label in range(batch.logits.shape[1]):
            output = load(weights.output, label * features + first)
            tile = add_scaled(tile, batch.errors, text * stride + label, stride, output)
        for r in range(GROUP):
            at = (text + r) * features + first
            store(batch.slopes, at, tile[r] * load(batch.slopes, at))
    for f in range(first, first + LANES):
        count, slopes, windows = np.uint64(0), batch.hit_slopes[f], batch.hit_windows[f]
        for text in range(texts):
            place = np.uint64(text * features + f)
            slopes[count], windows[count] = batch.slopes[place], batch.winners[place]
            count += np.uint64(batch.slopes[place] != 0)
        batch.hit_counts[f] = count
    update(rule, weights.filter_bias, moments.filter_bias, first, _summed(batch.slopes, first, features, texts), 1.0)


@part
def update_output(
    rule: Rule, max_norm: float, weights: Parameters, moments: Parameters, batch: Batch, texts: int, first: int
) -> None:
    """Move GROUP classes' output weights, then scale each back to an L2 norm of at most `max_norm`."""
    features, stride = len(batch.real), batch.errors.shape[1]
    for f in range(0, features, LANES):
        tile = zero_tile(GROUP, batch.errors)
        for text in range(texts):
            tile = add_scaled(tile, batch.errors, text * stride + first, 1, load(batch.pooled, text * features + f))
        for r in range(GROUP):
            update(rule, weights.output, moments.output, (first + r) * features + f, tile[r], 1.0)
    for label in range(first, first + GROUP if max_norm > 0 else first):
        squares = splat(0.0)
        for at in range(label * features, (label + 1) * features, LANES):
            squares = fma(load(weights.output, at), load(weights.output, at), squares)
        norm = total(squares) ** 0.5
        if norm > max_norm:
            for at in range(label * features, (label + 1) * features, LANES):
                store(weights.output, at, load(weights.output, at) * (max_norm / norm))
    if first % LANES == 0:
        update(rule, weights.output_bias, moments.output_bias, first, _summed(batch.errors, first, stride, texts), 1.0)


@part
def update_filters(
    shape: Shape, rule: Rule, tuned: bool, filters: np.ndarray, moments: np.ndarray, batch: Batch, task: int
) -> None:
    """The convolution's backward pass for one half, in one slice of the dimensions. It visits winning windows only."""
    half, part = divmod(task, filters.shape[1])
    inputs, gradients = batch.inputs[half % len(batch.inputs), part], batch.input_gradients[half, part]
    for slot in range(batch.used[0] if tuned else 0):
        store(gradients, slot * LANES, splat(0.0))
    for bank in range(len(shape.banks)):
        for tap in range(shape.banks[bank, 0]):
            slots = batch.input_slots[tap:]
            for f in range(shape.filters):
                feature = (half * len(shape.banks) + bank) * shape.padded_filters + f
                at = (task * filters.shape[2] + shape.banks[bank, 1] + tap * shape.filters + f) * LANES
                weight, gradient = load(filters, at), splat(0.0)
                slopes, windows = batch.hit_slopes[feature], batch.hit_windows[feature]
                for hit in range(batch.hit_counts[feature]):
                    slope, slot = slopes[hit], slots[windows[hit]]
                    gradient = fma(load(inputs, slot), slope, gradient)
                    if tuned:
                        store(gradients, slot, fma(weight, slope, load(gradients, slot)))
                update(rule, filters, moments, at, gradient, 1.0)


@part
def update_vectors(rule: Rule, step: int, vectors: np.ndarray, moments: np.ndarray, batch: Batch, task: int) -> None:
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
            for half in range(HALVES):
                at = (half * width + d) * slots
                gradient = gradient + load(batch.input_gradients, at + slot * LANES)
                for line in range(0, LANES, 16):
                    prefetch(batch.input_gradients, at + ahead * LANES + line)
            for line in range(0, 2 * LANES, 16):
                prefetch(moments, 2 * (batch.tokens[ahead] * width + d) + line)
            update(rule, vectors, moments, token * width + d, gradient, idle)
