"""The arrays of a training step.

Every bank's filters are split into two *shards*, each a small network with its own table and its own share of the
vectors' gradients. Two threads take a shard each, so little passes between their caches: on cores that share no cache,
that is the difference between 1.4 and 1.8 times one thread's speed. The split is the same for any number of threads,
and so are the results. Padded features run through the first shard's banks, then the second's.
"""

from typing import NamedTuple

import numpy as np

SHARDS = 2


class Data(NamedTuple):
    ids: np.ndarray  # int32
    offsets: np.ndarray  # int64 (rows + 1,)
    labels: np.ndarray  # int32
    shares: np.ndarray  # float32, like the labels
    label_offsets: np.ndarray  # int64 (rows + 1,)
    row_weights: np.ndarray  # float32 (rows,)
    blank: int


class Hyperparameters(NamedTuple):
    batch_size: int
    adam: bool
    vector_rate: float  # as a share of the rate; 0 freezes the vectors
    dropout: int  # a draw below this, out of 2**32, drops a feature
    token_dropout: int
    max_norm: float
    smoothing: float
    multi_label: bool
    every: int  # a step scores its own labels and one in so many other classes


class Parameters(NamedTuple):
    """float32 weights. A second such tuple holds the optimiser's means, in arrays twice the size."""

    vectors: np.ndarray  # (vocabulary, slices * LANES)
    filters: np.ndarray  # (SHARDS, slices, padded columns, LANES)
    filter_bias: np.ndarray  # (padded features,)
    output: np.ndarray  # (padded classes, padded features)
    output_bias: np.ndarray  # (padded classes,)


class Buffers(NamedTuple):
    """What one phase leaves for the next. Arrays that are not indices are float32."""

    slot_of: np.ndarray  # int32 (vocabulary,), -1 for a token outside the batch
    tokens: np.ndarray  # int32 (slots,)
    used: np.ndarray  # int64 (1,)
    shares: np.ndarray  # int32 (tasks, slots): each task's count of slots, then the slots. A token keeps its task.
    last_step: np.ndarray  # int64 (vocabulary,): when each vector last moved
    slots: np.ndarray  # uint32, times the table's stride
    input_slots: np.ndarray  # uint32, the same times LANES
    starts: np.ndarray  # int64 (texts + 1,): each text's place in `slots`
    inputs: np.ndarray  # (copies, slices, slots, LANES): with several threads, a copy for each shard
    rounded: np.ndarray  # int16 (copies, pairs of slices, slots, 2 * LANES): the inputs,
    pairs: np.ndarray  # the same memory as int32,
    units: np.ndarray  # (copies, slots): and what 1 is worth in each slot
    input_gradients: np.ndarray  # (SHARDS, slices, slots, LANES)
    tables: np.ndarray  # (SHARDS, slots, stride)
    real: np.ndarray  # (padded features,): 1, or 0 for padding
    numbers: np.ndarray  # uint32 (padded features,): which feature each is
    pooled: np.ndarray  # (texts * padded features,), after dropout
    activation_gradients: np.ndarray  # the same: the gradient at each filter's winning window
    argmax: np.ndarray  # the same, int32
    active: np.ndarray  # int32 (padded classes,): the classes that the step scores,
    active_count: np.ndarray  # int64 (1,): how many they are,
    log_counts: np.ndarray  # and the log of the number of classes that each stands for
    place_of: np.ndarray  # int32 (padded classes,): in `active`, or -1
    labels: np.ndarray  # int32: the texts' labels, as places in `active`
    label_offsets: np.ndarray  # int64 (texts + 1,)
    active_output: np.ndarray  # (slices of the features, padded classes, LANES)
    active_bias: np.ndarray  # (padded classes,)
    bias_gradients: np.ndarray  # (padded classes,)
    logits: np.ndarray  # (texts, padded classes), of the active classes
    logit_gradients: np.ndarray  # the same: the gradient at the logits
    losses: np.ndarray  # float64 (texts,), summed over the steps of one call
    hit_counts: np.ndarray  # int32 (padded features,): the texts that give each filter a gradient,
    hit_gradients: np.ndarray  # (padded features, texts): those gradients,
    hit_windows: np.ndarray  # uint32 (padded features, texts): and their windows


class Workspace(NamedTuple):
    """Each thread's own room for LANES columns of the filters, or LANES classes."""

    class_panel: np.ndarray  # (padded features, LANES)
    panel: np.ndarray  # (slices * LANES, LANES), transposed: float32, or int32 for pairs
    rounded: np.ndarray  # These three are as one copy in `Buffers`.
    pairs: np.ndarray
    units: np.ndarray
