"""One training step, in phases. A phase's tasks write to different places, so any thread may take any."""

import numpy as np

from textcnn._utils.jit import inlined, kernel, part
from textcnn._utils.simd import GROUP, LANES, ROWS
from textcnn.backends.cpu.backward import list_hits, update_filters, update_vectors
from textcnn.backends.cpu.convolution import convolve, look_up
from textcnn.backends.cpu.forward import RELU, TANH, pool, slot_for
from textcnn.backends.cpu.layout import Shape
from textcnn.backends.cpu.optimizers import Rule, rule_for
from textcnn.backends.cpu.output import choose_classes, score_classes, update_output, update_output_bias
from textcnn.backends.cpu.scheduler import finish, next_task
from textcnn.backends.cpu.state import SHARDS, Buffers, Data, Hyperparameters, Parameters, Workspace
from textcnn.heads.kernels import loss_and_gradient

LAY_OUT, LOOK_UP, CONVOLVE, POOL, SCORE, LOSS, LIST_HITS, UPDATE_FILTERS, UPDATE_REST = range(9)


@inlined
def draw(key: int, index: int) -> int:
    """32 random bits as a function of two numbers (MurmurHash3's finaliser), so that no draw depends on another."""
    bits = np.uint32(key + index * 0x9E3779B9)
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))  # type: ignore[return-value]


@part
def _lay_out(shape: Shape, data: Data, options: Hyperparameters, batch: Buffers, rows: np.ndarray, seed: int) -> None:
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
            if t < length and data.ids[first + t] != data.blank and draw(key, t) >= options.token_dropout:
                slot = slot_for(data.ids[first + t], batch.slot_of, batch.tokens, batch.used)
            batch.slots[at + t] = slot * shape.stride
            batch.input_slots[at + t] = slot * LANES
        at += length + shape.gap
    batch.starts[len(rows)] = at
    for task in range(len(batch.shares)):
        batch.shares[task, 0] = 0
    for slot in range(1, batch.used[0]):
        share = batch.shares[np.uint32(batch.tokens[slot]) % np.uint32(len(batch.shares))]
        share[0] += 1
        share[share[0]] = slot


@part
def _pool(shape: Shape, dropout: int, bias: np.ndarray, batch: Buffers, texts: int, seed: int, task: int) -> None:
    """For GROUP texts and one shard: pooling, dropout (equation 5), and the derivatives of both."""
    shard, first = divmod(task * GROUP, len(batch.losses))
    features = len(bias) // SHARDS
    own = slice(shard * features, (shard + 1) * features)
    real, numbers = batch.real[own], batch.numbers[own]
    for text in range(first, min(first + GROUP, texts)):
        at, start = (text * SHARDS + shard) * features, batch.starts[text]
        length = batch.starts[text + 1] - start - shape.gap
        table, slots = batch.tables[shard], batch.slots  # The table is in the cache, so nothing else is fetched.
        pool(shape, table, slots, slots, start, length, real, bias[own], batch.pooled, batch.argmax, at)
        key = draw(seed, 2 * text + 1)
        pooled, derivatives = batch.pooled[at:], batch.activation_gradients[at:]
        for f in range(features):
            value, kept = pooled[f], real[f] * np.float32(draw(key, numbers[f]) >= dropout)
            derivative = np.float32(value > 0) if shape.activation == RELU else np.float32(1)
            derivative -= value * value if shape.activation == TANH else np.float32(0)
            pooled[f], derivatives[f] = value * kept, derivative * kept


@part
def _loss(data: Data, options: Hyperparameters, batch: Buffers, rows: np.ndarray, first: int) -> None:
    """For GROUP texts: the loss, and its gradient at the logits."""
    for text in range(first, min(first + GROUP, len(rows))):
        labels = batch.labels[batch.label_offsets[text] : batch.label_offsets[text + 1]]
        batch.losses[text] += loss_and_gradient(
            batch.logits[text][: batch.active_count[0]], labels, data.shares[data.label_offsets[rows[text]] :],
            options.multi_label, options.smoothing, data.row_weights[rows[text]] / len(rows),
            batch.logit_gradients[text],
        )  # fmt: skip


@kernel
def run_steps(
    shape: Shape, data: Data, options: Hyperparameters, weights: Parameters, moments: Parameters, batch: Buffers,
    order: np.ndarray, rates: np.ndarray, seeds: np.ndarray, steps_before: int,
    tasks: np.ndarray, counters: np.ndarray, thread: int, threads: int, workspace: Workspace,
) -> None:  # fmt: skip
    """Take one step for each rate, together with the other threads that were given `counters`.

    tasks: int64 (phases,), how many each phase has.
    """
    goal, shares = 0, len(batch.shares)
    for s in range(len(rates)):
        rows, step = order[s * options.batch_size : (s + 1) * options.batch_size], steps_before + s + 1
        rule, earlier = rule_for(options.adam, rates[s], step), 0
        for phase in range(len(tasks)):
            mine, owner, turn = 0, 0, 0
            while True:
                task, owner, turn = next_task(counters, earlier, tasks[phase], step, thread, threads, owner, turn)
                if task < 0:
                    break
                mine += 1
                if phase == LAY_OUT:
                    _lay_out(shape, data, options, batch, rows, seeds[s])
                    choose_classes(data, shape.classes, options.every, batch, rows, step)
                elif phase == LOOK_UP:
                    look_up(weights.vectors, batch, task)
                elif phase == CONVOLVE:
                    convolve(shape, weights.filters, batch, task, workspace)
                elif phase == POOL:
                    _pool(shape, options.dropout, weights.filter_bias, batch, len(rows), seeds[s], task)
                elif phase == SCORE:
                    panels = -(-batch.active_count[0] // LANES)
                    for panel in range(panels * task // shares, panels * (task + 1) // shares):
                        score_classes(weights, batch, len(rows), panel * LANES, workspace.class_panel)
                elif phase == LOSS:
                    _loss(data, options, batch, rows, task * GROUP)
                elif phase == LIST_HITS:
                    list_hits(rule, weights, moments, batch, len(rows), task * LANES)
                elif phase == UPDATE_FILTERS:
                    update_filters(shape, rule, options.vector_rate > 0, weights.filters, moments.filters, batch, task)
                else:
                    groups = -(-batch.active_count[0] // ROWS)
                    for group in range(groups * task // shares, groups * (task + 1) // shares):
                        update_output(rule, options.max_norm, weights, moments, batch, len(rows), group * ROWS)
                    if task == 0:
                        update_output_bias(rule, weights, moments, batch, len(rows))
                    if options.vector_rate > 0:
                        slower = Rule(rule.adam, rule.rate * options.vector_rate, rule.epsilon)
                        update_vectors(slower, step, weights.vectors, moments.vectors, batch, task)
            goal, earlier = goal + tasks[phase], earlier + tasks[phase]
            finish(counters, mine, goal)
