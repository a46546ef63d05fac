"""`textcnn.nn`, against the equations and against trained models."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from devices import on_each_device
from sklearn.base import clone
from support import fitted, tickets, with_positive_biases

from textcnn import TextCNNClassifier, TextCNNError, load
from textcnn.backends.torch.devices import device_named
from textcnn.nn import Encoder, TextCNN, padded_ids
from textcnn.settings import ACTIVATIONS, PADDINGS, VARIANTS
from textcnn.text.strings import as_texts

TEXTS = [
    *tickets(20, seed=5)[0],
    "",
    "refund",
    "qqq zzz",
    "xqzj refund vkwp",
    "환불 qqq parcel the",
    "my parcel is why " * 30,
]


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def logits_of(layer, trained):
    with torch.no_grad():
        return layer(*padded_ids(trained, TEXTS)).numpy()


def assert_same_probabilities(layer, model):
    logits = torch.tensor(logits_of(layer, model))
    probabilities = logits.sigmoid() if model.labels.multi_label else logits.softmax(1)
    np.testing.assert_allclose(probabilities, model.probabilities(TEXTS), atol=1e-3)
    np.testing.assert_allclose(logits, model.logits(TEXTS, device="torch-cpu"), atol=2e-3)


def by_the_equations(encoder, vectors):
    """One text, one window at a time."""
    features = []
    for bank in encoder.banks:
        width = bank.kernel_size[0]
        before, after = {"full": (width - 1,) * 2, "same": ((width - 1) // 2, width // 2), "valid": (0, 0)}[
            encoder.padding
        ]
        x = np.pad(vectors, ((before, max(after, width - before - len(vectors))), (0, 0)))
        w, b = bank.weight.detach().numpy(), bank.bias.detach().numpy()
        features.append(np.max([np.einsum("fdt,td->f", w, x[i : i + width]) + b for i in range(len(x) - width + 1)], 0))
    return {"relu": lambda x: x.clip(0), "tanh": np.tanh, "identity": np.array}[encoder.activation](np.hstack(features))


@pytest.mark.parametrize(("activation", "padding"), list(product(ACTIVATIONS, PADDINGS)))
def test_the_encoder_follows_the_equations_wherever_the_padding_lies(activation, padding):
    encoder, vectors = Encoder(5, (1, 2, 5), 6, activation, padding), torch.randn(12, 9, 5)
    mask = torch.rand(12, 9) < torch.linspace(0, 1, 12)[:, None]
    vectors[~mask] = torch.nan
    expected = [by_the_equations(encoder, text[own].numpy()) for text, own in zip(vectors, mask, strict=True)]
    np.testing.assert_allclose(encoder(vectors, mask.long()).detach(), expected, atol=1e-5)
    np.testing.assert_allclose(encoder(vectors[-1:]).detach()[0], expected[-1], atol=1e-5)
    np.testing.assert_allclose(encoder(vectors[:1, :0]).detach()[0], expected[0], atol=1e-5)


def test_gradients_match_finite_differences():
    encoder, vectors = Encoder(3, (1, 3), 2, "tanh").double(), torch.randn(3, 4, 3, dtype=torch.float64)
    mask = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]])
    assert torch.autograd.gradcheck(lambda x: encoder(x, mask), vectors.requires_grad_())


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_learns_what_it_should(variant):
    vectors = None if variant == "rand" else np.random.default_rng(0).normal(size=(9, 4))
    layer = TextCNN(9, 3, variant=variant, vectors=vectors, embedding_dim=4, num_filters=8, unknown=2)
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    torch.nn.functional.cross_entropy(layer(torch.arange(8).view(2, 4)), torch.tensor([0, 2])).backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    still = {name for name, value in layer.state_dict().items() if torch.equal(value, before[name])}
    assert still == {"static": {"embedding.weight"}, "multichannel": {"frozen.weight"}}.get(variant, set())
    assert not layer.embedding.weight[2].any()


def test_without_classes_it_gives_sentence_vectors():
    layer, ids = TextCNN(9, num_filters=5).eval(), torch.arange(6).view(2, 3)
    assert layer(ids).shape == (2, layer.encoder.out_features) == (2, 15)
    assert torch.equal(layer(ids), layer.features(ids))


@pytest.mark.parametrize("name", ["classifier", "multi_label_classifier"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_converts_and_comes_back(request, name, variant):
    model = with_positive_biases(request.getfixturevalue(name).model_)
    model = replace(model, settings=replace(model.settings, variant=variant))
    state = torch.get_rng_state()
    layer = TextCNN.from_model(model)
    assert torch.equal(state, torch.get_rng_state())
    assert layer.votes is not None
    assert model.evidence(model.tokenizer.encode(as_texts(["qqq zzz"]))) < 1
    assert_same_probabilities(layer, model)
    features = layer.features(*padded_ids(model, TEXTS)).detach()
    np.testing.assert_allclose(features, model.embed(TEXTS, device="torch-cpu"), atol=1e-5)
    back = layer.to_model(model)
    np.testing.assert_allclose(back.logits(TEXTS), model.logits(TEXTS), atol=1e-5)
    assert back.settings == model.settings
    assert np.array_equal(back.origins.ids, model.origins.ids)


def test_the_paper_preset_and_max_length_convert():
    classifier = fitted(preset="paper", epochs=3, max_length=5, padding="valid", activation="tanh")
    assert padded_ids(classifier, TEXTS)[0].shape == (len(TEXTS), 5)
    assert_same_probabilities(TextCNN.from_model(classifier), classifier.model_)


def test_ngram_scores_ignore_padding_wherever_it_lies(classifier):
    layer, (ids, mask) = TextCNN.from_model(classifier), padded_ids(classifier, TEXTS)
    spaced = torch.stack([torch.full_like(ids, -100), ids.masked_fill(~mask, 10**6)], 2).flatten(1).int()
    torch.testing.assert_close(layer(spaced, torch.stack([mask & False, mask], 2).flatten(1)), layer(ids, mask))
    assert layer(*padded_ids(classifier, [])).shape == (0, 3)


@pytest.mark.parametrize("anew", [False, True])
def test_a_layer_trained_in_pytorch_becomes_a_model_file(classifier, anew, tmp_path):
    tokenizer, before = classifier.model_.tokenizer, classifier.decision_function(TEXTS)
    own = TextCNN(tokenizer.size, 3, embedding_dim=8, filter_widths=[2], num_filters=5, unknown=tokenizer.unknown)
    layer = own if anew else TextCNN.from_model(classifier).train()
    layer(*padded_ids(classifier, TEXTS)).square().mean().backward()
    torch.optim.Adam(layer.parameters(), 0.01).step()
    tuned = layer.to_model(classifier)
    tuned.save(tmp_path / "tuned.textcnn")
    assert_same_probabilities(layer.eval(), load(tmp_path / "tuned.textcnn").model_)
    assert clone(tuned).num_filters == (5 if anew else 12)
    assert not np.allclose(tuned.decision_function(TEXTS), before, atol=0.01)
    assert np.array_equal(classifier.decision_function(TEXTS), before)


@on_each_device
def test_the_layer_moves_to_a_device_and_converts_from_there(device, classifier):
    layer = TextCNN.from_model(classifier).to(where := device_named(device))
    logits, expected = (
        layer(*(each.to(where) for each in padded_ids(classifier, TEXTS))),
        classifier.decision_function(TEXTS),
    )
    np.testing.assert_allclose(logits.tolist(), expected, atol=5e-3)
    np.testing.assert_allclose(layer.to_model(classifier).decision_function(TEXTS), expected, atol=1e-5)


@on_each_device
def test_autocast(device, classifier):
    where = device_named(device)
    layer, inputs = TextCNN.from_model(classifier).to(where), [each.to(where) for each in padded_ids(classifier, TEXTS)]
    with torch.autocast(where.type, torch.bfloat16):
        logits = layer(*inputs)
    logits.sum().backward()
    assert logits.dtype == torch.bfloat16
    torch.testing.assert_close(logits.float(), layer(*inputs), atol=0.1, rtol=0.02)
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_it_compiles_to_one_graph_that_takes_other_shapes(classifier):
    layer = TextCNN.from_model(classifier)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for texts, stance in ((TEXTS, "default"), (TEXTS[:17], "fail_on_recompile")):
        inputs = padded_ids(classifier, texts)
        with torch.compiler.set_stance(stance):
            got, expected = compiled(*inputs), layer(*inputs)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), layer.embedding.weight) for each in (got, expected))
        )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: TextCNN(9, 2, variant="static"), "needs pretrained vectors"),
        (lambda _: TextCNN(9, 2, vectors=torch.zeros(8, 4)), r"shape \(9, dim\); got \(8, 4\)"),
        (lambda _: TextCNN(9, 2, padding="wide"), "padding must be"),
        (lambda _: TextCNN(9, 2)(torch.arange(4)), "texts, length"),
        (lambda _: TextCNN(9, 2)(torch.arange(4)[None], torch.ones(1, 3)), "of one shape"),
        (lambda _: TextCNN.from_model(TextCNNClassifier()), "Expected a fitted"),
        (lambda like: TextCNN(9).to_model(like), "no output layer"),
        (lambda like: TextCNN(9, 3).to_model(like), "vocabulary, classes"),
        (lambda like: TextCNN(like.model_.tokenizer.size, 3).to_model(like), "Pass unknown="),
        (lambda like: TextCNN(9, 3, vectors=torch.full((9, 2), 1e6)).to_model(like), "too large for float16"),
    ],
)
def test_mistakes_are_explained(classifier, mistake, message):
    with pytest.raises(TextCNNError, match=message):
        mistake(classifier)
