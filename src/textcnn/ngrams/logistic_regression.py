"""Logistic regression on the n-grams of texts, where each n-gram has weights for a few classes only."""

import math
from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import kernel, prefetch
from textcnn.backends import Examples
from textcnn.heads.kernels import loss_and_gradient
from textcnn.ragged import Ragged

EPOCHS = 3
BIAS_RATE = 0.02
_AHEAD = 4  # n-grams


class _Pairs(NamedTuple):
    """An entry for each pair of an n-gram and a class. N-gram `i` has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray  # int64
    classes: np.ndarray  # int32
    numbers: np.ndarray  # float32 (pairs, 3): the scale, the weight times it, and 1 plus the squared gradients so far


@kernel
def _descend(
    pairs: _Pairs, ngrams: np.ndarray, offsets: np.ndarray, labels: np.ndarray, shares: np.ndarray,
    label_offsets: np.ndarray, row_weights: np.ndarray, multi_label: bool, values: np.ndarray, order: np.ndarray,
    bias: np.ndarray, logits: np.ndarray, gradients: np.ndarray,
) -> None:  # fmt: skip
    for row in order:
        own, value = ngrams[offsets[row] : offsets[row + 1]], values[row]
        for label in range(len(bias)):
            logits[label] = bias[label]
        for index in range(len(own)):
            ahead = own[min(index + _AHEAD, len(own) - 1)]
            prefetch(pairs.numbers, 3 * pairs.offsets[ahead])
            prefetch(pairs.classes, pairs.offsets[ahead])
            for pair in range(np.uint64(pairs.offsets[own[index]]), np.uint64(pairs.offsets[own[index] + 1])):
                logits[np.uint32(pairs.classes[pair])] += value * pairs.numbers[pair, 1]
        truth = slice(label_offsets[row], label_offsets[row + 1])
        loss_and_gradient(
            logits, labels[truth], shares[truth], multi_label, 0.0, np.float64(row_weights[row]), gradients
        )
        for label in range(len(bias)):
            bias[label] -= np.float32(BIAS_RATE) * gradients[label]
        for ngram in own:
            for pair in range(np.uint64(pairs.offsets[ngram]), np.uint64(pairs.offsets[ngram + 1])):
                numbers = pairs.numbers[pair]
                gradient = gradients[np.uint32(pairs.classes[pair])] * numbers[0] * value
                numbers[2] += gradient * gradient
                numbers[1] -= numbers[0] * gradient / math.sqrt(numbers[2])


def regress(
    rows: Examples, values: np.ndarray, classes: Ragged, scales: np.ndarray, bias: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A weight for each entry of `classes`, by AdaGrad from zero. Each moves as its feature, times its scale, would.

    The tokens of `rows` are n-grams, each a feature whose value is the row's entry in `values`.
    """
    rows.tokens.check(len(classes))
    for ragged in (rows.labels, classes):
        ragged.check(len(bias))
    pairs = _Pairs(classes.offsets, classes.ids, np.zeros((len(scales), 3), np.float32))
    pairs.numbers[:, 0], pairs.numbers[:, 2] = scales, 1
    order = np.concatenate([rng.permutation(len(rows)) for _ in range(EPOCHS)])
    _descend(
        pairs, rows.tokens.ids, rows.tokens.offsets, rows.labels.ids, rows.targets.shares, rows.labels.offsets,
        rows.row_weights.astype(np.float32), rows.multi_label, values.astype(np.float32), order,
        *np.tile(bias.astype(np.float32), (3, 1)),
    )  # fmt: skip
    return pairs.numbers[:, 1]
