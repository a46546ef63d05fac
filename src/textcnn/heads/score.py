"""The regression head: a softmax over a few values, whose expectation is the predicted score."""

from dataclasses import dataclass, replace

import numpy as np

from textcnn.heads.base import Decisions
from textcnn.heads.softmax import Softmax
from textcnn.ragged import Ragged


@dataclass(frozen=True)
class Score(Softmax):
    """In training, a row's score is split between the two nearest `bins` so that its expectation is the score."""

    bins: tuple[float, ...] = ()  # rising

    def values(self, probabilities: np.ndarray) -> np.ndarray:
        """float64 (texts,)"""
        above_lowest = np.einsum("ij,j->i", probabilities, np.subtract(self.bins, self.bins[0]))
        return np.minimum(self.bins[0] + above_lowest, self.bins[-1])

    def check(self, classes: int) -> None:
        super().check(classes)
        if len(self.bins) != classes or not (np.isfinite(self.bins).all() and (np.diff(self.bins) > 0).all()):
            raise ValueError("A regression model's bins must be finite and rise.")

    def decisions(self, probabilities: np.ndarray, tokens: Ragged, top_k: int, min_confidence: float) -> Decisions:
        return replace(super().decisions(probabilities, tokens, 1, 0), value=self.values(probabilities))
