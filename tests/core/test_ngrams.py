from collections import Counter

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.naive_bayes import MultinomialNB

from textcnn.backends import Examples
from textcnn.ngrams import fitting, naive_bayes
from textcnn.ngrams import logistic_regression as regression
from textcnn.ngrams.lookup import NgramScorer
from textcnn.ngrams.table import ID_BITS, keys_in
from textcnn.ragged import Ragged


def fitter(examples, *others):
    return fitting.NgramFitter(examples, np.arange(len(examples)), *others)


def counted(rng, classes, longest):
    tokens = Ragged.from_lists([rng.integers(12, size=rng.integers(9)) for _ in range(300)])
    labels = rng.integers(classes, size=300)
    examples = Examples(tokens, Ragged.from_lists(labels[:, None]), np.ones(300, np.float32))
    return tokens, labels, fitter(examples, classes, longest, rng).fit(np.ones(300, bool))


def test_the_lookup_kernel_sums_what_a_dictionary_would():
    tokens, _, ngrams = counted(np.random.default_rng(0), 20, 3)
    table = {key: Counter() for key in ngrams.keys.tolist()}
    for number, label, weight in zip(ngrams.classes.row_of_each, ngrams.classes.ids, ngrams.weights, strict=True):
        table[ngrams.keys[number]][label] = int(weight)
    expected, keys = np.zeros((300, 20)), []
    for row, ids in enumerate(tokens.tolist()):
        for gram in {tuple(ids[start : start + size]) for size in (1, 2, 3) for start in range(len(ids) - size + 1)}:
            keys.append(sum((token + 1) << ID_BITS * place for place, token in enumerate(reversed(gram))))
            for label, weight in table.get(keys[-1], {}).items():
                expected[row, label] += weight * ngrams.scale / len(ids) ** 0.5
    np.testing.assert_allclose(
        NgramScorer(ngrams, 20).add_to(np.zeros((300, 20), np.float32), tokens), expected, atol=1e-4
    )
    assert sorted(keys) == sorted(key for key in keys_in(tokens).ravel() if key)
    assert 3 < ngrams.classes.lengths.max() <= fitting.MAX_WEIGHTS


def test_scores_do_not_depend_on_the_batch_or_on_tokens_that_have_no_weight():
    tokens, _, ngrams = counted(np.random.default_rng(1), 5, 3)
    scorer, rows = NgramScorer(ngrams, 5), [*tokens.tolist()[:40], tokens.ids.tolist(), [3, 12, 999_999, 3], []]
    alone = [scorer.add_to(np.zeros((1, 5), np.float32), Ragged.from_lists([row]))[0] for row in rows]
    assert np.array_equal(scorer.add_to(np.zeros((len(rows), 5), np.float32), Ragged.from_lists(rows)), alone)
    np.testing.assert_allclose(2 * alone[-2], scorer.add_to(np.zeros((1, 5), np.float32), Ragged.from_lists([[3]]))[0])


def test_scores_are_naive_bayes_log_odds_weighted_by_idf(monkeypatch):
    monkeypatch.setattr(fitting, "REGRESSION_SHARE", 0)
    monkeypatch.setattr(naive_bayes, "class_factors", no_factors)
    tokens, labels, ngrams = counted(np.random.default_rng(1), 2, 1)
    holds = tokens.indicators(12)
    odds = np.diff(MultinomialNB(alpha=0.5).fit(holds, labels).feature_log_prob_, axis=0)[0]
    scores = NgramScorer(ngrams, 2).add_to(np.zeros((12, 2), np.float32), Ragged.from_lists(np.arange(12)[:, None]))
    np.testing.assert_allclose(
        np.diff(scores)[:, 0] / (1 - np.log(holds.sum(axis=0)) / np.log(301)) ** 2, odds, atol=0.01
    )


