"""The network as the paper writes it, in PyTorch and float64: dense convolutions, autograd, and stock optimisers."""

import numpy as np
import torch
import torch.nn.functional as F

from textcnn._utils.simd import HAS_PAIRS
from textcnn.weights import Weights

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "identity": lambda x: x}


def random_weights(rng, vocabulary=11, dim=5, widths=(1, 2, 4), filters=3, classes=4, **kind):
    def numbers(*shape):
        return rng.normal(0, 0.5, shape).astype(np.float32)

    features = len(widths) * filters
    banks = tuple(numbers(width, filters, dim) / np.float32(dim**0.5) for width in widths)
    output = numbers(classes, features) / np.float32(filters**0.5)
    return Weights(numbers(vocabulary, dim), banks, numbers(features), output, numbers(classes), **kind)


def draw(key, index):
    """The dropout hash, in Python's own integers."""
    bits = (int(key) + index * 0x9E3779B9) % 2**32
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ bits >> shift) * factor % 2**32
    return bits


def rounded(vectors, axis):
    units = vectors.norm(dim=axis, keepdim=True).clamp(min=1e-30) / 32767
    return (vectors / units).round() * units


class Dense:
    def __init__(self, weights, channels=1):
        """With two channels, each starts at half of the weights' vectors, and the second is frozen."""

        def parameter(array):
            return torch.tensor(array, dtype=torch.float64, requires_grad=True)

        self.kind = weights
        self.vectors = parameter(weights.vectors / channels)
        self.channels = [self.vectors, self.vectors.detach().clone()][:channels]
        self.filters = [parameter(bank) for bank in weights.filters]
        self.filter_bias, self.output = parameter(weights.filter_bias), parameter(weights.output)
        self.output_bias = parameter(weights.output_bias)
        self.rest = [*self.filters, self.filter_bias, self.output, self.output_bias]

    def features(self, ids, present=None, rounding=False):
        present = torch.tensor([True] * len(ids) if present is None else present, dtype=torch.float64)
        pooled = []
        for bank, bias in zip(self.filters, self.filter_bias.split(self.kind.num_filters), strict=True):
            width = len(bank)
            total = {"full": 2 * (width - 1), "same": width - 1, "valid": 0}[self.kind.padding]
            left, right = total // 2, max(total - total // 2, width - len(ids) - total // 2)
            texts = [F.pad((channel[list(ids)] * present[:, None]).T, (left, right)) for channel in self.channels]
            responses = sum(F.conv1d(text, bank.permute(1, 2, 0)) for text in texts) + bias[:, None]
            if rounding:  # It moves the responses by 1e-5, enough to turn a near tie, and has no gradient.
                text, taps = sum(texts).detach(), bank.detach().permute(1, 2, 0)
                responses = responses + F.conv1d(rounded(text, 0), rounded(taps, 1)) - F.conv1d(text, taps)
            pooled.append(ACTIVATIONS[self.kind.activation](responses).max(dim=1).values)
        return torch.cat(pooled)

    def logits(self, rows):
        return torch.stack([self.output @ self.features(ids) + self.output_bias for ids in rows])

    def loss(self, examples, rows, settings, seed):
        """The batch's mean loss with the kernels' own dropout draws, and the tokens that were not dropped."""
        losses, seen = [], set()
        for place, row in enumerate(rows):
            ids, labels = examples.tokens.tolist()[row], examples.labels.tolist()[row]
            key = draw(seed, 2 * place)
            present = [
                i != examples.blank and draw(key, t) >= settings.token_dropout * 2**32 for t, i in enumerate(ids)
            ]
            seen |= {i for i, kept in zip(ids, present, strict=True) if kept}
            key = draw(seed, 2 * place + 1)
            draws = [draw(key, feature) for feature in range(self.kind.features)]
            pooled = self.features(ids, present, HAS_PAIRS) * torch.tensor(
                [bits >= settings.dropout * 2**32 for bits in draws]
            )
            logits, smoothing = self.output @ pooled + self.output_bias, settings.label_smoothing
            if examples.multi_label:
                target = torch.full_like(logits, smoothing * len(labels) / len(logits))
                target[labels] += 1 - smoothing
                loss = F.binary_cross_entropy_with_logits(logits, target, reduction="sum")
            else:
                loss = F.cross_entropy(logits, torch.tensor(labels[0]), label_smoothing=smoothing)
            losses.append(loss * float(examples.row_weights[row]))
        return torch.stack(losses).mean(), sorted(seen)

    def train(self, examples, span, settings):
        """Returns the sum of the losses, and whether the norm constraint ever bound."""
        adam = settings.optimizer == "adam"
        share = 0 if settings.variant == "static" else settings.vector_rate
        if adam:
            optimizer = torch.optim.Adam(self.rest)
            first, second = torch.zeros_like(self.vectors), torch.zeros_like(self.vectors)
        else:
            optimizer = torch.optim.Adadelta([{"params": self.rest}, {"params": [self.vectors]}], rho=0.95, eps=1e-6)
        total, bound, size = 0.0, False, settings.batch_size
        for step, (rate, seed) in enumerate(zip(span.rates, span.seeds, strict=True), 1):
            loss, seen = self.loss(examples, span.order[(step - 1) * size : step * size], settings, seed)
            self.vectors.grad = None
            optimizer.zero_grad()
            loss.backward()
            for group, factor in zip(optimizer.param_groups, (1, share), strict=False):
                group["lr"] = rate * factor
            optimizer.step()
            total += loss.item()
            with torch.no_grad():
                if adam:  # The lazy form: idle rows keep their values and moments.
                    first[seen] = 0.9 * first[seen] + 0.1 * self.vectors.grad[seen]
                    second[seen] = 0.999 * second[seen] + 0.001 * self.vectors.grad[seen] ** 2
                    spread = (second[seen] / (1 - 0.999**step)).sqrt() + 1e-8
                    self.vectors[seen] -= rate * share * first[seen] / (1 - 0.9**step) / spread
                if settings.max_norm:
                    bound |= bool((self.output.norm(dim=1) > settings.max_norm).any())
                    self.output.renorm_(2, 0, settings.max_norm)
        return total, bound

    def arrays(self):
        return [array.detach().numpy() for array in (sum(self.channels), *self.rest)]


def arrays_of(weights):
    return [weights.vectors, *weights.filters, weights.filter_bias, weights.output, weights.output_bias]
