"""From the options of `train` and `cv` to rows and settings."""

from dataclasses import replace
from typing import TYPE_CHECKING

from textcnn.cli.options import Training
from textcnn.cli.reading import Reading, labelled_for

if TYPE_CHECKING:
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

    reserved += (group,) if group else ()
    if start:
        labelled = labelled_for(data, reading, start.labels, start.record.columns, reserved, table=table)[0]
    else:
        labelled = read_labelled(data, replace(reading.options, reserved=reserved), table=table)
    rows = training_rows(
        labelled.texts, labelled.labels, start.labels.as_text if start else None, None, training.class_weight,
        regression=training.regression,
    )  # fmt: skip
    return labelled, rows, settings_for(rows, training.given, start)
