"""The phrases that matter most in many texts."""

import re
import string
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.explain.attribution import DIRECTIONS, HIGHER, LOWER, attributions
from textcnn.heads import Decisions, Score
from textcnn.model.model import Model

_PER_TEXT = 3  # Spans of each text that count towards its class's phrases.
_IN_A_WORD = re.compile("[0-9A-Za-z'’\u00c0-\u0dff\u1e00-\u1fff]{2}")  # Alphabets that put spaces between words.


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
        phrases[done + block.rows] = [whole_words(block.texts[row], start, end) for row, start, end, _ in block.spans()]
        done += len(block.texts)
    phrases[~labelled] = ""
    return phrases.tolist()


def whole_words(text: str, start: int, end: int) -> str:
    """A span that is shown out of its text is widened, since "refund" means something to a reader and "und" not."""
    while start and _IN_A_WORD.match(text, start - 1):
        start -= 1
    while _IN_A_WORD.match(text, end - 1):
        end += 1
    return text[start:end]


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
            found = set()
            for row, start, end, weight in block.spans():
                phrase = " ".join(whole_words(block.texts[row], start, end).lower().split())
                found.add((row, phrase := phrase.strip(string.punctuation + " ") or phrase))
                self._weights[block.classes[row]][phrase] += weight
            for row, phrase in found:
                self._texts[block.classes[row]][phrase] += 1

    def of(self, number: int, count: int) -> list[Driver]:
        """A class's heaviest phrases, without those that hold a heavier one or are part of it."""
        weights, kept = self._weights[number], list[str]()
        for phrase in sorted(weights, key=weights.__getitem__, reverse=True):
            if len(kept) == count:
                break
            if not any(f" {phrase} " in f" {other} " or f" {other} " in f" {phrase} " for other in kept):
                kept.append(phrase)
        return [Driver(phrase, weights[phrase], self._texts[number][phrase]) for phrase in kept]
