"""A logit taken apart, for many texts at once: a bias, one term for each filter and one for each n-gram that votes.

Under a softmax every term is centred across the classes, so that what lifts them all alike gets no credit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any

import numpy as np

from textcnn.model.model import Model, shortened
from textcnn.ngrams.table import keys_in
from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM
from textcnn.text.strings import as_texts, blocks_of

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]  # Each term's first token in the batch, its tokens, and its weight.

_FOREIGN = re.compile(r"[^\s\x00-\x7f]")


@dataclass(frozen=True)
class Attribution:
    """The spans of some texts, text by text and in falling order of weight."""

    texts: list[str]
    classes: np.ndarray  # int64 (texts,): the class that each text's spans explain
    tokens: Ragged
    offsets: np.ndarray  # int64 (texts + 1,): text `i` has the spans from `offsets[i]` to `offsets[i + 1]`
    starts: np.ndarray  # int64 (spans,), in characters of the text as it was given
    ends: np.ndarray  # int64 (spans,)
    weights: np.ndarray  # float64 (spans,)

    def spans(self, row: int, most: int | None = None) -> Iterator[tuple[int, int, float]]:
        first, last = self.offsets[row : row + 2].tolist()
        own = slice(first, min(last, first + most) if most else last)
        return zip(self.starts[own].tolist(), self.ends[own].tolist(), self.weights[own].tolist(), strict=True)


def attributions(model: Model, texts: Any, classes: np.ndarray) -> Iterator[Attribution]:
    """For each block of texts, what makes up the logit of each text's entry in `classes`."""
    done = 0
    for block in blocks_of(as_texts(texts)):
        yield _attribution(model, block.to_pylist(), classes[done : done + len(block)])
        done += len(block)


def centred(by_class: np.ndarray, model: Model) -> np.ndarray:
    """Less the mean over the classes, which lie along the first axis, if only their differences matter."""
    return by_class if model.labels.multi_label else by_class - by_class.mean(axis=0)


def _attribution(model: Model, texts: list[str], classes: np.ndarray) -> Attribution:
    tokens, places = _located_tokens(model, texts)
    parts = [_windows(model, tokens, classes), *_votes(model, tokens, classes)]
    first, size, weight = map(np.concatenate, zip(*parts, strict=True))
    # Hundreds of filters share a few dozen windows, so merging by tokens first leaves little to sort.
    widest = max(MAX_NGRAM, *model.weights.widths)
    sums = np.bincount(first * widest + size - 1, weight)
    used = np.flatnonzero(sums)
    first, further = np.divmod(used, widest)
    row, start, end = tokens.row_of_each[first], places[first, 0], places[first + further, 1]
    # Several tokens may come from one character, such as a Hangul syllable, so ranges can still coincide.
    line = np.cumsum([0, *map(len, texts)])
    _, kept, span = np.unique((line[row] + start) * (line[-1] + 1) + end, return_index=True, return_inverse=True)
    weights = np.bincount(span, sums[used])
    order = np.lexsort((-weights, row[kept]))
    kept = kept[order]
    offsets = np.searchsorted(row[kept], np.arange(len(texts) + 1))
    return Attribution(texts, classes, tokens, offsets, start[kept], end[kept], weights[order])


def _located_tokens(model: Model, texts: list[str]) -> tuple[Ragged, np.ndarray]:
    """The tokens, and int64 (tokens, 2): where each starts and ends in its text."""
    most, ids, places = model.settings.max_length, [], []
    for text in texts:
        encoding = model.tokenizer.library.encode(text)
        ids.append(encoding.ids)
        places.append(_mended(text, encoding.offsets)[:most])
    flat = np.fromiter(chain.from_iterable(chain.from_iterable(places)), np.int64)
    return shortened(Ragged.from_lists(ids), most)[0], flat.reshape(-1, 2)


def _mended(text: str, places: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Without the space that a subword carries, and with the accents and jamo that normalisation merged or dropped."""
    loose = set()
    if not text.isascii():
        loose = {found.start() for found in _FOREIGN.finditer(text)}.difference(*starmap(range, places))
    for index, (start, end) in enumerate(places):
        while end - start > 1 and text[start].isspace():
            start += 1
        while end in loose:
            end += 1
        places[index] = start, end
    return places


def _windows(model: Model, tokens: Ragged, classes: np.ndarray) -> Terms:
    """Each filter's pooled value times its output weight, credited to the tokens of the window that won."""
    weights, lengths = model.weights, tokens.lengths[:, None]
    features, starts = model.scorer().winners(tokens)  # type: ignore[attr-defined]
    first = np.maximum(starts, 0)
    size = np.minimum(starts + np.repeat(weights.widths, weights.num_filters), lengths) - first
    terms = features * centred(weights.output, model)[classes]
    real = (size > 0) & (terms != 0)  # Only an empty text has windows of nothing but padding.
    return (first + tokens.offsets[:-1, None])[real], size[real], terms[real]


def _votes(model: Model, tokens: Ragged, classes: np.ndarray) -> list[Terms]:
    if not (ngrams := model.ngrams):
        return []
    numbers = ngrams.find(keys_in(tokens))
    further, last = np.nonzero(numbers >= 0)
    numbers, row = numbers[further, last], tokens.row_of_each[last]
    voted_for, votes = ngrams.classes.take(numbers), Ragged(ngrams.votes, ngrams.classes.offsets).take(numbers).ids
    ngram = voted_for.row_of_each
    credit = (voted_for.ids == classes[row][ngram]) - (0 if model.labels.multi_label else 1 / len(model.labels))
    weight = np.bincount(ngram, votes * credit, len(numbers)) * ngrams.scale / np.sqrt(tokens.lengths[row])
    return [(last - further, further + 1, weight)]
