import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from textcnn._utils.files import check_writable, unused_name
from textcnn.cli.options import Data, Machine, Seed, Training
from textcnn.cli.reading import Reading, labelled_for
from textcnn.cli.terminal import progress_bar, say
from textcnn.cli.training_data import read_training_data
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    from textcnn.model import Model


def train(
    data: Data,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    dev: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Rows that choose the epoch and calibrate. [default: a share of DATA]"),
    ] = None,
    start_path: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Warm start: continue from this model, adding new classes.")
    ] = None,
    tune: Annotated[
        float | None, Option(metavar="SECONDS", min=1, help="Search for better settings, in this time.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep rows that share this column on one side of the dev split.")
    ] = None,
    seed: Seed = 0,
    *,
    training: Training,
    reading: Reading,
    machine: Machine,
) -> None:
    """Train a model on labelled texts."""
    began = time.monotonic()
    from textcnn.data import check_not_input
    from textcnn.model import load_model, save_model
    from textcnn.model.file import check_replaceable
    from textcnn.training import tuning
    from textcnn.training.dataset import training_rows
    from textcnn.training.fit import Interrupted, fit
    from textcnn.training.initial import seeded_embedding
    from textcnn.training.loop import Job

    check_not_input(output, [*data, *(dev or []), *training.inputs])
    check_writable(output)
    check_replaceable(output)
    if tune and start_path:
        raise TextCNNError("--tune searches for a new network and --from keeps an old one. Give one of the two.")
    if start_path and (training.preset or training.vectors or training.embedding_dim):
        raise TextCNNError("--from keeps the model's own preset and vectors. Leave out the options that set them.")
    start, job = load_model(start_path) if start_path else None, Job(seed, machine.threads, machine.device)
    labelled, rows, settings = read_training_data(data, reading, training, job, start, group=group)
    labels, columns, dev_rows = rows.targets.labels, labelled.columns, None
    del labelled  # Its list of labels is large.
    if dev:
        dev_data = labelled_for(dev, reading, labels, columns)[0]
        dev_rows = training_rows(dev_data.texts, dev_data.labels, labels, class_weight=training.class_weight)

    def save(model: Model, path: str) -> None:
        # A model from Python keeps its own labels, such as integers, which the file could only spell.
        names = (*start.labels.names, *labels.names[len(start.labels) :]) if start else labels.names
        save_model(
            replace(model, labels=replace(labels, names=names), record=replace(model.record, columns=columns)),
            path,
        )

    embedding = seeded_embedding(rows, settings, job) if tune else None
    if tune and embedding:
        with progress_bar("Tuning") as progress:
            left = tune - (time.monotonic() - began)
            changes = tuning.tune(
                rows, settings, embedding, left, replace(job, progress=progress), dev_rows, training.given
            )
        say(f"To repeat the result, replace --tune by: {_as_options(changes | {'seed': seed})}")
        settings = replace(settings, **changes)
    try:
        with progress_bar("Training") as progress:
            model = fit(rows, settings, replace(job, progress=progress), dev_rows, start, embedding)
    except Interrupted as interruption:
        path = str(unused_name(Path(output), "interrupted"))  # A half-trained model never replaces a file.
        save(interruption.model, path)
        say(f"Interrupted. Epoch {interruption.model.record.best_epoch}, the best so far, is saved in {path}")
        raise Exit(130) from None
    save(model, output)
    say(f"Saved {output} ({Path(output).stat().st_size / 1e6:.1f} MB) after {time.monotonic() - began:.1f} s.")


def _as_options(settings: dict[str, Any]) -> str:
    spelled = {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else value for name, value in settings.items()
    }
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in spelled.items())
