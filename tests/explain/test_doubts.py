import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from support import CUES, tickets

from textcnn.evaluation.baseline import baseline_scores
from textcnn.evaluation.cross_validation import cross_validate
from textcnn.evaluation.label_issues import suspects_among
from textcnn.settings import Settings
from textcnn.training.dataset import training_rows
from textcnn.training.loop import Job


def validated(texts, labels):
    rows = training_rows(texts, labels)
    return rows, cross_validate(rows, Settings(variant="rand", embedding_dim=32, num_filters=32), 3, Job(n_jobs=1))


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
    table = suspects_among(rows.texts, result, np.arange(len(rows))).to_pylist()
    assert {each["row"] for each in table[:4]} == {10, 200, 400, 601}
    assert all(each["text"] == texts[each["row"]] and each["label"] == labels[each["row"]] for each in table)
    copies = {each["row"]: (each["reason"], each["first_copy"]) for each in table if each["row"] >= 600}
    assert copies == {600: ("conflicting duplicate", 600), 601: ("disputed, conflicting duplicate", 600)}


def test_the_baseline_is_scikit_learns_pipeline_on_the_same_folds():
    texts, labels = tickets(150)
    labels[:60] = np.random.default_rng(0).permutation(labels[:60]).tolist()
    labels[0] = "only once"
    rows, result = validated(texts, labels)
    words = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    pipeline = make_pipeline(make_union(words, characters), LinearSVC(random_state=0))
    expected = cross_val_predict(pipeline, texts, labels, cv=PredefinedSplit(result.folds))
    scores = baseline_scores(rows, result, Job())
    assert scores["accuracy"] == pytest.approx(np.mean(expected == labels))
    assert scores["macro_f1"] == pytest.approx(f1_score(labels, expected, average="macro"))


def test_the_baseline_takes_several_labels_and_tells_a_real_difference():
    rows, result = validated(*tickets(multi_label=True))
    assert baseline_scores(rows, result, Job())["micro_f1"] > 0.95
    result.decisions.chosen[:] = False
    assert baseline_scores(rows, result, Job())["p_value"] < 1e-9
