import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from textcnn._utils.percent import percent, probability
from textcnn.evaluation import metrics, wording
from textcnn.evaluation.comparison import paired_scores, renumbered
from textcnn.evaluation.intervals import wilson_interval
from textcnn.evaluation.outcomes import Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.evaluation.thresholds import policy, policy_by_class, recommended, rows_needed
from textcnn.heads import Decisions
from textcnn.targets import Labels, as_targets


def outcomes(truth, best, confidence=0.5, chosen=None, answered=True):
    confidence, answered = np.full(len(best), confidence, np.float32), np.full(len(best), answered)
    return Outcomes.of(Decisions(np.array(best)[:, None], confidence[:, None], answered, chosen), as_targets(truth))


def rated(confidence, right):
    """Rows of class 1, and one of class 0 that is never answered."""
    return outcomes(
        [0, *np.ones(len(right), int)], [0, *right], [0, *confidence], answered=np.arange(len(right) + 1) > 0
    )


def assert_classes_are_scikit_learns(scores, truth, predicted):
    ours = [[each[name] for each in scores["classes"]] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(
        ours, reference.precision_recall_fscore_support(truth, predicted, average=None, zero_division=0)
    )


def test_single_label_scores_are_scikit_learns():
    truth, predicted = np.random.default_rng(0).integers([[5], [4]], size=(2, 200))
    scores = metrics.evaluate(outcomes(truth, predicted))
    assert scores["accuracy"] == reference.accuracy_score(truth, predicted)
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert_classes_are_scikit_learns(scores, truth, predicted)


def test_multi_label_scores_are_scikit_learns_with_a_class_that_the_model_lacks():
    truth, predicted = np.random.default_rng(0).random((2, 200, 4)) < 0.3
    predicted[:, 3] = False
    scores = metrics.evaluate(outcomes(truth, [0] * 200, chosen=predicted[:, :3]))
    assert scores["accuracy"] == reference.accuracy_score(truth, predicted)
    assert scores["precision_at_1"] == truth[:, 0].mean()
    for average in ("macro", "micro"):
        assert scores[f"{average}_f1"] == pytest.approx(reference.f1_score(truth, predicted, average=average))
    assert_classes_are_scikit_learns(scores, truth, predicted)


def test_one_prediction_of_a_class_without_rows_costs_one_row_of_macro_f1():
    found = outcomes([0, 1] * 50 + [2], [0, 1] * 49 + [0, 2, 2]).take(np.arange(100))
    scores = metrics.evaluate(found)
    assert scores["macro_f1"] == pytest.approx((1 + 98 / 99) / 2)
    assert wording.class_cells(scores["classes"][2], None) == ["0.0%", "–", "–", "0"]


def test_an_empty_text_is_not_predicted():
    scores = metrics.evaluate(outcomes([0, 0, 1], [0, 0, 0], 0.9, answered=[True, False, False]))
    assert (scores["accuracy"], scores["empty_texts"]) == (1 / 3, 2)
    assert [scores["classes"][0][name] for name in ("precision", "recall", "predicted")] == [1, 0.5, 1]
    assert scores["calibration_error"] == pytest.approx(0.1)


def test_calibration_error_on_a_worked_example():
    confidence, right = np.array([0.9, 0.9, 0.9, 0.5]), np.array([True, True, False, True])
    assert metrics.calibration_error(confidence, right) == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)


def test_intervals_agree_with_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    predicted = np.where(rng.random(300) < 0.3, rng.integers(3, size=300), truth)
    samples = rng.integers(300, size=(400, 300))
    draws = [reference.f1_score(truth[rows], predicted[rows], average="macro") for rows in samples]
    found = metrics.intervals(outcomes(truth, predicted))["macro_f1"]
    assert found == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.015)
    assert wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998.


def test_nothing_short_of_all_is_shown_as_all():
    assert list(map(percent, (0.9996, 0.999996, 1, 0.0004, 0, None))) == [
        "99.96%", "99.9996%", "100.0%", "0.04%", "0.0%", "–",
    ]  # fmt: skip
    assert probability(1.0) == ">99.9%"
    perfect = metrics.intervals(outcomes([0, 1] * 10_000, [0, 1] * 10_000))
    assert [wording.span(interval) for interval in perfect.values()] == ["99.98% to 100.0%"] * 2
    assert wording.span([0.93412, 0.93438]) == "93.41% to 93.44%"


