"""What the default preset leaves to be chosen from the training rows, and the weights that training starts from."""

from dataclasses import replace
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.labels import Targets
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.weights import Weights

MIN_STEPS, MAX_EPOCHS = 600, 200
EPOCHS = 6
ENOUGH_ROWS = 1_000_000  # Texts seen, over all epochs, beyond which more epochs add little.


def adapted(settings: Settings, rows: int) -> Settings:
    """With the epochs and the rate filled in."""
    steps = -(-rows // settings.batch_size)
    epochs = max(min(EPOCHS, max(2, ENOUGH_ROWS // rows)), min(MAX_EPOCHS, -(-MIN_STEPS // steps)))
    return replace(settings, epochs=settings.epochs or epochs, learning_rate=rate_for(settings))


def rate_for(settings: Settings) -> float:
    for_adam = 3e-3 * min(2, (settings.batch_size / 32) ** 0.5)
    return settings.learning_rate or (for_adam if settings.optimizer == "adam" else 1.0)


def continued_settings(model: Model, given: dict[str, Any]) -> Settings:
    """For training on from a model: its own network, and the other settings as given or else as it had them."""
    given = {name: value for name, value in given.items() if value is not None and name not in ("preset", "vectors")}
    settings = replace(model.settings, **given)
    for name in ("filter_widths", "num_filters", "activation", "padding"):
        if (wanted := getattr(settings, name)) != (own := getattr(model.settings, name)):
            raise TextCNNError(f"Cannot continue with {name}={wanted!r}: the model has {own!r}.")
    return replace(settings, embedding_dim=model.weights.dim)


def continued_weights(model: Model, vectors: np.ndarray, bias: np.ndarray, settings: Settings) -> Weights:
    """A model's weights as its training left them, with room for new words and classes."""
    weights, temperature = model.weights, np.float32(model.record.temperature)
    output = (
        np.pad(weights.output, ((0, len(bias) - weights.classes), (0, 0)))
        * temperature
        / np.float32(1 - settings.dropout)
    )
    return replace(
        weights,
        vectors=vectors,
        output=output,
        output_bias=np.append(weights.output_bias * temperature, bias[weights.classes :]),
    )


def starting_bias(targets: Targets) -> np.ndarray:
    """Zero under a softmax. Sigmoids start at each class's own odds, or early steps would only push them all down."""
    odds = (targets.counts + 1) / (len(targets) - targets.counts + 1)
    return (np.log(odds) * targets.labels.multi_label).astype(np.float32)


def starting_weights(vectors: np.ndarray, bias: np.ndarray, settings: Settings, rng: np.random.Generator) -> Weights:
    """Small random filters and an output layer of zeros.

    Multichannel filters read a frozen and a tuned copy of the vectors and add the results, which is to read the sum of
    the copies: so it starts from twice the vectors, and is trained like non-static.
    """
    bound, features = 0.01 if settings.preset == "paper" else 0.05, settings.num_filters * len(settings.filter_widths)
    return Weights(
        vectors + vectors if settings.variant == "multichannel" else vectors,
        tuple(
            rng.uniform(-bound, bound, (width, settings.num_filters, vectors.shape[1])).astype(np.float32)
            for width in settings.filter_widths
        ),
        np.zeros(features, np.float32),
        np.zeros((len(bias), features), np.float32),
        bias,
        settings.activation,
        settings.padding,
    )
