import logging
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from devices import on_each_device
from support import FILLER, SMALL

from textcnn import TextCNNClassifier, TextCNNRegressor, load
from textcnn.errors import TextCNNError
from textcnn.evaluation.cross_validation import cross_validate
from textcnn.evaluation.folds import folds_of
from textcnn.ragged import Ragged
from textcnn.targets import Targets
from textcnn.text.strings import as_texts
from textcnn.training.dataset import training_rows
from textcnn.training.distillation import encoder, students, teachers, with_teaching
from textcnn.training.distillation import pool as pools
from textcnn.training.distillation.encoder import Teacher
from textcnn.training.distillation.views import View, standardized, unit_rows
from textcnn.training.fit import Interrupted, fit, settings_for
from textcnn.training.loop import Job

QUICK = SMALL | {"n_jobs": 1, "epochs": 15, "vector_rate": 1}
JOB = Job(n_jobs=1)


def classifier(**parameters):
    return TextCNNClassifier(**QUICK | parameters)


def taught_rows(texts, labels, pool, teacher):
    rows = with_teaching(training_rows(texts, labels), pool and as_texts(pool), teacher, JOB)
    return rows, settings_for(rows, {"variant": "rand", "embedding_dim": 16, "num_filters": 12, "epochs": 15})


@pytest.fixture(scope="module")
def pool(topics):
    return topics.rows(600, 1, cues=3)[0]


@pytest.fixture(scope="module")
def test(topics):
    return topics.rows(300, 2)


@pytest.fixture(scope="module")
def student(topics, pool, teacher):
    return classifier(teacher=teacher).fit(*topics.rows(15, 0), unlabelled=pool)


def test_a_teacher_teaches_words_that_no_labelled_row_holds(topics, student, test):
    assert classifier().fit(*topics.rows(15, 0)).score(*test) < 0.7
    assert student.score(*test) > 0.95


@on_each_device
def test_teacher_and_student_run_on_the_device(topics, pool, teacher, test, device):
    model = classifier(teacher=teacher, device=device, epochs=5).fit(*topics.rows(15, 0), unlabelled=pool)
    assert model.model_.record.teaching["used"]
    assert model.score(*test) > 0.95


def test_self_training_learns_which_words_go_together(topics, pool, test):
    texts, labels = topics.rows(30, 0)
    model = classifier().fit(texts, labels, unlabelled=pool)
    assert model.score(*test) > classifier().fit(texts, labels).score(*test) + 0.1
    assert model.model_.record.teaching["teacher"] is None


