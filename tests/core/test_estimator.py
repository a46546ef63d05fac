import hashlib
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from core.dense import arrays_of
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from support import CUES, FILLER, ROOT, SMALL, fitted, textcnn, tickets, with_positive_biases

from textcnn import TextCNNClassifier, TextCNNError, load
from textcnn.settings import PADDINGS

TEXTS, LABELS = tickets(60, seed=1)


def digest(classifier):
    arrays = [*arrays_of(classifier.model_.weights), classifier.predict_proba(TEXTS)]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def test_its_methods_agree(classifier):
    probabilities, logits = classifier.predict_proba(TEXTS), classifier.decision_function(TEXTS)
    assert classifier.predict(TEXTS).tolist() == classifier.classes_[probabilities.argmax(axis=1)].tolist() == LABELS
    np.testing.assert_allclose(probabilities, np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), atol=1e-6)
    assert classifier.transform(TEXTS).shape == (60, 36)
    assert classifier.score(TEXTS[:4], [*LABELS[:3], "never seen"], sample_weight=[1, 1, 1, 7]) == pytest.approx(0.3)


def test_no_texts_give_no_rows(classifier):
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 3)
    assert classifier.transform([]).shape == (0, 36)


@pytest.mark.parametrize(
    "names",
    [("007", "NA", "Billing / VAT"), (7, -1, 2**70), (3, 1, 2), (0.5, 1.0, 2.0), ("a", "A", "a "), (1, "1", "x")],
)
def test_labels_come_back_as_they_went_in(names, tmp_path):
    texts, labels = tickets()
    rename = dict(zip(CUES, names, strict=True))
    classifier = TextCNNClassifier(**SMALL).fit(texts, [rename[label] for label in labels])
    classifier.save(tmp_path / "model")
    for each in (classifier, load(tmp_path / "model")):
        assert repr(each.predict(TEXTS).tolist()) == repr([rename[label] for label in LABELS])


@pytest.mark.parametrize("holder", [np.array, pl.Series, lambda column: pd.Series(column, index=range(240, 0, -1))])
def test_any_kind_of_column_trains_the_same_model(classifier, holder):
    assert digest(TextCNNClassifier(**SMALL).fit(*map(holder, tickets()))) == digest(classifier)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_text_scores_the_same_alone_beside_a_long_one_and_after_saving(padding, tmp_path):
    classifier = fitted(padding=padding, epochs=3)
    long = " ".join(np.random.default_rng(0).choice(FILLER, 500))
    for model in (classifier.model_, with_positive_biases(classifier.model_)):
        classifier.model_ = model
        classifier.save(tmp_path / "model")
        for text in ("", "refund", "zzz", TEXTS[0]):
            alone = classifier.decision_function([text])[0]
            assert np.array_equal(classifier.decision_function([long, text, long])[1], alone)
            assert np.array_equal(load(tmp_path / "model").decision_function([text])[0], alone)


def test_a_cue_at_token_1000_counts_unless_texts_are_cut(classifier, caplog):
    texts = ["the " * 999 + cues[0] for cues in CUES.values()]
    assert classifier.predict(texts).tolist() == list(CUES)
    assert not caplog.text
    assert len(set(fitted(max_length=50, epochs=2).predict([*texts, "the " * 50]))) == 1
    assert "first 50 tokens (max_length): 3" in caplog.text


def test_the_same_seed_gives_the_same_weights_on_two_threads_and_in_a_new_process(classifier):
    script = "from core.test_estimator import *; print(digest(fitted()))"
    elsewhere = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True, text=True)
    assert digest(fitted(n_jobs=1)) == digest(fitted(n_jobs=2)) == digest(classifier) == elsewhere.stdout.strip()
    assert digest(fitted(random_state=1)) != digest(classifier)


def test_numpys_global_state_is_left_alone():
    before = pickle.dumps(np.random.get_state())
    fitted(random_state=None, epochs=1)
    assert pickle.dumps(np.random.get_state()) == before


def test_it_works_in_pipelines_searches_clones_and_pickles(classifier):
    texts, labels = tickets()
    assert make_pipeline(clone(classifier), LogisticRegression()).fit(texts, labels).score(TEXTS, LABELS) == 1
    grid = {"textcnnclassifier__learning_rate": [1e-7, 3e-3], "textcnnclassifier__ngrams": [0]}
    search = GridSearchCV(make_pipeline(clone(classifier)), grid, cv=2, n_jobs=2, scoring="neg_log_loss").fit(
        texts, labels
    )
    assert search.best_params_["textcnnclassifier__learning_rate"] == 3e-3
    assert digest(pickle.loads(pickle.dumps(classifier))) == digest(classifier)
    with pytest.raises(NotFittedError):
        clone(classifier).predict(TEXTS)


def test_with_two_classes_the_decision_function_is_log_odds_as_scorers_expect():
    texts, labels = tickets()
    labels, classifier = np.array(labels) == "login", TextCNNClassifier(**SMALL)
    assert cross_val_score(classifier, texts, labels, cv=2, scoring="roc_auc").min() > 0.99
    odds = classifier.fit(texts, labels).decision_function(TEXTS)
    np.testing.assert_allclose(1 / (1 + np.exp(-odds)), classifier.predict_proba(TEXTS)[:, 1], atol=1e-6)


