"""Each row's predicted labels beside its true ones. Every score of a classifier is counted from these."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from textcnn.evaluation.regression import Residuals
from textcnn.heads import Decisions
from textcnn.model import Model
from textcnn.ragged import Ragged
from textcnn.targets import Labels, Targets

NO_LABEL = -1


@dataclass(frozen=True)
class Outcomes:
    """The labels are those that `predict` gives, so an empty text has none.

    `labels` may have classes that the model lacks. In single-label data, a wrong row has one missed class and one
    extra class.
    """

    labels: Labels
    truth: sparse.csr_array  # int64 (rows, classes): 1 for each true label
    given: sparse.csr_array  # float32 (rows, classes): the probability of each predicted label
    best: np.ndarray  # int64 (rows,): the likeliest class, or NO_LABEL for an empty text
    confidence: np.ndarray  # float32 (rows,): its probability

    @classmethod
    def of(cls, decisions: Decisions, targets: Targets, probabilities: np.ndarray | None = None) -> Self:
        """`probabilities` are those of a multi-label model's chosen labels, row by row. They default to 1."""
        shape = len(targets), len(targets.labels)
        best, confidence = np.where(decisions.answered, decisions.best[:, 0], NO_LABEL), decisions.confidence[:, 0]
        if decisions.chosen is None:
            rows = np.flatnonzero(decisions.answered)
            classes, probabilities = best[rows], confidence[rows]
        else:
            rows, classes = decisions.chosen.nonzero()
        values = np.ones(len(rows)) if probabilities is None else probabilities
        true = targets.rows
        truth = sparse.csr_array((np.ones(len(true.ids), np.int64), (true.row_of_each, true.ids)), shape)
        given = sparse.csr_array((values.astype(np.float32), (rows, classes)), shape)
        return cls(targets.labels, truth, given, best, confidence)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        truth, given, best, confidence = zip(*((p.truth, p.given, p.best, p.confidence) for p in parts), strict=True)
        truth, given = (sparse.vstack(each, format="csr") for each in (truth, given))
        return cls(parts[0].labels, truth, given, np.concatenate(best), np.concatenate(confidence))

    def __len__(self) -> int:
        return len(self.best)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.labels, self.truth[rows], self.given[rows], self.best[rows], self.confidence[rows])

    def above(self, min_confidence: float) -> Self:
        """With the labels that `predict --min-confidence` keeps."""
        given = self.given.copy()
        given.data[given.data < np.float32(min_confidence)] = 0
        given.eliminate_zeros()
        return replace(self, given=given)

    @cached_property
    def predicted(self) -> sparse.csr_array:
        return (self.given > 0).astype(np.int64)

    @cached_property
    def hits(self) -> sparse.csr_array:
        return self.truth * self.predicted

    @cached_property
    def missed(self) -> sparse.csr_array:
        return self.truth - self.hits

    @cached_property
    def extra(self) -> sparse.csr_array:
        return self.predicted - self.hits

    @cached_property
    def right(self) -> np.ndarray:
        """bool (rows,): whether the row got exactly its labels."""
        return (self.missed + self.extra).sum(axis=1) == 0

    @property
    def errors(self) -> np.ndarray:
        """1 for each wrong row, and 0 for each right one."""
        return 1.0 - self.right

    @property
    def answered(self) -> np.ndarray:
        return self.best != NO_LABEL

    @cached_property
    def best_is_true(self) -> np.ndarray:
        """bool (rows,): whether the likeliest class is among the true ones."""
        return (self.truth[np.arange(len(self)), self.best.clip(0)] > 0) & self.answered

    def confusions(self) -> sparse.coo_array:
        """(classes, classes): how many rows missed the first class and got the second in error."""
        return (self.missed.T @ self.extra).tocoo()

    def true_labels(self) -> list[Any]:
        return self._names(self.truth)

    def predictions(self) -> list[Any]:
        return self._names(self.given)

    def _names(self, matrix: sparse.csr_array) -> list[Any]:
        """For each row a list of labels, or in single-label data, that label or None."""
        names = self.labels.as_text.names
        lists = [[names[number] for number in row] for row in Ragged(matrix.indices, matrix.indptr).tolist()]
        return lists if self.labels.multi_label else [row[0] if row else None for row in lists]


Judged = Outcomes | Residuals


def judge(model: Model, texts: Any, targets: Targets, n_jobs: int | None = None, device: str = "cpu") -> Judged:
    """Predict the texts. `targets` must number the classes as the model does, and any others after those."""
    if targets.values is not None:
        scored = model.decide(texts, n_jobs=n_jobs, device=device)
        return Residuals(targets.values, np.where(scored.answered, np.asarray(scored.value), np.nan))

    def of_block(tokens: Ragged) -> tuple[Decisions, np.ndarray]:
        probabilities = model.token_probabilities(tokens, device)
        decisions = model.token_decisions(tokens, probabilities)
        return decisions, np.empty(0) if decisions.chosen is None else probabilities[decisions.chosen]

    decisions, probabilities = zip(*model.map_tokens(of_block, texts, n_jobs), strict=True)
    return Outcomes.of(Decisions.join(list(decisions)), targets, np.concatenate(probabilities))
