"""What prediction may round: the table of token-by-filter products, and the output layer's product."""

from dataclasses import dataclass

import numpy as np

from textcnn._utils.float16 import widened
from textcnn.weights import Weights

PROBABILITY_ERROR = 1e-3
# The standard deviation that this allows a logit's error. A probability moves by at most a quarter of the error in the
# gap between two logits, and five standard deviations are allowed for.
LOGIT_ERROR = 4 * PROBABILITY_ERROR / (5 * 2**0.5)


@dataclass(frozen=True)
class Precision:
    dtype: type  # of the table: np.float32, np.int16 or np.int8
    steps: np.ndarray  # float32 (features,): what one unit of the table is worth to each filter
    output_error: float = LOGIT_ERROR  # The part of it that is left for the output layer.


@dataclass(frozen=True)
class Quantization:
    """What makes a model an int8 one."""

    vector_steps: np.ndarray  # float32 (dim,): each dimension of the vectors is a multiple of its step
    table_steps: np.ndarray  # float32 (features,)

    def check(self, weights: Weights) -> None:
        for steps, count in ((self.vector_steps, weights.dim), (self.table_steps, weights.features)):
            if steps.shape != (count,) or not (np.isfinite(steps) & (steps > 0)).all():
                raise ValueError("The quantisation steps do not match the weights.")


def in_bytes(vectors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.rint(vectors / steps).astype(np.int8)


def dequantized(vectors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return (vectors * steps).astype(np.float16)


@np.errstate(over="ignore", invalid="ignore")  # Training also asks this of weights that are about to diverge.
def precision_for(weights: Weights) -> Precision:
    """An int16 table in which no window's sum can overflow; or float32, if that is too coarse for PROBABILITY_ERROR."""
    longest = max(
        np.einsum("ij,ij->i", block, block).max() ** 0.5
        for start in range(0, len(weights.vectors), 1024)
        for block in [widened(weights.vectors[start : start + 1024])]
    )
    # By Cauchy and Schwarz, a tap's product with any vector is at most the product of their lengths.
    reach = np.concatenate([longest * np.linalg.norm(bank, axis=2).sum(axis=0) for bank in weights.filters])
    widths = np.repeat(weights.widths, weights.num_filters)
    steps = (np.maximum(reach, 1e-20) / (32760 - widths)).astype(np.float32)
    # Each tap's rounding error is uniform. ReLU, which silences many filters, is a further margin.
    variance = float(((weights.output * steps) ** 2 * widths / 12).sum(axis=1).max())
    if not variance <= LOGIT_ERROR**2:
        return Precision(np.float32, np.ones_like(steps))
    return Precision(np.int16, steps, max(LOGIT_ERROR**2 - variance, LOGIT_ERROR**2 / 4) ** 0.5)
