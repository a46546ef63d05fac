"""What all heads share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from textcnn.heads import kernels
from textcnn.ragged import Ragged
from textcnn.targets import Distributions

# A text's *evidence* is the mean *familiarity* of its tokens, in these units, held between MIN_EVIDENCE and 1.
FAMILIARITY_UNIT = 16
MIN_EVIDENCE = 0.01  # That of an empty text. It is above 0, so that the classes keep their order.
ALL_FAMILIAR = np.array([FAMILIARITY_UNIT], np.int8)  # The last entry of a table serves for all later tokens.


def evidence_of(tokens: Ragged, familiarity: np.ndarray) -> tuple[np.ndarray, int]:
    """float32 (texts,), and the number of texts whose evidence is below 1."""
    evidence = np.empty(len(tokens), np.float32)
    below = kernels.mean_of_tokens(familiarity, tokens.ids, tokens.offsets, FAMILIARITY_UNIT, MIN_EVIDENCE, evidence)
    return evidence, below


@dataclass(frozen=True)
class Decisions:
    """What a model makes of some texts."""

    best: np.ndarray  # int64 (texts, k): the likeliest classes, in falling order
    confidence: np.ndarray  # float32 (texts, k): their probabilities
    answered: np.ndarray  # bool (texts,): False for an empty text, and below the confidence that was asked for
    chosen: np.ndarray | None = None  # Multi-label only, bool (texts, classes): the classes above their thresholds.
    value: np.ndarray | None = None  # Regression only, float64 (texts,): the predicted score.
    score: np.ndarray | None = None  # float32 (texts,): the probability of a chosen class; NaN if the text is empty.

    @classmethod
    def join(cls, parts: list[Decisions]) -> Decisions:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]

    def take(self, rows: np.ndarray) -> Decisions:
        return Decisions(*(None if array is None else array[rows] for array in vars(self).values()))  # type: ignore[arg-type]


class Head(ABC):
    """Logits and probabilities are float32 (texts, classes)."""

    multi_label: ClassVar[bool]  # Whether each class has its own yes or no, or all share one softmax.
    neutral_logit: ClassVar[float]  # What every logit tends to as a text's evidence falls to nothing.

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def loss(
        self, logits: np.ndarray, targets: Distributions, weights: np.ndarray
    ) -> tuple[float, np.ndarray, dict[str, float]]:
        """The weighted cross-entropy, and its gradients by the logits and by the head's own fitted numbers."""

    @abstractmethod
    def check(self, classes: int) -> None:
        """Raise a ValueError unless the head's numbers are in range, and suit so many classes."""

    def decisions(self, probabilities: np.ndarray, tokens: Ragged, top_k: int, min_confidence: float) -> Decisions:
        """The `top_k` likeliest classes, the earlier first in a tie. An empty text is never answered."""
        texts, classes = probabilities.shape
        shape = texts, min(top_k, classes)
        result = np.empty(shape, np.int64), np.empty(shape, np.float32), np.empty(texts, bool)
        kernels.rank(probabilities, tokens.offsets, float(min_confidence), *result)
        return Decisions(*result)

    def starting_bias(self, counts: np.ndarray, rows: int) -> np.ndarray:
        """The output bias that training starts from, given how many of the rows each class has."""
        return np.zeros(len(counts), np.float32)

    def centred(self, by_class: np.ndarray) -> np.ndarray:
        """Without what makes no difference to the probabilities. The classes lie along the first axis."""
        return by_class

    @classmethod
    def damped(cls, logits: Any, evidence: Any) -> Any:
        """Logits drawn towards no opinion, for `evidence` (texts, 1) below 1. Both are NumPy's or both PyTorch's."""
        return cls.neutral_logit * (1 - evidence) + logits * evidence
