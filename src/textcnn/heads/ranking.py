"""From logits to probabilities, and to each text's likeliest classes."""

import numpy as np

from textcnn._utils.jit import kernel
from textcnn.heads.link import Link


@kernel
def _below_top(logits: np.ndarray, lowered: np.ndarray) -> None:
    for text in range(len(logits)):
        top = logits[text, 0]
        for label in range(logits.shape[1]):
            top = max(top, logits[text, label])
        for label in range(logits.shape[1]):
            lowered[text, label] = max(logits[text, label] - top, np.float32(-80))  # Subnormal numbers are slow.


@kernel
def _to_shares(parts: np.ndarray, noise: float) -> None:
    floor = np.float32(noise / parts.shape[1])
    for text in range(len(parts)):
        whole = 0.0
        for label in range(parts.shape[1]):
            whole += parts[text, label]
        for label in range(parts.shape[1]):
            parts[text, label] = parts[text, label] / np.float32(whole / (1 - noise)) + floor


def probabilities_of(logits: np.ndarray, multi_label: bool, link: Link) -> np.ndarray:
    if multi_label:
        return -np.expm1(-link.rates(link.pulls(logits)))
    shares = np.empty(logits.shape, logits.dtype)
    _below_top(logits, shares)
    _to_shares(np.exp(shares, shares), link.noise)
    return shares


@kernel
def _rank(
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


def ranked(
    probabilities: np.ndarray, offsets: np.ndarray, top_k: int, floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `top_k` classes, earlier first in a tie; their probabilities; which texts have a token and reach `floor`."""
    texts, classes = probabilities.shape
    shape = texts, min(top_k, classes)
    result = np.empty(shape, np.int64), np.empty(shape, np.float32), np.empty(texts, bool)
    _rank(probabilities, offsets, float(floor), *result)
    return result
