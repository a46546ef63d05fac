"""Fitting the n-gram weights: log-count ratios, corrected by a logistic regression."""

from dataclasses import replace

import numpy as np

from textcnn.backends import Examples
from textcnn.ngrams.logistic_regression import regress
from textcnn.ngrams.naive_bayes import Counts
from textcnn.ngrams.table import ID_BITS, Ngrams, keys_in
from textcnn.ragged import Ragged

MAX_TOKENS = 1_600_000  # Larger data is counted on a sample of its rows.
REGRESSION_SHARE = 0.35  # How much its scores spread, over the training rows, as a multiple of naive Bayes's.
LONG_TEXT = 64  # tokens. Beyond this mean length a second regression joins in, on single tokens alone,
WORD_SHARES = 0.1, 0.4  # with this share for each doubling of the length, and at most.
WORD_SCALE = 3
MAX_WEIGHTS = 16  # classes for each n-gram,
MAX_CANDIDATES = 64  # out of those that its counts favour most
MAX_BYTES = 3_000_000  # in the model file; the commonest n-grams are kept


class NgramFitter:
    """Which n-grams each row holds, from which the weights for any subset of the rows follow quickly.

    Rows with the same entry in `sources` are copies or parts of one text. An n-gram needs two texts to get a weight,
    and rows beyond the end of `sources` do not count for that.
    """

    def __init__(
        self, examples: Examples, sources: np.ndarray, classes: int, longest: int, rng: np.random.Generator
    ) -> None:
        order = rng.permutation(len(examples))[:MAX_TOKENS].copy()
        self._rows = np.sort(order[: 1 + np.searchsorted(np.cumsum(examples.tokens.lengths[order]), MAX_TOKENS)])
        sample = examples.take(self._rows)
        keys = keys_in(sample.tokens, longest).T
        self._keys, numbers = np.unique(keys[keys > 0], return_inverse=True)
        ends = np.append(0, np.count_nonzero(keys, axis=1).cumsum())[sample.tokens.offsets]
        self._examples = replace(sample, tokens=Ragged(numbers.astype(np.int32), ends))  # Of n-grams, not tokens.
        self._values = np.maximum(sample.tokens.lengths, 1) ** -0.5
        doublings = np.log2(max(len(sample.tokens.ids) / len(sample) / LONG_TEXT, 1))
        self._word_share = min(WORD_SHARES[0] * doublings, WORD_SHARES[1])
        self._sources, self._classes, self._seed = sources, classes, rng.integers(2**32)

    def fit(self, counted: np.ndarray) -> Ngrams:
        """From the rows marked in `counted`."""
        chosen = np.flatnonzero(counted[self._rows])
        rows, values = self._examples.take(chosen), self._values[chosen]
        sources = self._sources[(numbers := self._rows[chosen])[numbers < len(self._sources)]]
        usable = rows.tokens.span(0, len(sources)).shared(sources, len(self._keys))
        counts = Counts(rows, usable, self._classes, np.random.default_rng(self._seed))
        ratios = counts.lift() if rows.multi_label else counts.naive_bayes(values)
        kept = _best_of_each(counts.ngram, ratios, MAX_CANDIDATES)
        counts.keep(kept)
        ratios, keys = ratios[kept], self._keys[counts.ngram]

        def regressed(scales: np.ndarray) -> np.ndarray:
            return regress(rows, values, counts.classes, scales, counts.log_priors, np.random.default_rng(self._seed))

        def plus(base: np.ndarray, share: float, more: np.ndarray) -> np.ndarray:
            ours, theirs = (counts.sums(each).std(axis=1).mean() for each in (base, more))
            return base + more * (share * ours / max(theirs, 1e-12))

        # Counts credit n-grams that go together again and again, which misleads most on long texts. A regression on
        # features scaled by what the counts say (after Wang and Manning, 2012) does not.
        learned = regressed(ratios)
        if len(learned) and not rows.multi_label:
            learned = plus(ratios, REGRESSION_SHARE, learned)
            # On long texts, rare n-grams tell the rows apart before that regression has learned the common words.
            if self._word_share > 0:
                scales = WORD_SCALE * np.sqrt(counts.idf() + 0.1) * (keys < 2**ID_BITS)
                learned = plus(learned, self._word_share, regressed(scales))
        return _strongest(keys, counts.label, learned, counts.rows_with[counts.ngram], self._classes, rows.multi_label)


def _best_of_each(groups: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """Which entries are above 0, and among the `most` best of their group. `groups` does not fall."""
    kept = scores > 0
    crowded = np.flatnonzero(np.bincount(groups)[groups] > most)
    crowded = crowded[np.lexsort((-scores[crowded], groups[crowded]))]
    kept[crowded[most:]] &= groups[crowded[most:]] != groups[crowded[:-most]]
    return kept


def _strongest(
    keys: np.ndarray, labels: np.ndarray, ratios: np.ndarray, rank: np.ndarray, classes: int, multi_label: bool
) -> Ngrams:
    """An n-gram's weights are how far its best classes exceed the next. Arrays have an entry for each pair."""
    order = np.lexsort((-ratios, keys))
    keys, labels, ratios = keys[order], labels[order], ratios[order]
    starts = np.flatnonzero(np.diff(keys, prepend=0))
    lengths, most = np.diff(starts, append=len(keys)), min(MAX_WEIGHTS, classes - (not multi_label))
    floor = np.where(lengths > most, ratios[starts + np.minimum(most, lengths - 1)], 0)
    floor = np.maximum(floor, 0) if multi_label else floor  # Only a softmax is blind to a shift of all classes.
    ratios = np.maximum(ratios - np.repeat(floor, lengths), 0)
    scale = max(float(ratios.max(initial=0)), 1e-9) / 255
    weights = np.rint(ratios / scale).astype(np.uint8)
    ngram = np.repeat(np.arange(len(starts)), lengths)
    lengths = np.bincount(ngram[weights > 0], minlength=len(starts))
    by_rank = np.argsort(-rank[order][starts], kind="stable")
    kept = lengths > 0
    kept[by_rank] &= np.cumsum((kept * 9 + 3 * lengths)[by_rank]) <= MAX_BYTES
    used = kept[ngram] & (weights > 0)
    return Ngrams(keys[starts[kept]], Ragged.from_lengths(labels[used], lengths[kept]), weights[used], scale)


def merged(new: Ngrams, factors: np.ndarray, earlier: Ngrams, multi_label: bool) -> Ngrams:
    """The larger of each two weights, once the new ones are multiplied by their class's entry in `factors`."""
    keys = np.concatenate([part.keys[part.classes.row_of_each] for part in (new, earlier)])
    labels = np.concatenate([new.classes.ids, earlier.classes.ids])
    ratios = np.concatenate([new.weights * new.scale * factors[new.classes.ids], earlier.weights * earlier.scale])
    order = np.lexsort((-ratios, labels, keys))
    first = order[(np.diff(keys[order], prepend=0) != 0) | (np.diff(labels[order], prepend=-1) != 0)]
    return _strongest(keys[first], labels[first], ratios[first], ratios[first], len(factors), multi_label)
