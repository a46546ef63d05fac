"""Fill the report's templates and write the page."""

import os
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from textcnn._utils.files import replacing
from textcnn._utils.percent import percent, probability
from textcnn.evaluation import metrics, wording
from textcnn.evaluation.outcomes import Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.evaluation.report import plots
from textcnn.evaluation.report.confusion import confused_pairs, confusion_matrix
from textcnn.evaluation.report.examples import Evaluation, Mistakes, quoted, worst_errors
from textcnn.explain.explanation import AGAINST, TOWARDS

# These bound the page's size, whatever the number of rows.
CLASSES = 100  # In the matrix, and with examples.
PAIRS = 12
SLICES = 100
UNSEEN, UNSEEN_ROWS = 20, 5

_pages = Environment(
    loader=PackageLoader("textcnn.evaluation.report", "."), autoescape=True, undefined=StrictUndefined,
    trim_blocks=True, lstrip_blocks=True,
)  # fmt: skip
_pages.filters |= {"percent": percent, "probability": probability, "count": "{:,}".format}
_pages.globals |= {
    "wording": wording,
    "towards": " ".join(map(str, TOWARDS)),
    "against": " ".join(map(str, AGAINST)),
    "most_slices": SLICES,
}


def write_report(
    path: str | os.PathLike[str], evaluation: Evaluation, source: str, name: str, other_name: str = ""
) -> None:
    """`source` names the data, `name` the model, and `other_name` the one that it was compared with."""
    model, outcomes = evaluation.model, evaluation.outcomes
    if isinstance(outcomes, Residuals):
        template, content = "regression.html", _of_regression(evaluation, outcomes)
    else:
        template, content = "classification.html", _of_classification(evaluation, outcomes)
    page = _pages.get_template(template).render(
        title=f"{name} on {source}",
        name=name,
        other_name=other_name,
        model=model,
        scores=evaluation.scores,
        intervals=metrics.intervals(outcomes),
        training=model.record.curve and plots.training(model.record),
        **content,
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _of_regression(evaluation: Evaluation, residuals: Residuals) -> dict[str, Any]:
    return {
        "scatter": plots.predicted_against_true(residuals),
        "errors": plots.errors(residuals),
        "examples": quoted(evaluation, {"worst": worst_errors(residuals)}),
    }


def _of_classification(evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
    scores, names, known = evaluation.scores, outcomes.labels.names, len(evaluation.model.labels)
    number_of, class_rows = {name: number for number, name in enumerate(names)}, outcomes.truth.sum(axis=0)
    policies = scores["policy"]["classes"] if "policy" in scores else [None] * len(scores["classes"])
    classes = [
        row | {"number": number_of[row["label"]], "policy": policy}
        for row, policy in zip(scores["classes"], policies, strict=True)
    ]
    classes.sort(key=lambda row: (not row["rows"], row["f1"]))
    pairs, mistakes = confused_pairs(outcomes, PAIRS), Mistakes(outcomes, known)
    weak = [row["number"] for row in classes if row["f1"] < 1][:CLASSES]
    topics = {"worst": mistakes.worst()}
    topics |= {f"pair-{missed}-{extra}": mistakes.of_pair(missed, extra) for missed, extra, _ in pairs}
    topics |= {f"class-{number}": mistakes.of_class(number) for number in weak}
    unseen = sorted(range(known, len(names)), key=lambda number: -class_rows[number])[:UNSEEN]
    marked = [(level["share"], level["observed"]) for level in scores["handled"] if level["rows"]]
    return {
        "multi": outcomes.labels.multi_label,
        "names": names,
        "class_rows": class_rows.tolist(),
        "level": _level_to_lead_with(scores["handled"]),
        "classes": classes,
        "unseen": {n: evaluation.numbers[outcomes.truth[:, [n]].nonzero()[0][:UNSEEN_ROWS]].tolist() for n in unseen},
        "pairs": pairs,
        "matrix": confusion_matrix(outcomes, CLASSES),
        "calibration": plots.calibration(outcomes),
        "precision": plots.precision(outcomes, marked),
        "wrong_rows": np.count_nonzero(~outcomes.right),
        "examples": quoted(evaluation, topics),
    }


def _level_to_lead_with(levels: list[dict[str, Any]]) -> dict[str, Any]:
    """The highest precision that still labels most rows, or else the lowest."""
    return next((level for level in reversed(levels) if level["share"] >= 0.5), levels[0])