def test_threads_train_and_predict_at_once(classifier, model_path):
    cold, many = load(model_path), tickets(9000, seed=2)[0]
    with ThreadPoolExecutor(6) as pool:
        models = [pool.submit(fitted) for _ in range(2)]
        parts = list(pool.map(lambda start: cold.predict_proba(many[start:]), range(6)))
    assert all(np.array_equal(part, classifier.predict_proba(many)[start:]) for start, part in enumerate(parts))
    assert {digest(model.result()) for model in models} == {digest(classifier)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="forking is Linux's way")
def test_a_process_that_has_predicted_can_fork(classifier):
    texts, labels = tickets(9000, seed=2)
    classifier.predict(texts)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(100 * classifier.score(texts, labels)))
    )
    child.start()
    child.join(60)
    assert child.exitcode == int(100 * classifier.score(texts, labels)) > 95


def test_doubtful_and_empty_texts_are_left_unlabelled(classifier):
    assert classifier.predict(["my refund", "", "please help"], min_confidence=0.9).tolist() == ["billing", None, None]
    assert classifier.predict_proba(["", " ", None]).max() < 0.35


def test_lists_of_labels_come_back_with_none_to_many(multi_label_classifier, tmp_path):
    multi_label_classifier.save(tmp_path / "model")
    texts = ["please help me today", "my refund please", "the parcel is about my password", ""]
    assert load(tmp_path / "model").predict(texts) == [[], ["billing"], ["login", "shipping"], []]


@pytest.mark.parametrize("holder", [np.array, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_an_indicator_matrix_comes_back_as_one(holder):
    texts, labels = tickets(multi_label=True)
    matrix = MultiLabelBinarizer().fit_transform(labels)
    classifier = TextCNNClassifier(**SMALL).fit(texts, holder(matrix))
    assert classifier.score(texts, matrix) == accuracy_score(matrix, classifier.predict(texts)) > 0.9


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("ab", ["x", "y"], "one string"),
        (["a", "b"], "xy", "one label for each"),
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        (np.eye(2), ["x", "y"], "not their features"),
        (sparse.csr_array(np.eye(2)), ["x", "y"], "not their features"),
        (pd.DataFrame({"a": [1, 2], "b": [0.5, 3]}), ["x", "y"], "None of the columns"),
        ([], [], "no rows"),
        (["a", "b"], ["x", "x"], "two classes"),
        (["a", "b"], ["x", None], "no label"),
        (["a", "b"], [1.0, float("nan")], "no label"),
        (["a", "b"], ["x", ["y"]], "mixture"),
        (["", None], ["x", "y"], "Every text is empty"),
        (["a"] * 10_001, range(10_001), "limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows_get_a_clear_error(texts, labels, message):
    with pytest.raises(TextCNNError, match=message):
        TextCNNClassifier(**SMALL).fit(texts, labels)


@pytest.mark.parametrize(
    "wrong",
    [
        {"preset": "big"}, {"variant": "dynamic"}, {"filter_widths": [0]}, {"filter_widths": "3"}, {"dropout": 1},
        {"epochs": 1.5}, {"learning_rate": -1}, {"n_jobs": 0}, {"device": "abacus"}, {"class_weight": "equal"},
        {"class_weight": {"biling": 2}}, {"random_state": -1}, {"vectors": "glove.txt"}, {"ngrams": 4},
    ],
    ids=str,
)  # fmt: skip
def test_a_bad_parameter_is_named(wrong):
    with pytest.raises(TextCNNError, match=next(iter(wrong))):
        fitted(**wrong)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_several_text_columns_are_joined_as_the_command_line_joins_them(frame, tmp_path):
    texts, labels = tickets()
    columns = {"subject": [text.split()[0] if n % 5 else None for n, text in enumerate(texts)], "body": texts}
    pd.DataFrame(columns | {"label": labels}).to_csv(tmp_path / "data.csv", index=False)
    options = "--variant rand --embedding-dim 16 --num-filters 12 --text subject --text body"
    textcnn("train", tmp_path / "data.csv", "-o", tmp_path / "model", *options.split())
    ours = TextCNNClassifier(**SMALL).fit(frame(columns), labels)
    shuffled = frame({"id": range(240), "Body": texts, "subject": columns["subject"]})
    assert np.array_equal(ours.predict_proba(shuffled), load(tmp_path / "model").predict_proba(frame(columns)))
    with pytest.raises(TextCNNError, match="trained on the columns 'subject'"):
        ours.predict(frame({"title": texts, "body": texts}))
    with pytest.raises(TextCNNError, match="'label' of the texts holds the labels"):
        ours.fit(frame(columns | {"label": labels}), labels)


def test_verbose_shows_progress_and_nothing_is_printed_without_it(capsys):
    fitted(epochs=1)
    assert capsys.readouterr() == ("", "")
    fitted(epochs=1, verbose=True)
    assert "Training: " in capsys.readouterr().err


def test_every_parameter_is_documented():
    assert not [name for name in TextCNNClassifier().get_params() if f"\n{name} : " not in TextCNNClassifier.__doc__]
