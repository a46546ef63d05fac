import string
from dataclasses import replace

import numpy as np
import pytest
from support import SMALL, tickets

from textcnn import TextCNNClassifier, load
from textcnn.heads.base import ALL_FAMILIAR

TEST = tickets(300, seed=1)


def gibberish(alphabet, count=200):
    rng = np.random.default_rng(0)
    return [
        " ".join("".join(rng.choice(list(alphabet), rng.integers(3, 9))) for _ in range(rng.integers(1, 9)))
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def binary():
    texts, labels = tickets(600)
    return TextCNNClassifier(**SMALL).fit(texts, np.array(labels) == "login")


@pytest.mark.parametrize("alphabet", [string.ascii_lowercase, "0123456789abcdef", "абвгдежзиклмн", "的一是不了人我在"])
def test_a_model_is_not_sure_of_text_that_it_cannot_read(binary, alphabet, tmp_path):
    binary.save(tmp_path / "model")
    assert np.mean(load(tmp_path / "model").predict_proba(gibberish(alphabet)).max(axis=1) >= 0.8) <= 0.05
    undamped = replace(binary.model_, familiarity=ALL_FAMILIAR)
    assert np.mean(undamped.probabilities(gibberish(alphabet)).max(axis=1) >= 0.8) > 0.5


def test_ordinary_text_keeps_its_probabilities_and_no_text_changes_its_label(binary):
    undamped, odd = replace(binary.model_, familiarity=ALL_FAMILIAR), gibberish(string.ascii_lowercase)
    assert np.mean(binary.predict_proba(TEST[0]) == undamped.probabilities(TEST[0])) > 0.97
    assert np.array_equal(binary.predict(odd), undamped.predict(odd))


def test_gibberish_gets_none_of_several_labels(multi_label_classifier):
    assert not any(multi_label_classifier.predict(gibberish(string.ascii_lowercase)))


def test_a_class_for_gibberish_keeps_its_confidence():
    (texts, labels), junk = tickets(2000), gibberish(string.ascii_lowercase, 130)
    classifier = TextCNNClassifier(**SMALL).fit(texts + junk[:30], labels + ["junk"] * 30)
    assert np.median(classifier.predict_proba(junk[30:])[:, list(classifier.classes_).index("junk")]) > 0.8
