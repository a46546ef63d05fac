"""The simpler tool, on the same folds: TF-IDF of words and characters, with linear SVMs or ridge regression."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from textcnn.evaluation.comparison import paired_scores
from textcnn.evaluation.cross_validation import OutOfFold, in_row_order
from textcnn.evaluation.outcomes import Judged, Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.heads import Decisions
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job
from textcnn.training.splits import Split

_TERMS = ({"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)})


def baseline_scores(rows: TrainingRows, ours: OutOfFold, job: Job) -> dict[str, Any]:
    """Its `paired_scores`. It answers the same texts as textcnn, so an empty one costs both alike."""
    texts, folds = rows.texts.to_pylist(), ours.folds
    counts = [CountVectorizer(**terms).fit_transform(texts) for terms in _TERMS]
    answered = np.zeros(len(rows), bool)
    answered[folds.scored] = ours.outcomes.answered
    parts = [
        _judged(counts, rows, split, answered[split.test], job.part(fold / folds.count, (fold + 1) / folds.count))
        for fold, split in enumerate(folds)
    ]
    return paired_scores(ours.outcomes, in_row_order(parts, folds))


def _judged(
    counts: list[sparse.csr_matrix], rows: TrainingRows, split: Split, answered: np.ndarray, job: Job
) -> Judged:
    features = sparse.hstack([_weighted(each, split.train) for each in counts], format="csr")
    training, testing, weights = features[split.train], features[split.test], rows.weights[split.train]
    known, unknown = (rows.targets.take(np.flatnonzero(mask)) for mask in split)
    if unknown.values is not None:
        predicted = Ridge().fit(training, known.values, weights).predict(testing)
        job.progress(1)
        return Residuals(unknown.values, np.where(answered, predicted, np.nan))
    truth = known.rows.indicators(len(known.labels))
    margins = np.empty((testing.shape[0], truth.shape[1]), np.float32)
    for number, column in enumerate(truth.T):
        if column.all() or not column.any():  # Nothing to separate in this fold.
            margins[:, number] = np.inf if column.any() else -np.inf
        else:
            svm = LinearSVC(random_state=job.seed).fit(training, column, weights)
            margins[:, number] = svm.decision_function(testing)
        job.progress((number + 1) / truth.shape[1])
    chosen = (margins > 0) & answered[:, None] if known.labels.multi_label else None
    best, confidence = margins.argmax(axis=1, keepdims=True), expit(margins.max(axis=1, keepdims=True))
    return Outcomes.of(Decisions(best, confidence, answered, chosen), unknown)


def _weighted(counts: sparse.csr_matrix, training: np.ndarray) -> sparse.csr_matrix:
    """As if the terms had been collected from the training rows alone; counting them once is only quicker."""
    known = counts[:, np.flatnonzero(counts[training].getnnz(axis=0))]
    return TfidfTransformer(sublinear_tf=True).fit(known[training]).transform(known)