def test_the_regression_discounts_words_that_always_come_together(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    alone, bunch = (2 * rng.integers(20, size=4000) + (labels ^ (rng.random(4000) < 0.2)) for _ in range(2))
    tokens = Ragged.from_lists(np.c_[alone, 40 + 6 * bunch[:, None] + np.arange(6)])
    examples = Examples(tokens, Ragged.from_lists(labels[:, None]), np.ones(4000, np.float32))

    def worth_of_a_word_in_a_bunch():
        ngrams = fitter(examples, 2, 1, rng).fit(np.ones(4000, bool))
        scores = NgramScorer(ngrams, 2).add_to(
            np.zeros((280, 2), np.float32), Ragged.from_lists(np.arange(280)[:, None])
        )
        return np.ptp(scores[40:], axis=1).mean() / np.ptp(scores[:40], axis=1).mean()

    assert worth_of_a_word_in_a_bunch() < 0.7
    monkeypatch.setattr(fitting, "REGRESSION_SHARE", 0)
    assert worth_of_a_word_in_a_bunch() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_regression_is_adagrad_on_a_masked_matrix(multi_label):
    rng = np.random.default_rng(0)
    holds, scales = rng.random((30, 8)) < 0.4, rng.random((8, 5)) * (rng.random((8, 5)) < 0.6)
    truth = rng.random((30, 5)) < 0.3 if multi_label else np.eye(5)[rng.integers(5, size=30)]
    values, row_weights, start = rng.random(30), rng.random(30).astype(np.float32), rng.normal(size=5)
    ngrams, labels, classes = (Ragged.from_lists(list(map(np.flatnonzero, rows))) for rows in (holds, truth, scales))
    rows = Examples(ngrams, labels, row_weights, multi_label)
    learned = regression.regress(rows, values, classes, scales[scales > 0], start, np.random.default_rng(1))

    weights, squares, bias, rng = np.zeros((8, 5)), np.ones((8, 5)), start.copy(), np.random.default_rng(1)
    for row in np.concatenate([rng.permutation(30) for _ in range(regression.EPOCHS)]):
        features = holds[row, :, None] * values[row] * scales
        errors = (
            (expit if multi_label else softmax)((features * weights).sum(axis=0) + bias) - truth[row]
        ) * row_weights[row]
        squares += (features * errors) ** 2
        weights -= features * errors / np.sqrt(squares)
        bias -= regression.BIAS_RATE * errors
    np.testing.assert_allclose(learned, (weights * scales)[scales > 0], atol=1e-5)


def test_an_ngram_of_very_many_classes_has_weights_for_those_that_it_favours_most():
    sizes = np.random.default_rng(0).permutation(200) + 1
    labels = np.arange(200).repeat(201)
    tokens = Ragged.from_lists([[int(row < size)] for size in sizes for row in range(201)])
    examples = Examples(tokens, Ragged.from_lists(labels[:, None]), np.ones(len(labels), np.float32))
    ngrams = fitter(examples, 200, 1, np.random.default_rng(0)).fit(np.ones(len(labels), bool))
    never, always = ngrams.classes.tolist()
    assert sizes[never].max() < 40 and sizes[always].min() > 160 and len(never) > 10


@pytest.mark.parametrize("multi_label", [False, True])
def test_no_rows_give_no_scores(multi_label):
    examples = Examples(Ragged.from_lists([[1], [2]]), Ragged.from_lists([[0], [1]]), np.ones(2, "f"), multi_label)
    assert not len(fitter(examples, 2, 3, np.random.default_rng(0)).fit(np.zeros(2, bool)).keys)


def test_the_scores_keep_to_their_size(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_BYTES", 1000)
    ngrams = counted(np.random.default_rng(0), 5, 3)[2]
    assert 900 < 9 * len(ngrams.keys) + 3 * len(ngrams.weights) <= 1000


def no_factors(scores, labels, weights, log_priors):
    return np.ones(len(log_priors))


def labelled(tokens, labels):
    return Examples(Ragged.from_lists(tokens), Ragged.from_lists(labels[:, None]), np.ones(len(labels), np.float32))


def held_out_scores(tokens, labels, rows):
    """For the texts after the first `rows`, from those."""
    counts = fitter(labelled(tokens[:rows], labels[:rows]), labels.max() + 1, 3, np.random.default_rng(0))
    scorer, rest = NgramScorer(counts.fit(np.ones(rows, bool)), labels.max() + 1), Ragged.from_lists(tokens[rows:])
    return scorer.add_to(np.zeros((len(rest), labels.max() + 1), np.float32), rest)


def test_class_factors_undo_planted_ones():
    rng = np.random.default_rng(0)
    labels, planted = rng.integers(4, size=2000), np.array([1.0, 1.1, 0.9, 1.2])
    scores = (20 + rng.normal(size=(2000, 4)) + 2 * np.eye(4)[labels]) * planted
    undone = planted * naive_bayes.class_factors(scores, np.eye(4)[labels], np.ones(2000), np.log(np.full(4, 0.25)))
    np.testing.assert_allclose(undone / undone.mean(), 1, atol=0.01)


def test_class_factors_are_fitted_on_scores_that_leave_each_row_out(monkeypatch):
    rng, given = np.random.default_rng(0), []
    monkeypatch.setattr(naive_bayes, "class_factors", lambda *parts: given.append(parts[0]) or no_factors(*parts))
    holds, labels, values = rng.random((40, 60)) < 0.06, rng.integers(3, size=40), rng.random(40)
    naive_bayes.Counts(labelled(list(map(np.flatnonzero, holds)), labels), np.ones(60, bool), 3, rng).naive_bayes(
        values
    )
    counts = holds.T @ np.eye(3)[labels]
    shares = counts.sum(axis=0) / counts.sum()
    for row in range(40):
        rest = (counts - np.outer(holds[row], np.eye(3)[labels[row]]))[holds[row]]
        idf = (rest.sum(axis=1) >= 2) * (1 - np.log(np.maximum(rest.sum(axis=1), 1)) / np.log(41))
        np.testing.assert_allclose(given[0][row], values[row] * idf**2 @ np.log1p(rest / shares), atol=1e-4)


def test_the_largest_class_does_not_win_every_long_text(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 800, p=[0.7, 0.1, 0.1, 0.1])
    tokens = [np.append(rng.zipf(1.3, 500) % 5000, 5000 + 30 * label + rng.integers(30, size=4)) for label in labels]

    def recall_of_the_small_classes():
        return (held_out_scores(tokens, labels, 400).argmax(axis=1) == labels[400:])[labels[400:] > 0].mean()

    assert recall_of_the_small_classes() > 0.65
    monkeypatch.setattr(naive_bayes, "class_factors", no_factors)
    assert recall_of_the_small_classes() < 0.3


def test_common_words_count_for_more_in_long_texts(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1000)
    cues = [np.flatnonzero(rng.random(40) < np.where(np.arange(40) % 2 == label, 0.65, 0.35)) for label in labels]
    tokens = [rng.permutation(np.append(40 + rng.zipf(1.2, 600) % 20_000, own)) for own in cues]

    def accuracy():
        return np.mean(held_out_scores(tokens, labels, 400).argmax(axis=1) == labels[400:])

    assert accuracy() > 0.8
    monkeypatch.setattr(fitting, "LONG_TEXT", 10_000)
    assert accuracy() < 0.7
