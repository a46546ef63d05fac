"""The PyTorch backend against the Numba backend."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from devices import on_each_device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from textcnn import TextCNNError
from textcnn.backends import Examples, Steps, open_scorer, open_trainer
from textcnn.backends.cpu.scorer import CpuScorer
from textcnn.backends.torch import forward, scorer, trainer
from textcnn.backends.torch.devices import device_named
from textcnn.ragged import Ragged
from textcnn.settings import ACTIVATIONS, PADDINGS, VARIANTS, Settings
from textcnn.weights import Weights

VOCABULARY, CLASSES, BLANK = 60, 4, 3


def network(activation="relu", padding="full", widths=(1, 2, 5), filters=7, dim=9):
    def normal(*shape):
        return rng.normal(0, 0.4, shape).astype(np.float32)

    rng, features = np.random.default_rng(0), len(widths) * filters
    banks = tuple(normal(width, filters, dim) for width in widths)
    return Weights(
        normal(VOCABULARY, dim),
        banks,
        normal(features),
        normal(CLASSES, features),
        normal(CLASSES),
        activation,
        padding,
    )


def examples(multi_label=False, lengths=(0, 1, 2, 3, 4, 7, 15, 30, 0, 5) * 3):
    rng = np.random.default_rng(1)
    tokens = Ragged.from_lengths(rng.integers(VOCABULARY, size=sum(lengths)), lengths)
    labels = Ragged.from_lists([rng.permutation(CLASSES)[: rng.integers(3) if multi_label else 1] for _ in lengths])
    return Examples(tokens, labels, rng.uniform(0.3, 2, len(lengths)).astype(np.float32), multi_label, BLANK)


def arrays(weights):
    return weights.vectors, *weights.filters, weights.filter_bias, weights.output, weights.output_bias


def trained(device, weights, rows, n_jobs=1, **given):
    """The losses and weights after three epochs, each ending in a short batch."""
    settings, rng = Settings(**{"batch_size": 4, "vector_rate": 0.7} | given), np.random.default_rng(2)
    learner, steps = open_trainer(weights, rows, settings, n_jobs, device), -(-len(rows) // settings.batch_size)
    rates = rng.uniform(0.5, 1, steps) * (0.01 if settings.optimizer == "adam" else 1)
    spans = [Steps(rng.permutation(len(rows)), rates, rng.integers(2**32, size=steps, dtype=np.uint32)) for _ in "123"]
    return list(map(learner.run, spans)), learner.weights()


def assert_same_steps(device, weights, rows, **given):
    (losses, got), (expected_losses, expected) = (trained(each, weights, rows, **given) for each in (device, "cpu"))
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-4)
    for mine, theirs in zip(arrays(got), arrays(expected), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=3e-5)
    assert np.abs(got.output_bias - weights.output_bias).max() > 1e-3
    return got


class Operations(TorchDispatchMode):
    """Records each operation's name, its largest result and the threads that it may use."""

    def __init__(self):
        super().__init__()
        self.names, self.largest, self.threads = [], 0, set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.names.append(operation.overloadpacket.__name__)
        self.largest = max([self.largest, *(each.numel() for each in tree_leaves(result) if torch.is_tensor(each))])
        self.threads.add(torch.get_num_threads())
        return result


@on_each_device
@pytest.mark.parametrize(
    ("activation", "padding", "optimizer"), list(product(ACTIVATIONS, PADDINGS, ["adam", "adadelta"]))
)
def test_steps_match_numba(device, activation, padding, optimizer):
    assert_same_steps(device, network(activation, padding), examples(), optimizer=optimizer)


@on_each_device
@pytest.mark.parametrize(("variant", "multi_label"), list(product(VARIANTS, [False, True])))
def test_variants_and_max_norm_match_numba(device, variant, multi_label):
    start = network(filters=33)
    got = assert_same_steps(device, start, examples(multi_label), variant=variant, optimizer="adadelta", max_norm=1.5)
    assert np.linalg.norm(got.output, axis=1).max() <= 1.5001
    assert np.array_equal(got.vectors, start.vectors) == (variant == "static")
    assert np.array_equal(got.vectors[BLANK], start.vectors[BLANK])


@on_each_device
@pytest.mark.parametrize(
    "given", [{"dropout": 0, "token_dropout": 0, "label_smoothing": 0}, {"batch_size": 1}, {"batch_size": 99}]
)
def test_extreme_settings_match_numba(device, given):
    assert_same_steps(device, network(widths=(3,)), examples(), **given)


@on_each_device
def test_batches_of_empty_texts_match_numba(device):
    assert_same_steps(device, network("tanh", "valid"), examples(lengths=(0,) * 6))


@on_each_device
@pytest.mark.parametrize("padding", PADDINGS)
def test_chunks_and_parts_of_spans_change_nothing(device, padding, monkeypatch):
    monkeypatch.setattr(forward, "CHUNK", 21 * 3)
    monkeypatch.setattr(trainer, "PREPARED", 300)
    assert_same_steps(device, network(padding=padding), examples())


