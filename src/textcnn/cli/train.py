import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from textcnn._utils.files import check_writable
from textcnn.cli.options import Data, Machine, Seed, Training
from textcnn.cli.reading import Reading, labelled_for
from textcnn.cli.terminal import progress_bar, say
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
        str | None, Option("--from", metavar="MODEL", help="Go on from this model; new classes are added.")
    ] = None,
    tune: Annotated[
        float | None, Option(metavar="SECONDS", min=1, help="Search for better settings, in this time.")
    ] = None,
    seed: Seed = 0,
    *,
    reading: Reading,
    training: Training,
    machine: Machine,
) -> None:
    """Train a model on labelled texts."""
    began = time.monotonic()
    from textcnn.data import check_not_input, read_labelled
    from textcnn.model import load_model, save_model
    from textcnn.training import tuning
    from textcnn.training.dataset import training_rows
    from textcnn.training.fit import Interrupted, fit, seeded_embedding
    from textcnn.training.loop import Job
    from textcnn.training.warm_start import continued_settings

    check_not_input(output, [*data, *(dev or []), *filter(None, [training.vectors])])
    check_writable(output)
    if tune and start_path:
        raise TextCNNError("--tune searches for a new network and --from keeps an old one. Give one of the two.")
    if start_path and (training.preset or training.vectors or training.embedding_dim):
        raise TextCNNError("--from keeps the model's own preset and vectors. Leave out the options that set them.")
    start = load_model(start_path) if start_path else None
    if start:
        labelled = labelled_for(data, reading, start.labels, start.record.columns)[0]
    else:
        labelled = read_labelled(data, reading.options)
    rows = training_rows(
        labelled.texts, labelled.labels, start.labels.as_text if start else None, class_weight=training.class_weight
    )
    labels, dev_rows = rows.targets.labels, None
    settings = continued_settings(start, training.given) if start else training.settings(len(labels), len(rows))
    if dev:
        dev_data = labelled_for(dev, reading, labels, labelled.columns)[0]
        dev_rows = training_rows(dev_data.texts, dev_data.labels, labels, class_weight=training.class_weight)

    def save(model: "Model", path: str) -> None:
        # A model from Python keeps its own labels, such as integers, which the file could only spell.
        names = (*start.labels.names, *labels.names[len(start.labels) :]) if start else labels.names
        save_model(
            replace(model, labels=replace(labels, names=names), record=replace(model.record, columns=labelled.columns)),
            path,
        )

    embedding = seeded_embedding(rows, settings, Job(seed, machine.threads)) if tune else None
    if tune and embedding:
        with progress_bar("Tuning") as progress:
            job = Job(seed, machine.threads, machine.device, progress)
            left = tune - (time.monotonic() - began)
            changes = tuning.tune(rows, settings, embedding, left, job, dev_rows, training.given)
        say(f"To repeat the result, replace --tune by: {_as_options(changes | {'seed': seed})}")
        settings = replace(settings, **changes)
    try:
        with progress_bar("Training") as progress:
            model = fit(
                rows, settings, Job(seed, machine.threads, machine.device, progress), dev_rows, start, embedding
            )
    except Interrupted as interruption:
        path = _unused(Path(output))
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


def _unused(path: Path) -> str:
    """A half-trained model never replaces a file."""
    while path.exists():
        path = path.with_stem(f"{path.stem}-interrupted")
    return str(path)
