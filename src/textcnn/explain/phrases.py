"""The phrases that matter most in many texts."""

import re
import string
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn.explain.attribution import attributions
from textcnn.heads import Decisions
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

    Among several labels that is the likeliest class if the text got it, and otherwise its first label.
    """
    classes, labelled = decisions.best[:, 0], decisions.answered
    if (chosen := decisions.chosen) is not None:
        classes = np.where(chosen[np.arange(len(chosen)), classes], classes, chosen.argmax(axis=1))
        labelled = chosen.sum(axis=1) > 0
    phrases = [
        "".join(_whole_words(text, start, end) for start, end, weight in block.spans(row, 1) if weight > 0)
        for block in attributions(model, texts, classes)
        for row, text in enumerate(block.texts)
    ]
    return [phrase if has_label else "" for phrase, has_label in zip(phrases, labelled.tolist(), strict=True)]


def _whole_words(text: str, start: int, end: int) -> str:
    """A span that is shown out of its text is widened, since "refund" means something to a reader and "und" not."""
    while start and _IN_A_WORD.match(text, start - 1):
        start -= 1
    while _IN_A_WORD.match(text, end - 1):
        end += 1
    return text[start:end]


class Drivers:
    """Adds up, for each class, the strongest spans of the texts that the model puts in it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._weights: list[defaultdict[str, float]] = [defaultdict(float) for _ in model.labels.names]
        self._texts: list[Counter[str]] = [Counter() for _ in model.labels.names]

    def add(self, texts: pa.LargeStringArray) -> None:
        decisions = self._model.decide(texts)
        rows, classes = np.arange(len(texts)), decisions.best[:, 0]
        if decisions.chosen is not None:
            rows, classes = decisions.chosen.nonzero()
        for block in attributions(self._model, texts.take(rows), classes):
            for row, (text, number) in enumerate(zip(block.texts, block.classes.tolist(), strict=True)):
                found = set()
                for start, end, weight in block.spans(row, _PER_TEXT):
                    if weight > 0:
                        phrase = " ".join(_whole_words(text, start, end).lower().split())
                        found.add(phrase := phrase.strip(string.punctuation + " ") or phrase)
                        self._weights[number][phrase] += weight
                self._texts[number].update(found)

    def of(self, number: int, count: int) -> list[Driver]:
        """A class's heaviest phrases, without those that hold a heavier one or are part of it."""
        weights, kept = self._weights[number], list[str]()
        for phrase in sorted(weights, key=weights.__getitem__, reverse=True):
            if len(kept) == count:
                break
            if not any(f" {phrase} " in f" {other} " or f" {other} " in f" {phrase} " for other in kept):
                kept.append(phrase)
        return [Driver(phrase, weights[phrase], self._texts[number][phrase]) for phrase in kept]
