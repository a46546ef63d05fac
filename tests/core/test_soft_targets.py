"""Soft labels and scores."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_regressor
from sklearn.model_selection import cross_val_score
from support import CUES, SMALL, textcnn, tickets, write_csv

from textcnn import TextCNNClassifier, TextCNNError, TextCNNRegressor, load
from textcnn.heads import Sigmoid, Softmax
from textcnn.model.quantization import quantized
from textcnn.targets import Labels, Targets, as_scores

SHARES = {"billing": [0.7, 0.2, 0.1], "login": [0.0, 0.6, 0.4], "shipping": [0.25, 0.25, 0.5]}
RATINGS = {"billing": -10.0, "login": 2.5, "shipping": 30.0}
TEXTS, LABELS = tickets(200, seed=1)


def looked_up(table, labels):
    return np.array([table[label] for label in labels])


@pytest.fixture(scope="module")
def regressor():
    texts, labels = tickets(800)
    return TextCNNRegressor(**SMALL | {"num_filters": 64, "embedding_dim": 64}).fit(
        texts, looked_up(RATINGS, labels) + np.random.default_rng(0).normal(size=800)
    )


@pytest.mark.parametrize("frame", [None, pd.DataFrame, pl.DataFrame])
def test_soft_labels_are_learned_as_probabilities(frame):
    texts, labels = tickets(800)
    matrix = looked_up(SHARES, labels)
    y = frame(dict(zip("cab", matrix.T, strict=True))) if frame else matrix
    classifier = TextCNNClassifier(**SMALL).fit(texts, y)
    order = [classifier.classes_.tolist().index(name) for name in ("cab" if frame else range(3))]
    assert abs(classifier.predict_proba(TEXTS)[:, order] - looked_up(SHARES, LABELS)).mean() < 0.04
    assert classifier.predict(["my refund"]).tolist() == ["c" if frame else 0]
    assert classifier.score(texts, y) > 0.97


def test_probabilities_that_do_not_sum_to_one_are_multi_label():
    (texts, labels), shares = tickets(800), {"billing": [0.9, 0.8], "login": [0.1, 0.1], "shipping": [0.9, 0.1]}
    classifier = TextCNNClassifier(**SMALL).fit(texts, pd.DataFrame(looked_up(shares, labels), columns=["a", "b"]))
    assert abs(classifier.predict_proba(TEXTS) - looked_up(shares, LABELS)).mean() < 0.06
    assert classifier.predict(["my refund", "my password", "my parcel"]) == [["a", "b"], [], ["a"]]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.linspace(0, 1, 60), "Regressor|regression"),
        ([[0.2, 0.8], [0.6, 0.4]] * 30, "numpy.array"),
        (np.array([[2.0, 0.5]] * 60), "probabilities"),
        (np.array([[np.nan, 0.5]] * 60), "probabilities"),
    ],
)
def test_numbers_that_cannot_be_classes_are_refused(y, message):
    with pytest.raises(TextCNNError, match=message):
        TextCNNClassifier(**SMALL).fit(TEXTS[:60], y)


@pytest.mark.parametrize("head", [Softmax(noise=0.2), Sigmoid(gain=1.7, exponent=0.4)], ids=["softmax", "sigmoid"])
def test_a_heads_loss_is_the_cross_entropy_of_its_probabilities_with_that_gradient(head):
    rng = np.random.default_rng(0)
    logits, weights, truth = rng.normal(size=(6, 4)), rng.random(6), rng.dirichlet(np.ones(4), 6)
    labels = Labels(tuple(range(4)), "matrix" if head.multi_label else "single")
    targets = Targets.from_probabilities(labels, truth).distributions

    def cross_entropy(head, logits):
        p, t = head.probabilities(logits), targets.dense(4)
        return -weights @ (t * np.log(p) + head.multi_label * (1 - t) * np.log1p(-p)).sum(axis=1)

    loss, by_logit, by_number = head.loss(logits, targets, weights)
    assert loss == pytest.approx(cross_entropy(head, logits), rel=1e-5)
    step = 1e-2 * rng.normal(size=logits.shape)
    change = (cross_entropy(head, logits + step) - cross_entropy(head, logits - step)) / 2
    assert (by_logit * step).sum() == pytest.approx(change, rel=1e-2)
    for name, gradient in by_number.items():
        above, below = (type(head)(**vars(head) | {name: getattr(head, name) + h}) for h in (1e-2, -1e-2))
        assert gradient == pytest.approx((cross_entropy(above, logits) - cross_entropy(below, logits)) / 2e-2, rel=1e-2)


@pytest.mark.parametrize("draw", ["normal", "lognormal", "poisson"])
def test_a_score_is_the_expectation_of_its_target(draw):
    values = getattr(np.random.default_rng(0), draw)(size=500)
    targets = as_scores(values)
    expectation = targets.distributions.dense(len(targets.labels)) @ targets.labels.array
    np.testing.assert_allclose(expectation, values, atol=2e-3 * np.ptp(values))


def test_scores_are_learned_saved_and_quantized(regressor, tmp_path):
    predicted = regressor.predict(TEXTS)
    assert abs(predicted - looked_up(RATINGS, LABELS)).mean() < 1
    regressor.save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert (type(again), again.get_params()) == (TextCNNRegressor, regressor.get_params())
    assert np.array_equal(again.predict(TEXTS), predicted)
    np.testing.assert_allclose(quantized(again.model_).predict(TEXTS), predicted, atol=0.5)
    assert again.set_params(warm_start=True).fit(TEXTS, predicted).score(TEXTS, looked_up(RATINGS, LABELS)) > 0.98
    with pytest.raises(TextCNNError, match="cannot widen"):
        again.fit(TEXTS, 2 * predicted)


def test_the_regressor_is_one_to_scikit_learn(regressor):
    assert is_regressor(regressor)
    texts, labels = tickets(800)
    assert cross_val_score(clone(regressor), texts, looked_up(RATINGS, labels), cv=2).min() > 0.8


@pytest.mark.parametrize(
    ("y", "message"), [(["a", "b"], "one number"), ([1, None], "Score 1 is nan"), ([3, 3], "two different")]
)
def test_bad_scores_get_a_clear_error(y, message):
    with pytest.raises(TextCNNError, match=message):
        TextCNNRegressor(**SMALL).fit(["one", "two"], y)


def test_the_command_line_trains_and_predicts_scores(tmp_path):
    texts, labels = tickets()
    data = write_csv(tmp_path / "data.csv", texts, looked_up(RATINGS, labels))
    textcnn("train", data, "-o", tmp_path / "model", "--regression", "--variant", "rand", "--embedding-dim", 64)
    lines = textcnn("predict", tmp_path / "model", stdin="".join(f"my {cues[0]}\n" for cues in CUES.values())).stdout
    header, *rows = (line.split(",") for line in lines.splitlines())
    assert header == ["text", "prediction"]
    assert [float(row[1]) for row in rows] == pytest.approx(list(RATINGS.values()), abs=4)
