"""The compiled loops behind the heads: the training loss, the softmax, ranking, and a text's evidence."""

import math

import numpy as np

from textcnn._utils.jit import kernel, part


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
    top, norm, loss = logits[0], 0.0, 0.0
    mass = 0.0
    for target in shares:
        mass += target
    floor = smoothing * mass / classes
    if multi_label:
        product = 1.0  # Of 1 + exp(-|logit|), for one logarithm in place of one a class.
        for c in range(classes):
            small = math.exp(-min(abs(logits[c]), np.float32(60)))
            gradient[c] = (1 if logits[c] > 0 else small) / (1 + small)
            loss += max(logits[c], 0)
            product *= 1 + small
            if product > 1e300:
                loss, product = loss + math.log(product), 1.0
        norm, loss = 1.0, loss + math.log(product)
    else:
        for c in range(classes):
            top = max(top, logits[c])
        for c in range(classes):
            gradient[c] = math.exp(max(logits[c] - top, np.float32(-60)))
            norm += gradient[c]
        loss = top + math.log(norm)
    for index in range(len(labels)):
        gradient[labels[index]] -= norm * (1 - smoothing) * shares[index]
        loss -= (1 - smoothing) * shares[index] * logits[labels[index]]
    share = 1 / norm
    for c in range(classes):
        error = gradient[c] * share - floor
        gradient[c] = weight * error if abs(error) > 1e-9 else 0.0  # Smaller ones only breed subnormal numbers.
        loss -= floor * logits[c]
    return weight * loss


@kernel
def subtract_max(logits: np.ndarray, lowered: np.ndarray) -> None:
    for text in range(len(logits)):
        top = logits[text, 0]
        for label in range(logits.shape[1]):
            top = max(top, logits[text, label])
        for label in range(logits.shape[1]):
            lowered[text, label] = max(logits[text, label] - top, np.float32(-80))  # Subnormal numbers are slow.


@kernel
def normalize(parts: np.ndarray, noise: float) -> None:
    floor = np.float32(noise / parts.shape[1])
    for text in range(len(parts)):
        whole = 0.0
        for label in range(parts.shape[1]):
            whole += parts[text, label]
        for label in range(parts.shape[1]):
            parts[text, label] = parts[text, label] / np.float32(whole / (1 - noise)) + floor


@kernel
def rank(
    probabilities: np.ndarray, offsets: np.ndarray, floor: float,
    best: np.ndarray, confidence: np.ndarray, answered: np.ndarray,
) -> None:  # fmt: skip
    last = best.shape[1] - 1
    for text in range(len(best)):
        bar = np.float32(0)
        for label in range(probabilities.shape[1]):
            value = probabilities[text, label]
            if label <= last or value > bar:
                place = min(label, last)
                while place > 0 and confidence[text, place - 1] < value:
                    best[text, place], confidence[text, place] = best[text, place - 1], confidence[text, place - 1]
                    place -= 1
                best[text, place], confidence[text, place] = label, value
                bar = confidence[text, min(label, last)]
        answered[text] = (offsets[text + 1] > offsets[text]) & (confidence[text, 0] >= np.float32(floor))


@kernel
def mean_of_tokens(
    table: np.ndarray, ids: np.ndarray, offsets: np.ndarray, unit: float, least: float, means: np.ndarray
) -> int:
    """Each text's mean entry in `table` (int8) over `unit`, held between `least` and 1. Counts those below 1."""
    below = 0
    for text in range(len(means)):
        total = 0
        for token in ids[offsets[text] : offsets[text + 1]]:
            total += table[min(np.uint64(token), np.uint64(len(table) - 1))]
        means[text] = min(max(total / (unit * max(offsets[text + 1] - offsets[text], 1)), least), 1.0)
        below += means[text] < 1
    return below
