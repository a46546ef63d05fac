"""Scores, as `evaluate` and `cv` print them."""

from typing import Any

from textcnn.cli.terminal import print_table


def print_scores(scores: dict[str, Any]) -> None:
    """The per-class table first, so that the headline is what stays on the screen."""
    from textcnn.evaluation.report.wording import HEADLINES, threshold_of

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
            reach = f"{level['share']:.1%} of the rows, with --min-confidence {threshold_of(level)}"
        print(f"At {level['precision']:.0%} precision: {reach}")
    headlines = (f"{title} {scores[name]:.2%}" for name, title in HEADLINES.items() if name in scores)
    print(f"\n{scores['rows']:,} rows: {', '.join(headlines)}, calibration error {scores['calibration_error']:.3f}")


def print_baseline(scores: dict[str, Any]) -> None:
    from textcnn.evaluation.report.wording import HEADLINES

    baseline, names = scores["baseline"], [name for name in HEADLINES if name in scores]
    print()
    print_table(
        ["model", *map(HEADLINES.__getitem__, names)],
        (
            [model, *(f"{its[name]:.2%}" for name in names)]
            for model, its in (("textcnn", scores), ("TF-IDF, linear SVM", baseline))
        ),
    )
    if baseline["p_value"] >= 0.05:
        verdict = "The difference in accuracy could be chance, so TF-IDF may be enough for this data"
    elif baseline["accuracy"] > scores["accuracy"]:
        verdict = "TF-IDF is more accurate on this data"
    else:
        verdict = "textcnn is more accurate on this data"
    print(f"{verdict} (McNemar's test, p = {baseline['p_value']:.2g}).")
