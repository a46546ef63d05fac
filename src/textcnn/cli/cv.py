from contextlib import nullcontext
from typing import Annotated

from typer import Option

from textcnn.cli.options import AsJson, Data, Machine, Seed, Training, Verbatim
from textcnn.cli.reading import Reading
from textcnn.cli.scores import print_baseline, print_scores
from textcnn.cli.terminal import print_json, progress_bar, say
from textcnn.errors import TextCNNError


def cv(
    data: Data,
    folds: Annotated[int, Option(min=2, help="Each row is scored by a model trained on the other folds.")] = 5,
    suspects: Annotated[
        str | None,
        Option(metavar="FILE", help="Write the rows whose labels look wrong: .csv, .tsv, .xlsx, .jsonl or .parquet."),
    ] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Also score TF-IDF with a linear SVM on the same folds.")
    ] = False,
    as_json: AsJson = False,
    verbatim: Verbatim = False,
    seed: Seed = 0,
    *,
    reading: Reading,
    training: Training,
    machine: Machine,
) -> None:
    """Estimate accuracy by cross-validation, with no test file."""
    from textcnn.data import open_output, read_labelled
    from textcnn.evaluation.baseline import baseline_scores
    from textcnn.evaluation.cross_validation import cross_validate
    from textcnn.evaluation.label_issues import suspects_among
    from textcnn.training.dataset import training_rows
    from textcnn.training.loop import Job

    if suspects == "-":
        raise TextCNNError("The scores go to standard output, so --suspects needs a file name.")
    sources = [*data, *filter(None, [training.vectors])]
    with nullcontext() if suspects is None else open_output(suspects, sources, verbatim) as out:
        labelled = read_labelled(data, reading.options)
        rows = training_rows(labelled.texts, labelled.labels, class_weight=training.class_weight)
        settings = training.settings(len(rows.targets.labels), len(rows))
        with progress_bar("Cross-validating") as progress:
            result = cross_validate(rows, settings, folds, Job(seed, machine.threads, machine.device, progress))
        scores = result.scores()
        if out:
            table = suspects_among(rows.texts, result, labelled.rows)
            out.write(table.select(["row", "text"]), {name: table[name] for name in table.column_names[2:]})
            scores["suspects"] = len(table)
    if out:
        say(f"Wrote {scores['suspects']:,} suspect rows to {suspects}, the most doubtful first.")
    if baseline:
        with progress_bar("Scoring TF-IDF") as progress:
            scores["baseline"] = baseline_scores(rows, result, Job(seed, progress=progress))
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)
        print(f"Accuracy by fold: {', '.join(f'{accuracy:.1%}' for accuracy in scores['fold_accuracies'])}")
        if baseline:
            print_baseline(scores)
