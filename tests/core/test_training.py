import logging
import re
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score
from support import CUES, FILLER, SMALL, tickets

from textcnn import TextCNNClassifier, TextCNNError
from textcnn.evaluation import metrics
from textcnn.explain.explanation import explain
from textcnn.heads import Sigmoid, Softmax
from textcnn.model import load_model, save_model
from textcnn.model.file import fingerprint
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import as_targets
from textcnn.text.strings import as_texts
from textcnn.training import augmentation, loop, tuning
from textcnn.training.calibration import HeldOut, calibration_for, thresholds_for
from textcnn.training.copies import duplicate_groups
from textcnn.training.dataset import training_rows
from textcnn.training.fit import Interrupted, fit
from textcnn.training.initial import seeded_embedding
from textcnn.training.loop import Job
from textcnn.training.splits import dev_rows, fold_of_each

TEST = tickets(600, seed=1)
TINY = Settings(variant="rand", embedding_dim=16, num_filters=12)


def held_out(logits, ngram_scores, labels):
    return HeldOut(logits, ngram_scores, as_targets(labels), np.ones(len(labels), np.float32))


def flipped(labels, share, rng):
    return [rng.choice([c for c in CUES if c != label]) if rng.random() < share else label for label in labels]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_rows_sorted_by_label_train_as_well_as_shuffled_ones(preset):
    rows = list(zip(*tickets(1500), strict=True))
    for order in (rows, sorted(rows, key=lambda row: row[1])):
        classifier = TextCNNClassifier(**SMALL, preset=preset, ngrams=0, epochs=8).fit(*zip(*order, strict=True))
        assert classifier.score(*TEST) > 0.97


def test_the_epoch_with_the_best_dev_score_is_kept():
    texts, labels = tickets()
    contrary = [dict(zip(CUES, [*CUES][1:] + [*CUES][:1], strict=True))[label] for label in TEST[1]]
    classifier = TextCNNClassifier(**SMALL, preset="paper", epochs=60).fit(texts, labels, dev=(TEST[0], contrary))
    record = classifier.model_.record
    scores = [epoch.dev_score for epoch in record.curve]
    assert scores[-1] < scores[record.best_epoch - 1] == max(scores)
    assert classifier.score(TEST[0], contrary) == pytest.approx(max(scores), abs=0.02)


def test_the_paper_preset_caps_each_class_and_halves_the_output_for_prediction():
    model = TextCNNClassifier(**SMALL, preset="paper", max_norm=0.1, dev_fraction=0).fit(*tickets()).model_
    np.testing.assert_allclose(np.linalg.norm(model.weights.output, axis=1), 0.05, rtol=1e-2)
    assert model.ngrams is None


def test_a_diverging_run_raises_and_leaves_no_model():
    classifier = TextCNNClassifier(**SMALL, learning_rate=1e12)
    with pytest.raises(TextCNNError, match="diverged"):
        classifier.fit(*tickets())
    assert not hasattr(classifier, "model_")


@pytest.mark.parametrize("share", [0.2, 0.7])
def test_ctrl_c_keeps_the_best_epoch_so_far(share):
    def progress(done):
        if done > share:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        fit(training_rows(*tickets()), TINY, Job(progress=progress))
    assert np.mean(caught.value.model.predict(TEST[0]) == np.array(TEST[1])) > 0.9


def test_languages_without_spaces_are_learned_without_vectors():
    rng = np.random.default_rng(0)
    cues = {"zh": "退款", "ja": "パスワード", "th": "พัสดุ", "ko": "배송"}
    labels = rng.choice(list(cues), 400)
    texts = ["".join(rng.permutation([*rng.choice(list("我的请はをครบ이가"), 8), cues[label]])) for label in labels]
    assert TextCNNClassifier(**SMALL).fit(texts[:300], labels[:300]).score(texts[300:], labels[300:]) > 0.97


def test_forty_classes_down_to_one_row_train_and_none_is_lost():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(40), np.geomspace(5000, 1, 40).astype(int))
    texts = [f"{' '.join(rng.choice(FILLER, 5))} cue{label}" for label in labels]
    classifier = TextCNNClassifier(**SMALL, class_weight="balanced", epochs=2).fit(texts, labels)
    assert classifier.classes_.tolist() == list(range(40))
    assert f1_score(labels, classifier.predict(texts), average="macro") > 0.85  # A cue of one row is not kept.


