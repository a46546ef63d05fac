"""The n-gram weights: each n-gram has one for a few classes.

Max-pooling keeps one window a filter, so it cannot add up many weak cues, and a word seen twice hardly moves a
filter. A linear model does both. A class's logit gains `scale * (its weights in the text) / sqrt(the text's tokens)`.
An n-gram counts once in a text, where it first occurs, so that repeating a word cannot drown out the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from textcnn.ragged import Ragged
from textcnn.settings import MAX_NGRAM

ID_BITS = 21


@dataclass(frozen=True)
class Ngrams:
    """An n-gram's key is its tokens' ids, each plus 1, as digits of ID_BITS bits with the last token lowest."""

    keys: np.ndarray  # int64 (n-grams,), rising
    classes: Ragged  # For each n-gram, the classes that it has a weight for,
    weights: np.ndarray  # and those weights, in units of `scale`: uint8, like `classes.ids`.
    scale: float

    def check(self, classes: int) -> None:
        self.classes.check(classes)
        if self.keys.shape != (len(self.classes),) or self.weights.shape != self.classes.ids.shape:
            raise ValueError("The n-grams' keys, classes and weights do not match.")
        if self.classes.lengths.max(initial=0) > 255 or len(self.weights) >= 2**23:
            raise ValueError("The n-grams have too many weights.")
        if (np.diff(self.keys, prepend=0) <= 0).any() or not np.isfinite(self.scale):
            raise ValueError("The n-grams' keys must be positive and rise, and their scale must be finite.")

    def times(self, factor: float) -> Ngrams:
        return replace(self, scale=self.scale * factor)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes (int32) and weights (uint8) as matrices filled up with zeros, and one more row of only zeros."""
        held = np.arange(self.classes.lengths.max(initial=1)) < np.append(self.classes.lengths, 0)[:, None]
        classes, weights = np.zeros(held.shape, np.int32), np.zeros(held.shape, np.uint8)
        classes[held], weights[held] = self.classes.ids, self.weights
        return classes, weights


def keys_in(tokens: Ragged, longest: int = MAX_NGRAM) -> np.ndarray:
    """int64 (longest, tokens): the key of the 1-gram, 2-gram... that ends at each token.

    It is 0 where the text starts later, and where the n-gram has already occurred in the text.
    """
    keys = np.zeros((longest, len(tokens.ids)), np.int64)
    keys[0] = tokens.ids + 1
    before = np.arange(len(tokens.ids)) - np.repeat(tokens.offsets[:-1], tokens.lengths)
    for size in range(1, longest):
        keys[size, 1:] = np.where(before[1:] >= size, keys[size - 1, :-1] << ID_BITS | keys[0, 1:], 0)
    texts = tokens.row_of_each
    for row in keys:
        order = np.argsort(row, kind="stable")
        row[order[1:][(np.diff(row[order]) == 0) & (np.diff(texts[order]) == 0)]] = 0
    return keys
