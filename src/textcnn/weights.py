"""The network's numbers, in the shapes of the paper."""

from dataclasses import dataclass

import numpy as np

from textcnn.settings import ACTIVATIONS, PADDINGS


def margins(padding: str, width: int) -> tuple[int, int]:
    """Zero vectors before and after each text. A text that is still too short for one window is padded at its end."""
    return {"full": (width - 1, width - 1), "same": ((width - 1) // 2, width // 2), "valid": (0, 0)}[padding]


@dataclass(frozen=True)
class Weights:
    """A bank is the filters of one width. Feature `bank * num_filters + f` is the pooled value of its filter `f`."""

    vectors: np.ndarray  # (vocabulary, dim); float16 in a fitted model
    filters: tuple[np.ndarray, ...]  # for each bank, float32 (width, num_filters, dim)
    filter_bias: np.ndarray  # float32 (features,)
    output: np.ndarray  # float32 (classes, features)
    output_bias: np.ndarray  # float32 (classes,)
    activation: str = "relu"
    padding: str = "full"

    def __post_init__(self) -> None:
        # Kernels index by these shapes without looking again.
        if not (self.vectors.ndim == 2 and self.filters and all(bank.ndim == 3 for bank in self.filters)):
            raise ValueError("Expected a matrix of vectors and at least one bank of filters.")
        arrays = (self.vectors, *self.filters, self.filter_bias, self.output, self.output_bias)
        if not (
            all(array.size for array in arrays)
            and all(bank.shape[1:] == (self.num_filters, self.dim) for bank in self.filters)
            and self.filter_bias.shape == (self.features,)
            and self.output_bias.ndim == 1
            and self.output.shape == (self.classes, self.features)
        ):
            raise ValueError(f"The weights' shapes do not fit together: {[array.shape for array in arrays]}.")
        if self.activation not in ACTIVATIONS or self.padding not in PADDINGS:
            raise ValueError(f"Unknown activation {self.activation!r} or padding {self.padding!r}.")

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(bank) for bank in self.filters)

    @property
    def num_filters(self) -> int:
        return self.filters[0].shape[1]

    @property
    def features(self) -> int:
        return len(self.filters) * self.num_filters

    @property
    def classes(self) -> int:
        return len(self.output_bias)

    def is_finite(self) -> bool:
        return all(map(_is_finite, (self.vectors, *self.filters, self.filter_bias, self.output, self.output_bias)))


def _is_finite(array: np.ndarray) -> bool:
    if array.dtype == np.float16:  # NumPy's own test is ten times slower on float16. Infinity is 0x7C00, NaN above it.
        return bool(array.view(np.int16).max() < 0x7C00 and array.view(np.uint16).max() < 0xFC00)
    return bool(np.isfinite(array).all())
