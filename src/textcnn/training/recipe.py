"""What the default preset leaves to be chosen from the training rows, and the weights that training starts from."""

from dataclasses import replace

import numpy as np

from textcnn.settings import Settings
from textcnn.weights import Weights

MIN_STEPS, MAX_EPOCHS = 600, 200
EPOCHS = 6
ENOUGH_ROWS = 1_000_000  # Texts seen, over all epochs, beyond which more epochs add little.


def adapted(settings: Settings, rows: int, rate_scale: float = 1) -> Settings:
    """With the epochs and the rate filled in. The rate is `rate_scale` times the usual one, unless it is set."""
    steps = -(-rows // settings.batch_size)
    epochs = max(min(EPOCHS, max(2, ENOUGH_ROWS // rows)), min(MAX_EPOCHS, -(-MIN_STEPS // steps)))
    rate = settings.learning_rate or rate_for(settings) * rate_scale
    return replace(settings, epochs=settings.epochs or epochs, learning_rate=rate)


def rate_for(settings: Settings) -> float:
    for_adam = 3e-3 * min(2, (settings.batch_size / 32) ** 0.5)
    return settings.learning_rate or (for_adam if settings.optimizer == "adam" else 1.0)


def starting_weights(vectors: np.ndarray, bias: np.ndarray, settings: Settings, rng: np.random.Generator) -> Weights:
    """Small random filters and an output layer of zeros.

    Multichannel filters read a frozen and a tuned copy of the vectors and add the results, which is to read the sum of
    the copies: so it starts from twice the vectors, and is trained like non-static.
    """
    bound, features = settings.recipe.filter_bound, settings.num_filters * len(settings.filter_widths)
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
