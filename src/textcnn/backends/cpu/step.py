"""One training step, in seven phases. A phase's tasks write to different places, so any thread may take any."""

from typing import NamedTuple

import numpy as np

from textcnn.backends import ADADELTA_RHO
from textcnn.backends.cpu.forward import RELU, TANH, classify, pool, project, slot_for
from textcnn.backends.cpu.layout import Shape
from textcnn.backends.cpu.loss import loss_and_gradient
from textcnn.backends.cpu.optimizers import Rule, rule_for, update
from textcnn.backends.cpu.simd import (
    GROUP,
    LANES,
    add_scaled,
    fma,
    load,
    splat,
    store,
    total,
    transpose8,
    zero_tile,
)  # fmt: skip
from textcnn.backends.cpu.team import claim, finish
from textcnn.jit import inlined, kernel, part, prefetch


class Data(NamedTuple):
    ids: np.ndarray  # int32
    offsets: np.ndarray  # int64 (rows + 1,)
    labels: np.ndarray  # int32
    label_offsets: np.ndarray  # int64 (rows + 1,)
    row_weights: np.ndarray  # float32 (rows,)
    blank: int


class Recipe(NamedTuple):
    batch_size: int
    adam: bool
    vector_rate: float  # as a share of the rate; 0 freezes the vectors
    dropout: int  # a draw below this, out of 2**32, drops a feature
    token_dropout: int
    max_norm: float
    smoothing: float
    multi_label: bool


class Parameters(NamedTuple):
    """float32 weights. A second such tuple holds the optimiser's means, in arrays twice the size."""

    vectors: np.ndarray  # (vocabulary, slices * LANES)
    filters: np.ndarray  # (slices, padded columns, LANES)
    filter_bias: np.ndarray  # (padded features,)
    output: np.ndarray  # (padded classes, padded features)
    output_bias: np.ndarray  # (padded classes,)


class Batch(NamedTuple):
    """What one phase leaves for the next. Arrays that are not indices are float32."""

    slot_of: np.ndarray  # int32 (vocabulary,), -1 for a token outside the batch
    tokens: np.ndarray  # int32 (slots,)
    used: np.ndarray  # int64 (1,)
    last_step: np.ndarray  # int64 (vocabulary,): when each vector last moved
    slots: np.ndarray  # uint32, times the table's stride
    input_slots: np.ndarray  # uint32, the same times LANES
    starts: np.ndarray  # int64 (texts + 1,): each text's place in `slots`
    inputs: np.ndarray  # (slices, slots, LANES)
    input_gradients: np.ndarray  # the same
    table: np.ndarray  # (slots, stride)
    real: np.ndarray  # (padded features,): 1, or 0 for padding
    pooled: np.ndarray  # (texts * padded features,), after dropout
    slopes: np.ndarray  # the same: the gradient at each filter's winning window
    winners: np.ndarray  # the same, int32
    logits: np.ndarray  # (texts, classes)
    errors: np.ndarray  # (texts, padded classes): the gradient at the logits
    losses: np.ndarray  # float64 (texts,), summed over the span
    hit_counts: np.ndarray  # int32 (padded features,): the texts that give each filter a gradient,
    hit_slopes: np.ndarray  # (padded features, texts): those gradients,
    hit_windows: np.ndarray  # uint32 (padded features, texts): and their windows


@inlined
def draw(key: int, index: int) -> int:
    """32 random bits as a function of two numbers (MurmurHash3's finaliser), so that no draw depends on another."""
    bits = np.uint32(key + index * 0x9E3779B9)
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))  # type: ignore[return-value]


@part
def _lay_out(shape: Shape, data: Data, recipe: Recipe, batch: Batch, rows: np.ndarray, seed: int) -> None:
    """Give each distinct token a slot. A dropped token is a zero vector that keeps its place."""
    for slot in range(1, batch.used[0]):
        batch.slot_of[batch.tokens[slot]] = -1
    batch.used[0] = 1
    at = shape.gap
    for text in range(len(rows)):
        batch.starts[text] = at
        key = draw(seed, 2 * text)
        first = data.offsets[rows[text]]
        length = data.offsets[rows[text] + 1] - first
        for t in range(length + shape.gap):
            slot = 0
            if t < length and data.ids[first + t] != data.blank and draw(key, t) >= recipe.token_dropout:
                slot = slot_for(data.ids[first + t], batch.slot_of, batch.tokens, batch.used)
            batch.slots[at + t] = slot * shape.stride
            batch.input_slots[at + t] = slot * LANES
        at += length + shape.gap
    batch.starts[len(rows)] = at


