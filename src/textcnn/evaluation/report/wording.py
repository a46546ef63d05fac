"""What the terminal and the report say alike."""

import math
from typing import Any

HEADLINES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "precision_at_1": "precision at 1",
}


def threshold_of(level: dict[str, Any]) -> float:
    """An entry of the scores' `handled` as a `--min-confidence`, rounded down so that it keeps all those rows."""
    return math.floor(level["min_confidence"] * 1e4) / 1e4
