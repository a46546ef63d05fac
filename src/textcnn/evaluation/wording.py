"""What the terminal and the report say alike."""

from typing import Any

from textcnn._utils.percent import percent
from textcnn.evaluation.thresholds import rows_needed

HEADLINES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "precision_at_1": "precision at 1",
    "mae": "MAE",
    "rmse": "RMSE",
    "spearman": "Spearman",
}
SIGNIFICANCE = 0.05


def shown(name: str, value: float | None, digits: int = 1) -> str:
    """A headline score: a share in percent, and the others as they are."""
    return number(value) if name in ("mae", "rmse", "spearman") else percent(value, digits)


def number(value: float | None) -> str:
    """With three significant digits, or all before the point."""
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def span(interval: list[float] | None, name: str = "accuracy") -> str:
    """With as many digits as it takes to tell the two ends apart."""
    if interval is None:
        return "–"
    ends = next(
        (e for digits in range(1, 6) if len(set(e := [shown(name, end, digits) for end in interval])) > 1), None
    )
    return " to ".join(ends or (f"{end:.6g}" for end in interval))


def labels(value: Any) -> str:
    """A row's label, list of labels or score."""
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else number(value)
    return "(none)" if value in (None, []) else ", ".join(value) if isinstance(value, list) else value


def option(level: dict[str, Any]) -> str:
    return f"--min-confidence {level['min_confidence']}"


def why_no_threshold(level: dict[str, Any]) -> str:
    if level["too_few_rows"]:
        return f"too few rows to tell, since it takes at least {rows_needed(level['precision']):,}"
    return "no threshold can be relied on for that"


def policy_sentence(policy: dict[str, Any]) -> str:
    """What follows "With --min-confidence X, "."""
    if not policy["rows"]:
        return "the model labels none of these rows."
    return (
        f"the model labels {percent(policy['share'])} of the rows ({policy['rows']:,}), and "
        f"{percent(policy['precision'])} of its labels are right (95% interval {span(policy['interval'])})."
    )


def verdict(scores: dict[str, Any], other: dict[str, Any], our_name: str, other_name: str) -> str:
    """Which of two models is the better, from the scores of one and the `paired_scores` of the other."""
    if "mae" in scores:
        test, measure, ours_wins = "paired t-test", "MAE", (scores["mae"] or 0) < (other["mae"] or 0)
    else:
        test, measure, ours_wins = "McNemar's test", "accuracy", scores["accuracy"] > other["accuracy"]
    evidence = f"({test}, p {'< 0.001' if other['p_value'] < 0.001 else '= ' + format(other['p_value'], '.2g')})"
    if other["p_value"] >= SIGNIFICANCE:
        return f"The difference in {measure} could be chance, so {other_name} may be enough for this data {evidence}."
    return f"{our_name if ours_wins else other_name} is more accurate on this data {evidence}."


def class_header(scores: dict[str, Any]) -> list[str]:
    return ["label", "precision", "recall", "F1", "rows", *_policy_header(scores)]


def class_cells(row: dict[str, Any], policy: dict[str, Any] | None) -> list[str]:
    """What follows the label. Precision needs a prediction, and recall and F1 need a row of the class."""
    defined = {"precision": row["predicted"], "recall": row["rows"], "f1": row["rows"]}
    cells = [percent(row[name] if count else None) for name, count in defined.items()]
    return [*cells, f"{row['rows']:,}", *_policy_cells(policy)]


def _policy_header(scores: dict[str, Any]) -> list[str]:
    names = ("labelled", "precision") if "policy" in scores else ()
    return [f"{name} at {scores['policy']['min_confidence']}" for name in names]


def _policy_cells(policy: dict[str, Any] | None) -> list[str]:
    return [percent(policy["share"]), percent(policy["precision"])] if policy else []


# Each of these tables is a header and its lines.


def slice_table(scores: dict[str, Any], most: int) -> list[list[str]]:
    first, *others = (name for name in HEADLINES if name in scores)
    titles = [HEADLINES[first], "95% interval", *(HEADLINES[name] for name in others)]
    table = [[scores["by"], "rows", *titles, *_policy_header(scores)]]
    for row in scores["slices"][:most]:
        line = [row["value"] or "(blank)", f"{row['rows']:,}", shown(first, row[first]), span(row["interval"], first)]
        table.append([*line, *(shown(name, row[name]) for name in others), *_policy_cells(row.get("policy"))])
    return table


def comparison_table(scores: dict[str, Any], other: dict[str, Any], our_name: str, other_name: str) -> list[list[str]]:
    names = [name for name in HEADLINES if name in scores]
    models = ((our_name, scores), (other_name, other))
    lines = [[model, *(shown(name, its[name], 2) for name in names)] for model, its in models]
    return [["model", *(HEADLINES[name] for name in names)], *lines]


def change_table(other: dict[str, Any], most: int) -> list[list[str]]:
    """The classes that gained the most F1, then those that lost the most."""
    classes = other.get("classes", [])[::-1]
    changed = [row for row in classes[:most] if row["change"] > 0] + [r for r in classes[-most:] if r["change"] < 0]
    lines = [
        [
            row["label"],
            percent(row["f1"] + row["change"]),
            percent(row["f1"]),
            f"{row['better']:,}",
            f"{row['worse']:,}",
        ]
        for row in changed
    ]
    return [["label", "F1", "other's F1", "rows better", "rows worse"], *lines]
