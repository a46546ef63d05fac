"""Which encoders teach: the one that was asked for, and with `auto` a second one where the labels speak for it."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa

from textcnn.training.dataset import TrainingRows
from textcnn.training.distillation.encoder import Teacher
from textcnn.training.distillation.views import joined, standardized
from textcnn.training.loop import Job
from textcnn.vectors.choice import ENGLISH

# It tells intents apart better than ENGLISH does, and sentiment and kinds of question worse.
SECOND_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_COMPARED_ROWS = 500
_CLEAR_LEAD = 2  # standard errors


def candidates(
    source: str | os.PathLike[str], texts: pa.LargeStringArray, job: Job, several: bool
) -> tuple[Teacher, ...]:
    first = Teacher(source, texts, job)
    if several and source == "auto" and first.name == ENGLISH:
        return first, Teacher(SECOND_ENGLISH, texts, job)
    return (first,)


def chosen(rows: TrainingRows, job: Job) -> tuple[Teacher, ...]:
    """The first of the rows' teachers, and any other that clearly sorts these rows better."""
    if len(rows.teachers) < 2:
        return rows.teachers
    sample = rows.take(np.random.default_rng([job.seed, 4]).permutation(len(rows))[:_COMPARED_ROWS])
    usual, *others = (
        _nearest_own_class(each.encode(sample.texts, replace(job, progress=Job.progress)), sample.targets.rows.ids)
        for each in rows.teachers
    )
    first, *rest = rows.teachers
    better = [each for each, right in zip(rest, others, strict=True) if sign_test(right - usual) > _CLEAR_LEAD]
    for teacher in better:
        job.note("%s teaches too, as it tells these classes apart better.", teacher.name)
    return first, *better


def sign_test(leads: np.ndarray) -> float:
    """The sum of the rows' wins (1) and losses (-1), in standard errors."""
    return float(leads.sum() / np.sqrt(1 + leads @ leads))


def _nearest_own_class(layers: list[np.ndarray], classes: np.ndarray) -> np.ndarray:
    """(texts,): 1 where a text's mean cosine is highest with the other texts of its own class, else 0."""
    vectors, members = joined(list(map(standardized, layers))), classes[:, None] == np.unique(classes)
    cosines, others = vectors @ vectors.T, members.sum(axis=0) - members
    np.fill_diagonal(cosines, 0)
    means = np.where(others > 0, cosines @ members / np.maximum(others, 1), -np.inf)
    return members[np.arange(len(classes)), means.argmax(axis=1)].astype(np.float64)
