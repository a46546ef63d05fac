import numpy as np
import pytest
from support import CUES, FILLER, SMALL, fitted, tickets

from textcnn import TextCNNClassifier, TextCNNError, load
from textcnn.training import warm_start
from textcnn.training.dataset import training_rows
from textcnn.training.loop import Job

TEST = tickets(600, seed=1)


def test_warm_start_keeps_what_was_learned_and_adds_classes_and_words(model_path):
    texts, labels = tickets(12, seed=3)
    texts, labels = texts + [f"{word} cracked screen" for word in FILLER], labels + ["damage"] * len(FILLER)
    warm = load(model_path).set_params(warm_start=True).fit(texts, labels)
    assert warm.classes_.tolist() == [*CUES, "damage"]
    assert warm.predict(["my screen is cracked"]).tolist() == ["damage"]
    assert warm.score(*TEST) > max(0.9, TextCNNClassifier(**SMALL).fit(texts, labels).score(*TEST) + 0.1)
    with pytest.raises(TextCNNError, match="num_filters"):
        warm.set_params(num_filters=5).fit(texts, labels)


def test_warm_start_begins_exactly_where_training_ended():
    classifier = fitted(ngrams=0)
    before = classifier.predict_proba(TEST[0])
    classifier.set_params(warm_start=True, learning_rate=1e-12, epochs=1, dev_fraction=0).fit(*tickets())
    np.testing.assert_allclose(classifier.predict_proba(TEST[0]), before, atol=1e-3)


def test_a_saved_multi_label_model_begins_where_it_ended_and_keeps_its_thresholds(tmp_path):
    fitted(multi_label=True, ngrams=0).save(tmp_path / "model")
    classifier = load(tmp_path / "model")
    old, before = classifier.model_, classifier.predict_proba(TEST[0])
    assert abs(old.record.shift) > 0.05
    classifier.set_params(warm_start=True, learning_rate=1e-12, epochs=1).fit(*tickets(30, 5, multi_label=True))
    np.testing.assert_allclose(classifier.predict_proba(TEST[0]), before, atol=1e-3)
    assert np.array_equal(classifier.model_.thresholds, old.thresholds)
    new = classifier.fit(["cracked screen", "refund"], [["damage"], ["billing"]]).model_
    assert new.thresholds[-1] == np.median(old.thresholds)
    assert (new.record.rows, new.record.dev_rows) == (240, old.record.dev_rows)


def test_enough_dev_rows_calibrate_anew():
    classifier = fitted()
    old = classifier.model_.record
    new = classifier.set_params(warm_start=True).fit(*tickets(30, seed=4), dev=TEST).model_.record
    assert new.dev_rows == 600 and new.temperature != old.temperature


def topics(count, rng):
    """Forty classes, each with ten cues of its own, two of them in a text."""
    labels = rng.integers(40, size=count)
    words = np.c_[10 * labels[:, None] + rng.integers(10, size=(count, 2)), rng.integers(500, size=(count, 2))]
    return [" ".join(f"w{word}" for word in rng.permutation(row)) for row in words], labels


def test_a_few_more_rows_do_not_overwrite_what_many_taught(monkeypatch):
    rng = np.random.default_rng(0)
    first, more, test = topics(4000, rng), topics(40, rng), topics(2000, rng)
    classifier = TextCNNClassifier(variant="rand", embedding_dim=32, num_filters=32, random_state=0).fit(*first)
    before, model = classifier.score(*test), classifier.model_
    assert classifier.set_params(warm_start=True).fit(*more).score(*test) > before - 0.01
    monkeypatch.setattr(warm_start, "data_ratio", lambda rows, model: 1)
    classifier.model_ = model
    assert classifier.fit(*more).score(*test) < before - 0.005


def test_the_rate_rises_with_the_rows_and_with_the_models_mistakes(model_path):
    model = load(model_path).model_

    def scale(count, label=None):
        texts, labels = tickets(count)
        return warm_start.rate_scale(
            training_rows(texts, [label] * count if label else labels, model.labels), model, Job()
        )

    few = model.record.rows // 16
    assert scale(few) == pytest.approx(1 / 16)
    assert scale(few, "damage") == pytest.approx(1 / 4)
    assert scale(2 * model.record.rows, "damage") == 1


@pytest.mark.parametrize(("old", "new", "gain"), [(10, 50, 5), (10, 5, 1), (10, 0, 1), (1, 10_000, None)])
def test_a_few_rows_of_the_old_classes_weigh_as_much_as_a_new_class(model_path, old, new, gain):
    model = load(model_path).model_
    labels = [*CUES] * old + ["damage"] * new
    weights = np.ones(len(labels)) * warm_start.row_scales(
        training_rows(["text"] * len(labels), labels, model.labels), model
    )
    assert weights[0] / weights[-1] == pytest.approx(gain or model.record.rows / len(CUES), rel=1e-5)
    assert weights.mean() == pytest.approx(1, rel=1e-5)
