"""A smaller and faster model with 8-bit vectors and an 8-bit table."""

from dataclasses import replace

import numpy as np

from textcnn._utils.float16 import widened
from textcnn._utils.threads import serial_blas
from textcnn.backends.precision import Quantization, dequantized, in_bytes
from textcnn.model.model import Model


def quantized(model: Model) -> Model:
    """The other weights are rounded to float16, and the vectors' starting values are dropped."""
    if model.quantization:
        return model
    weights = model.weights
    vectors = widened(weights.vectors)
    vector_steps = np.maximum(np.abs(vectors).max(axis=0), 1e-2) / 127
    vectors = dequantized(in_bytes(vectors, vector_steps), vector_steps)
    filters = tuple(_rounded_to_float16(bank) for bank in weights.filters)
    reach = np.zeros(weights.features, np.float32)
    with serial_blas():
        for start in range(0, len(vectors), 8192):
            block = widened(vectors[start : start + 8192])
            reach = np.maximum(reach, np.concatenate([np.abs(block @ bank.mT).max(axis=(0, 1)) for bank in filters]))
    return replace(
        model,
        weights=replace(weights, vectors=vectors, filters=filters, output=_rounded_to_float16(weights.output)),
        origins=None,
        quantization=Quantization(vector_steps, np.maximum(reach, 1e-20) / 127),
    )


def _rounded_to_float16(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float16).astype(np.float32)
