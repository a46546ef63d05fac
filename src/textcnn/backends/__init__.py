"""What the training loop and the model ask of a device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from textcnn._utils.locks import cached_property
from textcnn.backends.precision import Precision
from textcnn.errors import TextCNNError, needs_extra
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import Distributions
from textcnn.weights import Weights

if TYPE_CHECKING:
    from torch import device as TorchDevice

ADADELTA_RHO, ADADELTA_EPSILON = 0.95, 1e-6
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Examples:
    """Texts with their labels, as numbers."""

    tokens: Ragged
    labels: Ragged  # One class a row, unless multi_label or with `shares`.
    row_weights: np.ndarray  # float32 (rows,)
    multi_label: bool = False
    blank: int = -1  # The token that stays a zero vector, if there is one.
    shares: np.ndarray | None = None  # float32, like `labels.ids`: each label's probability, if not all are 1

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def targets(self) -> Distributions:
        return Distributions.certain(self.labels) if self.shares is None else Distributions(self.labels, self.shares)

    def take(self, rows: np.ndarray) -> Examples:
        shares = None if self.shares is None else self.shares[self.labels.places(rows)]
        tokens, labels = self.tokens.take(rows), self.labels.take(rows)
        return replace(self, tokens=tokens, labels=labels, row_weights=self.row_weights[rows], shares=shares)

    @staticmethod
    def join(parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        tokens, targets = Ragged.join([part.tokens for part in parts]), Distributions.join([p.targets for p in parts])
        row_weights = np.concatenate([part.row_weights for part in parts])
        return replace(parts[0], tokens=tokens, labels=targets.classes, row_weights=row_weights, shares=targets.shares)

    def check(self, weights: Weights) -> None:
        self.tokens.check(len(weights.vectors))
        self.labels.check(weights.classes)
        if not len(self.labels) == len(self.row_weights) == len(self) or self.blank >= len(weights.vectors):
            raise ValueError("Every text needs its labels and its weight, and the blank token needs a vector.")
        if self.shares is not None and (self.shares.shape, self.shares.dtype) != (self.labels.ids.shape, np.float32):
            raise ValueError("Every label must have its share, as float32.")


@dataclass(frozen=True)
class Steps:
    """Consecutive batches: step `s` takes `order[s * batch_size : (s + 1) * batch_size]`; the last may be short."""

    order: np.ndarray  # int64 (rows,)
    rates: np.ndarray  # float64 (steps,)
    seeds: np.ndarray  # uint32 (steps,), from which the step's dropout follows

    def check(self, examples: Examples, batch_size: int) -> None:
        if not len(self.rates) == len(self.seeds) == -(-len(self.order) // batch_size) > 0:
            raise ValueError("Each batch needs one rate and one seed.")
        if self.order.min() < 0 or self.order.max() >= len(examples):
            raise ValueError(f"Rows must lie between 0 and {len(examples) - 1}.")


class Trainer(Protocol):
    """Owns the weights and the optimiser's state while they change."""

    def load(self, examples: Examples) -> None:
        """Take these examples in place of those that it was opened with."""

    def run(self, steps: Steps) -> float:
        """Take the steps, and return the sum of their losses."""

    def weights(self) -> Weights:
        """A copy of the weights as trained: the output layer is not yet scaled for dropout."""


class Scorer(Protocol):
    """Runs fixed weights. Safe to call from several threads."""

    def logits(self, tokens: Ragged) -> np.ndarray:
        """float32 (texts, classes)"""

    def features(self, tokens: Ragged) -> np.ndarray:
        """float32 (texts, features)"""


class LocatingScorer(Scorer, Protocol):
    """The scorer of the device "cpu", which explanations use."""

    def argmax(self, tokens: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """The features, and where in its text each one's window starts: below 0 if it starts in the padding."""


def open_trainer(
    weights: Weights, examples: Examples, settings: Settings, n_jobs: int | None = None, device: str = "cpu"
) -> Trainer:
    if where := _torch_device(device):
        from textcnn.backends.torch.trainer import TorchTrainer

        return TorchTrainer(weights, examples, settings, n_jobs, where)
    from textcnn.backends.cpu.trainer import CpuTrainer

    return CpuTrainer(weights, examples, settings, n_jobs)


def open_scorer(weights: Weights, device: str = "cpu", precision: Precision | None = None) -> Scorer:
    """`precision` lets a backend round its table and its output layer, if it gains by that."""
    if where := _torch_device(device):
        from textcnn.backends.torch.scorer import TorchScorer

        return TorchScorer(weights, where)
    from textcnn.backends.cpu.scorer import CpuScorer

    return CpuScorer(weights, precision)


def check_device(device: str) -> None:
    """Raise unless the device exists here."""
    _torch_device(device)


def _torch_device(device: str) -> TorchDevice | None:
    """None for the Numba backend, which leaves PyTorch unimported."""
    if device == "cpu":
        return None
    if not (isinstance(device, str) and re.fullmatch(r"torch-cpu|cuda(:[0-9]{1,3})?", device)):
        raise TextCNNError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'torch-cpu'; got {device!r}.")
    with needs_extra("torch"):
        from textcnn.backends.torch.devices import device_named
    return device_named(device)
