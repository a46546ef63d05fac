"""What each filter has learned: the phrases that activate it most, and the class that it serves."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textcnn.explain.attribution import DIRECTIONS, winning_windows
from textcnn.explain.phrases import whole_words
from textcnn.explain.positions import LocatedTokens
from textcnn.heads import Score
from textcnn.model.model import Model
from textcnn.text.strings import blocks_of

_SPARE = 3  # Windows looked at for each phrase wanted, since several may widen to the same words.


@dataclass(frozen=True)
class Match:
    phrase: str
    activation: float


@dataclass(frozen=True)
class Filter:
    filter: int  # Counted from 0, like the columns of a sentence vector.
    width: int
    label: str  # The class that it raises the most; in a regression model, "higher" or "lower".
    weight: float  # Its output weight for that class, centred as in an explanation.
    phrases: list[Match]


class FilterPhrases:
    """Keeps each filter's `count` strongest distinct phrases of all the texts that it is given."""

    def __init__(self, model: Model, count: int) -> None:
        self._model, self._count = model, count
        self._best: list[dict[str, float]] = [{} for _ in range(model.weights.features)]

    def add(self, texts: pa.LargeStringArray) -> None:
        for block in blocks_of(texts):
            self._add_block(block)

    def _add_block(self, block: pa.LargeStringArray) -> None:
        located = LocatedTokens(self._model, block)
        lengths = located.tokens.lengths
        features, starts, widths = winning_windows(self._model, located.tokens)
        floors = [min(best.values()) if len(best) == self._count else 0 for best in self._best]
        strongest = (features > np.array(floors, np.float32)) & (lengths > 0)[:, None]
        for number in np.flatnonzero(strongest.any(axis=0)).tolist():
            above = np.flatnonzero(strongest[:, number])
            levels, firsts = np.unique(features[above, number], return_index=True)  # Equal windows have equal levels.
            new = firsts[~np.isin(levels, list(self._best[number].values()))]
            strongest[np.delete(above, new[-_SPARE * self._count :]), number] = False
        rows, filters = strongest.nonzero()
        if not len(rows):
            return
        first = starts[rows, filters]
        ranges = located.ranges(rows, first.clip(0), np.minimum(first + widths[filters], lengths[rows]) - 1)
        found = whole_words(block.to_pylist(), rows, *ranges), filters.tolist(), features[rows, filters].tolist()
        for spelled, number, activation in zip(*found, strict=True):
            phrase, best = " ".join(spelled.lower().split()), self._best[number]
            best[phrase] = max(best.get(phrase, 0), activation)
        self._best = [dict(sorted(best.items(), key=lambda item: -item[1])[: self._count]) for best in self._best]

    def filters(self) -> list[Filter]:
        head, weights = self._model.head, self._model.weights
        output, names = head.centred(weights.output), self._model.labels.as_text.names
        if isinstance(head, Score):
            slope = np.array(head.bins) @ output / len(head.bins)  # Of the score, where all bins are equally likely.
            output, names = np.stack([slope, -slope]), DIRECTIONS
        return [
            Filter(
                number, weights.widths[number // weights.num_filters], names[column.argmax()], float(column.max()),
                [Match(*item) for item in best.items()],
            )
            for number, (column, best) in enumerate(zip(output.T, self._best, strict=True))
        ]  # fmt: skip