@pytest.mark.parametrize("weights", ["class", "sample"])
def test_weights_tip_an_ambiguous_text(weights):
    texts, labels = [f"maybe {word} {other}" for word in FILLER for other in FILLER[:9]] * 3, ["a"] * 360 + ["b"] * 180
    plain = TextCNNClassifier(**SMALL, ngrams=0).fit(texts, labels)
    tipped = TextCNNClassifier(**SMALL, ngrams=0, class_weight={"b": 6} if weights == "class" else None)
    tipped.fit(texts, labels, [1] * 360 + [6] * 180 if weights == "sample" else None)
    assert plain.predict_proba(texts)[:, 1].mean() == pytest.approx(1 / 3, abs=0.05)
    assert tipped.predict_proba(texts)[:, 1].mean() == pytest.approx(3 / 4, abs=0.05)


def test_rows_of_weight_zero_count_for_nothing(classifier):
    texts, labels = tickets()
    weighted = TextCNNClassifier(**SMALL).fit([*texts, "secret refund"], [*labels, "login"], [1] * 240 + [0])
    assert np.array_equal(weighted.predict_proba(TEST[0]), classifier.predict_proba(TEST[0]))


@pytest.mark.parametrize("seed", range(5))
def test_splits_keep_duplicates_together_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(300, size=600)
    texts = [rng.choice([f"text {n}", f" Text {n}"]) for n in numbers]
    for labels in ([n % 3 if n > 40 else n for n in numbers], [[n % 3, 10 + n // 2] for n in numbers]):
        targets, groups = as_targets(labels), duplicate_groups(as_texts(texts))
        dev, folds = dev_rows(groups, targets, 0.3, rng), fold_of_each(groups, targets, 4, rng)
        assert 0.1 < dev.mean() < 0.4
        assert not set(numbers[dev]) & set(numbers[~dev])
        assert targets.take(np.flatnonzero(~dev)).counts.all()
        assert len(set(zip(numbers, folds, strict=True))) == len(set(numbers))


@pytest.mark.parametrize("scores", [(0.1, 0.5, 0.9), (0.1, 0.9, 0.5)])
def test_a_second_run_that_starts_early_gives_the_same_model_whichever_epoch_wins(monkeypatch, scores):
    on_dev, turns = loop._on_dev, cycle(scores)
    monkeypatch.setattr(loop, "_on_dev", lambda *given: (on_dev(*given)[0], next(turns)))
    one, two = (TextCNNClassifier(**SMALL, epochs=3, n_jobs=threads).fit(*tickets(2400)).model_ for threads in (1, 2))
    assert one.record.best_epoch == 1 + np.argmax(scores)
    assert fingerprint(one) == fingerprint(two)


def test_dev_rows_are_trained_on_in_the_end():
    letters, labels = [chr(0x4E00 + n) for n in range(2500)], np.arange(2500) % 2
    model = TextCNNClassifier(**SMALL, ngrams=0, epochs=9).fit([2 * letter for letter in letters], labels).model_
    assert model.record.dev_rows == 250
    assert {model.tokenizer.pieces[token] for token in model.origins.ids} == set(letters)


@pytest.mark.parametrize(("rows", "dev_rows"), [(96, 96), (600, 240), (1500, 300), (3000, 300)])
def test_small_data_is_calibrated_on_folds(rows, dev_rows):
    model = TextCNNClassifier(**SMALL, epochs=1).fit(*tickets(rows)).model_
    assert model.record.dev_rows == pytest.approx(dev_rows, rel=0.05)


def test_confidence_is_honest_with_a_fifth_of_the_labels_flipped():
    rng = np.random.default_rng(0)
    (texts, labels), (test_texts, test_labels) = tickets(4000), tickets(4000, seed=1)
    classifier = TextCNNClassifier(**SMALL).fit(texts, flipped(labels, 0.2, rng))
    right = classifier.predict(test_texts) == np.array(flipped(test_labels, 0.2, rng))
    assert metrics.calibration_error(classifier.predict_proba(test_texts).max(axis=1), right) < 0.05


@pytest.mark.parametrize("noise", [0, 0.03, 0.25])
def test_much_label_noise_is_measured_and_a_little_is_left_to_the_temperature(noise):
    rng = np.random.default_rng(0)
    logits, ngram_scores = rng.normal(0, 8, (2, 20_000, 6)).astype(np.float32)
    drawn = (logits / 2 + 0.3 * ngram_scores + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels = np.where(rng.random(20_000) < noise, rng.integers(6, size=20_000), drawn)
    calibration = calibration_for(held_out(logits, ngram_scores, labels))
    assert calibration.head.noise == pytest.approx(noise if noise > 0.1 else 0, rel=0.05)
    assert ((calibration.temperature, calibration.ngram_weight) == pytest.approx((2, 0.3), rel=0.07)) == (noise != 0.03)


def test_label_noise_evens_probabilities_in_every_answer_and_is_saved(classifier, tmp_path):
    texts, clean = ["", *TEST[0][:20]], classifier.model_
    save_model(replace(clean, head=Softmax(noise=0.3)), tmp_path / "noisy")
    noisy, expected = load_model(tmp_path / "noisy"), 0.7 * clean.probabilities(texts) + 0.1
    np.testing.assert_allclose(noisy.probabilities(texts), expected, rtol=1e-6)
    np.testing.assert_allclose(noisy.decide(texts).confidence[:, 0], expected.max(axis=1), rtol=1e-6)
    assert explain(noisy, texts[1]).probability == pytest.approx(expected[1].max())


def test_the_calibration_and_thresholds_recover_what_made_the_labels():
    rng = np.random.default_rng(0)
    logits, ngram_scores = rng.normal(0, 3, (2, 20_000, 3)).astype(np.float32)
    truth = logits / 2.5 + 0.3 * ngram_scores - 1
    chosen = rng.random(truth.shape) < 1 / (1 + np.exp(-truth))
    calibration = calibration_for(held_out(logits, ngram_scores, chosen))
    assert (calibration.temperature, calibration.ngram_weight, calibration.shift) == pytest.approx(
        (2.5, 0.3, -1), rel=0.05
    )
    assert calibration.head.exponent == 0
    # For calibrated probabilities the best threshold is half of the best F1 (Lipton et al., 2014).
    thresholds = thresholds_for(expit(truth), Ragged.from_indicators(chosen))
    np.testing.assert_allclose(
        thresholds, f1_score(chosen, 1 / (1 + np.exp(-truth)) >= thresholds, average=None) / 2, atol=0.04
    )


def competing(logits, gain, exponent):
    scores = np.logaddexp(0, logits.astype(float))
    return 1 - np.exp(-gain * scores / (1 + scores.sum(axis=1, keepdims=True)) ** exponent)


def test_competition_between_labels_is_measured():
    rng = np.random.default_rng(0)
    logits, ngram_scores = rng.normal(0, 6, (2, 20_000, 5)).astype(np.float32)
    truth = competing(logits / 2 + 0.3 * ngram_scores - 1, 2.5, 0.7)
    chosen = rng.random(logits.shape) < truth
    calibration = calibration_for(dev := held_out(logits, ngram_scores, chosen))
    assert (calibration.head.gain, calibration.head.exponent) == pytest.approx((2.5, 0.7), rel=0.1)
    np.testing.assert_allclose(calibration.probabilities(dev), truth, atol=0.03)
    assert expit(calibration.logits(dev)).mean() == pytest.approx(chosen.mean(), abs=0.002)


@pytest.mark.parametrize("head", [Sigmoid(), Sigmoid(gain=2.5, exponent=0.7, slope=1.3, shift=2)])
def test_the_exponent_shapes_probabilities_in_every_answer_and_is_saved(multi_label_classifier, tmp_path, head):
    texts = ["", "refund my parcel", *TEST[0][:20]]
    save_model(replace(multi_label_classifier.model_, head=head), tmp_path / "model")
    model = load_model(tmp_path / "model")
    logits = model.logits(texts)
    expected = competing(1.3 * logits + 2, 2.5, 0.7) if head.exponent else expit(logits)
    np.testing.assert_allclose(model.probabilities(texts), expected, rtol=1e-5)
    assert explain(model, texts[1]).probability == pytest.approx(expected[1].max())


def test_an_empty_text_is_sure_of_no_label_even_if_nearly_all_rows_have_it():
    texts, labels = tickets(multi_label=True)
    classifier = TextCNNClassifier(**SMALL).fit(
        texts, [[*own, "any"][: 1 + len(own) - (row % 10 == 0)] for row, own in enumerate(labels)]
    )
    empty, filler = classifier.predict_proba(["", "the"]).max(axis=1)
    assert empty < 0.1 < 0.6 < filler


def test_typos_stay_inside_their_words_and_texts():
    texts = ["cardholder 한국어 a1b2 reimbursement", "", "abc", "def"] * 200
    copies = augmentation.with_typos(as_texts(["skipped", *texts]).slice(1), np.random.default_rng(0)).to_pylist()
    assert 0.1 < np.mean(np.array(copies) != texts) < 0.2
    assert all(re.fullmatch(r"c[a-z]+ 한국어 a1b2 r[a-z]+||a[a-z]+|d[a-z]+", copy) for copy in copies)
    assert [copy[:1] for copy in copies] == [text[:1] for text in texts]


def test_tuning_starts_from_the_settings_survives_a_failed_trial_and_stops_on_time(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    clock, tried = [0.0], []

    def fit_in_a_second(rows, settings, *others):
        clock[0] += 1
        tried.append(settings)
        return fit(rows, replace(settings, learning_rate=1e12) if len(tried) == 2 else settings, *others)

    monkeypatch.setattr(tuning, "monotonic", lambda: clock[0])
    monkeypatch.setattr(tuning, "fit", fit_in_a_second)
    poor = replace(TINY, ngrams=0, epochs=4, learning_rate=0.01)
    rows = training_rows(*tickets())
    changes = tuning.tune(
        rows, poor, seeded_embedding(rows, poor, Job()), 8, Job(), training_rows(*TEST), fixed={"dropout"}
    )
    assert tried[0] == poor
    assert "Trial 2 failed" in caplog.text
    assert 5 <= clock[0] <= 7
    assert replace(poor, **changes) in tried[2:]
    assert {settings.dropout for settings in tried} == {poor.dropout}


@pytest.mark.parametrize("weight", [1e4, 1e308])
def test_one_very_heavy_row_does_not_drown_the_others(weight):
    texts, labels = tickets(96)
    assert TextCNNClassifier(**SMALL).fit(texts, labels, [weight] + [1] * 95).score(texts, labels) > 0.95


def test_balanced_weights_find_a_class_of_one_row_in_a_thousand():
    rng = np.random.default_rng(0)

    def texts(count, rare):
        chances = np.where(np.arange(300) < 30, 8.0 if rare else 1.0, 1.0)
        return [" ".join(f"w{n}" for n in row) for row in rng.choice(300, (count, 20), p=chances / chances.sum())]

    rows = texts(12_000, False) + texts(12, True), [0] * 12_000 + [1] * 12
    classifier = TextCNNClassifier(**SMALL, class_weight="balanced", epochs=2).fit(*rows)
    assert classifier.predict(texts(300, True)).mean() > 0.4
    assert classifier.predict(texts(300, False)).mean() < 0.15


@pytest.mark.parametrize("stage", ["NgramFitter", "calibration_for"])
def test_ctrl_c_after_the_network_is_trained_keeps_it(stage, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"textcnn.training.fit.{stage}", interrupt)
    classifier = TextCNNClassifier(**SMALL)
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(*tickets())
    assert classifier.score(*TEST) > 0.95


def test_every_epoch_is_logged_at_debug_level_even_without_dev_rows(caplog):
    caplog.set_level(logging.DEBUG, "textcnn")
    TextCNNClassifier(**SMALL, epochs=9, dev_fraction=0).fit(*tickets())
    assert re.findall(r"Epoch (\d) of 9", caplog.text) == list("123456789")


@pytest.mark.parametrize(
    ("classes", "rows", "filters"), [(2, 29_999, 64), (2, 30_000, 128), (3, 100, 128), (None, 100, 128)]
)
def test_only_two_classes_on_small_data_get_fewer_filters(classes, rows, filters):
    assert Settings.of(classes=classes, rows=rows).num_filters == filters
    assert Settings.of("paper", classes=classes, rows=rows).num_filters == 100
    assert Settings.of(classes=classes, rows=rows, num_filters=7).num_filters == 7
