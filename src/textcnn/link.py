"""How a model's logits become probabilities, beyond the plain softmax or sigmoid that the defaults give."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Link:
    """With one label a text, a probability is `(1 - noise) * softmax + noise / classes`.

    With several, a class's *pull* is the softplus of its logit, its *rate* is
    `gain * pull / (1 + all the text's pulls) ** rivalry`, and its probability is `1 - exp(-rate)`.
    """

    noise: float = 0.0
    gain: float = 1.0
    rivalry: float = 0.0

    def check(self, multi_label: bool) -> None:
        if not (0 <= self.noise < 1 and 0 < self.gain < 1e6 and 0 <= self.rivalry <= 1):
            raise ValueError("The label noise, gain or rivalry is out of range.")
        if self.noise if multi_label else self != Link(self.noise):
            raise ValueError("Label noise needs one label a text; gain and rivalry need several.")

    def rates(self, pulls: np.ndarray) -> np.ndarray:
        return pulls * (self.gain * (1 + pulls.sum(axis=1, keepdims=True)) ** -self.rivalry)


def pulls_of(logits: np.ndarray) -> np.ndarray:
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.minimum(np.abs(logits), 60)))  # Subnormal numbers are slow.
