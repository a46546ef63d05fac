"""Score rows with models that never saw them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from textcnn.evaluation import metrics
from textcnn.evaluation.folds import Folds
from textcnn.evaluation.outcomes import Judged, judge
from textcnn.evaluation.wording import HEADLINES, shown
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.training.dataset import TrainingRows
from textcnn.training.fit import fit
from textcnn.training.initial import seeded_embedding
from textcnn.training.loop import Job


@dataclass(frozen=True)
class OutOfFold:
    """For the rows `folds.scored`."""

    folds: Folds
    outcomes: Judged
    support: np.ndarray  # float32: the probability of the row's own label; see `_support`
    by_fold: dict[str, list[float]]  # The first headline score of each fold, under its JSON key.

    def scores(self) -> dict[str, Any]:
        return metrics.evaluate(self.outcomes) | {"folds": self.folds.count, **self.by_fold}


def cross_validate(rows: TrainingRows, settings: Settings, folds: Folds, job: Job) -> OutOfFold:
    name, key = ("accuracy", "fold_accuracies") if rows.targets.values is None else ("mae", "fold_maes")
    parts, support, scores = [], [], []
    # Pretrained vectors owe nothing to the labels, so the folds can share them.
    embedding = None if settings.variant == "rand" else seeded_embedding(rows, settings, job)
    for fold, split in enumerate(folds):
        training, held_out = (rows.take(np.flatnonzero(mask)) for mask in split)
        quietly = replace(job.part(fold / folds.count, (fold + 1) / folds.count), quiet=True)
        model = fit(training, settings, quietly, embedding=embedding)
        parts.append(judge(model, held_out.texts, held_out.targets, job.n_jobs, job.device))
        support.append(_support(model, held_out, job))
        scores.append(metrics.headlines(parts[-1])[name])
        job.note("Fold %d of %d: %s %s", fold + 1, folds.count, HEADLINES[name], shown(name, scores[-1], 2))
    order = folds.row_order
    return OutOfFold(folds, in_row_order(parts, folds), np.concatenate(support)[order], {key: scores})


def in_row_order(by_fold: list[Any], folds: Folds) -> Judged:
    return type(by_fold[0]).join(by_fold).take(folds.row_order)


def _support(model: Model, rows: TrainingRows, job: Job) -> np.ndarray:
    """For multi-label data, the probability of the row's least likely yes or no."""
    probabilities, targets = model.probabilities(rows.texts, job.n_jobs, job.device), rows.targets
    if not targets.labels.multi_label:
        return probabilities[np.arange(len(targets)), targets.rows.ids]
    return np.where(targets.rows.indicators(len(targets.labels)), probabilities, 1 - probabilities).min(axis=1)
