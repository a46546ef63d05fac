"""The wrong rows that the report quotes, with the phrases that misled the model."""

from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from textcnn.evaluation.outcomes import Judged, Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.explain.explanation import Explanation, explanations
from textcnn.model import Model

WORST = 20
PER_TOPIC = 3  # For each class and each pair.
EXCERPT = 400  # characters
_CANDIDATES = 200  # The rows among which a list looks for distinct texts.

Wanted = list[tuple[int, int]]  # Rows, each with the class to explain.


@dataclass(frozen=True)
class Evaluation:
    model: Model
    texts: pa.LargeStringArray
    numbers: np.ndarray  # What the user calls each row.
    outcomes: Judged
    scores: dict[str, Any]  # As `evaluate --json` prints them.


@dataclass(frozen=True)
class Example:
    row: int
    explanation: Explanation
    label: Any
    prediction: Any


def worst_errors(residuals: Residuals) -> Wanted:
    order = np.argsort(-residuals.errors, kind="stable")[:_CANDIDATES]
    return [(row, 0) for row in order[residuals.errors[order] > 0].tolist()]


class Mistakes:
    """A classifier's wrong rows, the most confident first. A wrong label is explained, or else one that was missed."""

    def __init__(self, outcomes: Outcomes, known_classes: int) -> None:
        rows = np.flatnonzero(~outcomes.right)
        wrong = outcomes.take(rows)
        given = sparse.csr_array(wrong.given * wrong.extra)
        sureness = given.max(axis=1).toarray().ravel() if len(rows) else np.empty(0)
        order = np.lexsort((~wrong.answered, -sureness))
        self._rows, self._known = rows[order], known_classes
        self._given, self._missed, self._best = given[order], wrong.missed[order], wrong.best[order]
        self._by_given, self._by_missed = self._given.tocsc(), self._missed.tocsc()

    def worst(self) -> Wanted:
        return self._wanted(np.arange(len(self._rows)))

    def of_class(self, number: int) -> Wanted:
        """In turn, a row that missed the class and one that got it in error."""
        missed = self._wanted(_places(self._by_missed, number))
        extra = self._wanted(_places(self._by_given, number), number)
        return list(filter(None, chain.from_iterable(zip_longest(missed, extra))))

    def of_pair(self, missed: int, extra: int) -> Wanted:
        return self._wanted(np.intersect1d(_places(self._by_missed, missed), _places(self._by_given, extra)), extra)

    def _wanted(self, places: np.ndarray, explained: int | None = None) -> Wanted:
        places = places[:_CANDIDATES].tolist()
        return [(int(self._rows[at]), self._blamed(at) if explained is None else explained) for at in places]

    def _blamed(self, place: int) -> int:
        start, end = self._given.indptr[place : place + 2]
        if end > start:
            return int(self._given.indices[start + self._given.data[start:end].argmax()])
        missed = _places(self._missed, place)
        return int(next(iter(missed[missed < self._known]), max(self._best[place], 0)))


def _places(matrix: sparse.csr_array | sparse.csc_array, line: int) -> np.ndarray:
    """Where one of its compressed rows or columns has entries."""
    return np.sort(matrix.indices[matrix.indptr[line] : matrix.indptr[line + 1]])


def quoted(evaluation: Evaluation, topics: dict[str, Wanted]) -> dict[str, list[Example]]:
    """For each topic, its first few distinct texts."""
    chosen = {}
    for topic, wanted in topics.items():
        by_text: dict[int, tuple[int, int]] = {}
        for row, number in wanted:
            if len(by_text) == (WORST if topic == "worst" else PER_TOPIC):
                break
            by_text.setdefault(hash(evaluation.texts[row].as_py()), (row, number))
        chosen[topic] = list(by_text.values())
    distinct = list(dict.fromkeys(chain.from_iterable(chosen.values())))
    rows, classes = np.array(distinct, np.int64).reshape(-1, 2).T
    outcomes = evaluation.outcomes.take(rows)
    excerpts = map(_excerpt, explanations(evaluation.model, evaluation.texts.take(rows), classes))
    examples = map(
        Example,
        evaluation.numbers[rows].tolist(),
        excerpts,
        outcomes.true_labels(),
        outcomes.predictions(),
        strict=True,
    )
    by_wish = dict(zip(distinct, examples, strict=True))
    return {topic: [by_wish[wish] for wish in wanted] for topic, wanted in chosen.items()}


def _excerpt(whole: Explanation) -> Explanation:
    """For display only: a long text is cut to the part around its strongest phrase."""
    middle = whole.spans[0].start if whole.spans else 0
    start = max(0, min(middle - EXCERPT // 2, len(whole.text) - EXCERPT))
    end, before = start + EXCERPT, "… " * (start > 0)
    shift = len(before) - start
    spans = [
        replace(span, start=span.start + shift, end=span.end + shift)
        for span in whole.spans
        if start <= span.start and span.end <= end
    ]
    return replace(whole, text=before + whole.text[start:end] + " …" * (end < len(whole.text)), spans=spans)
