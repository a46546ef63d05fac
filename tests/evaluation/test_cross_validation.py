from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from support import CUES, tickets

from textcnn.errors import TextCNNError
from textcnn.evaluation.baseline import baseline_scores
from textcnn.evaluation.cross_validation import cross_validate
from textcnn.evaluation.folds import folds_of
from textcnn.evaluation.label_issues import suspects_among
from textcnn.evaluation.times import times_of
from textcnn.settings import Settings
from textcnn.training.dataset import training_rows
from textcnn.training.loop import Job

SMALL = Settings(variant="rand", embedding_dim=32, num_filters=32)


def validated(texts, labels, regression=False, **how):
    rows = training_rows(texts, labels, regression=regression)
    return rows, cross_validate(rows, SMALL, folds_of(rows, 3, 0, **how), Job(n_jobs=1))


def predicted_by(estimator, texts, labels, folds):
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    splits = [tuple(map(np.flatnonzero, split)) for split in folds]
    return cross_val_predict(make_pipeline(make_union(words, characters), estimator), texts, labels, cv=splits)


def test_templates_with_arbitrary_labels_cannot_be_learned():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(60)]
    templates = [" ".join(rng.choice(words, 7)) for _ in range(40)]
    texts = [f"{each}, says {name} of order {rng.integers(9999)}" for each in templates for name in ("Al", "Bo") * 4]
    labels = np.repeat(np.arange(40) % 2, 8)
    assert validated(texts, labels)[1].scores()["accuracy"] < 0.7
    assert validated(texts, labels, near_copies=False)[1].scores()["accuracy"] > 0.95


def test_too_few_templates_fall_back_on_exact_copies(caplog):
    rows = training_rows(
        [f"where is my {what} number {n}" for what in ("parcel", "refund") for n in range(9)], [0, 1] * 9
    )
    assert np.bincount(folds_of(rows, 3, 0).fold_of).tolist() == [6, 6, 6] and "2 templates" in caplog.text
    with pytest.raises(TextCNNError, match="19 folds of 18 distinct"):
        folds_of(rows, 19, 0)


def test_no_model_sees_the_group_or_a_copy_of_a_row_that_it_scores():
    texts, labels = tickets()
    texts[::3] = [f"please see my order number {n}" for n in range(80)]  # Every customer sends it.
    groups = np.arange(240) % 20
    rows = replace(training_rows(texts, labels), groups=groups)
    splits = list(folds_of(rows, 4, 0))
    assert (sum(test for _, test in splits) == 1).all()
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test]) and not train[::3].any() and train.sum() > 100
    with pytest.raises(TextCNNError, match="21 folds of 20 groups"):
        folds_of(rows, 21, 0)


@pytest.mark.parametrize("sizes", [[24] * 10, [200, 10, 10, 10, 10], [1, 1, 1, 1, 236]])
def test_folds_in_time_learn_only_from_the_past(sizes):
    times = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = training_rows(*tickets())
    splits = list(folds_of(rows, 4, 0, times))
    assert all(times[train].max() < times[test].min() for train, test in splits)
    assert (sum(test for _, test in splits) == (times >= len(sizes) // 5)).all()
    with pytest.raises(TextCNNError, match=f"--folds {len(sizes) - 1}"):
        folds_of(rows, len(sizes), 0, times)


@pytest.mark.parametrize(
    "cells",
    [
        ["9", "10", "10.5"],
        [date(2023, 12, 31), date(2024, 1, 2), date(2024, 2, 1)],
        ["2024-01-02T08:00+09:00", "2024-01-02T00:00Z", "2024-01-02 00:30"],
        ["31/12/2023", "02/01/2024", "01/02/2024 09:00"],
        ["12/31/23", "1/2/24 11:00 AM", "1/2/24 1:00 PM"],
        ["1/1/2024", "2/2/2024", "3/3/2024"],
        ["2024. 1. 2. 오전 11:00", "2024. 1. 2. 오후 1:00", "2024년 10월 1일"],
        ["Dec 31, 2023", "2 Jan 2024", "February 2024"],
        ["2023-12", "2024-02", "2024/10/1"],
    ],
)
def test_times_sort_as_people_mean_them(cells):
    assert (np.diff(times_of(pa.array(cells), "when", np.arange(3))) > 0).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "day or the month"),
        (["13/01/2024", "01/13/2024"], "day or the month"),
        (["2024-01-02", ""], "Row 8 has ''"),
        (["2024-01-02", "soon"], "Row 8 has 'soon'"),
        (["Dec 31", "Jan 2"], "with a year"),
    ],
)
def test_doubtful_times_are_refused(cells, message):
    with pytest.raises(TextCNNError, match=message):
        times_of(pa.array(cells), "when", np.array([7, 8]))


@pytest.mark.parametrize("multi_label", [False, True])
def test_wrong_labels_come_first_and_conflicting_copies_are_listed(multi_label):
    texts, labels = tickets(600, multi_label=multi_label)
    for row in (10, 200, 400):
        other = next(label for label in CUES if label not in labels[row])
        labels[row] = [other] if multi_label else other
    texts += ["my parcel", " My Parcel", "refund it", "refund it", "", ""]
    extra = ["shipping", "login", "billing", "billing", "login", "billing"]
    labels += [[label] for label in extra] if multi_label else extra
    rows, result = validated(texts, labels)
    table = suspects_among(rows, result, np.arange(len(rows))).to_pylist()
    assert {each["row"] for each in table[:4]} == {10, 200, 400, 601}
    assert all(each["text"] == texts[each["row"]] and each["label"] == labels[each["row"]] for each in table)
    copies = {each["row"]: (each["reason"], each["first_copy"]) for each in table if each["row"] >= 600}
    assert copies == {600: ("conflicting duplicate", 600), 601: ("disputed, conflicting duplicate", 600)}
    assert result.scores()["empty_texts"] == 2


def test_the_baseline_is_scikit_learns_pipeline_on_the_same_folds():
    texts, labels = tickets(150)
    labels[:60] = np.random.default_rng(0).permutation(labels[:60]).tolist()
    labels[0] = "only once"
    rows, result = validated(texts, labels)
    expected = predicted_by(LinearSVC(random_state=0), texts, labels, result.folds)
    scores = baseline_scores(rows, result, Job())
    assert scores["accuracy"] == pytest.approx(np.mean(expected == labels))
    assert scores["macro_f1"] == pytest.approx(f1_score(labels, expected, average="macro"))


def test_the_baseline_takes_multi_label_data_and_tells_a_real_difference():
    rows, result = validated(*tickets(multi_label=True))
    assert baseline_scores(rows, result, Job())["micro_f1"] > 0.95
    assert baseline_scores(rows, replace(result, outcomes=result.outcomes.above(2)), Job())["p_value"] < 1e-9


def test_scores_get_ridge_as_a_baseline_and_their_largest_errors_as_suspects():
    texts, labels = tickets(300)
    values = np.array([list(CUES).index(label) for label in labels], float)
    wrong = labels.index("billing")
    values[wrong] = 2
    rows, result = validated(texts, values, regression=True)
    assert result.scores()["spearman"] > 0.8 and len(result.scores()["fold_maes"]) == 3
    first = suspects_among(rows, result, np.arange(300)).to_pylist()[0]
    assert (first["row"], first["label"]) == (wrong, 2) and first["error"] == 2 - first["prediction"]
    expected = abs(predicted_by(Ridge(), texts, values, result.folds) - values).mean()
    assert baseline_scores(rows, result, Job())["mae"] == pytest.approx(expected, rel=1e-3)
