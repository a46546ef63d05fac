"""All inference: from texts to logits, probabilities, decisions and sentence vectors."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from textcnn.backends import Scorer, open_scorer
from textcnn.backends.precision import Precision, Quantization, sixteen_bits
from textcnn.errors import TextCNNError
from textcnn.heads import Decisions
from textcnn.heads.link import Link
from textcnn.heads.ranking import probabilities_of, ranked
from textcnn.model.record import Record
from textcnn.ngrams.lookup import Voter
from textcnn.ngrams.table import Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import Labels
from textcnn.text.strings import map_blocks
from textcnn.text.tokenizer import Tokenizer
from textcnn.weights import Weights

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

# A text with no token is no evidence, whatever the biases say. Its logits are multiplied by this, which keeps their
# order and makes every class almost equally likely. With several labels a text they then fall to about 1 in 100.
EMPTY_DAMPING, EMPTY_LOGIT = 0.01, -4.6
_BLOCK_LOGITS = 1 << 23  # With many classes, this is what limits the texts in a block.


@dataclass(frozen=True)
class Origins:
    """Where the vectors that training moved had started."""

    ids: np.ndarray  # int32 (moved,), rising
    vectors: np.ndarray  # float16 (moved, dim)


@dataclass(frozen=True, eq=False)
class Model:
    """Immutable, and safe to use from several threads. Methods take texts in any form that `as_texts` accepts."""

    tokenizer: Tokenizer
    weights: Weights  # As used in prediction: the scaling for dropout and the temperature are in the output layer.
    labels: Labels
    settings: Settings
    record: Record = field(default_factory=Record)
    ngrams: Ngrams | None = None
    thresholds: np.ndarray | None = None  # Multi-label only, float32 (classes,): the probability that gives a label.
    origins: Origins | None = None
    quantization: Quantization | None = None
    link: Link = field(default_factory=Link)
    _scorers: dict[str, Scorer] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        weights, origins = self.weights, self.origins
        if len(weights.vectors) != self.tokenizer.size or weights.classes != len(self.labels):
            raise ValueError("The weights do not match the vocabulary or the labels.")
        if getattr(self.thresholds, "shape", None) != ((weights.classes,) if self.labels.multi_label else None):
            raise ValueError("A multi-label model needs a threshold for each class, and no other model has any.")
        self.link.check(self.labels.multi_label)
        if self.ngrams:
            self.ngrams.check(weights.classes)
        if self.quantization:
            self.quantization.check(weights)
        if origins:
            Ragged.from_lengths(origins.ids, [len(origins.ids)]).check(len(weights.vectors))
            if origins.vectors.shape != (len(origins.ids), weights.dim):
                raise ValueError("The starting vectors do not match the vectors.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_voter"} | {"_scorers": {}}

    @cached_property
    def _voter(self) -> Voter | None:
        return Voter(self.ngrams, len(self.labels)) if self.ngrams else None

    def scorer(self, device: str = "cpu") -> Scorer:
        if device not in self._scorers:
            self._scorers.setdefault(device, open_scorer(self.weights, device, self._precision()))
        return self._scorers[device]

    def _precision(self) -> Precision | None:
        return Precision(np.int8, self.quantization.table_steps) if self.quantization else sixteen_bits(self.weights)

    def logits(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        return _stacked(self.map_tokens(lambda tokens: self.token_logits(tokens, device), texts, n_jobs))

    def probabilities(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        return _stacked(self.map_tokens(lambda tokens: self.token_probabilities(tokens, device), texts, n_jobs))

    def embed(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        """Sentence vectors: each filter's pooled value."""
        return _stacked(self.map_tokens(self.scorer(device).features, texts, n_jobs))

    def decide(
        self, texts: Any, top_k: int = 1, min_confidence: float = 0.0, n_jobs: int | None = None, device: str = "cpu"
    ) -> Decisions:
        """The `top_k` likeliest classes of each text (all, if there are fewer), and whether to give an answer."""
        if not 0 <= min_confidence <= 1:
            raise TextCNNError(f"min_confidence must lie between 0 and 1; got {min_confidence!r}.")
        if top_k < 1:
            raise TextCNNError(f"top_k must be at least 1; got {top_k!r}.")

        def of(tokens: Ragged) -> Decisions:
            return self.token_decisions(tokens, self.token_probabilities(tokens, device), top_k, min_confidence)

        return Decisions.join(self.map_tokens(of, texts, n_jobs))

    def predict(self, texts: Any, min_confidence: float = 0.0, n_jobs: int | None = None, device: str = "cpu") -> Any:
        """Labels in the form in which they were given. One below `min_confidence` is None, or left out of its list."""
        if not (self.labels.multi_label or min_confidence):
            best = self.map_tokens(lambda tokens: self.token_logits(tokens, device).argmax(axis=1), texts, n_jobs)
            return self.labels.array[_stacked(best)]
        decisions = self.decide(texts, 1, min_confidence, n_jobs, device)
        if decisions.chosen is not None:
            return self.labels.from_indicators(decisions.chosen)
        labels = self.labels.array.astype(object)[decisions.best[:, 0]]
        labels[~decisions.answered] = None
        return labels

    def token_logits(self, tokens: Ragged, device: str = "cpu") -> np.ndarray:
        logits = self.scorer(device).logits(tokens)
        if self._voter:
            self._voter.add_to(logits, tokens)
        if tokens.has_empty_row:
            empty = tokens.lengths == 0
            logits[empty] = logits[empty] * EMPTY_DAMPING + EMPTY_LOGIT * self.labels.multi_label
        return logits

    def token_probabilities(self, tokens: Ragged, device: str = "cpu") -> np.ndarray:
        return probabilities_of(self.token_logits(tokens, device), self.labels.multi_label, self.link)

    def token_decisions(
        self, tokens: Ragged, probabilities: np.ndarray, top_k: int = 1, min_confidence: float = 0.0
    ) -> Decisions:
        best, confidence, answered = ranked(probabilities, tokens.offsets, top_k, min_confidence)
        if self.thresholds is None:
            return Decisions(best, confidence, answered)
        chosen = (probabilities >= np.maximum(self.thresholds, min_confidence)) & answered[:, None]
        return Decisions(best, confidence, answered, chosen)

    def map_tokens(self, function: Callable[[Ragged], Result], texts: Any, n_jobs: int | None = None) -> list[Result]:
        """`function` of the tokens of each block of texts, in order."""
        cuts: list[int] = []

        def work(block: pa.LargeStringArray) -> Result:
            tokens, cut = shortened(self.tokenizer.encode_block(block), self.settings.max_length)
            cuts.append(cut)
            return function(tokens)

        results = map_blocks(work, texts, n_jobs, _BLOCK_LOGITS // len(self.labels))
        report_cuts(sum(cuts), self.settings.max_length)
        return results


def shortened(tokens: Ragged, max_length: int | None) -> tuple[Ragged, int]:
    """The tokens cut to `max_length`, and the number of texts that were longer."""
    cut = int(np.count_nonzero(tokens.lengths > max_length)) if max_length else 0
    return (tokens.cut(max_length) if max_length and cut else tokens), cut


def report_cuts(count: int, max_length: int | None) -> None:
    if count:
        logger.warning("Texts cut to their first %d tokens (max_length): %d.", max_length, count)


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
