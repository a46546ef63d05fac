"""The simpler tool, on the same folds: TF-IDF of words and characters with a linear SVM for each class."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from textcnn.evaluation.cross_validation import OutOfFold, in_row_order
from textcnn.evaluation.metrics import all_right, evaluate
from textcnn.heads import Decisions
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job

_TERMS = ({"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)})


def baseline_scores(rows: TrainingRows, ours: OutOfFold, job: Job) -> dict[str, Any]:
    """The headline scores, and the p-value of McNemar's exact test on the rows that only one of the two gets right."""
    texts, folds = rows.texts.to_pylist(), ours.folds.max() + 1
    counts = [CountVectorizer(**terms).fit_transform(texts) for terms in _TERMS]
    parts = [
        _decide(counts, rows, ours.folds == fold, job.part(fold / folds, (fold + 1) / folds)) for fold in range(folds)
    ]
    decisions = in_row_order(parts, ours.folds)
    right, our_right = all_right(decisions, rows.targets), all_right(ours.decisions, rows.targets)
    wins, differences = int((right & ~our_right).sum()), int((right != our_right).sum())
    scores = evaluate(decisions, rows.targets)
    headlines = {
        name: scores[name] for name in ("accuracy", "macro_f1", "micro_f1", "precision_at_1") if name in scores
    }
    return headlines | {"p_value": float(binomtest(wins, differences).pvalue) if differences else 1.0}


def _decide(counts: list[sparse.csr_matrix], rows: TrainingRows, held_out: np.ndarray, job: Job) -> Decisions:
    features = sparse.hstack([_weighted(each, ~held_out) for each in counts], format="csr")
    training, testing = features[~held_out], features[held_out]
    truth = rows.targets.take(np.flatnonzero(~held_out)).rows.indicators(len(rows.targets.labels))
    margins = np.empty((testing.shape[0], truth.shape[1]), np.float32)
    for number, column in enumerate(truth.T):
        if column.all() or not column.any():  # Nothing to separate in this fold.
            margins[:, number] = np.inf if column.any() else -np.inf
        else:
            svm = LinearSVC(random_state=job.seed).fit(training, column, rows.weights[~held_out])
            margins[:, number] = svm.decision_function(testing)
        job.progress((number + 1) / truth.shape[1])
    chosen = margins > 0 if rows.targets.labels.multi_label else None
    best = margins.argmax(axis=1, keepdims=True)
    return Decisions(best, expit(margins.max(axis=1, keepdims=True)), np.ones(len(best), bool), chosen)


def _weighted(counts: sparse.csr_matrix, training: np.ndarray) -> sparse.csr_matrix:
    """As if the terms had been collected from the training rows alone; counting them once is only quicker."""
    known = counts[:, np.flatnonzero(counts[training].getnnz(axis=0))]
    return TfidfTransformer(sublinear_tf=True).fit(known[training]).transform(known)
