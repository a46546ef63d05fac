"""From the options of `train` and `cv` to rows and settings."""

from dataclasses import replace
from typing import TYPE_CHECKING

from textcnn.cli.options import Training
from textcnn.cli.reading import Reading, labelled_for, show_classes
from textcnn.cli.terminal import say
from textcnn.errors import TextCNNError

if TYPE_CHECKING:
    import pyarrow as pa

    from textcnn.data import Labelled
    from textcnn.model import Model
    from textcnn.settings import Settings
    from textcnn.training.dataset import TrainingRows
    from textcnn.training.loop import Job


def read_training_data(
    data: list[str], reading: Reading, training: Training, job: "Job", start: "Model | None" = None,
    *, group: str | None = None, reserved: tuple[str, ...] = (), table: bool = False,
) -> tuple["Labelled", "TrainingRows", "Settings"]:  # fmt: skip
    """`group` is the column whose rows stay together. It and the `reserved` columns are never the text or the label."""
    from textcnn.data import read_labelled
    from textcnn.training.dataset import training_rows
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
        labelled = read_labelled(data, options, None, None, **keep)
    show_classes(labelled)
    rows = training_rows(
        labelled.texts, labelled.labels, start.labels.as_text if start else None, None, training.class_weight,
        regression=training.regression, groups=group_numbers(labelled.column(group)) if group else None,
    )  # fmt: skip
    settings = settings_for(rows, training.given, start)
    if (pool := _unlabelled_texts(labelled, reading, training)) is not None or training.teacher:
        from textcnn.training.distillation import with_teaching

        rows = with_teaching(rows, pool, training.teacher, job)
    return labelled, rows, settings


def _unlabelled_texts(labelled: "Labelled", reading: Reading, training: Training) -> "pa.Array | None":
    """Those of --unlabelled, read as the labelled files were, and the labelled files' rows with a blank label."""
    import pyarrow as pa

    from textcnn.data import ReadOptions, read_rows
    from textcnn.data.arrays import nonblank

    parts = []
    if training.unlabelled:
        # The labelled rows' layout is only a hint, as a model's is: the other file may have other columns.
        batches = read_rows(training.unlabelled, ReadOptions(encoding=reading.encoding), labelled.columns)
        parts = [batch.texts for batch in batches]
        if not any(nonblank(part).true_count for part in parts):
            raise TextCNNError(f"--unlabelled {', '.join(training.unlabelled)} holds no text.")
    if len(labelled.unlabelled):
        say(f"Rows with a blank label count as unlabelled: {len(labelled.unlabelled):,}.")
        parts.append(labelled.unlabelled)
    return pa.concat_arrays(parts) if parts else None
