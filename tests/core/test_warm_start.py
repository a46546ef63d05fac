from copy import copy
from pathlib import Path

import numpy as np
import pytest
from support import CUES, FILLER, SMALL, fitted, tickets

from textcnn import TextCNNClassifier, TextCNNError, load
from textcnn.training import warm_start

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
    texts, labels = tickets(130, 6, multi_label=True)
    classifier.set_params(dev_fraction=0)
    new = classifier.fit([*texts, "cracked screen"], [*labels, ["damage"]]).model_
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


@pytest.fixture(scope="module")
def forty_topics():
    rng = np.random.default_rng(0)
    classifier = TextCNNClassifier(variant="rand", embedding_dim=32, num_filters=32, random_state=0)
    return classifier.fit(*topics(4000, rng)), topics(2000, rng)


def continued(classifier, texts, labels, **parameters):
    return copy(classifier).set_params(warm_start=True, dev_fraction=0, **parameters).fit(texts, labels)


def damages(count, rng):
    return [" ".join(rng.permutation(["cracked", *rng.choice(FILLER, 5)])) for _ in range(count)], ["damage"] * count


def test_a_few_more_rows_do_not_overwrite_what_many_taught(forty_topics):
    classifier, test = forty_topics
    assert continued(classifier, *topics(40, np.random.default_rng(1))).score(*test) > classifier.score(*test) - 0.01


def test_a_new_class_alone_is_learned_and_replay_keeps_the_old_ones(classifier, monkeypatch):
    test, rng = TEST, np.random.default_rng(1)
    new = damages(24, rng)
    warm = continued(classifier, *new)
    assert warm.score(*test) > classifier.score(*test) - 0.02
    assert warm.score(*damages(100, rng)) > 0.9
    assert warm.model_.record.temperature == classifier.model_.record.temperature
    monkeypatch.setattr(warm_start, "replay_rows", lambda *_: None)
    assert continued(classifier, *new).score(*test) < classifier.score(*test) - 0.05


def test_rows_that_an_absent_class_would_lose_to_another_are_refused(forty_topics):
    classifier, (texts, labels) = forty_topics
    own, others = ([text for text, label in zip(texts, labels, strict=True) if label == n][:20] for n in (3, 4))
    with pytest.raises(TextCNNError, match="labelled 40 for classes that have no rows here, such as '3'"):
        continued(classifier, own, [40] * 20)
    assert continued(classifier, own + others, [3] * 20 + [4] * 20).score(texts, labels) > 0.9


def test_a_model_without_ngrams_needs_rows_of_its_classes():
    with pytest.raises(TextCNNError, match="3 of the model's 3 classes, such as 'billing', have no rows"):
        continued(fitted(ngrams=0), ["cracked screen"] * 9, ["damage"] * 9)


def test_another_optimizer_gets_its_own_learning_rate():
    warm = continued(fitted(preset="paper", epochs=40), *tickets(seed=2), optimizer="adam", epochs=3)
    assert warm.model_.settings.learning_rate is None
    assert warm.score(*TEST) > 0.95


def test_a_second_channel_cannot_be_added(classifier):
    with pytest.raises(TextCNNError, match="variant='multichannel'"):
        continued(classifier, *tickets(), variant="multichannel")


@pytest.mark.parametrize("class_weight", ["balanced", {"login": 3.0}])
def test_class_weights_survive_saving(class_weight, tmp_path):
    fitted(class_weight=class_weight, epochs=1).save(tmp_path / "model")
    assert load(tmp_path / "model").class_weight == class_weight


def test_a_released_model_can_be_continued():
    old = load(Path(__file__).with_name("released") / "format-1-label-noise.model")
    assert continued(old, *tickets(60, seed=3)).score(*TEST) > 0.95
