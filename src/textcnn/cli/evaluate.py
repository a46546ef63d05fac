from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn._utils.files import check_writable
from textcnn.cli.options import AsJson, Data, Machine, ModelPath
from textcnn.cli.reading import Reading, labelled_for
from textcnn.cli.scores import Breakdown, print_comparison, print_scores
from textcnn.cli.terminal import print_json, say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Labelled
    from textcnn.model import Model


def evaluate(
    model_path: ModelPath,
    data: Data,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page with plots and the worst mistakes.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="Compare with another model, such as the one in use today.")
    ] = None,
    as_json: AsJson = False,
    *,
    breakdown: Breakdown,
    reading: Reading,
    machine: Machine,
) -> None:
    """Score a model on labelled rows."""
    from textcnn.data.names import listing
    from textcnn.evaluation import comparison, metrics
    from textcnn.evaluation.outcomes import judge
    from textcnn.model import load_model
    from textcnn.targets import SCORE

    if report is not None:
        _check_report(report, [model_path, *data, *filter(None, [against])])
    model, other = load_model(model_path), None if against is None else load_model(against)
    regression = model.labels.form == SCORE
    if other and (other.labels.form == SCORE) != regression:
        raise TextCNNError(f"Cannot compare {model_path} with {against}: one predicts a score and the other labels.")
    rows, targets = labelled_for(
        data, reading, model.labels, model.record.columns, breakdown.columns, table=bool(other)
    )
    slices = breakdown.prepare(rows, regression)
    outcomes = judge(model, rows.texts, targets, machine.threads, machine.device)
    scores: dict[str, Any] = metrics.evaluate(outcomes) | {"skipped_rows": rows.skipped}
    if not regression:
        scores["unseen_labels"] = list(targets.labels.names[len(model.labels) :])
        if scores["unseen_labels"]:
            say(f"Labels that the model never saw, counted as errors: {listing(scores['unseen_labels'])}.")
    scores |= breakdown.scores(outcomes, slices)
    if other:
        texts, own = _texts_for(other, rows, reading), comparison.renumbered(targets, other.labels)
        theirs = judge(other, texts, own, machine.threads, machine.device)
        scores["against"] = comparison.compare(outcomes, theirs, rows.texts, rows.rows)
    paths = [model_path, *filter(None, [against])]
    names = [Path(path).name for path in paths]
    names = names if len(set(names)) == len(names) else paths
    if report is not None:
        from textcnn.evaluation.report.page import Evaluation, write_report

        source = ", ".join(Path(source).name for source in data[:3]) + ", ..." * (len(data) > 3)
        write_report(report, Evaluation(model, rows.texts, rows.rows, outcomes, scores), source, *names)
        say(f"Wrote {report}")
    if as_json:
        print_json(scores)
        return
    print_scores(scores)
    if other:
        print_comparison(scores, scores["against"], *names)


def _check_report(path: str, inputs: list[str]) -> None:
    from textcnn.data import check_not_input

    check_not_input(path, inputs)
    if (suffix := Path(path).suffix.lower()) not in ("", ".html", ".htm"):
        advice = " For a PDF, open that page in a browser and print it." * (suffix == ".pdf")
        raise TextCNNError(f"The report is a web page, so name it {Path(path).with_suffix('.html')}.{advice}")
    check_writable(path)


def _texts_for(other: Model, rows: Labelled, reading: Reading) -> pa.LargeStringArray:
    """A model that was trained on other text columns reads those, if the data has them."""
    from textcnn.data.frames import texts_as_in_training
    from textcnn.data.names import listing

    own = list(other.record.columns.get("text", ()))
    if not reading.text and other.record.columns.get("layout") == "header" and own != list(rows.columns["text"]):
        with suppress(TextCNNError):
            texts = texts_as_in_training(rows.table, own)
            say(f"The other model takes its text from {listing(own)}.")
            return texts
    return rows.texts
