"""The n-grams' votes, from counts: naive Bayes with rarer n-grams weighted up, and for few classes an SVM."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.svm import LinearSVC

from textcnn.backends import Examples
from textcnn.ngrams import ID_BITS, Ngrams, keys_in
from textcnn.ragged import Ragged
from textcnn.threads import serial_blas

MAX_TOKENS = 1_600_000  # Larger data is counted on a sample of its rows.
SVM_SHARE = 1.0  # How much the SVM's scores spread, over the training rows, as a multiple of naive Bayes's.
MAX_VOTES = 16  # classes for each n-gram
MAX_BYTES = 3_000_000  # in the model file; the commonest n-grams are kept


class NgramCounts:
    """Which n-grams each row holds, from which the votes of any subset of the rows follow quickly."""

    def __init__(self, examples: Examples, classes: int, longest: int, rng: np.random.Generator) -> None:
        order = rng.permutation(len(examples))
        self._rows = np.sort(order[: 1 + np.searchsorted(np.cumsum(examples.tokens.lengths[order]), MAX_TOKENS)])
        tokens, labels = examples.tokens.take(self._rows), examples.labels.take(self._rows)
        self._single_label, self._lengths = not examples.multi_label, np.maximum(tokens.lengths, 1)
        keys = keys_in(tokens, longest)
        self._keys, numbers = np.unique(keys[keys > 0], return_inverse=True)
        rows = np.broadcast_to(tokens.row_of_each, keys.shape)[keys > 0]
        self._holds = sparse.csr_array(
            (np.ones(len(rows), np.float32), (numbers, rows)), (len(self._keys), len(tokens))
        )
        weights = examples.row_weights[self._rows][labels.row_of_each]
        self._labels = sparse.csr_array((weights, labels.ids, labels.offsets), (len(labels), classes))

    def votes(self, counted: np.ndarray, earlier: Ngrams | None = None) -> Ngrams:
        """From the rows marked in `counted`. An `earlier` model's votes stand where they are stronger."""
        counted = counted[self._rows].astype(np.float32)
        rows_with = self._holds @ counted
        # A trigram seen once adds nothing on dev data, and would put a row's own words into the model.
        kept = np.flatnonzero(rows_with > (self._keys >> 2 * ID_BITS > 0))
        counts = (self._holds[kept] @ (sparse.diags_array(counted) @ self._labels)).tocoo()
        ngram, label = counts.coords
        if self._single_label:
            evidence = _naive_bayes(counts, rows_with[kept][ngram], counted.sum())
        else:
            evidence = _lift(counts.data, rows_with[kept][ngram], (counted @ self._labels)[label] / counted.sum())
        if self._single_label and counts.shape[1] <= MAX_VOTES + 1:
            table = sparse.coo_array((evidence, counts.coords), counts.shape).toarray()
            common = rows_with[kept] > 1
            table[common] += self._correction(kept[common], counted > 0, table[common])
            ngram, label = (table := table - table.min(axis=1, keepdims=True)).nonzero()
            evidence = table[ngram, label]
        votes = _strongest(self._keys[kept][ngram], label, evidence, rows_with[kept][ngram], counts.shape[1])
        return votes if earlier is None else _merged(votes, earlier, counts.shape[1])

    def _correction(self, ngrams: np.ndarray, counted: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """(n-grams, classes): a linear SVM's weights, on the scale of `evidence`.

        Naive Bayes counts n-grams that go together again and again, which misleads it most on long texts. An SVM on
        features scaled by their log-count ratios (Wang and Manning, 2012) does not.
        """
        holds, labels = self._holds[ngrams][:, counted], self._labels[counted]
        counts = (holds @ labels).toarray() + 1
        ratios = np.ptp(np.log(counts / counts.sum(axis=0)), axis=1) + 0.1
        texts = (sparse.diags_array(self._lengths[counted] ** -0.5) @ holds.T).tocsr()
        correction = np.zeros_like(evidence)
        if len(np.unique(labels.indices)) < 2 or not texts.nnz:
            return correction
        features = sparse.csr_array(texts @ sparse.diags_array(ratios))
        features.data /= np.sqrt(np.square(features.data).sum() / features.shape[0])
        features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
        with serial_blas():  # The primal solver draws no random numbers, which liblinear shares between threads.
            svm = LinearSVC(C=0.5, dual=False, tol=0.01, random_state=0).fit(features, labels.indices, labels.data)
        correction[:, svm.classes_[-len(svm.coef_) :]] = svm.coef_.T * ratios[:, None]
        ours, theirs = ((texts @ table).std(axis=1).mean() for table in (evidence, correction))
        return correction * (SVM_SHARE * ours / max(theirs, 1e-12))


def _naive_bayes(counts: sparse.coo_array, rows_with: np.ndarray, rows: float) -> np.ndarray:
    """For each count: the log-likelihood, up to a constant for its n-gram, times the n-gram's squared rarity.

    One pseudo-count is spread over the classes by their share of all counts.
    """
    label = counts.coords[1]
    share = np.bincount(label, counts.data, counts.shape[1]) / max(counts.data.sum(), 1e-9)
    return np.log1p(counts.data / share[label]) * (1 - np.log(rows_with) / np.log(rows + 1)) ** 2


def _lift(counts: np.ndarray, rows_with: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """With several labels a text: the log of how much likelier the n-gram makes the label, shrunk for low counts."""
    return np.maximum(0, np.log((counts / prior + 5) / (rows_with + 5))) * counts / (counts + 1)


def _strongest(keys: np.ndarray, labels: np.ndarray, evidence: np.ndarray, rank: np.ndarray, classes: int) -> Ngrams:
    """Each n-gram votes for its best classes, by how far they exceed the next. Arrays have an entry for each pair."""
    order = np.lexsort((-evidence, keys))
    keys, labels, evidence = keys[order], labels[order], evidence[order]
    starts = np.flatnonzero(np.diff(keys, prepend=0))
    lengths, most = np.diff(starts, append=len(keys)), min(MAX_VOTES, classes - 1)
    floor = np.where(lengths > most, evidence[starts + np.minimum(most, lengths - 1)], 0)
    evidence = np.maximum(evidence - np.repeat(floor, lengths), 0)
    scale = max(float(evidence.max(initial=0)), 1e-9) / 255
    votes = np.rint(evidence / scale).astype(np.uint8)
    ngram = np.repeat(np.arange(len(starts)), lengths)
    lengths = np.bincount(ngram[votes > 0], minlength=len(starts))
    by_rank = np.argsort(-rank[order][starts], kind="stable")
    kept = lengths > 0
    kept[by_rank] &= np.cumsum((kept * 9 + 3 * lengths)[by_rank]) <= MAX_BYTES
    cast = kept[ngram] & (votes > 0)
    return Ngrams(keys[starts[kept]], Ragged.from_lengths(labels[cast], lengths[kept]), votes[cast], scale)


def _merged(new: Ngrams, earlier: Ngrams, classes: int) -> Ngrams:
    keys = np.concatenate([part.keys[part.classes.row_of_each] for part in (new, earlier)])
    labels = np.concatenate([new.classes.ids, earlier.classes.ids])
    evidence = np.concatenate([part.votes * part.scale for part in (new, earlier)])
    order = np.lexsort((-evidence, labels, keys))
    first = order[(np.diff(keys[order], prepend=0) != 0) | (np.diff(labels[order], prepend=-1) != 0)]
    return _strongest(keys[first], labels[first], evidence[first], evidence[first], classes)


def rescaled(ngrams: Ngrams | None, factor: float) -> Ngrams | None:
    return ngrams and replace(ngrams, scale=ngrams.scale * factor)
