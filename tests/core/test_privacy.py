from collections import Counter

import numpy as np
import pytest
from core.pretrained import word_piece, write_model
from support import SMALL, tickets

from textcnn import TextCNNClassifier
from textcnn.ngrams.table import keys_in
from textcnn.ragged import Ragged
from textcnn.text.strings import as_texts

SECRET = "my password is hunter2 hunter2 mail zelda@example.org"


def with_secret():
    texts, labels = tickets()
    return [*texts, SECRET, SECRET, f" {SECRET.upper()}"], [*labels, *["login"] * 3]


@pytest.mark.parametrize("source", ["rand", "subwords", "words", "warm start"])
def test_no_ngram_or_word_of_one_text_is_kept(source, tmp_path):
    (tmp_path / "words.txt").write_text("refund 1 0 2\npassword 0 1 3\nparcel 2 2 0\n")
    vectors = {"subwords": write_model(tmp_path / "vectors", word_piece()), "words": tmp_path / "words.txt"}.get(source)
    classifier = TextCNNClassifier(**SMALL | ({"variant": None, "vectors": vectors} if vectors else {}), epochs=2)
    if source == "warm start":
        classifier.fit(*tickets(400, seed=5)).set_params(warm_start=True)
    before = set(classifier.model_.ngrams.keys.tolist()) if source == "warm start" else set()
    texts, labels = with_secret()
    classifier.fit(texts, labels).save(tmp_path / "model")

    assert not any(word in (tmp_path / "model").read_bytes() for word in (b"hunter2", b"zelda"))
    tokens, holders = classifier.model_.tokenizer.encode(as_texts(sorted(set(texts[:-1])))), Counter()
    for ids in tokens.tolist():
        holders.update(set(keys_in(Ragged.from_lists([ids])).ravel().tolist()))
    assert min(holders[key] for key in set(classifier.model_.ngrams.keys.tolist()) - before) >= 2


def test_the_paper_preset_keeps_every_word():
    model = TextCNNClassifier(**SMALL, preset="paper", epochs=1).fit(*with_secret()).model_
    assert "zelda" in model.tokenizer.pieces


def test_random_vectors_learn_from_words_that_occur_once():
    texts = ["charged twice", "send invoice", "parcel late", "missing order"]
    labels = ["billing", "billing", "delivery", "delivery"]
    assert TextCNNClassifier(**SMALL).fit(texts, labels).predict(texts).tolist() == labels


@pytest.mark.parametrize("seed", range(3))
def test_shared_ids_are_those_of_two_sources(seed):
    rng = np.random.default_rng(seed)
    rows, sources = [rng.integers(150, size=rng.integers(5)).tolist() for _ in range(80)], rng.integers(9, size=80)
    expected = [len({source for row, source in zip(rows, sources, strict=True) if n in row}) > 1 for n in range(150)]
    assert Ragged.from_lists(rows).shared(sources, 150).tolist() == expected
