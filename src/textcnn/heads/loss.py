"""From one text's logits and labels to its loss and the loss's gradient."""

import math

import numpy as np

from textcnn._utils.jit import part


@part
def loss_and_gradient(
    logits: np.ndarray, labels: np.ndarray, multi_label: bool, smoothing: float, weight: float, gradient: np.ndarray
) -> float:
    """`weight` times the cross-entropy: of a softmax, or summed over one sigmoid a class if `multi_label`.

    logits, gradient: float32 (classes,). labels: int32, the text's classes. Smoothing moves that share of each label
    evenly onto all classes.
    """
    classes = len(logits)
    top, norm, loss = logits[0], 0.0, 0.0
    floor = smoothing * len(labels) / classes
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
    for label in labels:
        gradient[label] -= norm * (1 - smoothing)
        loss -= (1 - smoothing) * logits[label]
    share = 1 / norm
    for c in range(classes):
        error = gradient[c] * share - floor
        gradient[c] = weight * error if abs(error) > 1e-9 else 0.0  # Smaller ones only breed subnormal numbers.
        loss -= floor * logits[c]
    return weight * loss
