"""The network as plain PyTorch modules, and the way from a trained model to them and back."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from textcnn.errors import TextCNNError, needs_extra
from textcnn.heads import Sigmoid, Softmax
from textcnn.heads.base import ALL_FAMILIAR, FAMILIARITY_UNIT, MIN_EVIDENCE
from textcnn.model.model import Model, Origins
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM, Settings
from textcnn.weights import Weights, margins

with needs_extra("torch"):
    import torch
    from torch import Tensor, nn
    from torch.nn import functional

    from textcnn.backends.torch.devices import download
    from textcnn.backends.torch.forward import ACTIVATE

__all__ = ["Encoder", "TextCNN", "padded_ids"]


class Encoder(nn.Module):
    """Convolution and max-over-time pooling, for vectors from anywhere: (texts, length, dim) -> (texts, features)."""

    def __init__(
        self,
        embedding_dim: int,
        filter_widths: Sequence[int] = Settings.filter_widths,
        num_filters: int = Settings.num_filters,
        activation: str = Settings.activation,
        padding: str = Settings.padding,
    ) -> None:
        super().__init__()
        checked = Settings(
            embedding_dim=embedding_dim, filter_widths=tuple(filter_widths), num_filters=num_filters,
            activation=activation, padding=padding,
        )  # fmt: skip
        self.widths, self.activation, self.padding = checked.filter_widths, activation, padding
        self.out_features = len(self.widths) * num_filters
        self.banks = nn.ModuleList(nn.Conv1d(embedding_dim, num_filters, width) for width in self.widths)

    def forward(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask`, (texts, length), is true or 1 at tokens. What lies elsewhere is taken out, wherever it lies."""
        order, mask = _tokens_first(mask, vectors.shape[:2], vectors.device)
        vectors = vectors.gather(1, order[:, :, None].expand_as(vectors))
        vectors = vectors.masked_fill(~mask[:, :, None], 0).transpose(1, 2)
        lengths, pooled = mask.sum(1)[:, None, None], []
        for width, bank in zip(self.widths, self.banks, strict=True):
            before, after = margins(self.padding, width)
            responses = bank(functional.pad(vectors, (before, max(after, width - before))))  # Equation 2.
            last = (lengths + before + after - width).clamp(min=0)
            beyond = torch.arange(responses.shape[2], device=vectors.device) > last
            pooled.append(responses.masked_fill(beyond, -torch.inf).max(2).values)
        return ACTIVATE[self.activation](torch.cat(pooled, 1))


