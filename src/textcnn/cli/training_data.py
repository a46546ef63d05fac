"""From the options of `train` and `cv` to rows and settings."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textcnn.cli.options import Training
from textcnn.cli.reading import Reading, labelled_for, show_classes
from textcnn.cli.terminal import say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Labelled, ReadOptions, Rows
    from textcnn.model import Model
    from textcnn.settings import Settings
    from textcnn.training.dataset import TrainingRows
    from textcnn.training.loop import Job


def read_training_data(
    data: list[str], reading: Reading, training: Training, job: Job, start: Model | None = None,
    *, group: str | None = None, reserved: tuple[str, ...] = (), table: bool = False,
) -> tuple[Labelled, TrainingRows, Settings]:  # fmt: skip
    """`group` is the column whose rows stay together. It and the `reserved` columns are never the text or the label."""
    from textcnn.training.dataset import training_rows
    from textcnn.training.distillation import with_teaching
    from textcnn.training.distillation.pool import are_class_names
    from textcnn.training.fit import settings_for
    from textcnn.training.splits import group_numbers

    if start and training.regression and start.labels.classes:
        raise TextCNNError("--from names a classifier, which cannot become a regression. Leave out one of the two.")
    reserved += (group,) if group else ()
    keep = {"table": table, "report_unlabelled": False}
    if start:
        labelled = labelled_for(data, reading, start.labels, start.record.columns, reserved, **keep)[0]
    else:
        names_only = bool(training.teacher and training.unlabelled)
        options = replace(
            reading.options, regression=training.regression, class_names_allowed=names_only, reserved=reserved
        )
        labelled = _read_labelled(data, options, **keep)
    show_classes(labelled)
    rows = training_rows(
        labelled.texts, labelled.labels, start.labels.as_text if start else None, None, training.class_weight,
        regression=training.regression, groups=group_numbers(labelled.column(group)) if group else None,
    )  # fmt: skip
    settings = settings_for(rows, training.given, start)
    if training.teacher and not start and are_class_names(rows):  # Their file says nothing of the texts' columns.
        named = [name for name in reading.text or () if not name.isdecimal()]
        labelled = replace(labelled, columns={"layout": "header", "text": named} if named else {})
    if (pool := _unlabelled_texts(labelled, reading, training, job.seed)) is not None or training.teacher:
        rows = with_teaching(rows, pool, training.teacher, job)
    return labelled, rows, settings


def _read_labelled(data: list[str], options: ReadOptions, **keep: bool) -> Labelled:
    """A file of class names has no column of the user's texts, so --text then names the unlabelled rows' column."""
    from textcnn.data import read_labelled

    try:
        return read_labelled(data, options, None, None, **keep)
    except TextCNNError:
        if options.class_names_allowed and options.text and "-" not in data:
            with suppress(TextCNNError):
                names = read_labelled(data, replace(options, text=()), None, None, **keep)
                if isinstance(names.labels, list) and len(set(map(str, names.labels))) == len(names.labels):
                    return names
        raise


def _unlabelled_texts(labelled: Labelled, reading: Reading, training: Training, seed: int) -> pa.Array | None:
    """Those of --unlabelled, and the labelled files' rows with a blank label."""
    import pyarrow as pa

    from textcnn.training.distillation.pool import sampled

    parts = []
    if training.unlabelled:
        batches = (
            batch.texts for source in training.unlabelled for batch in _batches(source, reading, labelled.columns)
        )
        texts, count = sampled(batches, seed)
        if not count:
            raise TextCNNError(f"--unlabelled {', '.join(training.unlabelled)} holds no text.")
        say(f"Read {count:,} unlabelled texts.")
        parts.append(texts)
    if len(labelled.unlabelled):
        say(f"Rows with a blank label count as unlabelled: {len(labelled.unlabelled):,}.")
        parts.append(labelled.unlabelled)
    return pa.concat_arrays(parts) if parts else None


def _batches(source: str, reading: Reading, columns: dict[str, Any]) -> Iterator[Rows]:
    """From the labelled file's text columns; or, if it has none such, as `predict` would read it with no model."""
    from textcnn.data import ReadOptions, read_rows

    afresh = read_rows([source], ReadOptions(reading.options.text, encoding=reading.encoding))
    if not columns:
        return afresh
    batches = read_rows([source], ReadOptions(encoding=reading.encoding), columns)
    try:
        return chain([*islice(batches, 1)], batches)
    except TextCNNError:
        if not Path(source).is_file():  # A pipe cannot be read twice.
            raise
        return afresh
