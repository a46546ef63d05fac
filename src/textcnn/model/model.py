"""All inference: from texts to logits, probabilities, decisions and sentence vectors."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn._utils.locks import cached_property, import_lock
from textcnn.backends import Scorer, open_scorer
from textcnn.backends.precision import Precision, Quantization, precision_for
from textcnn.errors import TextCNNError
from textcnn.heads import Decisions, Head, Sigmoid, Softmax, head_for
from textcnn.heads.base import ALL_FAMILIAR, evidence_of
from textcnn.model.record import Record
from textcnn.ngrams.lookup import NgramScorer
from textcnn.ngrams.table import Ngrams
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import SCORE, Labels
from textcnn.text.strings import map_blocks
from textcnn.text.tokenizer import Tokenizer
from textcnn.weights import Weights

logger = logging.getLogger(__name__)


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
    head: Head = field(default_factory=Softmax)
    origins: Origins | None = None
    quantization: Quantization | None = None
    familiarity: np.ndarray = field(default_factory=lambda: ALL_FAMILIAR)  # int8 (vocabulary,); see `evidence`
    _scorers: dict[str, Scorer] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        weights, origins = self.weights, self.origins
        if len(weights.vectors) != self.tokenizer.size or weights.classes != len(self.labels):
            raise ValueError("The weights do not match the vocabulary or the labels.")
        if type(self.head) is not type(head_for(self.labels)):
            raise ValueError("The head does not match the labels.")
        if self.familiarity.dtype != np.int8 or self.familiarity.ndim != 1 or not len(self.familiarity):
            raise ValueError("The tokens' familiarity must be a row of bytes.")
        self.head.check(weights.classes)
        if self.ngrams:
            self.ngrams.check(weights.classes)
        if self.quantization:
            self.quantization.check(weights)
        if origins:
            Ragged.from_lengths(origins.ids, [len(origins.ids)]).check(len(weights.vectors))
            if origins.vectors.shape != (len(origins.ids), weights.dim):
                raise ValueError("The starting vectors do not match the vectors.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ngram_scorer"} | {"_scorers": {}}

    @property
    def thresholds(self) -> np.ndarray | None:
        """Multi-label only, float32 (classes,): the probability that gives each label."""
        return np.full(len(self.labels), self.head.thresholds, np.float32) if isinstance(self.head, Sigmoid) else None

    def class_of(self, label: Any) -> int:
        """A label's number. It may also be given as a file spells it."""
        if self.labels.form == SCORE:
            raise TextCNNError(f"The model predicts a score, so it has no label {label!r:.60}.")
        spelled = self.labels.as_text.names
        if isinstance(label, str | int | float | np.generic):
            for names in (self.labels.names, spelled):
                if label in names:
                    return names.index(label)
        some = ", ".join(map(repr, spelled[:12])) + ", ..." * (len(spelled) > 12)
        raise TextCNNError(f"The model has no label {label!r:.60}. It has {some}.")

    @cached_property
    def _ngram_scorer(self) -> NgramScorer | None:
        return NgramScorer(self.ngrams, len(self.labels)) if self.ngrams else None

    def scorer(self, device: str = "cpu") -> Scorer:
        if device not in self._scorers:
            precision = self._precision()
            with import_lock:  # This imports the backend, and a child forked in the middle of that would hang.
                self._scorers.setdefault(device, open_scorer(self.weights, device, precision))
        return self._scorers[device]

    def _precision(self) -> Precision:
        return Precision(np.int8, self.quantization.table_steps) if self.quantization else precision_for(self.weights)

    def logits(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        return _stacked(self.map_tokens(lambda tokens: self.token_logits(tokens, device), texts, n_jobs))

    def probabilities(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        return _stacked(self.map_tokens(lambda tokens: self.token_probabilities(tokens, device), texts, n_jobs))

    def embed(self, texts: Any, n_jobs: int | None = None, device: str = "cpu") -> np.ndarray:
        """Sentence vectors: each filter's pooled value."""
        return _stacked(self.map_tokens(self.scorer(device).features, texts, n_jobs))

    def decide(
        self, texts: Any, top_k: int = 1, min_confidence: float = 0.0, n_jobs: int | None = None, device: str = "cpu",
        score: Any = None,
    ) -> Decisions:  # fmt: skip
        """The `top_k` likeliest classes of each text (all, if there are fewer), and whether to give an answer.

        `score` is a label whose probability is wanted too.
        """
        if not 0 <= min_confidence <= 1:
            raise TextCNNError(f"min_confidence must lie between 0 and 1; got {min_confidence!r}.")
        if top_k < 1:
            raise TextCNNError(f"top_k must be at least 1; got {top_k!r}.")
        if self.labels.form == SCORE and (top_k > 1 or min_confidence):
            raise TextCNNError("The model predicts a score, which has no runners-up (top_k) and no confidence.")
        scored = None if score is None else self.class_of(score)

        def of(tokens: Ragged) -> Decisions:
            probabilities = self.token_probabilities(tokens, device)
            decisions = self.token_decisions(tokens, probabilities, top_k, min_confidence)
            if scored is None:
                return decisions
            return replace(decisions, score=np.where(tokens.lengths > 0, probabilities[:, scored], np.nan))

        return Decisions.join(self.map_tokens(of, texts, n_jobs))

    def predict(self, texts: Any, min_confidence: float = 0.0, n_jobs: int | None = None, device: str = "cpu") -> Any:
        """Labels in the form in which they were given. One below `min_confidence` is None, or left out of its list."""
        if type(self.head) is Softmax and not min_confidence:
            best = self.map_tokens(lambda tokens: self.token_logits(tokens, device).argmax(axis=1), texts, n_jobs)
            return self.labels.array[_stacked(best)]
        decisions = self.decide(texts, 1, min_confidence, n_jobs, device)
        if decisions.value is not None:
            return decisions.value
        if decisions.chosen is not None:
            return self.labels.from_indicators(decisions.chosen)
        labels = self.labels.array.astype(object)[decisions.best[:, 0]]
        labels[~decisions.answered] = None
        return labels

    def token_logits(self, tokens: Ragged, device: str = "cpu") -> np.ndarray:
        """The network's logits, plus the n-gram weights, damped where a text is little evidence."""
        logits = self.add_ngram_scores(self.scorer(device).logits(tokens), tokens)
        evidence, any_below_one = evidence_of(tokens, self.familiarity)
        if any_below_one:
            weak = evidence < 1
            logits[weak] = self.head.damped(logits[weak], evidence[weak, None])
        return logits

    def add_ngram_scores(self, logits: np.ndarray, tokens: Ragged) -> np.ndarray:
        return self._ngram_scorer.add_to(logits, tokens) if self._ngram_scorer else logits

    def evidence(self, tokens: Ragged) -> np.ndarray:
        """float32 (texts,): 1 for ordinary text, falling to 0.01 for empty text, gibberish or an unknown script."""
        return evidence_of(tokens, self.familiarity)[0]

    def token_probabilities(self, tokens: Ragged, device: str = "cpu") -> np.ndarray:
        return self.head.probabilities(self.token_logits(tokens, device))

    def token_decisions(
        self, tokens: Ragged, probabilities: np.ndarray, top_k: int = 1, min_confidence: float = 0.0
    ) -> Decisions:
        return self.head.decisions(probabilities, tokens, top_k, min_confidence)

    def map_tokens[Result](
        self, function: Callable[[Ragged], Result], texts: Any, n_jobs: int | None = None
    ) -> list[Result]:
        """`function` of the tokens of each block of texts, in order."""
        cuts: list[int] = []

        def work(block: pa.LargeStringArray) -> Result:
            tokens, cut = shortened(self.tokenizer.encode_block(block), self.settings.max_length)
            cuts.append(cut)
            return function(tokens)

        results = map_blocks(work, texts, n_jobs, len(self.labels))  # So many classes make for few rows.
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
