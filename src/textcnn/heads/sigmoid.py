"""The multi-label head: each class has its own probability and its own threshold."""

from dataclasses import dataclass, replace

import numpy as np

from textcnn.heads.base import MIN_EVIDENCE, Decisions, Head
from textcnn.ragged import Ragged
from textcnn.targets import Distributions

MAX_SOFTPLUS = 60  # Keeps float32 from overflowing, and from subnormal numbers, which are slow.


@dataclass(frozen=True, eq=False)
class Sigmoid(Head):
    """With the default numbers a probability is the sigmoid of its logit. In general it is `1 - exp(-rate)`, where

        score = softplus(slope * logit + shift)
        rate = gain * score / (1 + the sum of the text's scores) ** exponent

    An `exponent` above 0 lets labels compete, so that a text with many strong candidates is not given them all.
    """

    multi_label = True
    neutral_logit = -4.6 / (1 - MIN_EVIDENCE)  # An empty text has each label at odds of about 1 in 100.

    thresholds: np.ndarray | float = 0.5  # float32 (classes,) in a trained model
    gain: float = 1.0
    exponent: float = 0.0
    slope: float = 1.0
    shift: float = 0.0

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        scores = self.slope * logits + self.shift
        return np.log1p(np.exp(scores.clip(-MAX_SOFTPLUS, MAX_SOFTPLUS, scores), scores), scores)

    def _rates(self, scores: np.ndarray) -> np.ndarray:
        return scores * (self.gain * (1 + scores.sum(axis=1, keepdims=True)) ** -self.exponent)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return -np.expm1(-self._rates(self._scores(logits)))

    def loss(
        self, logits: np.ndarray, targets: Distributions, weights: np.ndarray
    ) -> tuple[float, np.ndarray, dict[str, float]]:
        places, scores, exact = targets.places, self._scores(logits), weights.astype(np.float64)
        totals, gradient = 1 + scores.sum(axis=1), self._rates(scores)  # An absent label's loss is its rate,
        own = gradient[places].astype(np.float64)
        likelihood = -np.expm1(-own)
        loss = exact @ gradient.sum(axis=1) - (exact[places[0]] * targets.shares) @ (own + np.log(likelihood))
        gradient[places] = own - targets.shares * own / likelihood  # and so is its derivative by the log of the rate.
        by_row = gradient.sum(axis=1)
        gradient = (gradient / scores - (self.exponent * by_row / totals)[:, None]) * -np.expm1(-scores)
        by_number = {"gain": exact @ by_row / self.gain, "exponent": -exact @ (by_row * np.log(totals))}
        return loss, gradient * (self.slope * weights[:, None]), by_number

    def check(self, classes: int) -> None:
        if not (0 < self.gain < 1e4 and 0 < self.slope < 1e4 and abs(self.shift) < 1e4 and 0 <= self.exponent <= 1):
            raise ValueError("A number of the multi-label head is out of range.")
        if np.shape(self.thresholds) not in ((), (classes,)):
            raise ValueError("A multi-label model needs a threshold for each class.")

    def decisions(self, probabilities: np.ndarray, tokens: Ragged, top_k: int, min_confidence: float) -> Decisions:
        ranked = super().decisions(probabilities, tokens, top_k, min_confidence)
        chosen = probabilities >= np.maximum(self.thresholds, min_confidence)
        return replace(ranked, chosen=chosen & ranked.answered[:, None])

    def starting_bias(self, counts: np.ndarray, rows: int) -> np.ndarray:
        """Each class's own odds, or the early steps would only push all logits down."""
        return np.log((counts + 1) / (rows - counts + 1)).astype(np.float32)
