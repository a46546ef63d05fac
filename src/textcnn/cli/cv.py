from contextlib import nullcontext
from typing import Annotated

from typer import Option

from textcnn.cli.options import AsJson, Data, Machine, Seed, Training, Verbatim
from textcnn.cli.reading import Reading
from textcnn.cli.scores import Breakdown, print_comparison, print_scores
from textcnn.cli.terminal import print_json, progress_bar, say
from textcnn.cli.training_data import read_training_data
from textcnn.errors import TextCNNError


def cv(
    data: Data,
    folds: Annotated[int, Option(min=2, help="Each row is scored by a model trained on the other folds.")] = 5,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep rows with the same value, such as a customer, in one fold.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Score each period with a model trained on the earlier rows.")
    ] = None,
    exact_copies: Annotated[
        bool, Option("--exact-copies", help="Keep only exact copies of a text on one side, and not near-copies.")
    ] = False,
    suspects: Annotated[
        str | None,
        Option(metavar="FILE", help="Write the rows whose labels look wrong: .csv, .tsv, .xlsx, .jsonl or .parquet."),
    ] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Also score TF-IDF with a linear model on the same folds.")
    ] = False,
    as_json: AsJson = False,
    verbatim: Verbatim = False,
    seed: Seed = 0,
    *,
    breakdown: Breakdown,
    reading: Reading,
    training: Training,
    machine: Machine,
) -> None:
    """Estimate accuracy by cross-validation, with no test file."""
    from textcnn.data import open_output
    from textcnn.evaluation import wording
    from textcnn.evaluation.cross_validation import cross_validate
    from textcnn.evaluation.folds import folds_of
    from textcnn.evaluation.label_issues import suspects_among, with_own_columns
    from textcnn.evaluation.times import times_of
    from textcnn.training.loop import Job

    if suspects == "-":
        raise TextCNNError("The scores go to standard output, so --suspects needs a file name.")
    if group and time:
        raise TextCNNError("--group makes folds of groups and --time makes folds of periods. Give one of the two.")
    with nullcontext() if suspects is None else open_output(suspects, [*data, *training.inputs], verbatim) as out:
        labelled, rows, settings = read_training_data(
            data, reading, training, Job(seed, machine.threads, machine.device),
            group=group, reserved=(*breakdown.columns, *filter(None, [time])), table=bool(out),
        )  # fmt: skip
        slices = breakdown.prepare(labelled, training.regression)
        times = times_of(labelled.column(time), time, labelled.rows) if time else None
        plan = folds_of(rows, folds, seed, times, not exact_copies)
        if time:
            say(f"The earliest {len(rows) - len(plan.scored):,} rows are only trained on, and not scored.")
        with progress_bar("Cross-validating") as progress:
            result = cross_validate(rows, settings, plan, Job(seed, machine.threads, machine.device, progress))
        scores = result.scores() | breakdown.scores(result.outcomes, slices and slices.take(plan.scored))
        if out:
            table = suspects_among(rows, result, labelled.rows)
            out.write(*with_own_columns(table, labelled))
            scores["suspects"] = len(table)
    if out:
        say(f"Wrote {scores['suspects']:,} suspect rows to {suspects}, the most doubtful first.")
    if baseline:
        from textcnn.evaluation.baseline import baseline_scores

        with progress_bar("Scoring TF-IDF") as progress:
            scores["baseline"] = baseline_scores(rows, result, Job(seed, progress=progress))
    if as_json:
        print_json(scores)
        return
    print_scores(scores)
    name, title, key = ("mae", "MAE", "fold_maes") if "mae" in scores else ("accuracy", "Accuracy", "fold_accuracies")
    print(f"{title} by fold: {', '.join(wording.shown(name, score) for score in scores[key])}")
    if baseline:
        print_comparison(scores, scores["baseline"], "textcnn", "TF-IDF")
