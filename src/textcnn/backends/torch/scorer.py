"""Prediction on a PyTorch device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from textcnn.backends.cpu.layout import columns_of
from textcnn.backends.torch.devices import download, upload, working
from textcnn.backends.torch.forward import ACTIVATE, Convolution
from textcnn.ragged import Ragged
from textcnn.weights import Weights

TABLE_BYTES = 256 << 20  # A vocabulary whose table is larger gets one for each call, of that call's tokens.


class TorchScorer:
    """Nothing changes after construction, so threads need no lock. Each call keeps to the thread that made it."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self._device, self._vocabulary, self._activate = device, len(weights.vectors), ACTIVATE[weights.activation]
        with working(device, 1, "while loading the model. Use device 'cpu'."):
            self._convolution = Convolution(weights, device)
            self._vectors = functional.pad(upload(weights.vectors, device), (0, 0, 1, 0))  # Row 0 is the zero vector.
            self._columns, self._bias, self._output, self._output_bias = (
                upload(array, device)
                for array in (columns_of(weights.filters), weights.filter_bias, weights.output, weights.output_bias)
            )
            fits = 4 * len(self._vectors) * len(self._columns) <= TABLE_BYTES
            self._table = self._vectors @ self._columns.T if fits else None

    def logits(self, tokens: Ragged) -> np.ndarray:
        return self._run(tokens, lambda features: functional.linear(features, self._output, self._output_bias))

    def features(self, tokens: Ragged) -> np.ndarray:
        return self._run(tokens, lambda features: features)

    def _run(self, tokens: Ragged, head: Callable[[Tensor], Tensor]) -> np.ndarray:
        tokens.check(self._vocabulary)
        device, convolution = self._device, self._convolution
        task = f"on a batch of {len(tokens):,} texts and {len(tokens.ids):,} tokens. Lower n_jobs or use device 'cpu'."
        with working(device, 1, task):
            places = convolution.places(upload(tokens.lengths, device, torch.int64), len(tokens.ids))
            slots = torch.zeros_like(places.text)
            slots.masked_scatter_(places.is_token, upload(tokens.ids, device, torch.int64) + 1)
            slots, table = functional.pad(slots, (0, convolution.gap)), self._table
            if table is None:
                rows, slots = slots.unique(return_inverse=True)
                table = self._vectors[rows] @ self._columns.T
            pooled = convolution.pool(table, slots, places.text, places.no_window, len(tokens))
            return download(head(self._activate(pooled + self._bias)))
