"""An output taken apart, for many texts at once: a bias, one term for each filter and one for each n-gram.

The output is one class's logit. Under a softmax every term is centred across the classes, so that what lifts them all
alike gets no credit. A regression model's output is its score, which is not linear in the logits; see `_score_slopes`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from textcnn.backends import LocatingScorer
from textcnn.explain import kernels
from textcnn.explain.positions import LocatedTokens
from textcnn.heads import Score
from textcnn.heads.softmax import softmax
from textcnn.model.model import Model
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM
from textcnn.text.strings import as_texts, blocks_of

# What stands for a class in a regression model: its score, or minus its score.
HIGHER, LOWER = 0, 1
DIRECTIONS = ("higher", "lower")
_QUADRATURE = np.polynomial.legendre.leggauss(16)
_ngram_tables: WeakKeyDictionary[Model, np.ndarray] = WeakKeyDictionary()


@dataclass(frozen=True)
class Attribution:
    """The spans of some texts, text by text and in falling order of weight."""

    texts: list[str]
    classes: np.ndarray  # int64 (texts,): the class that each text's spans explain
    tokens: Ragged
    rows: np.ndarray  # int64 (spans,), rising: each span's text
    starts: np.ndarray  # int64 (spans,), in characters of the text as it was given
    ends: np.ndarray  # int64 (spans,)
    weights: np.ndarray  # float64 (spans,)

    def spans(self) -> Iterator[tuple[int, int, int, float]]:
        return zip(*(each.tolist() for each in (self.rows, self.starts, self.ends, self.weights)), strict=True)


def attributions(model: Model, texts: Any, classes: np.ndarray, most: int | None = None) -> Iterator[Attribution]:
    """For each block of texts, what makes up the output for each text's entry in `classes`.

    With `most`, only so many of each text's heaviest spans, and none with a weight below 0.
    """
    done = 0
    for block in blocks_of(as_texts(texts)):
        located, own = LocatedTokens(model, block), classes[done : done + len(block)].astype(np.int64)
        yield Attribution(block.to_pylist(), own, located.tokens, *_spans(model, located, own, most))
        done += len(block)


def bias_logits(model: Model, tokens: Ragged) -> np.ndarray:
    """float32 (texts, classes): the logits without any filter or n-gram."""
    return model.head.damped(model.weights.output_bias, model.evidence(tokens)[:, None])


def winning_windows(model: Model, tokens: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each filter's pooled value and where its window starts, as (texts, features); and each filter's width."""
    features, starts = cast(LocatingScorer, model.scorer()).argmax(tokens)
    return features, starts, np.repeat(model.weights.widths, model.weights.num_filters)


def _spans(model: Model, located: LocatedTokens, classes: np.ndarray, most: int | None) -> tuple[np.ndarray, ...]:
    tokens = located.tokens
    sums = _sums(model, tokens, classes)
    if most is None:
        places = np.flatnonzero(sums)
    else:
        kernels.mark_heaviest(sums, tokens.offsets, places := np.empty((len(tokens), most), np.int64))
        places = places[places >= 0]
    further, first = np.divmod(places, max(sums.shape[1], 1))
    rows = np.searchsorted(tokens.offsets, first, side="right") - 1
    first -= tokens.offsets[rows]
    starts, ends = located.ranges(rows, first, first + further)
    # Several tokens may come from one character, such as a Hangul syllable, so ranges can coincide.
    limit = ends.max(initial=0) + 1
    _, kept, span = np.unique((rows * limit + starts) * limit + ends, return_index=True, return_inverse=True)
    weights = np.bincount(span, sums.ravel()[places]) * model.evidence(tokens)[rows[kept]]
    order = np.lexsort((-weights, rows[kept]))
    kept = kept[order]
    return rows[kept], starts[kept], ends[kept], weights[order]


def _sums(model: Model, tokens: Ragged, classes: np.ndarray) -> np.ndarray:
    """The weight of every run of tokens, as `kernels` describes it, before any damping."""
    head, weights = model.head, model.weights
    if isinstance(head, Score):
        common = _score_slopes(model, head, tokens) * np.where(classes == HIGHER, 1, -1)[:, None]
        output, own = (common @ weights.output).astype(np.float32), np.full(len(tokens), -1)
    else:
        common = np.broadcast_to(0.0 if head.multi_label else -1 / weights.classes, (len(tokens), weights.classes))
        output, own = head.centred(weights.output)[classes], classes
    sums = np.zeros((max(MAX_NGRAM, *weights.widths), len(tokens.ids)), np.float32)
    features, starts, widths = winning_windows(model, tokens)
    kernels.add_windows(np.multiply(output, features, output), starts, widths, tokens.offsets, sums)
    if ngrams := model.ngrams:
        if model not in _ngram_tables:
            kernels.fill(table := np.full(2 ** (4 * len(ngrams.keys)).bit_length(), -1, np.int32), ngrams.keys)
            _ngram_tables[model] = table
        entries = ngrams.classes.offsets, ngrams.classes.ids, ngrams.weights, float(ngrams.scale)
        seen, credit = np.zeros(len(ngrams.keys), np.int32), np.empty(weights.classes)
        kernels.add_ngrams(
            _ngram_tables[model], ngrams.keys, *entries, tokens.ids, tokens.offsets, own, common, seen, credit, sums
        )
    return sums


def _score_slopes(model: Model, head: Score, tokens: Ragged) -> np.ndarray:
    """float64 (texts, bins): how much the score rises with each logit, on average along the line from the bias.

    These are integrated gradients (Sundararajan et al., 2017). Times the change in the logits, they give the change in
    the score, and so they turn each term of the logits into a term of the score.
    """
    bias, logits = bias_logits(model, tokens), model.token_logits(tokens)
    change, slopes = head.centred((logits - bias).T.astype(np.float64)).T, np.zeros(logits.shape)
    for node, weight in zip(*_QUADRATURE, strict=True):
        shares = softmax(np.ascontiguousarray(bias + (node + 1) / 2 * change, np.float32))
        slopes += weight / 2 * (1 - head.noise) * shares * (np.array(head.bins) - head.values(shares)[:, None])
    gain = head.values(head.probabilities(logits)) - head.values(head.probabilities(bias))
    missing = gain - (slopes * change).sum(axis=1)  # The quadrature's small error.
    return slopes + change * (missing / np.maximum((change**2).sum(axis=1), 1e-6))[:, None]