def test_a_policy_on_a_worked_example():
    found = outcomes([0, 0, 0, 1, 1], [0, 1, 0, 1, 0], [0.9, 0.8, 0.7, 0.6, 0.95])
    assert [policy(found, 0.8)[name] for name in ("rows", "share", "precision")] == [3, 0.6, 1 / 3]
    assert [(row["share"], row["precision"]) for row in policy_by_class(found, 0.8)] == [(2 / 3, 0.5), (0.5, 0)]
    assert [policy(found, 1)[name] for name in ("share", "precision", "interval")] == [0, None, None]


@pytest.mark.parametrize("precision", [0.9, 0.95, 0.99])
def test_too_few_rows_promise_nothing(precision):
    for rows in (7, rows_needed(precision) - 1, rows_needed(precision)):
        level = recommended(rated([0.987] * rows, [1] * rows), precision)
        assert level["too_few_rows"] == (rows < round(5 / (1 - precision)))
        assert level["min_confidence"] == (None if level["too_few_rows"] else 0.987)


def test_a_threshold_as_printed_keeps_its_precision_on_the_same_rows():
    confidence = np.array([0.99996] * 900 + [0.99992] * 70 + [0.98] * 600, np.float32)
    for right in (confidence > 0.99995, confidence > 0.99):
        level = recommended(rated(confidence, right), 0.99)
        if level["rows"]:
            kept = confidence >= np.float32(wording.option(level).split()[1])
            assert right[kept].all() and kept.sum() == level["rows"]
    assert level["rows"] == 970


@pytest.mark.parametrize("rows", [600, 3000])
def test_a_threshold_holds_on_new_rows_nine_times_in_ten(rows):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.beta(4, 0.6, (2, rows))
        right = rng.random((2, rows)) < confidence
        if (level := recommended(rated(confidence[0], right[0]), 0.95))["rows"]:
            held.append(right[1][confidence[1] >= level["min_confidence"]].mean() >= 0.95)
    assert len(held) > 100 and np.mean(held) >= 0.9


def test_paired_tests_are_scipys():
    rng = np.random.default_rng(0)
    truth, ours, theirs = rng.random((3, 200)) < [[0.8], [0.9], [0.7]]
    found = paired_scores(outcomes(truth, ours.astype(int)), outcomes(truth, theirs.astype(int)))
    assert found["better"] == ((ours == truth) & (theirs != truth)).sum()
    assert found["p_value"] == pytest.approx(stats.binomtest(found["better"], found["better"] + found["worse"]).pvalue)
    truth, ours, theirs = rng.normal(0, [[1], [1], [1.3]], (3, 200))
    expected = stats.ttest_rel(abs(ours - truth), abs(theirs - truth)).pvalue
    assert paired_scores(Residuals(truth, ours), Residuals(truth, theirs))["p_value"] == pytest.approx(expected)
    for same in (Residuals(truth, ours), outcomes([0, 1], [0, 0])):
        assert paired_scores(same, same)["p_value"] == 1


def test_another_model_may_order_and_spell_its_classes_otherwise():
    targets = renumbered(as_targets(["b", "a", "c", "A"]), Labels(("B", "z", "a")))
    assert targets.labels.names == ("b", "z", "a", "A", "c") and targets.rows.ids.tolist() == [0, 2, 4, 3]


def test_regression_scores_are_scikit_learns_without_the_empty_texts():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=400).astype(float)
    predicted = truth + rng.normal(size=400)
    residuals = Residuals(np.append(truth, 9), np.append(predicted, np.nan))
    scores, intervals = metrics.evaluate(residuals), metrics.intervals(residuals)
    assert (scores["rows"], scores["empty_texts"]) == (401, 1)
    assert scores["mae"] == pytest.approx(reference.mean_absolute_error(truth, predicted))
    assert scores["rmse"] == pytest.approx(reference.root_mean_squared_error(truth, predicted))
    assert scores["spearman"] == pytest.approx(np.corrcoef(stats.rankdata(truth), stats.rankdata(predicted))[0, 1])
    draws = [residuals.take(rows).headlines() for rows in rng.integers(400, size=(300, 400))]
    for name, interval in intervals.items():
        assert interval == pytest.approx(np.quantile([draw[name] for draw in draws], [0.025, 0.975]), abs=0.02)
    assert Residuals(np.ones(5), np.arange(5.0)).headlines()["spearman"] is None
