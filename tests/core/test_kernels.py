import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from core.dense import Dense, arrays_of, random_weights
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from textcnn._utils.float16 import widened
from textcnn.backends import Examples, Steps
from textcnn.backends.cpu import scorer
from textcnn.backends.cpu.scorer import CpuScorer
from textcnn.backends.cpu.trainer import CpuTrainer
from textcnn.backends.precision import LOGIT_ERROR, Precision, precision_for
from textcnn.heads import Softmax
from textcnn.ragged import Ragged
from textcnn.settings import ACTIVATIONS, PADDINGS, VARIANTS, Settings

AWKWARD = [[], [3], [2, 2, 2, 2, 2], [1, 4], [5, 6, 5, 6, 5, 6, 7], [0, 8, 0]]


def generated(rng, weights, rows=17, multi_label=False):
    texts = AWKWARD + [rng.integers(len(weights.vectors), size=rng.integers(12)) for _ in range(rows - len(AWKWARD))]
    labels = [rng.choice(weights.classes, rng.integers(3) if multi_label else 1, replace=False) for _ in texts]
    row_weights = rng.uniform(0.5, 2, rows).astype(np.float32)
    return Examples(Ragged.from_lists(texts), Ragged.from_lists(labels), row_weights, multi_label, blank=0)


def span_of(rng, rows, size, rate):
    steps = -(-rows // size)
    return Steps(
        rng.permutation(rows), rate * rng.uniform(0.5, 1, steps), rng.integers(2**32, size=steps, dtype=np.uint32)
    )


def check_steps(weights, recipe, rng, multi_label=False, threads=1):
    examples = generated(rng, weights, multi_label=multi_label)
    span = span_of(rng, len(examples), recipe.batch_size, 0.01 if recipe.optimizer == "adam" else 8)
    trainer, dense = (
        CpuTrainer(weights, examples, recipe, threads),
        Dense(weights, 1 + (recipe.variant == "multichannel")),
    )
    size = recipe.batch_size  # Two spans, so that the state has to carry over.
    loss = trainer.run(Steps(span.order[: 2 * size], span.rates[:2], span.seeds[:2]))
    loss += trainer.run(Steps(span.order[2 * size :], span.rates[2:], span.seeds[2:]))
    expected_loss, bound = dense.train(examples, span, recipe)
    assert bound
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for ours, expected, start in zip(arrays_of(trainer.weights()), dense.arrays(), arrays_of(weights), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-4)
        frozen = start is weights.vectors and recipe.variant == "static"
        assert np.array_equal(ours, start) if frozen else np.abs(ours - start).max() > 1e-3


@settings(max_examples=60)
@given(
    texts=st.lists(st.lists(st.integers(0, 10), max_size=9), max_size=7),
    widths=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    dim=st.sampled_from([1, 7, 32, 41]),
    filters=st.sampled_from([1, 5, 33, 130]),
    padding=st.sampled_from(PADDINGS),
    activation=st.sampled_from(ACTIVATIONS),
)
def test_logits_and_features_match_dense_convolution(texts, widths, dim, filters, padding, activation):
    weights = random_weights(np.random.default_rng(0), 11, dim, widths, filters, padding=padding, activation=activation)
    texts, dense = AWKWARD + texts, Dense(weights)
    tokens, logits = Ragged.from_lists(texts), dense.logits(texts).detach()
    np.testing.assert_allclose(CpuScorer(weights).logits(tokens), logits, atol=2e-5)
    np.testing.assert_allclose(
        CpuScorer(weights).features(tokens), [dense.features(t).detach().numpy() for t in texts], atol=2e-5
    )
    precision = precision_for(weights)
    assert precision.dtype == np.int16
    np.testing.assert_allclose(CpuScorer(weights, precision).logits(tokens), logits, atol=2e-3)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("optimizer", ["adadelta", "adam"])
def test_steps_match_stock_optimisers(optimizer, variant, padding):
    rng = np.random.default_rng(1)
    recipe = Settings(variant=variant, optimizer=optimizer, batch_size=3, max_norm=0.7, vector_rate=0.6)
    check_steps(random_weights(rng, padding=padding), recipe, rng)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_steps_match_at_sizes_beyond_one_vector_on_two_threads(activation, multi_label):
    rng = np.random.default_rng(2)
    weights = random_weights(rng, 40, 37, (2, 3), 35, 34, activation=activation)
    check_steps(weights, Settings(optimizer="adadelta", batch_size=6, max_norm=0.7), rng, multi_label, threads=2)


@pytest.mark.parametrize("classes", [31, 32, 33, 70])
def test_logits_of_many_classes_match_and_do_not_depend_on_the_batch(classes):
    rng = np.random.default_rng(4)
    weights = random_weights(rng, 40, 37, (2, 3), 35, classes)
    tokens = generated(rng, weights, rows=25).tokens
    logits = CpuScorer(weights).logits(tokens)
    np.testing.assert_allclose(logits, Dense(weights).logits(tokens.tolist()).detach(), atol=2e-5)
    assert np.array_equal(logits[7], CpuScorer(weights).logits(tokens.span(7, 8))[0])


@pytest.mark.parametrize("classes", [32, 33, 70, 2100])
@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_a_rounded_output_layer_keeps_within_its_error_in_any_batch(classes, scale):
    rng = np.random.default_rng(4)
    weights = random_weights(rng, 40, 37, (2, 3), 70, classes)
    weights.output[:] *= scale
    weights.output[:2], weights.output[0, 5] = 0, weights.output.std()  # One class has no weight, and one a single one.
    tokens, precision = generated(rng, weights, rows=130).tokens, Precision(np.float32, np.ones(140, np.float32))
    rounding = CpuScorer(weights, precision)
    logits, exact = rounding.logits(tokens), CpuScorer(weights).logits(tokens)
    assert (logits - exact).std(axis=1).max() < 1.3 * LOGIT_ERROR
    assert (logits != exact).any() or scale > 1
    for row in (0, 7, 129):
        assert np.array_equal(logits[row], rounding.logits(tokens.span(row, row + 1))[0])


def test_a_sampled_softmax_scores_the_batchs_labels_and_every_kth_class_in_turn(monkeypatch):
    monkeypatch.setattr("textcnn.backends.cpu.trainer.SAMPLED_CLASSES", 20)
    rng, classes = np.random.default_rng(5), np.arange(80)
    weights = random_weights(rng, 40, 37, (2, 3), 35, len(classes))
    examples = generated(rng, weights)
    recipe = Settings(
        optimizer="adam", batch_size=len(examples), dropout=0, token_dropout=0, label_smoothing=0, max_norm=0
    )
    alone, shared = (CpuTrainer(weights, examples, recipe, threads) for threads in (1, 2))
    labels = examples.labels.ids
    for step in range(1, 6):
        before, span = alone.weights(), span_of(rng, len(examples), len(examples), 0.01)
        before.vectors[examples.blank] = 0
        counts = np.where(np.isin(classes, labels), 1, 4 * (classes % 4 == step % 4))
        logits = Dense(before).logits(examples.tokens.tolist()).detach().numpy()
        losses = logsumexp(logits, axis=1, b=counts) - logits[np.arange(len(labels)), labels]
        assert alone.run(span) == shared.run(span) == pytest.approx(np.mean(losses * examples.row_weights), rel=1e-3)
        assert np.array_equal((alone.weights().output != before.output).any(axis=1), counts > 0)
    assert all(map(np.array_equal, arrays_of(alone.weights()), arrays_of(shared.weights()), strict=True))


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("channels", [1, 2])
def test_every_gradient_matches_autograd(channels, padding):
    rng = np.random.default_rng(3)
    weights = random_weights(rng, padding=padding)
    examples = generated(rng, weights)
    recipe = Settings(optimizer="adadelta", batch_size=len(examples), vector_rate=1)
    span = span_of(rng, len(examples), len(examples), 1)
    trainer, dense = CpuTrainer(weights, examples, recipe, 1), Dense(weights, channels)
    trainer.run(span)
    dense.loss(examples, span.order, recipe, span.seeds[0])[0].backward()
    # After one step Adadelta's first mean is (1 - rho) times the squared gradient, and the move gives its sign.
    moved = arrays_of(trainer.weights())
    trainer._weights = type(trainer._weights)(
        *(
            means.reshape(-1, 2, 32)[:, 0].reshape(like.shape)
            for means, like in zip(trainer._moments, trainer._weights, strict=True)
        )
    )
    for squares, after, before, parameter in zip(
        arrays_of(trainer.weights()), moved, arrays_of(weights), [dense.vectors, *dense.rest], strict=True
    ):
        assert parameter.grad.abs().max() > 1e-3
        np.testing.assert_allclose(np.sqrt(squares / 0.05) * np.sign(before - after), parameter.grad, atol=1e-6)


@pytest.mark.parametrize("dim", [1, 63, 300, 1024])
def test_trainings_product_holds_for_aligned_lopsided_and_tiny_vectors(dim):
    rng = np.random.default_rng(8)
    weights = random_weights(rng, 8, dim, (1,), 16)
    vectors = np.array([np.ones(dim), np.eye(dim)[-1], *rng.normal(size=(6, dim))], np.float32)
    vectors *= np.float32([1, -1, 1e-9, 1e6, 0, 1, 1, 1])[:, None]
    weights = replace(weights, vectors=vectors, filters=(np.vstack([vectors, -vectors])[None],))
    examples = Examples(Ragged.from_lists([range(8)]), Ragged.from_lists([[0]]), np.ones(1, np.float32))
    trainer = CpuTrainer(weights, examples, Settings(token_dropout=0), 2)
    trainer.run(span_of(rng, 1, 32, 1e-9))
    exact, lengths = vectors.astype(float) @ vectors.T, np.linalg.norm(vectors.astype(float), axis=1)
    for table, sign in zip(trainer._batch.tables, (1, -1), strict=True):
        # Equal entries all round the same way, which is the worst case.
        assert (abs(table[1:9, :8] - sign * exact) <= dim**0.5 / 32767 * np.outer(lengths, lengths)).all()


def test_a_full_table_is_begun_again_without_changing_results(monkeypatch):
    rng = np.random.default_rng(4)
    weights = random_weights(rng, vocabulary=500)
    batches = [Ragged.from_lists(rng.integers(500, size=(3, length))) for length in (5, 9, 200, 4, 7)]
    expected = [CpuScorer(weights).logits(tokens) for tokens in batches]
    monkeypatch.setattr(scorer, "TABLE_BYTES", 8000)
    small = CpuScorer(weights)
    for tokens, logits in zip(batches * 2, expected * 2, strict=True):
        assert np.array_equal(small.logits(tokens), logits)


def test_sixteen_bits_are_refused_where_they_are_too_coarse():
    weights = random_weights(np.random.default_rng(5))
    weights.output[:] *= 300
    assert precision_for(weights).dtype == np.float32


@pytest.mark.parametrize(
    ("ids", "offsets"), [([11], [0, 1]), ([-1], [0, 1]), ([1], [0, 5]), ([1, 2], [0, 2, 1]), ([1, 2], [-3, 2])]
)
def test_bad_indices_never_reach_a_kernel(ids, offsets):
    weights, tokens = random_weights(np.random.default_rng(6)), Ragged(np.array(ids, np.int32), np.array(offsets))
    with pytest.raises(ValueError, match="must"):
        CpuScorer(weights).logits(tokens)
    labels = Ragged.from_lists([[0]] * len(tokens))
    with pytest.raises(ValueError, match="must"):
        CpuTrainer(weights, Examples(tokens, labels, np.ones(len(tokens), np.float32)), Settings())


def test_bad_rows_never_reach_a_kernel():
    rng = np.random.default_rng(7)
    weights = random_weights(rng)
    examples = generated(rng, weights)
    trainer = CpuTrainer(weights, examples, Settings(batch_size=64))
    for order in ([17], [-1], [examples.tokens.lengths.argmax()] * 60):
        with pytest.raises(ValueError, match=r"[Rr]ows"):
            trainer.run(Steps(np.array(order), np.ones(1), np.zeros(1, np.uint32)))


def test_kernels_compiled_for_a_plain_processor_give_the_same_results():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    selected = "two_threads or full_table or autograd or (rounded_output and 33)"
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", selected]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout  # Not 0 either if no test was selected.


def test_every_finite_half_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(-1, 8).T
    assert widened(halves).tobytes() == halves.astype(np.float32).tobytes()


@pytest.mark.parametrize(("top_k", "classes"), [(1, 9), (3, 9), (9, 9), (12, 9), (1, 100), (5, 100), (40, 96)])
def test_softmax_and_ranking_are_scipys_and_a_stable_sorts(top_k, classes):
    logits = np.random.default_rng(0).integers(-3, 4, (200, classes)).astype(np.float32) * 7 + 1000  # With many ties.
    probabilities = Softmax().probabilities(logits)
    np.testing.assert_allclose(probabilities, softmax(logits.astype(np.float64), axis=1), rtol=1e-6)
    decisions = Softmax().decisions(probabilities, Ragged.from_lists([[], [1]] * 100), top_k, 0.6)
    best, confidence, answered = decisions.best, decisions.confidence, decisions.answered
    np.testing.assert_array_equal(best, np.argsort(-probabilities, kind="stable")[:, :top_k])
    np.testing.assert_array_equal(confidence, np.take_along_axis(probabilities, best, 1))
    np.testing.assert_array_equal(answered, (np.arange(200) % 2 == 1) & (probabilities.max(axis=1) >= 0.6))
