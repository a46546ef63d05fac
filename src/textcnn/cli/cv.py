from typing import Annotated

from typer import Option

from textcnn.cli.options import AsJson, Data, Machine, Reading, Seed, Training
from textcnn.cli.scores import print_scores
from textcnn.cli.terminal import print_json, progress_bar


def cv(
    data: Data,
    folds: Annotated[int, Option(min=2, help="Each row is scored by a model trained on the other folds.")] = 5,
    as_json: AsJson = False,
    seed: Seed = 0,
    *,
    reading: Reading,
    training: Training,
    machine: Machine,
) -> None:
    """Estimate accuracy by cross-validation, with no test file."""
    from textcnn.data import read_labelled
    from textcnn.training.cross_validation import cross_validate
    from textcnn.training.loop import Job
    from textcnn.training.rows import training_rows

    settings = training.settings
    labelled = read_labelled(data, reading.options)
    rows = training_rows(labelled.texts, labelled.labels, class_weight=training.class_weight)
    with progress_bar("Cross-validating") as progress:
        result = cross_validate(rows, settings, folds, Job(seed, machine.threads, machine.device, progress))
    scores = result.scores()
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)
        print(f"Accuracy by fold: {', '.join(f'{accuracy:.1%}' for accuracy in scores['fold_accuracies'])}")
