"""Scores, as `evaluate` and `cv` print them."""

import math
from typing import Any

from textcnn.cli.terminal import print_table

_HEADLINES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "precision_at_1": "precision at 1",
}


def print_scores(scores: dict[str, Any]) -> None:
    """The per-class table first, so that the headline is what stays on the screen."""
    print_table(
        ["label", "precision", "recall", "F1", "rows"],
        (
            [row["label"], *(f"{row[name]:.1%}" for name in ("precision", "recall", "f1")), f"{row['rows']:,}"]
            for row in scores["classes"]
        ),
    )
    print()
    for level in scores["handled"]:
        reach = "no rows"
        if level["share"]:
            threshold = math.floor(level["min_confidence"] * 1e4) / 1e4
            reach = f"{level['share']:.1%} of the rows, with --min-confidence {threshold}"
        print(f"At {level['precision']:.0%} precision: {reach}")
    headlines = (f"{title} {scores[name]:.2%}" for name, title in _HEADLINES.items() if name in scores)
    print(f"\n{scores['rows']:,} rows: {', '.join(headlines)}, calibration error {scores['calibration_error']:.3f}")
