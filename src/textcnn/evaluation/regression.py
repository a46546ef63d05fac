"""Each row's predicted score beside its true one, and how well they match."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from textcnn.evaluation.intervals import correlation_interval, mean_interval


@dataclass(frozen=True)
class Residuals:
    """An empty text gets no score from `predict`, so it counts towards no error."""

    truth: np.ndarray  # float64 (rows,)
    predicted: np.ndarray  # float64 (rows,), NaN for an empty text

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(np.concatenate([part.truth for part in parts]), np.concatenate([part.predicted for part in parts]))

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.truth[rows], self.predicted[rows])

    @property
    def answered(self) -> np.ndarray:
        return ~np.isnan(self.predicted)

    @property
    def errors(self) -> np.ndarray:
        """How far off each row is, or NaN."""
        return np.abs(self.predicted - self.truth)

    def true_labels(self) -> list[Any]:
        return self.truth.tolist()

    def predictions(self) -> list[Any]:
        return np.where(self.answered, self.predicted.astype(object), np.array(None)).tolist()

    def headlines(self) -> dict[str, Any]:
        """A score is None where it is undefined, as is a correlation with values that are all the same."""
        from scipy.stats import spearmanr

        scored = self.take(self.answered)
        if not len(scored):
            return dict.fromkeys(("mae", "rmse", "spearman"))
        varied = np.ptp(scored.truth) and np.ptp(scored.predicted)
        return {
            "mae": float(scored.errors.mean()),
            "rmse": math.sqrt(np.mean(scored.errors**2)),
            "spearman": float(spearmanr(scored.truth, scored.predicted).statistic) if varied else None,
        }

    def intervals(self) -> dict[str, list[float] | None]:
        errors = self.errors[self.answered]
        absolute, squared = mean_interval(errors), mean_interval(errors**2)
        return {
            "mae": absolute,
            "rmse": squared and list(map(math.sqrt, squared)),
            "spearman": correlation_interval(self.headlines()["spearman"], len(errors)),
        }

    def constant_mae(self) -> float | None:
        """The error of the best guess that ignores the text, which is the median."""
        truth = self.truth[self.answered]
        return float(np.abs(truth - np.median(truth)).mean()) if len(truth) else None