@part
def _look_up(vectors: np.ndarray, batch: Batch, first: int, last: int) -> None:
    """The embedding lookup for some of the slots."""
    width = vectors.shape[1]
    for slot in range(first, last):
        ahead = batch.tokens[min(slot + 6, last - 1)] * width
        for d in range(0, width, LANES):
            prefetch(vectors, ahead + d)
            prefetch(vectors, ahead + d + LANES // 2)
            store(batch.inputs, d * batch.inputs.shape[1] + slot * LANES, load(vectors, batch.tokens[slot] * width + d))


@part
def _convolve(shape: Shape, filters: np.ndarray, batch: Batch, column: int, panel: np.ndarray) -> None:
    """Fill LANES columns of the table."""
    for d in range(0, shape.dim, 8):
        for c in range(0, LANES, 8):
            source = ((d // LANES) * filters.shape[1] + column + c) * LANES + d % LANES
            transpose8(filters, source, LANES, panel, d * LANES + c)
    project(batch.inputs, batch.used[0], shape.dim, panel, batch.table, column)


@part
def _score(
    shape: Shape, data: Data, recipe: Recipe, weights: Parameters, batch: Batch, rows: np.ndarray, seed: int, first: int
) -> None:
    """For GROUP texts: pooling, dropout (equation 5), the loss, and its gradient back to the winning windows."""
    features, last = len(batch.real), min(first + GROUP, len(rows))
    for text in range(first, last):
        at, start = text * features, batch.starts[text]
        length = batch.starts[text + 1] - start - shape.gap
        pool(
            shape,
            batch.table,
            batch.slots,
            start,
            length,
            batch.real,
            weights.filter_bias,
            batch.pooled,
            batch.winners,
            at,
        )
        key = draw(seed, 2 * text + 1)
        pooled, slopes = batch.pooled[at:], batch.slopes[at:]
        for f in range(features):
            value, kept = pooled[f], batch.real[f] * np.float32(draw(key, f) >= recipe.dropout)
            slope = np.float32(value > 0) if shape.activation == RELU else np.float32(1)
            slope -= value * value if shape.activation == TANH else np.float32(0)
            pooled[f], slopes[f] = value * kept, slope * kept
    classify(zero_tile(GROUP), batch.pooled, first * features, weights.output, weights.output_bias, batch.logits, first)
    for text in range(first, last):
        labels = data.labels[data.label_offsets[rows[text]] : data.label_offsets[rows[text] + 1]]
        weight = data.row_weights[rows[text]] / len(rows)
        batch.losses[text] += loss_and_gradient(
            batch.logits[text], labels, recipe.multi_label, recipe.smoothing, weight, batch.errors[text]
        )
    stride = batch.errors.shape[1]
    for f in range(0, features, LANES):
        tile = zero_tile(GROUP)
        for label in range(shape.classes):
            tile = add_scaled(
                tile, batch.errors, first * stride + label, stride, load(weights.output, label * features + f)
            )
        for r in range(GROUP):
            at = (first + r) * features + f
            store(batch.slopes, at, tile[r] * load(batch.slopes, at))


@part
def _list_hits(rule: Rule, weights: Parameters, moments: Parameters, batch: Batch, texts: int, first: int) -> None:
    """For LANES filters: list the windows that have a gradient, and move the biases."""
    features = len(batch.real)
    for f in range(first, first + LANES):
        count = 0
        for text in range(texts):
            slope = batch.slopes[text * features + f]
            batch.hit_slopes[f, count] = slope
            batch.hit_windows[f, count] = batch.winners[text * features + f]
            count += slope != 0
        batch.hit_counts[f] = count
    gradient = splat(0.0)
    for text in range(texts):
        gradient = gradient + load(batch.slopes, text * features + first)
    update(rule, weights.filter_bias, moments.filter_bias, first, gradient, 1.0)


@part
def _update_output(
    rule: Rule, max_norm: float, weights: Parameters, moments: Parameters, batch: Batch, texts: int, first: int
) -> None:
    """Move LANES classes' output weights, then scale each back to an L2 norm of at most `max_norm`."""
    features, stride = len(batch.real), batch.errors.shape[1]
    last = min(first + LANES, batch.logits.shape[1])
    for label in range(first, last, GROUP):
        for f in range(0, features, LANES):
            tile = zero_tile(GROUP)
            for text in range(texts):
                tile = add_scaled(tile, batch.errors, text * stride + label, 1, load(batch.pooled, text * features + f))
            for r in range(GROUP):
                update(rule, weights.output, moments.output, (label + r) * features + f, tile[r], 1.0)
    for label in range(first, last if max_norm > 0 else first):
        squares = splat(0.0)
        for at in range(label * features, (label + 1) * features, LANES):
            squares = fma(load(weights.output, at), load(weights.output, at), squares)
        norm = total(squares) ** 0.5
        if norm > max_norm:
            for at in range(label * features, (label + 1) * features, LANES):
                store(weights.output, at, load(weights.output, at) * (max_norm / norm))
    gradient = splat(0.0)
    for text in range(texts):
        gradient = gradient + load(batch.errors, text * stride + first)
    update(rule, weights.output_bias, moments.output_bias, first, gradient, 1.0)


@part
def _update_filters(
    shape: Shape, rule: Rule, tuned: bool, filters: np.ndarray, moments: np.ndarray, batch: Batch, part: int
) -> None:
    """The convolution's backward pass in one slice of the dimensions. It visits winning windows only."""
    inputs, gradients = batch.inputs[part], batch.input_gradients[part]
    for slot in range(batch.used[0]):
        store(gradients, slot * LANES, splat(0.0))
    for bank in range(len(shape.banks)):
        for tap in range(shape.banks[bank, 0]):
            slots = batch.input_slots[tap:]
            for f in range(shape.filters):
                feature = bank * shape.padded_filters + f
                at = (part * filters.shape[1] + shape.banks[bank, 1] + tap * shape.filters + f) * LANES
                weight, gradient = load(filters, at), splat(0.0)
                slopes, windows = batch.hit_slopes[feature], batch.hit_windows[feature]
                for hit in range(batch.hit_counts[feature]):
                    slope, slot = slopes[hit], slots[windows[hit]]
                    gradient = fma(load(inputs, slot), slope, gradient)
                    if tuned:
                        store(gradients, slot, fma(weight, slope, load(gradients, slot)))
                update(rule, filters, moments, at, gradient, 1.0)


@part
def _update_vectors(
    rule: Rule, step: int, vectors: np.ndarray, moments: np.ndarray, batch: Batch, first: int, last: int
) -> None:
    """Move the vectors of some of the slots. No other vector has a gradient."""
    width = vectors.shape[1]
    for slot in range(first, last):
        token, ahead = batch.tokens[slot], batch.tokens[min(slot + 3, last - 1)] * width
        idle = 1.0 if rule.adam else ADADELTA_RHO ** float(min(step - 1 - batch.last_step[token], 1000))
        batch.last_step[token] = step
        for d in range(0, width, LANES):
            for line in range(0, 2 * LANES, LANES // 2):
                prefetch(moments, 2 * (ahead + d) + line)
            gradient = load(batch.input_gradients, d * batch.inputs.shape[1] + slot * LANES)
            update(rule, vectors, moments, token * width + d, gradient, idle)


LAY_OUT, LOOK_UP, CONVOLVE, SCORE, UPDATE_OUTPUT, UPDATE_FILTERS, UPDATE_VECTORS = range(7)


@kernel
def run_steps(
    shape: Shape, data: Data, recipe: Recipe, weights: Parameters, moments: Parameters, batch: Batch,
    order: np.ndarray, rates: np.ndarray, seeds: np.ndarray, steps_before: int,
    tasks: np.ndarray, board: np.ndarray, thread: int, threads: int, panel: np.ndarray,
) -> None:  # fmt: skip
    """Take one step for each rate, together with the other threads that were given `board`.

    tasks: int64 (phases,), how many each phase has. panel: float32 (slices * LANES, LANES), this thread's own.
    """
    goal, hit_tasks = 0, len(batch.real) // LANES
    for s in range(len(rates)):
        rows, step = order[s * recipe.batch_size : (s + 1) * recipe.batch_size], steps_before + s + 1
        rule = rule_for(recipe.adam, rates[s], step)
        for phase in range(len(tasks)):
            count, mine = tasks[phase], 0
            for turn in range(count):
                # Threads start far apart and meet, so that each mostly keeps the weights that its cache holds.
                task = (count * thread // threads + turn) % count
                if not claim(board, task, 1 + s * len(tasks) + phase):
                    continue
                mine += 1
                slots = batch.used[0] - 1
                first, last = 1 + slots * task // count, 1 + slots * (task + 1) // count
                if phase == LAY_OUT:
                    _lay_out(shape, data, recipe, batch, rows, seeds[s])
                elif phase == LOOK_UP:
                    _look_up(weights.vectors, batch, first, last)
                elif phase == CONVOLVE:
                    _convolve(shape, weights.filters, batch, task * LANES, panel)
                elif phase == SCORE:
                    if task * GROUP < len(rows):
                        _score(shape, data, recipe, weights, batch, rows, seeds[s], task * GROUP)
                elif phase == UPDATE_OUTPUT:
                    if task < hit_tasks:
                        _list_hits(rule, weights, moments, batch, len(rows), task * LANES)
                    else:
                        label = (task - hit_tasks) * LANES
                        _update_output(rule, recipe.max_norm, weights, moments, batch, len(rows), label)
                elif phase == UPDATE_FILTERS:
                    _update_filters(shape, rule, recipe.vector_rate > 0, weights.filters, moments.filters, batch, task)
                else:
                    slower = Rule(rule.adam, rule.rate * recipe.vector_rate, rule.epsilon)
                    _update_vectors(slower, step, weights.vectors, moments.vectors, batch, first, last)
            goal += count
            finish(board, mine, goal)
