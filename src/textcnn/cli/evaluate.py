from pathlib import Path
from typing import Annotated

from typer import Option

from textcnn._utils.files import check_writable
from textcnn.cli.options import AsJson, Data, Machine, ModelPath
from textcnn.cli.reading import Reading, labelled_for
from textcnn.cli.scores import print_scores
from textcnn.cli.terminal import print_json, say


def evaluate(
    model_path: ModelPath,
    data: Data,
    as_json: AsJson = False,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page with plots and the worst mistakes.")
    ] = None,
    *,
    reading: Reading,
    machine: Machine,
) -> None:
    """Score a model on labelled rows."""
    from textcnn.data import check_not_input
    from textcnn.data.names import listing
    from textcnn.evaluation import metrics
    from textcnn.model import load_model

    if report is not None:
        check_not_input(report, [model_path, *data])
        check_writable(report)
    model = load_model(model_path)
    rows, targets = labelled_for(data, reading, model.labels, model.record.columns)
    unseen = list(targets.labels.names[len(model.labels) :])
    if unseen:
        say(f"Labels that the model never saw, counted as errors: {listing(unseen)}.")
    decisions = model.decide(rows.texts, n_jobs=machine.threads, device=machine.device)
    scores = metrics.evaluate(decisions, targets) | {"unseen_labels": unseen}
    if report is not None:
        from textcnn.evaluation.report.page import write_report

        title = f"{Path(model_path).name} on {', '.join(Path(source).name for source in data[:3])}"
        write_report(report, title + ", ..." * (len(data) > 3), model, rows.texts, targets, decisions, scores)
        say(f"Wrote {report}")
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)
