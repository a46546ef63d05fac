"""The network of Kim (2014), for one text, in plain NumPy. The equation numbers are the paper's.

This is the definition. The Numba kernels, the PyTorch backend, `textcnn.nn` and the ONNX graph compute the same thing
faster, and each is tested against it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from textcnn.weights import Weights, margins

ACTIVATIONS: dict[str, Callable] = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "identity": lambda x: x}


def features(weights: Weights, ids: Sequence[int]) -> np.ndarray:
    """The sentence vector z, (features,): each filter's largest response anywhere in the text."""
    x = weights.vectors[list(ids)].astype(np.float64)  # (tokens, dim): the text as word vectors, equation 1
    f, pooled = ACTIVATIONS[weights.activation], []
    for w, b in zip(weights.filters, np.split(weights.filter_bias, len(weights.filters)), strict=True):
        h = len(w)  # w is (h, filters, dim): all the filters of width h
        before, after = margins(weights.padding, h)
        padded = np.pad(x, ((before, max(after, h - before - len(x))), (0, 0)))
        windows = [padded[i : i + h] for i in range(len(padded) - h + 1)]
        c = [f(np.einsum("hd,hfd->f", window, w) + b) for window in windows]  # Feature maps, equations 2 and 3
        pooled.append(np.max(c, axis=0))  # Max-over-time pooling
    return np.concatenate(pooled)


def logits(weights: Weights, ids: Sequence[int], keep: np.ndarray | float = 1.0) -> np.ndarray:
    """The output layer, (classes,), equation 4. In training, `keep` is the dropout mask r of equation 5."""
    return weights.output @ (features(weights, ids) * keep) + weights.output_bias


def constrained(output: np.ndarray, max_norm: float) -> np.ndarray:
    """After each step, a class's output weights are scaled back to an L2 norm of at most `max_norm` (section 2.1)."""
    norms = np.linalg.norm(output, axis=1, keepdims=True)
    return output * (max_norm / np.maximum(norms, max_norm))
