import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from textcnn.evaluation import metrics
from textcnn.heads import Decisions
from textcnn.targets import as_targets


def decisions(best, confidence, chosen=None):
    return Decisions(np.array(best)[:, None], np.array(confidence)[:, None], np.ones(len(best), bool), chosen)


def assert_classes_are_scikit_learns(scores, truth, predicted):
    ours = [[each[name] for each in scores["classes"]] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(ours, precision_recall_fscore_support(truth, predicted, zero_division=0))


def test_single_label_scores_are_scikit_learns():
    truth, predicted = np.random.default_rng(0).integers([[5], [4]], size=(2, 200))
    scores = metrics.evaluate(decisions(predicted, np.full(200, 0.5)), as_targets(truth))
    assert scores["accuracy"] == accuracy_score(truth, predicted)
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert_classes_are_scikit_learns(scores, truth, predicted)


def test_multi_label_scores_are_scikit_learns_with_a_class_that_the_model_lacks():
    truth, predicted = np.random.default_rng(0).random((2, 200, 4)) < 0.3
    predicted[:, 3] = False
    scores = metrics.evaluate(decisions([0] * 200, np.full(200, 0.5), predicted[:, :3]), as_targets(truth))
    assert scores["accuracy"] == accuracy_score(truth, predicted)
    assert scores["precision_at_1"] == truth[:, 0].mean()
    for average in ("macro", "micro"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(truth, predicted, average=average))
    assert_classes_are_scikit_learns(scores, truth, predicted)


def test_calibration_error_on_a_worked_example():
    confidence, right = np.array([0.9, 0.9, 0.9, 0.5]), np.array([True, True, False, True])
    assert metrics.calibration_error(confidence, right) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)


def test_a_threshold_never_splits_rows_of_equal_confidence():
    confidence, right = np.array([0.9, 0.8, 0.8, 0.4]), np.array([True, True, False, True])
    assert metrics.handled_at(0.9, confidence, right) == {"precision": 0.9, "share": 0.25, "min_confidence": 0.9}
    assert metrics.handled_at(0.75, confidence, right)["share"] == 1
    assert metrics.handled_at(0.9, confidence, ~right)["share"] == 0
