"""The phrases that matter most in many texts."""

import string
from collections import Counter, defaultdict
from dataclasses import dataclass
from string import ascii_letters, digits
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.explain.attribution import DIRECTIONS, HIGHER, LOWER, attributions
from textcnn.heads import Decisions, Score
from textcnn.model.model import Model

_PER_TEXT = 3  # Spans of each text that count towards its class's phrases.
_IS_LETTER = np.zeros(ord("’") + 2, bool)  # Of alphabets that put spaces between words. No later character is one.
_IS_LETTER[np.r_[[*map(ord, f"{digits}{ascii_letters}'’")], 0xC0:0xE00, 0x1E00:0x2000]] = True


@dataclass(frozen=True)
class Driver:
    phrase: str
    weight: float  # Summed over the texts.
    texts: int


def strongest_phrases(model: Model, texts: Any, decisions: Decisions) -> list[str]:
    """For each text, the span that pushes hardest towards its label; "" if it got no label or nothing pushes.

    In a multi-label model that is the likeliest class if the text got it, and otherwise its first label. For a score
    it is the span that raises it the most, or lowers it the most if the score lies below the bias.
    """
    classes, labelled = decisions.best[:, 0], decisions.answered
    if isinstance(head := model.head, Score):
        bias = head.values(head.probabilities(model.weights.output_bias[None]))
        classes = np.where(decisions.value >= bias, HIGHER, LOWER)
    elif (chosen := decisions.chosen) is not None:
        classes = np.where(chosen[np.arange(len(chosen)), classes], classes, chosen.argmax(axis=1))
        labelled = chosen.sum(axis=1) > 0
    phrases, done = np.full(len(classes), "", object), 0
    for block in attributions(model, texts, classes, 1):
        phrases[done + block.rows] = whole_words(block.texts, block.rows, block.starts, block.ends)
        done += len(block.texts)
    phrases[~labelled] = ""
    return phrases.tolist()


def whole_words(texts: list[str], rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[str]:
    """Spans that are shown out of their texts are widened, since "refund" means something to a reader and "und" not."""
    joined = "".join(f" {text}" for text in texts) + " "
    letters = _IS_LETTER.take(np.frombuffer(joined.encode("utf-32-le"), np.int32), mode="clip")
    edges = 1 + np.flatnonzero(~(letters[:-1] & letters[1:]))
    firsts = np.cumsum([1, *(len(text) + 1 for text in texts)])[rows]
    starts, ends = (
        edges[np.searchsorted(edges, firsts + starts, "right") - 1],
        edges[np.searchsorted(edges, firsts + ends)],
    )
    return [joined[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


class Drivers:
    """Adds up, for each class, the strongest spans of the texts that the model puts in it.

    A regression model has two such lists, of what makes any text's score higher and what makes it lower.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.names = DIRECTIONS if isinstance(model.head, Score) else model.labels.as_text.names
        self._weights: list[defaultdict[str, float]] = [defaultdict(float) for _ in self.names]
        self._texts: list[Counter[str]] = [Counter() for _ in self.names]

    def add(self, texts: pa.LargeStringArray) -> None:
        decisions = self._model.decide(texts)
        rows, classes = np.arange(len(texts)), decisions.best[:, 0]
        if decisions.value is not None:
            rows, classes = np.ones((len(texts), len(DIRECTIONS))).nonzero()
        elif decisions.chosen is not None:
            rows, classes = decisions.chosen.nonzero()
        for block in attributions(self._model, texts.take(rows), classes, _PER_TEXT):
            spelled = whole_words(block.texts, block.rows, block.starts, block.ends)
            numbers: dict[str, int] = {}
            number_of = {each: numbers.setdefault(_plain(each), len(numbers)) for each in dict.fromkeys(spelled)}
            own, phrases = np.fromiter(map(number_of.__getitem__, spelled), np.int64, len(spelled)), list(numbers)
            pairs, pair_of = np.unique(own * len(self.names) + block.classes[block.rows], return_inverse=True)
            firsts = np.unique(block.rows * len(pairs) + pair_of, return_index=True)[1]  # A text counts once.
            totals = (
                *np.divmod(pairs, len(self.names)),
                np.bincount(pair_of, block.weights),
                np.bincount(pair_of[firsts]),
            )
            for phrase, label, weight, count in zip(*(each.tolist() for each in totals), strict=True):
                self._weights[label][phrases[phrase]] += weight
                self._texts[label][phrases[phrase]] += count

    def of(self, number: int, count: int) -> list[Driver]:
        """A class's heaviest phrases, without those that hold a heavier one or are part of it."""
        weights, kept = self._weights[number], list[str]()
        for phrase in sorted(weights, key=weights.__getitem__, reverse=True):
            if len(kept) == count:
                break
            if not any(f" {phrase} " in f" {other} " or f" {other} " in f" {phrase} " for other in kept):
                kept.append(phrase)
        return [Driver(phrase, weights[phrase], self._texts[number][phrase]) for phrase in kept]


def _plain(phrase: str) -> str:
    phrase = " ".join(phrase.lower().split())
    return phrase.strip(string.punctuation + " ") or phrase
