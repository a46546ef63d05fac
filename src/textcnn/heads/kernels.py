"""The compiled loops behind the heads: the training loss, the softmax, ranking, and a text's evidence."""

import math

import numpy as np

from textcnn._utils.jit import inlined, kernel, part
from textcnn._utils.simd import LANES, largest, load, splat, total, where_greater


@inlined
def _exp(x: float) -> float:
    """For float32 up to 0, to its last bit or two. Unlike a call to the C library, a loop over it is vectorised."""
    x = max(x, np.float32(-60))  # type: ignore[assignment]
    twos = np.float32(np.int32(x * np.float32(1 / math.log(2)) - np.float32(0.5)))
    rest = x - twos * np.float32(355 / 512) - twos * np.float32(math.log(2) - 355 / 512)  # The first product is exact.
    series = np.float32(1 / 120) + rest * np.float32(1 / 720)
    series = np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series))
    series = np.float32(1) + rest * (np.float32(1) + rest * series)
    return series * np.int32(np.int32(twos) + 127 << 23).view(np.float32)  # type: ignore[return-value]


@inlined
def _max_and_sum(values: np.ndarray, count: int) -> tuple[float, float]:
    tops, sums, whole = splat(-np.inf), splat(0.0), count - count % LANES
    for at in range(0, whole, LANES):
        tops, sums = where_greater(tops, load(values, at), tops, load(values, at)), sums + load(values, at)
    top, rest = largest(tops), np.float64(total(sums))
    for at in range(whole, count):
        top, rest = max(top, values[at]), rest + values[at]
    return top, rest


@part
def loss_and_gradient(
    logits: np.ndarray, labels: np.ndarray, shares: np.ndarray, multi_label: bool, smoothing: float, weight: float,
    gradient: np.ndarray,
) -> float:  # fmt: skip
    """`weight` times the cross-entropy: of a softmax, or summed over one sigmoid a class if `multi_label`.

    logits, gradient: float32 (classes,). labels: int32, the text's classes, and shares: float32, their target
    probabilities. Smoothing moves that part of each label evenly onto all classes.
    """
    classes = len(logits)
    (top, logit_sum), mass = _max_and_sum(logits, classes), 0.0
    for index in range(len(labels)):
        mass += shares[index]
    floor = smoothing * mass / classes
    if multi_label:
        for c in range(classes):
            gradient[c] = _exp(-abs(logits[c]))
        norm, loss, product = 1.0, 0.0, 1.0  # Of 1 + exp(-|logit|), for one logarithm in place of one a class.
        for c in range(classes):
            loss, product = loss + max(logits[c], 0), product * (1 + gradient[c])
            if product > 1e300:
                loss, product = loss + math.log(product), 1.0
        for c in range(classes):
            gradient[c] = (np.float32(1) if logits[c] > 0 else gradient[c]) / (np.float32(1) + gradient[c])
        loss += math.log(product)
    else:
        for c in range(classes):
            gradient[c] = _exp(logits[c] - top)
        norm = _max_and_sum(gradient, classes)[1]
        loss = top + math.log(norm)
    for index in range(len(labels)):
        gradient[labels[index]] -= norm * (1 - smoothing) * shares[index]
        loss -= (1 - smoothing) * shares[index] * logits[labels[index]]
    scale, shift, row_weight = np.float32(1 / norm), np.float32(floor), np.float32(weight)
    for c in range(classes):
        error = gradient[c] * scale - shift
        gradient[c] = row_weight * error if abs(error) > np.float32(1e-9) else np.float32(0)  # Avoids subnormals.
    return weight * (loss - floor * logit_sum)


@kernel
def softmax_rows(logits: np.ndarray, noise: float, probabilities: np.ndarray) -> None:
    classes = logits.shape[1]
    for text in range(len(logits)):
        row, parts = logits[text], probabilities[text]
        top = _max_and_sum(row, classes)[0]
        for label in range(classes):
            parts[label] = _exp(row[label] - top)
        whole = np.float32(_max_and_sum(parts, classes)[1] / (1 - noise))
        for label in range(classes):
            parts[label] = parts[label] / whole + np.float32(noise / classes)


@kernel
def rank(
    probabilities: np.ndarray, offsets: np.ndarray, floor: float,
    best: np.ndarray, confidence: np.ndarray, answered: np.ndarray,
) -> None:  # fmt: skip
    last, classes = best.shape[1] - 1, probabilities.shape[1]
    for text in range(len(best)):
        bar = np.float32(-1)
        for first in range(0, classes, LANES):
            if first + LANES <= classes and largest(load(probabilities, text * classes + first)) <= bar:
                continue
            for label in range(first, min(first + LANES, classes)):
                value = probabilities[text, label]
                if label <= last or value > bar:
                    place = min(label, last)
                    while place > 0 and confidence[text, place - 1] < value:
                        best[text, place], confidence[text, place] = best[text, place - 1], confidence[text, place - 1]
                        place -= 1
                    best[text, place], confidence[text, place] = label, value
                    bar = confidence[text, last] if label >= last else bar
        answered[text] = (offsets[text + 1] > offsets[text]) & (confidence[text, 0] >= np.float32(floor))


@kernel
def mean_of_tokens(
    table: np.ndarray, ids: np.ndarray, offsets: np.ndarray, unit: float, least: float, means: np.ndarray
) -> int:
    """Each text's mean entry in `table` (int8) over `unit`, held between `least` and 1. Counts those below 1."""
    below = 0
    for text in range(len(means)):
        whole = 0
        for token in ids[offsets[text] : offsets[text + 1]]:
            whole += table[min(np.uint64(token), np.uint64(len(table) - 1))]
        means[text] = min(max(whole / (unit * max(offsets[text + 1] - offsets[text], 1)), least), 1.0)
        below += means[text] < 1
    return below