class NgramScores(nn.Module):
    """A trained model's n-gram weights. They are fitted apart from the network, so they are buffers."""

    keys: Tensor  # int64 (n-grams + 1,), rising; the last is no n-gram's, and has no weights
    classes: Tensor  # int16 (n-grams + 1, most weights)
    votes: Tensor  # uint8, the same: the weights
    scale: Tensor

    def __init__(self, ngrams: Ngrams, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        classes, weights = ngrams.padded()
        self.register_buffer("keys", torch.tensor(np.append(ngrams.keys, np.iinfo(np.int64).max)))
        self.register_buffer("classes", torch.from_numpy(classes).short())
        self.register_buffer("votes", torch.from_numpy(weights))
        self.register_buffer("scale", torch.tensor(ngrams.scale, dtype=torch.float32))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Each text's tokens come first in its row."""
        digits = functional.pad((ids + 1) * mask, (MAX_NGRAM, 0))
        ending, totals = torch.zeros_like(ids), ids.new_zeros((ids.shape[0], self.num_classes))
        for back in range(MAX_NGRAM):
            digit = digits.narrow(1, MAX_NGRAM - back, ids.shape[1])
            ending = ending + digit * 2 ** (ID_BITS * back)  # The key of the n-gram that ends at each place.
            keys = (ending * (mask & (digit > 0))).sort(1).values.contiguous()
            found = torch.searchsorted(self.keys, keys)
            first = keys != functional.pad(keys, (1, 0))[:, :-1]  # An n-gram counts once in a text.
            weights = self.votes[found].long() * (first & (self.keys[found] == keys))[:, :, None]
            totals = totals.scatter_add(1, self.classes[found].long().flatten(1), weights.flatten(1))
        return totals.float() * self.scale / mask.sum(1, keepdim=True).clamp(min=1).sqrt()

    def ngrams(self) -> Ngrams:
        keys, classes, weights = (buffer[:-1].cpu().numpy().copy() for buffer in (self.keys, self.classes, self.votes))
        used = weights > 0
        return Ngrams(keys, Ragged.from_lengths(classes[used], used.sum(axis=1)), weights[used], float(self.scale))


class TextCNN(nn.Module):
    """Kim's network: padded ids to logits, or to sentence vectors if `num_classes` is None.

    `vectors`, (vocabulary_size, dim), are pretrained ones, which every variant but "rand" needs; given them, the
    default is "non-static". The `unknown` id is a zero vector that never learns. docs/pytorch.md has the rest.
    """

    familiarity: Tensor  # int8: that of each token, with the last entry for all later ones

    def __init__(
        self,
        vocabulary_size: int,
        num_classes: int | None = None,
        *,
        variant: str | None = None,
        vectors: Tensor | np.ndarray | None = None,
        embedding_dim: int | None = None,
        filter_widths: Sequence[int] = Settings.filter_widths,
        num_filters: int = Settings.num_filters,
        activation: str = Settings.activation,
        padding: str = Settings.padding,
        dropout: float = Settings.dropout,
        unknown: int | None = None,
        multi_label: bool = False,
    ) -> None:
        super().__init__()
        variant = Settings(variant=variant or ("rand" if vectors is None else "non-static"), dropout=dropout).variant
        if vectors is None and variant != "rand":
            raise TextCNNError(f"The variant {variant!r} needs pretrained vectors. Pass vectors=, or use 'rand'.")
        if vectors is None:
            vectors = torch.empty(vocabulary_size, embedding_dim or Settings.embedding_dim).uniform_(-0.25, 0.25)
        start = torch.asarray(vectors, dtype=torch.get_default_dtype(), copy=True, requires_grad=False)
        if start.ndim != 2 or start.shape != (vocabulary_size, embedding_dim or start.shape[1]):
            expected = f"({vocabulary_size}, {embedding_dim or 'dim'})"
            raise TextCNNError(f"Expected vectors of shape {expected}; got {tuple(start.shape)}.")
        if unknown is not None:
            start[unknown] = 0
        self.variant, self.multi_label = variant, multi_label
        self.embedding = nn.Embedding.from_pretrained(start, freeze=variant == "static", padding_idx=unknown)
        self.frozen = nn.Embedding.from_pretrained(start.clone()) if variant == "multichannel" else None
        self.encoder = Encoder(start.shape[1], filter_widths, num_filters, activation, padding)
        self.dropout = nn.Dropout(dropout)
        self.output = None if num_classes is None else nn.Linear(self.encoder.out_features, num_classes)
        self.votes: NgramScores | None = None
        self.register_buffer("familiarity", torch.tensor(ALL_FAMILIAR), persistent=False)

    def features(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        """Sentence vectors, before dropout. ids, mask: (texts, length); where the mask is false, any id will do."""
        mask = _checked(mask, ids.shape, ids.device)
        ids = ids.masked_fill(~mask, 0)
        # One filter reads both channels and adds the results, which is to read their sum.
        return self.encoder(self.embedding(ids) + (0 if self.frozen is None else self.frozen(ids)), mask)

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        features = self.dropout(self.features(ids, mask))
        if self.output is None:
            return features
        logits = self.output(features)
        order, mask = _tokens_first(mask, ids.shape, ids.device)
        ids = ids.long().gather(1, order)
        if self.votes is not None:
            logits = logits + self.votes(ids, mask).to(logits.dtype)
        familiarity = self.familiarity[ids.clamp(0, len(self.familiarity) - 1)] * mask
        mean = familiarity.sum(1, keepdim=True) / (FAMILIARITY_UNIT * mask.sum(1, keepdim=True).clamp(min=1))
        return (Sigmoid if self.multi_label else Softmax).damped(logits, mean.clamp(MIN_EVIDENCE, 1).to(logits.dtype))

    @classmethod
    def from_model(cls, trained: Any) -> Self:
        """A copy of a `Model` or a fitted `TextCNNClassifier`, with the same logits, in evaluation mode."""
        model = _model_of(trained)
        weights, variant, unknown = model.weights, model.settings.variant, model.tokenizer.unknown
        with torch.random.fork_rng(devices=[]):  # The random weights are overwritten, so they cost the caller no draws.
            layer = cls(
                len(weights.vectors), weights.classes, variant=variant,
                vectors=weights.vectors.astype(np.float32) / (2 if variant == "multichannel" else 1),
                filter_widths=weights.widths, num_filters=weights.num_filters, activation=weights.activation,
                padding=weights.padding, dropout=model.settings.dropout, unknown=unknown if unknown >= 0 else None,
                multi_label=model.labels.multi_label,
            )  # fmt: skip
        arrays = {"output.weight": weights.output, "output.bias": weights.output_bias}
        for bank, bias in enumerate(np.split(weights.filter_bias, len(weights.filters))):
            arrays[f"encoder.banks.{bank}.weight"] = weights.filters[bank].transpose(1, 2, 0)
            arrays[f"encoder.banks.{bank}.bias"] = bias
        layer.load_state_dict(layer.state_dict() | {name: torch.tensor(array) for name, array in arrays.items()})
        layer.votes = NgramScores(model.ngrams, weights.classes) if model.ngrams else None
        if len(model.familiarity) > 1:
            layer.register_buffer("familiarity", torch.tensor(model.familiarity))
        return layer.eval()

    def to_model[Trained](self, like: Trained) -> Trained:
        """A new `Model` or estimator, as `like` is: this network, with the tokenizer, labels and thresholds of that."""
        old, weights = _model_of(like), self._weights()
        mine = (len(weights.vectors), weights.classes, self.multi_label)
        if mine != (theirs := (old.tokenizer.size, len(old.labels), old.labels.multi_label)):
            raise TextCNNError(f"The layer's (vocabulary, classes, multi_label) are {mine}, but the model's {theirs}.")
        if old.tokenizer.unknown >= 0 and weights.vectors[old.tokenizer.unknown].any():
            raise TextCNNError(f"A model's unknown token is a zero vector. Pass unknown={old.tokenizer.unknown}.")
        network: dict[str, Any] = {
            "variant": self.variant, "embedding_dim": weights.dim, "filter_widths": weights.widths,
            "num_filters": weights.num_filters, "activation": weights.activation, "padding": weights.padding,
            "dropout": self.dropout.p, "ngrams": 0 if self.votes is None else old.settings.ngrams,
        }  # fmt: skip
        model = Model(
            old.tokenizer, weights, old.labels, replace(old.settings, **network), old.record,
            None if self.votes is None else self.votes.ngrams(), old.head, _origins(old, weights.vectors),
            familiarity=self.familiarity.cpu().numpy().copy(),
        )  # fmt: skip
        if isinstance(like, Model):
            return model  # type: ignore[return-value]
        estimator: Any = copy.copy(like)
        estimator.set_params(**{name: value for name, value in network.items() if value != getattr(old.settings, name)})
        estimator.model_ = model
        return estimator

    def _weights(self) -> Weights:
        if self.output is None:
            raise TextCNNError("This layer has no output layer, so it is no classifier. Build it with num_classes.")
        banks = [bank.state_dict() for bank in self.encoder.banks]
        weights = Weights(
            (self.embedding.weight + (0 if self.frozen is None else self.frozen.weight)).detach().half().cpu().numpy(),
            tuple(download(bank["weight"].permute(2, 0, 1)) for bank in banks),
            download(torch.cat([bank["bias"] for bank in banks])),
            download(self.output.weight),
            download(self.output.bias),
            self.encoder.activation,
            self.encoder.padding,
        )
        if not weights.is_finite():
            raise TextCNNError("The layer's weights hold NaN or infinity, or its vectors are too large for float16.")
        return weights


def padded_ids(trained: Any, texts: Any) -> tuple[Tensor, Tensor]:
    """The texts' tokens as a model or fitted estimator sees them: int64 ids and a bool mask, both (texts, longest)."""
    tokens = Ragged.join(_model_of(trained).map_tokens(lambda tokens: tokens, texts, n_jobs=1))
    mask = np.arange(tokens.lengths.max(initial=1)) < tokens.lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = tokens.ids
    return torch.from_numpy(ids), torch.from_numpy(mask)


def _checked(mask: Tensor | None, shape: torch.Size, device: torch.device) -> Tensor:
    if len(shape) != 2 or (mask is not None and mask.shape != shape):
        given = None if mask is None else tuple(mask.shape)
        raise TextCNNError(f"Expected tokens and a mask of one shape, (texts, length); got {tuple(shape)} and {given}.")
    return torch.ones(shape, dtype=torch.bool, device=device) if mask is None else mask.bool()


def _tokens_first(mask: Tensor | None, shape: torch.Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """The order of each row that moves its padding to the end, and the mask in that order."""
    mask = _checked(mask, shape, device)
    order = mask.int().argsort(dim=1, descending=True, stable=True)
    return order, mask.gather(1, order)


def _model_of(trained: Any) -> Model:
    model = getattr(trained, "model_", trained)
    if not isinstance(model, Model):
        raise TextCNNError(f"Expected a fitted TextCNNClassifier or its model_; got {trained!r:.60}. Fit or load one.")
    return model


def _origins(old: Model, vectors: np.ndarray) -> Origins | None:
    """Where the vectors that have moved, in the old model's training or since, had started."""
    if old.origins is None or vectors.shape != old.weights.vectors.shape:
        return None
    start = old.weights.vectors.astype(np.float16)
    start[old.origins.ids] = old.origins.vectors
    moved = np.flatnonzero((start != vectors).any(axis=1)).astype(np.int32)
    return Origins(moved, start[moved])
