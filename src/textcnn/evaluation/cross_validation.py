"""Score every row with a model that never saw it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.evaluation.metrics import all_right, evaluate
from textcnn.heads import Decisions
from textcnn.model import Model
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import Targets
from textcnn.training.dataset import TrainingRows
from textcnn.training.fit import fit, seeded_embedding
from textcnn.training.loop import Job
from textcnn.training.splits import duplicate_groups, fold_of_each


@dataclass(frozen=True)
class OutOfFold:
    """In the rows' own order."""

    targets: Targets
    folds: np.ndarray  # int64 (rows,)
    decisions: Decisions
    support: np.ndarray  # float32 (rows,): the probability of the row's own label; see `_support`

    def scores(self) -> dict[str, Any]:
        right = all_right(self.decisions, self.targets)
        by_fold = np.bincount(self.folds, right) / np.bincount(self.folds)
        return evaluate(self.decisions, self.targets) | {"folds": len(by_fold), "fold_accuracies": by_fold.tolist()}


def cross_validate(rows: TrainingRows, settings: Settings, folds: int, job: Job) -> OutOfFold:
    groups = duplicate_groups(rows.texts)
    if not 2 <= folds <= groups.max() + 1:
        raise TextCNNError(f"Cannot make {folds} folds of {groups.max() + 1} distinct texts. Use from 2 to that many.")
    fold_of = fold_of_each(groups, rows.targets, folds, np.random.default_rng(job.seed))
    parts, support = [], np.zeros(len(rows), np.float32)
    # Pretrained vectors owe nothing to the labels, so the folds can share them.
    embedding = None if settings.variant == "rand" else seeded_embedding(rows, settings, job)
    for fold in range(folds):
        held_out = rows.take(np.flatnonzero(fold_of == fold))
        quietly = replace(job.part(fold / folds, (fold + 1) / folds), quiet=True)
        model = fit(rows.take(np.flatnonzero(fold_of != fold)), settings, quietly, embedding=embedding)
        decisions, support[fold_of == fold] = _judged(model, held_out, job)
        parts.append(decisions)
        job.note("Fold %d of %d: accuracy %.2f%%", fold + 1, folds, 100 * all_right(parts[-1], held_out.targets).mean())
    return OutOfFold(rows.targets, fold_of, in_row_order(parts, fold_of), support)


def in_row_order(by_fold: list[Decisions], fold_of: np.ndarray) -> Decisions:
    return Decisions.join(by_fold).take(np.argsort(np.argsort(fold_of, kind="stable")))


def _judged(model: Model, rows: TrainingRows, job: Job) -> tuple[Decisions, np.ndarray]:
    def of(tokens: Ragged) -> tuple[Decisions, np.ndarray]:
        probabilities = model.token_probabilities(tokens, job.device)
        return model.token_decisions(tokens, probabilities), probabilities

    decisions, probabilities = zip(*model.map_tokens(of, rows.texts, job.n_jobs), strict=True)
    return Decisions.join(list(decisions)), _support(np.concatenate(probabilities), rows.targets)


def _support(probabilities: np.ndarray, targets: Targets) -> np.ndarray:
    """With several labels a text, the probability of the row's least likely yes or no."""
    if not targets.labels.multi_label:
        return probabilities[np.arange(len(targets)), targets.rows.ids]
    return np.where(targets.rows.indicators(len(targets.labels)), probabilities, 1 - probabilities).min(axis=1)
