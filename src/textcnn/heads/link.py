"""How a model's logits become probabilities, beyond the plain softmax or sigmoid that the defaults give."""

from dataclasses import dataclass

import numpy as np

MAX_PULL = 60  # Keeps float32 from overflowing, and from subnormal numbers, which are slow.


@dataclass(frozen=True)
class Link:
    """With one label a text, a probability is `(1 - noise) * softmax + noise / classes`.

    With several, a class's *pull* is the softplus of `slope * logit + shift`, its *rate* is
    `gain * pull / (1 + all the text's pulls) ** rivalry`, and its probability is `1 - exp(-rate)`.
    """

    noise: float = 0.0
    gain: float = 1.0
    rivalry: float = 0.0
    slope: float = 1.0
    shift: float = 0.0

    def check(self, multi_label: bool) -> None:
        moderate = 0 < self.gain < 1e4 and 0 < self.slope < 1e4 and abs(self.shift) < 1e4
        if not (moderate and 0 <= self.noise < 1 and 0 <= self.rivalry <= 1):
            raise ValueError(f"A number of {self} is out of range.")
        if self.noise if multi_label else self != Link(self.noise):
            raise ValueError("Label noise needs one label a text, and rivalry needs several.")

    def pulls(self, logits: np.ndarray) -> np.ndarray:
        pulls = self.slope * logits + self.shift
        return np.log1p(np.exp(pulls.clip(-MAX_PULL, MAX_PULL, pulls), pulls), pulls)

    def rates(self, pulls: np.ndarray) -> np.ndarray:
        return pulls * (self.gain * (1 + pulls.sum(axis=1, keepdims=True)) ** -self.rivalry)
