"""How far a score could lie from its value on all texts of the same kind. Every interval is a 95% one."""

import math

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 500
_Z = 1.959964  # The normal distribution has 2.5% of its mass beyond this.


def wilson_interval(share: float, rows: int) -> list[float]:
    """For a share of rows. It has a width even where all of them are right."""
    middle, reach = share + _Z**2 / (2 * rows), _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * rows)) / rows)
    low, high = ((middle + sign * reach) / (1 + _Z**2 / rows) for sign in (-1, 1))
    return [low if share > 0 else 0.0, high if share < 1 else 1.0]


def percentile_interval(resampled: list[float]) -> list[float]:
    """From a score's values on bootstrap samples."""
    return np.quantile(resampled, (0.025, 0.975)).tolist()


def mean_interval(values: np.ndarray) -> list[float] | None:
    """Student's, for the mean of values that cannot be negative."""
    if len(values) < 2:
        return None
    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return [max(0.0, float(values.mean() - reach)), float(values.mean() + reach)]


def correlation_interval(correlation: float | None, rows: int) -> list[float] | None:
    """For Spearman's correlation: Fisher's transformation, with the variance of Bonett and Wright (2000)."""
    if correlation is None or abs(correlation) > 1 - 1e-9 or rows < 4:
        return None
    reach = _Z * math.sqrt((1 + correlation**2 / 2) / (rows - 3))
    return [math.tanh(math.atanh(correlation) + sign * reach) for sign in (-1, 1)]