def test_the_saved_model_records_its_teaching_and_needs_no_pytorch(student, test, tmp_path):
    student.save(path := tmp_path / "student.textcnn")
    record, settings = load(path).model_.record, load(path).model_.settings
    assert record.teaching == {
        "teacher": "tiny-teacher", "revision": None, "second_teacher": None, "unlabelled_rows": 600, "spans": 0,
        "class_names_only": False, "used": True,
    }  # fmt: skip
    assert (record.rows, record.dev_rows, settings.dev_fraction) == (15, 15, 0.1)
    code = (
        "import sys, textcnn; print(*textcnn.load(sys.argv[1]).predict(sys.argv[2:])); "
        "assert not {'torch', 'sentence_transformers'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, path, *test[0][:6]], text=True)
    assert printed.split() == student.predict(test[0][:6]).tolist()


def test_the_number_of_threads_does_not_change_the_student(topics, pool, teacher, student, test):
    again = classifier(teacher=teacher, n_jobs=2).fit(*topics.rows(15, 0), unlabelled=pool)
    np.testing.assert_array_equal(again.predict_proba(test[0]), student.predict_proba(test[0]))


def test_class_names_alone_train_a_model_that_says_it_is_unchecked(topics, pool, teacher, test, caplog):
    names, descriptions = ["shipping", "7", "login"], ["shipping", " ".join(topics.words["billing"][:2]), ""]
    with caplog.at_level(logging.INFO, "textcnn"):
        model = classifier(teacher=teacher).fit(descriptions, names, unlabelled=pool)
    assert model.score(test[0], [label.replace("billing", "7") for label in test[1]]) > 0.95
    assert model.model_.record.teaching["class_names_only"]
    assert model.model_.record.dev_rows == 0
    assert "not yet checked against real labels" in caplog.text


def test_a_class_is_described_by_its_name_and_its_text():
    rows = training_rows(["card_lost", "Money back", "", "Slow parcels"], ["card_lost", "refund", "other", "3"])
    assert pools.class_descriptions(rows).to_pylist() == ["Slow parcels", "card lost", "other", "refund: Money back"]


def test_with_no_pool_the_teacher_labels_spans(topics, teacher, test):
    texts, labels = topics.rows(150, 0)
    model, plain = (classifier(teacher=each).fit(texts, labels) for each in (teacher, None))
    assert model.model_.record.teaching["spans"] > 500
    assert model.score(*test) >= plain.score(*test) - 0.01
    np.testing.assert_array_equal(model.model_.ngrams.keys, plain.model_.ngrams.keys)
    np.testing.assert_array_equal(model.model_.familiarity, plain.model_.familiarity)


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("unlabelled", [10, 300])
def test_copies_and_spans_of_one_text_do_not_put_its_words_in_the_model(topics, pool, teacher, warm_start, unlabelled):
    texts, labels = topics.rows(45, 0)
    model = classifier(warm_start=warm_start, epochs=1).fit(texts, labels)
    texts[0], secret, shared = f"my xylophonist {texts[0]}", "a quizzically please", ["my juxtapose", "a juxtapose"]
    more = [*pool[:unlabelled], texts[0], secret, secret.upper(), f" {secret}", *shared]
    vocabulary = model.set_params(teacher=teacher).fit(texts, labels, unlabelled=more).model_.tokenizer.json
    assert "xylophonist" not in vocabulary
    assert "quizzically" not in vocabulary
    assert "juxtapose" in vocabulary or not model.model_.record.teaching["used"]


def test_spans_are_proper_parts_of_their_texts_and_do_not_depend_on_the_others():
    texts = ["one two three four five six", "alone", "", "这部电影非常好看我很喜欢"]
    spans, rows = pools.spans_of(as_texts(texts))
    assert set(rows) == {0, 3}
    assert all(span in texts[row] and span != texts[row] for span, row in zip(spans.to_pylist(), rows, strict=True))
    assert pools.spans_of(as_texts(texts[3:]))[0] == spans.filter(rows == 3)


def test_a_teacher_helps_multi_label_data(topics, teacher):
    rng = np.random.default_rng(0)
    labels = [sorted(rng.choice(topics.names, 1 + row % 2, replace=False).tolist()) for row in range(830)]
    texts = [topics.text(own, rng) for own in labels]
    plain = classifier().fit(texts[:30], labels[:30])
    model = classifier(teacher=teacher).fit(texts[:30], labels[:30], unlabelled=texts[30:630])
    assert model.score(texts[630:], labels[630:]) > plain.score(texts[630:], labels[630:]) + 0.25


def test_a_teacher_helps_regression(topics, pool, teacher, test):
    texts, labels = topics.rows(24, 0)
    scores, truth = ([10.0 * topics.names.index(label) for label in each] for each in (labels, test[1]))
    plain = TextCNNRegressor(**QUICK).fit(texts, scores)
    model = TextCNNRegressor(**QUICK, teacher=teacher).fit(texts, scores, unlabelled=pool)
    assert abs(model.predict(test[0]) - truth).mean() < 0.6 * abs(plain.predict(test[0]) - truth).mean()


@pytest.mark.parametrize("unlabelled", [True, False])
def test_a_held_out_rows_label_has_no_effect_on_its_own_logits(topics, pool, teacher, monkeypatch, unlabelled):
    rows, settings = taught_rows(*topics.rows(30, 0), pool if unlabelled else None, teacher)
    held = np.arange(30) < 6
    monkeypatch.setattr(students, "dev_splits", lambda *_: [students.Split(~held, held)])
    monkeypatch.setattr(students.Refiner, "weighed", lambda *_: 0.5)  # These are fitted on held-out rows by design,
    monkeypatch.setattr(students.Mixer, "weighed", lambda *_: None)  # as the temperature is.
    seen = []
    monkeypatch.setattr(students, "_merit", lambda parts: seen.append(parts[0].logits + parts[0].ngram_scores) or 0)
    for changed in (np.zeros(30, int), held, ~held):
        classes = Ragged.from_lengths((rows.targets.rows.ids + changed) % 3, np.ones(30, int))
        fit(replace(rows, targets=Targets(rows.targets.labels, classes)), settings, JOB)
    usual, own_changed, others_changed = seen[1::2]  # The student's, after those of the labels alone.
    np.testing.assert_array_equal(own_changed, usual)
    assert not np.allclose(others_changed, usual)


@pytest.mark.parametrize("unlabelled", [True, False])
def test_each_text_is_encoded_once_across_folds(topics, pool, teacher, monkeypatch, unlabelled):
    texts, labels = topics.rows(18, 0)
    rows, settings = taught_rows(texts, labels, pool[:100] if unlabelled else None, teacher)
    read, encoded = Counter(), Teacher._encoded
    monkeypatch.setattr(Teacher, "_encoded", lambda self, new, job: read.update(new) or encoded(self, new, job))
    cross_validate(rows, replace(settings, epochs=1), folds_of(rows, 3, 0), JOB)
    assert set(texts) < set(read)
    assert max(read.values()) == 1


def test_what_was_encoded_before_tuning_ran_out_of_time_is_kept(pool, teacher, monkeypatch):
    def stop(share):
        raise TimeoutError

    read, encoded, own = [], Teacher._encoded, Teacher(teacher, as_texts(pool), JOB)
    monkeypatch.setattr(Teacher, "_encoded", lambda self, new, job: read.extend(new) or encoded(self, new, job))
    with pytest.raises(TimeoutError):
        own.encode(as_texts(pool), replace(JOB, progress=stop))
    assert 0 < len(read) < len(pool)
    own.encode(as_texts(pool), JOB)
    assert sorted(read) == sorted(pool)


def test_the_end_of_a_text_longer_than_the_window_counts(topics, teacher):
    opening = " ".join(FILLER * 2)
    ends = [" ".join(topics.words[name]) for name in topics.names]
    texts = as_texts([f"{opening} {end}" for end in ends] + [f"{opening * 5000} {ends[0]}", *topics.names, ""])
    vectors = Teacher(teacher, as_texts(ends), JOB).encode(texts, JOB)[-1]
    long = vectors[:3] - vectors[:3].mean(axis=0)
    assert (long @ vectors[4:7].T).argmax(axis=1).tolist() == [0, 1, 2]
    assert np.isfinite(vectors).all()


def test_a_deep_teacher_gives_an_inner_layer_beside_its_own_vectors(topics, teacher, tmp_path):
    from sentence_transformers import SentenceTransformer
    from transformers import AutoTokenizer, BertConfig, BertModel

    bert, tokenizer = (
        BertModel(BertConfig.from_pretrained(teacher, num_hidden_layers=6)),
        AutoTokenizer.from_pretrained(teacher),
    )
    bert.eval().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    texts = [" ".join(topics.words["login"][:count]) for count in (2, 7, 4)]
    inner, own = Teacher(tmp_path, as_texts(texts), JOB).encode(as_texts(texts), JOB)
    alone = [bert(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states for text in texts]
    means = np.array([layers[5][0].mean(dim=0).tolist() for layers in alone])
    np.testing.assert_allclose(inner, unit_rows(means), atol=0.02)
    np.testing.assert_allclose(own, unit_rows(SentenceTransformer(str(tmp_path)).encode(texts)), atol=0.02)


def test_the_view_that_suits_the_classes_counts_most():
    rng, classes = np.random.default_rng(0), np.arange(200) % 2
    telling, idle = rng.normal(size=(2, 200, 8)).astype(np.float32)
    telling[:, 0] += 4 * classes
    for order in (1, -1):
        mixed = View.mixed([View.of(each, 40, 1) for each in (telling, idle)[::order]], classes[:40])
        strong, weak = map(np.linalg.norm, np.hsplit(mixed.vectors, 2)[::order])
        assert strong > 10 * weak
        assert (classes[mixed.links.argmax(axis=1)] == classes).mean() > 0.9


@pytest.mark.parametrize("first_is_good", [False, True])
def test_auto_adds_a_second_teacher_only_if_it_sorts_the_labels_better(
    topics, pool, teacher, test, tmp_path, monkeypatch, first_is_good
):
    import torch
    from sentence_transformers import SentenceTransformer

    ignorant = SentenceTransformer(teacher, device="cpu")
    ignorant[0].auto_model.embeddings.word_embeddings.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    ignorant.save(str(tmp_path / "ignorant"), create_model_card=False)
    first, second = (Path(teacher), tmp_path / "ignorant")[:: 1 if first_is_good else -1]
    monkeypatch.setattr(encoder, "choose_vectors", lambda texts: (str(first), "it is the only one"))
    monkeypatch.setattr(teachers, "ENGLISH", first.name)
    monkeypatch.setattr(teachers, "SECOND_ENGLISH", second)
    model = classifier(teacher="auto").fit(*topics.rows(30, 0), unlabelled=pool)
    assert model.model_.record.teaching["second_teacher"] == (None if first_is_good else "tiny-teacher")
    assert model.score(*test) > 0.95
    assert len(taught_rows(*topics.rows(30, 0), pool, first)[0].teachers) == 1


def test_teachers_are_compared_by_leaving_each_row_out():
    rng = np.random.default_rng(0)
    classes = np.append(rng.integers(3, size=40), 7)
    vectors = (rng.normal(size=(41, 8)) + np.eye(8)[classes]).astype(np.float32)
    unit, expected = standardized(vectors), []
    for row in range(41):
        rest, own = np.delete(unit, row, 0) @ unit[row], np.delete(classes, row)
        expected.append(max(set(own), key=lambda each: rest[own == each].mean()) == classes[row])
    assert teachers._nearest_own_class([vectors], classes).tolist() == expected
    assert 10 < sum(expected) < 35


def test_a_skewed_pool_does_not_skew_the_student(topics, teacher, test):
    texts, labels = topics.rows(2400, 1, cues=3)
    pool = [text for row, (text, label) in enumerate(zip(texts, labels, strict=True)) if label == "login" or row < 240]
    assert classifier(teacher=teacher).fit(*topics.rows(30, 0), unlabelled=pool).score(*test) > 0.93


def test_off_topic_rows_are_left_out(topics, pool, teacher, test):
    rng = np.random.default_rng(0)
    strangers = [" ".join(rng.choice(topics.others, 6)) for _ in range(600)]
    model = classifier(teacher=teacher).fit(*topics.rows(30, 0), unlabelled=pool + strangers)
    assert 450 < model.model_.record.teaching["unlabelled_rows"] < 650
    assert model.score(*test) > 0.95


def test_a_student_that_does_worse_than_the_labels_alone_is_dropped(topics, pool, test, monkeypatch):
    def misled(self, *_):
        return training_rows(self.texts, [topics.names[(row + 1) % 3] for row in range(len(self.texts))])

    monkeypatch.setattr(students.Refiner, "pseudo_labelled", misled)
    monkeypatch.setattr(pools, "_pool", lambda rows, texts, job: texts)  # In order, so that every label is wrong.
    model = classifier().fit(*topics.rows(150, 0), unlabelled=pool)
    assert not model.model_.record.teaching["used"]
    assert model.score(*test) > 0.85


def test_cut_texts_are_reported_once(topics, pool, caplog):
    classifier(max_length=3, epochs=1).fit(*topics.rows(15, 0), unlabelled=pool[:50])
    assert [message for message in caplog.messages if "max_length" in message] == [
        "Texts cut to their first 3 tokens (max_length): 15."
    ]


def test_a_few_unlabelled_rows_change_nothing(topics, pool, test):
    models = [classifier().fit(*topics.rows(90, 0), unlabelled=each) for each in (None, pool[:5])]
    np.testing.assert_array_equal(*(model.predict_proba(test[0]) for model in models))


def test_a_huge_pool_is_sampled_without_repeats_or_labelled_rows(topics, pool, monkeypatch):
    monkeypatch.setattr(pools, "MAX_ROWS", 200)
    texts, labels = topics.rows(30, 0)
    sample = taught_rows(texts, labels, [*pool, *pool, *map(str.upper, texts), " "], None)[0].unlabelled.to_pylist()
    assert len(set(sample)) == len(sample) == 200
    assert set(sample) < set(pool)
    assert set(sample) - set(pool[:400])


def test_a_stream_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(pools, "_DRAWN", 400)
    batches = (as_texts([" ", *map(str, range(first, first + 250))]) for first in range(0, 10_000, 250))
    sample, count = pools.sampled(batches, 0)
    assert (len(set(sample.to_pylist())), count) == (400, 10_000)
    assert np.bincount(np.array(sample.to_pylist(), int) // 2500).min() > 70


def test_given_dev_rows_calibrate_and_stay_out_of_the_pool(topics, pool, teacher):
    dev = pool[:60], topics.rows(60, 1)[1]
    record = classifier(teacher=teacher).fit(*topics.rows(30, 0), dev=dev, unlabelled=pool).model_.record
    assert (record.rows, record.dev_rows) == (30, 60)
    assert record.teaching["unlabelled_rows"] <= 540


def test_a_warm_start_can_be_taught_and_keeps_classes_that_have_no_new_row(topics, pool, teacher, test):
    model = classifier(warm_start=True).fit(*topics.rows(90, 0))
    before = model.score(*test)
    model.set_params(teacher=teacher).fit(*topics.rows(30, 3), unlabelled=pool)
    assert model.model_.record.teaching["used"]
    assert model.score(*test) > before
    texts, labels = topics.rows(30, 4)
    model.fit(texts[::3] + texts[1::3], labels[::3] + labels[1::3], unlabelled=pool)
    assert not model.model_.record.teaching
    assert model.score(test[0][2::3], test[1][2::3]) > 0.8


def test_progress_rises_to_the_end_and_ctrl_c_keeps_the_model_of_the_labels(topics, pool, teacher):
    rows, settings = taught_rows(*topics.rows(15, 0), pool, teacher)
    shares = []
    fit(rows, settings, replace(JOB, progress=shares.append))
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)

    def interrupt(share):
        if share > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        fit(rows, settings, replace(JOB, progress=interrupt))
    assert not caught.value.model.record.teaching["used"]


@pytest.fixture
def refuses(monkeypatch):
    """Asserts an error that comes before anything is encoded or trained."""

    def refuses(message, texts, labels, unlabelled=None, teacher=None):
        monkeypatch.delattr(Teacher, "encode", raising=False)
        monkeypatch.delattr(students, "train_model", raising=False)
        with pytest.raises(TextCNNError, match=message):
            classifier(teacher=teacher).fit(texts, labels, unlabelled=unlabelled)

    return refuses


@pytest.mark.parametrize("empty", [[], ["", " \n", None, "\u3000"]])
def test_an_empty_pool_is_refused(topics, refuses, empty):
    refuses("pool is empty", *topics.rows(15, 0), empty)


def test_a_missing_extra_is_named(topics, refuses, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    refuses("'teacher' extra", *topics.rows(15, 0), teacher="auto")


def test_a_teacher_that_cannot_be_had_is_refused(topics, refuses, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("No network.")

    monkeypatch.setattr("huggingface_hub.model_info", offline)
    refuses(r"Cannot get the teacher 'nobody/nothing' \(No network\)", *topics.rows(15, 0), teacher="nobody/nothing")
    refuses("Cannot get the teacher", *topics.rows(15, 0), teacher=tmp_path)
    refuses("no such folder", *topics.rows(15, 0), teacher=tmp_path / "missing")
    refuses("teacher must be", *topics.rows(15, 0), teacher=True)


def test_a_teacher_that_does_not_know_the_language_is_refused(refuses, teacher):
    refuses("does not know the language", ["환불 해 주세요", "배송 이 늦어요"] * 4, ["a", "b"] * 4, teacher=teacher)


def test_a_teacher_that_spells_out_every_word_is_refused(refuses, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import ByteLevelBPETokenizer, Tokenizer

    from textcnn.training.distillation.encoder import _PLAIN_ENGLISH

    english = ByteLevelBPETokenizer()
    english.train_from_iterator([_PLAIN_ENGLISH], min_frequency=1, show_progress=False)
    static = StaticEmbedding(Tokenizer.from_str(english.to_str()), embedding_dim=8)
    SentenceTransformer(modules=[static], device="cpu").save(str(tmp_path), create_model_card=False)
    (vectors,) = Teacher(tmp_path, as_texts([_PLAIN_ENGLISH]), JOB).encode(as_texts(["My order"]), JOB)
    assert vectors.shape == (1, 8)
    refuses("in fragments", ["Верните деньги", "Где посылка"] * 4, ["a", "b"] * 4, teacher=tmp_path)


def test_class_names_need_a_pool_and_words(refuses, pool, teacher):
    refuses("give many more unlabelled rows", ["billing", "login"], ["billing", "login"], teacher=teacher)
    refuses("no words for the teacher", ["0", "login"], ["0", "login"], pool, teacher)