@on_each_device
@pytest.mark.parametrize(("activation", "padding"), list(product(ACTIVATIONS, PADDINGS)))
@pytest.mark.parametrize("table_bytes", [0, scorer.TABLE_BYTES])
def test_scores_match_numba(device, activation, padding, table_bytes, monkeypatch):
    monkeypatch.setattr(scorer, "TABLE_BYTES", table_bytes)
    weights, tokens = network(activation, padding), examples().tokens
    mine, theirs = open_scorer(weights, device), CpuScorer(weights)
    for block in (tokens, tokens.span(0, 1), tokens.span(0, 0)):
        np.testing.assert_allclose(mine.logits(block), theirs.logits(block), atol=1e-5, strict=True)
        np.testing.assert_allclose(mine.features(block), theirs.features(block), atol=1e-5, strict=True)


def test_an_id_outside_the_vocabulary_never_reaches_the_device():
    with pytest.raises(ValueError, match="between 0 and 59"):
        open_scorer(network(), "torch-cpu").logits(Ragged.from_lists([[VOCABULARY]]))


@on_each_device
def test_training_repeats_exactly_whatever_the_callers_modes(device):
    first = trained(device, network(), examples(), n_jobs=2)[1]
    # With "meta" as the default, a tensor made without naming its device would hold no data.
    with torch.autocast(device_named(device).type, torch.bfloat16), torch.device("meta"):
        second = trained(device, network(), examples(), n_jobs=2)[1]
        logits = open_scorer(first, device).logits(examples().tokens)
    assert all(map(np.array_equal, arrays(first), arrays(second), strict=True))
    assert np.array_equal(logits, open_scorer(first, device).logits(examples().tokens))


def test_the_tables_gradient_does_not_depend_on_the_order_of_additions():
    convolution = forward.Convolution(network(widths=(1,), filters=1), torch.device("cpu"))
    upstream, argmax = torch.tensor([[1e12], [1e-5], [-1e12], [3.0]]), torch.zeros(4, 1, dtype=torch.int32)
    slots = torch.zeros(2, dtype=torch.int64)
    sums = {float(convolution.table_gradient(upstream.roll(turn), argmax, slots, 1)) for turn in range(4)}
    assert sums == {3.0}


@pytest.mark.parametrize("optimizer", ["adam", "adadelta"])
def test_a_step_reads_nothing_back_from_the_device(optimizer):
    """Meta tensors have shapes but no data, so any operation that would make the host wait for a GPU fails."""
    settings = Settings(batch_size=8, optimizer=optimizer, max_norm=3)
    real = trainer.TorchTrainer(network(), examples(), settings, 1, torch.device("cpu"))
    batch = real._batcher.batches(np.arange(8), np.array([5], np.uint32))[0]
    hollow = trainer.TorchTrainer(network(), examples(), settings, 1, torch.device("cpu"))
    for owner in (hollow, hollow._convolution):
        for name, value in vars(owner).items():
            if torch.is_tensor(value):
                setattr(owner, name, value.to("meta"))
            elif isinstance(value, trainer.Layers):
                setattr(owner, name, trainer.Layers(*(each.to("meta") for each in value)))
    with torch.inference_mode():
        logits = hollow._step(batch._make(each.to("meta") for each in batch), 0.1)
    assert logits.is_meta and logits.shape == (8, CLASSES)


def test_a_long_text_is_pooled_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(forward, "CHUNK", 50_000)
    weights, rows = network(filters=40), examples(lengths=(3, 10_000, 2, 0))
    with Operations() as seen:
        assert_same_steps("torch-cpu", weights, rows, optimizer="adadelta")
        logits = open_scorer(weights, "torch-cpu").logits(rows.tokens)
    np.testing.assert_allclose(logits, CpuScorer(weights).logits(rows.tokens), atol=1e-4)
    assert 10_000 < seen.largest <= 60_000  # All its responses at once would be 1,200,000.


def test_n_jobs_holds_and_leaves_pytorch_as_it_was():
    def state():
        with ThreadPoolExecutor(1) as pool:
            in_new_thread = pool.submit(torch.get_num_threads).result()
        return torch.__config__.parallel_info(), in_new_thread, torch.is_grad_enabled(), torch.get_rng_state().tolist()

    before, tokens = state(), examples().tokens
    with Operations() as seen:
        shared = open_scorer(trained("torch-cpu", network(), examples(), n_jobs=1)[1], "torch-cpu")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(shared.logits, [tokens] * 16))
    assert all(np.array_equal(result, shared.logits(tokens)) for result in results)
    assert seen.threads == {1}
    assert state() == before


def test_weights_that_overflow_give_a_loss_that_is_not_finite():
    start = network()
    broken = replace(start, vectors=np.full_like(start.vectors, np.nan))
    assert not np.isfinite(trained("torch-cpu", broken, examples())[0]).any()


def test_running_out_of_memory_names_the_batch_size(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(forward.Convolution, "pool", exhausted)
    with pytest.raises(TextCNNError, match=r"out of memory.*batch_size=17"):
        trained("torch-cpu", network(), examples(), batch_size=17)
    with pytest.raises(TextCNNError, match=r"out of memory.*30 texts"):
        open_scorer(network(), "torch-cpu").logits(examples().tokens)


@on_each_device
@pytest.mark.parametrize("multi_label", [False, True])
def test_soft_labels_take_the_same_steps(device, multi_label):
    rows = examples()
    shares = np.random.default_rng(3).dirichlet(np.ones(CLASSES), len(rows)).astype(np.float32).ravel()
    labels = Ragged.from_lists([range(CLASSES)] * len(rows))
    assert_same_steps(device, network(), replace(rows, labels=labels, shares=shares, multi_label=multi_label))
