"""The paper's head: each text has exactly one class."""

from dataclasses import dataclass

import numpy as np

from textcnn.heads import kernels
from textcnn.heads.base import Head
from textcnn.targets import Distributions


def softmax(logits: np.ndarray, noise: float = 0.0) -> np.ndarray:
    probabilities = np.empty(logits.shape, np.float32)
    kernels.softmax_rows(np.ascontiguousarray(logits, np.float32), float(noise), probabilities)
    return probabilities


@dataclass(frozen=True)
class Softmax(Head):
    """A probability is `(1 - noise) * softmax + noise / classes`, where `noise` is the share of random labels."""

    multi_label = False
    neutral_logit = 0.0

    noise: float = 0.0

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits, self.noise)

    def loss(
        self, logits: np.ndarray, targets: Distributions, weights: np.ndarray
    ) -> tuple[float, np.ndarray, dict[str, float]]:
        rows, _ = places = targets.places
        gradient, chance, mass = softmax(logits), 1 / logits.shape[1], weights[rows] * targets.shares.astype(np.float64)
        own = gradient[places].astype(np.float64)
        likelihood = (1 - self.noise) * own + self.noise * chance
        clean = mass * (1 - self.noise) * own / likelihood  # The part of each label that is not put down to noise.
        gradient *= np.bincount(rows, clean, len(logits)).astype(np.float32)[:, None]
        gradient[places] -= clean
        return -mass @ np.log(likelihood), gradient, {"noise": mass @ ((own - chance) / likelihood)}

    def check(self, classes: int) -> None:
        if not 0 <= self.noise < 1:
            raise ValueError(f"The label noise {self.noise} is out of range.")

    def centred(self, by_class: np.ndarray) -> np.ndarray:
        return by_class - by_class.mean(axis=0)
