"""Every implementation of the network against `network.py`, and that against PyTorch's own convolution."""

from dataclasses import replace
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from core.dense import Dense, draw, random_weights
from scipy.special import log_softmax, softmax

from textcnn import network
from textcnn.backends import Examples, Steps, open_scorer, open_trainer
from textcnn.deploy.onnx_graph import onnx_model
from textcnn.heads.base import ALL_FAMILIAR
from textcnn.nn import TextCNN, padded_ids
from textcnn.ragged import Ragged
from textcnn.settings import ACTIVATIONS, PADDINGS, Settings

TEXTS = ["refund", "my parcel", "why is the password still locked today", "qqq 환불"]
DEVICES = ["cpu", "torch-cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(params=product(PADDINGS, ACTIVATIONS), ids="-".join)
def model(request, classifier):
    padding, activation = request.param
    old, rng = classifier.model_, np.random.default_rng(0)
    weights = random_weights(rng, old.tokenizer.size, 16, (1, 2, 4), 12, 3, padding=padding, activation=activation)
    weights = replace(weights, vectors=weights.vectors.astype(np.float16))
    weights.vectors[old.tokenizer.unknown] = 0
    return replace(old, weights=weights, ngrams=None, origins=None, familiarity=ALL_FAMILIAR)


def test_every_implementation_gives_its_logits(model):
    ids, mask = padded_ids(model, TEXTS)
    rows = [own[present].tolist() for own, present in zip(ids, mask, strict=True)]
    expected = np.array([network.logits(model.weights, row) for row in rows])
    np.testing.assert_allclose(Dense(model.weights).logits(rows).detach(), expected, atol=1e-9)
    for device in DEVICES:
        scorer = open_scorer(model.weights, device)
        np.testing.assert_allclose(scorer.logits(Ragged.from_lists(rows)), expected, atol=2e-5)
        empty = scorer.features(Ragged.from_lists([[]]))[0]
        np.testing.assert_allclose(empty, network.features(model.weights, []), atol=1e-6)
    np.testing.assert_allclose(TextCNN.from_model(model)(ids, mask).detach(), expected, atol=2e-5)
    session = onnxruntime.InferenceSession(onnx_model(model).SerializeToString())
    (probabilities,) = session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.long().numpy()})
    np.testing.assert_allclose(probabilities, softmax(expected, axis=1), atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_training_step_has_its_dropout_its_loss_and_its_norm_constraint(device):
    weights, text, shares = random_weights(np.random.default_rng(1)), [3, 1, 4, 1, 5], np.float32([0.75, 0.25])
    examples = Examples(Ragged.from_lists([text]), Ragged.from_lists([[2, 0]]), np.ones(1, "f"), shares=shares)
    settings = Settings(token_dropout=0, label_smoothing=0, max_norm=0.9)
    trainer = open_trainer(weights, examples, settings, 1, device)
    loss = trainer.run(Steps(np.zeros(1, np.int64), np.full(1, 1e-9), np.full(1, 7, np.uint32)))

    keep = np.array([draw(draw(7, 1), feature) >= 2**31 for feature in range(weights.features)])
    assert loss == pytest.approx(-log_softmax(network.logits(weights, text, keep))[[2, 0]] @ shares, rel=1e-4)
    constrained = network.constrained(weights.output, 0.9)
    assert not np.allclose(constrained, weights.output)
    np.testing.assert_allclose(trainer.weights().output, constrained, atol=1e-6)
