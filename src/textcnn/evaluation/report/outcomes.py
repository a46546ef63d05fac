"""What the report adds to the scores: confidence intervals, confusions and the worst mistakes."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform
from scipy.stats import binomtest

from textcnn.evaluation.metrics import all_right
from textcnn.explain.explanation import Explanation, explanations
from textcnn.heads import Decisions
from textcnn.model import Model
from textcnn.targets import Targets

RESAMPLES = 500
EXCERPT = 400  # characters of a mistake's text


@dataclass(frozen=True)
class Outcomes:
    """Sparse 0/1 matrices (rows, classes). With one label a text, a wrong row has one missed and one extra class."""

    hits: sparse.csr_array
    missed: sparse.csr_array
    extra: sparse.csr_array

    @classmethod
    def of(cls, decisions: Decisions, targets: Targets) -> "Outcomes":
        def matrix(rows: np.ndarray, classes: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((np.ones(len(rows), int), (rows, classes)), (len(targets), len(targets.labels)))

        truth = matrix(targets.rows.row_of_each, targets.rows.ids)
        if decisions.chosen is None:
            predicted = matrix(np.arange(len(targets)), decisions.best[:, 0])
        else:
            predicted = matrix(*decisions.chosen.nonzero())
        hits = truth * predicted
        return cls(hits, truth - hits, predicted - hits)

    def confusions(self) -> sparse.coo_array:
        """(classes, classes): how many rows missed the first class and got the second in error."""
        return (self.missed.T @ self.extra).tocoo()

    def f1_intervals(self) -> dict[str, np.ndarray]:
        """95% bootstrap intervals. Rows with the same outcome are drawn together, which keeps many rows cheap."""
        rng = np.random.default_rng(0)
        both = sparse.hstack([2 * self.hits, self.missed + self.extra], format="csr")
        _, kinds, counts = np.unique(both @ rng.random(both.shape[1]), return_index=True, return_counts=True)
        by_class, scores = both[kinds].T, []
        for _ in range(RESAMPLES):
            good, bad = (by_class @ rng.multinomial(counts.sum(), counts / counts.sum())).reshape(2, -1)
            whole = good + bad
            macro = (good / np.maximum(whole, 1)).sum() / max(1, np.count_nonzero(whole))
            scores.append((macro, good.sum() / max(1, whole.sum())))
        return dict(zip(("macro_f1", "micro_f1"), np.quantile(scores, (0.025, 0.975), axis=0).T, strict=True))


def share_interval(right: np.ndarray) -> tuple[float, float]:
    """Wilson's 95% interval."""
    return binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")


def confusion_matrix(outcomes: Outcomes, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes with the most errors, those that are confused with each other side by side; and their counts."""
    hits, errors = outcomes.hits.sum(axis=0), (outcomes.missed + outcomes.extra).sum(axis=0)
    present = np.flatnonzero(hits + errors)
    classes = np.sort(present[np.argsort(-errors[present], kind="stable")[:most]])
    counts = outcomes.confusions().tocsr()[classes][:, classes].toarray()
    order = np.arange(len(classes))
    if len(classes) > 12:  # Fewer are easier to read in their own order, such as one to five stars.
        order = leaves_list(
            linkage(squareform(1 / (1 + counts + counts.T), checks=False), "average", optimal_ordering=True)
        )
    return classes[order], (counts + np.diag(hits[classes]))[np.ix_(order, order)]


def worst_mistakes(
    model: Model, texts: pa.LargeStringArray, targets: Targets, decisions: Decisions, most: int
) -> dict[int, Explanation]:
    """By row, for distinct texts, the surest first: why a wrong label was given, or else why a true one was missed."""
    rows = np.flatnonzero(~all_right(decisions, targets))
    classes, blame = decisions.best[rows, 0], decisions.confidence[rows, 0]
    if decisions.chosen is not None:
        chosen, probabilities = decisions.chosen[rows], model.probabilities(texts.take(rows))
        truth = targets.take(rows).rows.indicators(len(targets.labels))[:, : len(model.labels)]
        by_class = np.select([chosen & ~truth, truth & ~chosen], [2 + probabilities, 2 - probabilities], probabilities)
        classes, blame = by_class.argmax(axis=1), by_class.max(axis=1)
    order = np.argsort(-blame, kind="stable")
    distinct = np.unique(texts.take(rows[order]).dictionary_encode().indices.to_numpy(), return_index=True)[1]
    order = order[distinct[:most]]
    explained = explanations(model, texts.take(rows[order]), classes[order])
    return dict(zip(rows[order].tolist(), map(_excerpt, explained), strict=True))


def _excerpt(whole: Explanation) -> Explanation:
    """For display only: a long text is cut to the part around its strongest phrase."""
    middle = whole.spans[0].start if whole.spans else 0
    start = max(0, min(middle - EXCERPT // 2, len(whole.text) - EXCERPT))
    end, before = start + EXCERPT, "… " * (start > 0)
    shift = len(before) - start
    spans = [
        replace(span, start=span.start + shift, end=span.end + shift)
        for span in whole.spans
        if start <= span.start and span.end <= end
    ]
    return replace(whole, text=before + whole.text[start:end] + " …" * (end < len(whole.text)), spans=spans)
