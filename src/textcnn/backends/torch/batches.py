"""The training rows on the device, and many batches prepared from them at once, so that no step waits for the host."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from textcnn.backends import Examples
from textcnn.backends.torch.devices import upload
from textcnn.backends.torch.forward import Convolution, spread
from textcnn.settings import Settings
from textcnn.weights import Weights

_BITS = 2**32 - 1


class Batch(NamedTuple):
    tokens: Tensor  # int64 (slots,): each slot's token plus 1, rising from the zero vector's 0
    slots: Tensor  # int64 (places + gap,)
    text: Tensor  # int64 (places,)
    no_window: Tensor  # bool (places, banks, 1)
    kept: Tensor  # float32 (texts, features): 0 where dropout falls, else 1
    targets: Tensor  # float32 (texts, classes), smoothed
    shares: Tensor  # float32 (texts, 1): each text's weight in the batch's loss


def draw(key: Tensor, index: Tensor) -> Tensor:
    """The Numba backend's `draw` in int64. Factors are taken minus 2**32, so that no product overflows."""
    bits = (key + index * (0x9E3779B9 - 2**32)) & _BITS
    bits = ((bits ^ (bits >> 16)) * (0x85EBCA6B - 2**32)) & _BITS
    bits = ((bits ^ (bits >> 13)) * (0xC2B2AE35 - 2**32)) & _BITS
    return bits ^ (bits >> 16)


class Batcher:
    def __init__(
        self, examples: Examples, weights: Weights, settings: Settings, convolution: Convolution, device: torch.device
    ) -> None:
        self._settings, self._convolution, self._device = settings, convolution, device
        self._classes, self._vocabulary = weights.classes, len(weights.vectors) + 1
        tokens, labels = examples.tokens, examples.labels
        self._lengths, self._label_counts = tokens.lengths, labels.lengths
        # The blank token becomes the zero vector. One spare id lets the places after the last text read something.
        ids = np.append(np.where(tokens.ids == examples.blank, 0, tokens.ids + 1), np.int32(0))
        self._ids, self._labels = upload(ids, device, torch.int32), self._integers(labels.ids)
        self._offsets, self._label_offsets = self._integers(tokens.offsets), self._integers(labels.offsets)
        self._row_weights, self._shares = upload(examples.row_weights, device), upload(examples.targets.shares, device)
        self._feature_draws = self._integers(np.arange(weights.features))

    def _integers(self, array: np.ndarray) -> Tensor:
        return upload(array.astype(np.int64, copy=False), self._device, torch.int64)

    def batches(self, order: np.ndarray, seeds: np.ndarray) -> list[Batch]:
        """One batch for each seed."""
        size, rows = self._settings.batch_size, self._integers(order)
        number = torch.arange(len(order), device=self._device)
        step, text = number // size, number % size
        seed = self._integers(seeds)[step]
        draws = draw(draw(seed, 2 * text + 1)[:, None], self._feature_draws)
        kept = (draws >= int(self._settings.dropout * 2**32)).float()
        shares = self._row_weights[rows] / (len(order) - step * size).clamp(max=size)
        by_text = (each.split(size) for each in (kept, self._targets(order, rows), shares[:, None]))
        return list(map(Batch, *self._laid_out(order, rows, draw(seed, 2 * text)), *by_text, strict=True))

    def _laid_out(self, order: np.ndarray, rows: Tensor, keys: Tensor) -> tuple[list[Tensor], ...]:
        """Each batch's tokens, slots, texts and missing windows. `keys` decide each text's token dropout."""
        size, gap, lengths = self._settings.batch_size, self._convolution.gap, self._lengths[order]
        starts = self._offsets[rows]
        places = self._convolution.places(self._offsets[rows + 1] - starts, int(lengths.sum()))
        position = places.position.clamp(min=0)
        stays = places.is_token & (draw(keys[places.text], position) >= int(self._settings.token_dropout * 2**32))
        ids, step = self._ids[starts[places.text] + position] * stays, places.text // size
        # One sort finds the distinct tokens of every batch. Each batch has zeros, and they come first in it.
        pairs, slots = (step * self._vocabulary + ids).unique(return_inverse=True)
        sizes = np.add.reduceat(lengths + gap, range(0, len(order), size)).tolist()
        firsts = torch.searchsorted(pairs, torch.arange(len(sizes) + 1, device=self._device) * self._vocabulary)
        return (
            list((pairs % self._vocabulary).split(firsts.diff().tolist())),
            [functional.pad(own, (0, gap)) for own in (slots - firsts[step]).split(sizes)],
            list((places.text % size).split(sizes)),
            list(places.no_window.split(sizes)),
        )

    def _targets(self, order: np.ndarray, rows: Tensor) -> Tensor:
        """Smoothing moves that share of each label evenly onto all classes."""
        starts, smoothing = self._label_offsets[rows], self._settings.label_smoothing
        row, position = spread(self._label_offsets[rows + 1] - starts, int(self._label_counts[order].sum()))
        truth = self._row_weights.new_zeros((len(order), self._classes))
        places = starts[row] + position
        truth[row, self._labels[places]] = self._shares[places]
        return truth.lerp(truth.mean(1, keepdim=True), smoothing)
