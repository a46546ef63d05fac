"""The Numba backend's training step in PyTorch operations, with the backward pass written out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adadelta import adadelta
from torch.optim.adam import adam

from textcnn._utils.threads import thread_count
from textcnn.backends import ADADELTA_EPSILON, ADADELTA_RHO, ADAM_BETAS, ADAM_EPSILON, Examples, Steps
from textcnn.backends.cpu.layout import columns_of
from textcnn.backends.torch.batches import Batch, Batcher
from textcnn.backends.torch.devices import download, upload, working
from textcnn.backends.torch.forward import ACTIVATE, Convolution
from textcnn.settings import Settings
from textcnn.weights import Weights

PREPARED = 1 << 22  # Dropout draws and targets made ahead; more steps than that are taken in parts.


class Layers(NamedTuple):
    """Views of one flat tensor, so that the optimiser moves them all at once."""

    columns: Tensor  # (taps * filters, dim)
    filter_bias: Tensor
    output: Tensor
    output_bias: Tensor


class TorchTrainer:
    def __init__(
        self, weights: Weights, examples: Examples, settings: Settings, n_jobs: int | None, device: torch.device
    ) -> None:
        self._start, self._settings, self._steps = weights, settings, 0
        self._vector_rate = 0.0 if settings.variant == "static" else settings.vector_rate
        task = f"training with batch_size={settings.batch_size}. Lower batch_size (--batch-size) or max_length."
        self._conditions = device, thread_count(n_jobs), task
        arrays = columns_of(weights.filters), weights.filter_bias, weights.output, weights.output_bias

        def layers(flat: Tensor) -> Layers:
            parts = flat.split([array.size for array in arrays])
            return Layers(*(part.view(array.shape) for part, array in zip(parts, arrays, strict=True)))

        with working(*self._conditions):
            self._convolution = Convolution(weights, device)
            # A state is the values, followed by the optimiser's two running means. Row 0 is the zero vector.
            flat = upload(np.concatenate([array.ravel() for array in arrays]), device)
            self._state = functional.pad(flat[None], (0, 0, 0, 2))
            means = 2 if self._vector_rate else 0
            self._vector_state = functional.pad(upload(weights.vectors, device)[None], (0, 0, 1, 0, 0, means))
            self._last_step = torch.zeros(len(weights.vectors) + 1, dtype=torch.int64, device=device)
            self._gradient = torch.zeros_like(flat)
            self._layers, self._gradients = layers(self._state[0]), layers(self._gradient)
        self.load(examples)

    def load(self, examples: Examples) -> None:
        examples.check(self._start)
        with working(*self._conditions):
            self._batcher = Batcher(examples, self._start, self._settings, self._convolution, self._conditions[0])
        self._examples = examples

    def run(self, steps: Steps) -> float:
        size, loss = self._settings.batch_size, 0.0
        steps.check(self._examples, size)
        ahead = max(1, PREPARED // (size * (self._start.features + self._start.classes)))
        with working(*self._conditions):
            for first in range(0, len(steps.rates), ahead):
                last = first + ahead
                batches = self._batcher.batches(steps.order[first * size : last * size], steps.seeds[first:last])
                logits = [self._step(*step) for step in zip(batches, steps.rates[first:last].tolist(), strict=True)]
                loss += self._loss(torch.cat(logits), batches)
        return loss

    def _step(self, batch: Batch, rate: float) -> Tensor:
        """Learn from one batch, and return its logits. Every shape is known already, so nothing waits for a result."""
        layers, gradients, activation = self._layers, self._gradients, self._start.activation
        self._steps += 1
        touched = self._vector_state.index_select(1, batch.tokens)
        inputs, argmax = touched[0], torch.zeros_like(batch.kept, dtype=torch.int32)
        table = inputs @ layers.columns.T
        best = self._convolution.pool(table, batch.slots, batch.text, batch.no_window, len(argmax), argmax)
        pooled = ACTIVATE[activation](best + layers.filter_bias) * batch.kept  # Dropout (equation 5).
        logits = functional.linear(pooled, layers.output, layers.output_bias)

        probabilities = logits.sigmoid() if self._examples.multi_label else logits.softmax(1)
        logit_gradients = functional.hardshrink(probabilities - batch.targets, 1e-9) * batch.shares
        activation_gradients = logit_gradients @ layers.output
        activation_gradients *= pooled > 0 if activation == "relu" else batch.kept
        if activation == "tanh":
            activation_gradients *= 1 - pooled * pooled
        table_gradient = self._convolution.table_gradient(activation_gradients, argmax, batch.slots, len(inputs))
        torch.mm(table_gradient.T, inputs, out=gradients.columns)
        torch.sum(activation_gradients, 0, out=gradients.filter_bias)
        torch.mm(logit_gradients.T, pooled, out=gradients.output)
        torch.sum(logit_gradients, 0, out=gradients.output_bias)

        if self._vector_rate:
            self._update_vectors(batch.tokens, touched, table_gradient @ layers.columns, rate * self._vector_rate)
        self._update(self._state, self._gradient, rate)
        if self._settings.max_norm:
            layers.output.renorm_(2, 0, self._settings.max_norm)
        return logits

    def _update_vectors(self, tokens: Tensor, touched: Tensor, gradient: Tensor, rate: float) -> None:
        """Move the batch's vectors only. Adadelta's means first decay for the steps that they sat out."""
        gradient[0].zero_()
        if self._settings.optimizer == "adadelta":
            idle = (self._steps - 1 - self._last_step.index_select(0, tokens)).float()
            touched[1:].mul_((ADADELTA_RHO**idle)[:, None])
            self._last_step.index_fill_(0, tokens, self._steps)
        self._update(touched, gradient, rate)
        self._vector_state.index_copy_(1, tokens, touched)

    def _update(self, state: Tensor, gradient: Tensor, rate: float) -> None:
        values, first, second = ([part] for part in state.unbind())
        before = [gradient.new_full((), self._steps - 1)]
        if self._settings.optimizer == "adam":
            adam(
                values, [gradient], first, second, [], before, fused=True, amsgrad=False,
                beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], eps=ADAM_EPSILON, lr=rate, weight_decay=0, maximize=False,
            )  # fmt: skip
        else:
            adadelta(
                values, [gradient], first, second, before, foreach=False,
                rho=ADADELTA_RHO, eps=ADADELTA_EPSILON, lr=rate, weight_decay=0, maximize=False,
            )  # fmt: skip

    def _loss(self, logits: Tensor, batches: list[Batch]) -> float:
        """The sum of the batches' cross-entropies: of a softmax, or of one sigmoid a class."""
        targets = torch.cat([batch.targets for batch in batches])
        if self._examples.multi_label:
            terms = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        else:
            terms = -targets * logits.log_softmax(1)
        return float((terms * torch.cat([batch.shares for batch in batches])).sum(dtype=torch.float64))

    def weights(self) -> Weights:
        start = self._start
        with working(*self._conditions):
            vectors, columns, filter_bias, output, output_bias = map(
                download, (self._vector_state[0, 1:], *self._layers)
            )
        banks = np.split(columns.reshape(-1, start.num_filters, start.dim), np.cumsum(start.widths[:-1], dtype=int))
        return replace(
            start,
            vectors=vectors,
            filters=tuple(banks),
            filter_bias=filter_bias,
            output=output,
            output_bias=output_bias,
        )
