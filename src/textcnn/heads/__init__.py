"""The output layer's meaning: from logits to probabilities and decisions."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Decisions:
    """What a model makes of some texts."""

    best: np.ndarray  # int64 (texts, k): the likeliest classes, in falling order
    confidence: np.ndarray  # float32 (texts, k): their probabilities
    answered: np.ndarray  # bool (texts,): False for an empty text, and below the confidence that was asked for
    chosen: np.ndarray | None = None  # Multi-label only, bool (texts, classes): the classes above their thresholds.

    @classmethod
    def join(cls, parts: list["Decisions"]) -> "Decisions":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))  # type: ignore[arg-type]

    def take(self, rows: np.ndarray) -> "Decisions":
        return Decisions(*(None if array is None else array[rows] for array in vars(self).values()))  # type: ignore[arg-type]
