"""Fill the report's template and write it."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from textcnn._utils.files import replacing
from textcnn.evaluation.metrics import all_right
from textcnn.evaluation.report import plots
from textcnn.evaluation.report.outcomes import Outcomes, confusion_matrix, share_interval, worst_mistakes
from textcnn.evaluation.report.wording import HEADLINES, threshold_of
from textcnn.explain.explanation import AGAINST, TOWARDS
from textcnn.heads import Decisions
from textcnn.model import Model
from textcnn.targets import Targets, is_among

# These bound the page's size, whatever the number of rows.
MATRIX_CLASSES = 100
PAIRS = 12
MISTAKES = 30

_pages = Environment(
    loader=PackageLoader("textcnn.evaluation.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_pages.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format, "threshold": threshold_of}


def write_report(
    path: str | os.PathLike[str], title: str, model: Model, texts: pa.LargeStringArray,
    targets: Targets, decisions: Decisions, scores: dict[str, Any],
) -> None:  # fmt: skip
    """`decisions` are the model's on `texts`, and `scores` what `metrics.evaluate` makes of them."""
    outcomes, names = Outcomes.of(decisions, targets), targets.labels.names
    right, confidence = is_among(decisions.best[:, 0], targets.rows), decisions.confidence[:, 0]
    wholly_right = all_right(decisions, targets)
    intervals = {"accuracy": share_interval(wholly_right), "precision_at_1": share_interval(right)}
    predicted = outcomes.hits + outcomes.extra
    classes, counts = confusion_matrix(outcomes, MATRIX_CLASSES)
    confusions = outcomes.confusions()
    pairs = np.lexsort((confusions.col, confusions.row, -confusions.data))[:PAIRS]
    page = _pages.get_template("page.html").render(
        title=title,
        model=model,
        scores=scores,
        headlines=HEADLINES,
        intervals={**intervals, **outcomes.f1_intervals()},
        names=names,
        class_rows=targets.counts.tolist(),
        matrix={"classes": classes.tolist(), "counts": counts.tolist()},
        pairs=list(zip(confusions.row[pairs], confusions.col[pairs], confusions.data[pairs], strict=True)),
        calibration=plots.calibration(confidence, right),
        precision=plots.precision(confidence, right),
        training=model.record.curve and plots.training(model.record),
        wrong_rows=np.count_nonzero(~wholly_right),
        mistakes=[
            (explanation, targets.rows.span(row, row + 1).ids.tolist(), predicted[[row]].indices.tolist())
            for row, explanation in worst_mistakes(model, texts, targets, decisions, MISTAKES).items()
        ],
        towards=" ".join(map(str, TOWARDS)),
        against=" ".join(map(str, AGAINST)),
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")
