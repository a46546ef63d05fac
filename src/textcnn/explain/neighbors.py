"""A word's nearest neighbours before and after tuning: the paper's Table 3."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from tokenizers.decoders import ByteLevel

from textcnn._utils.float16 import widened
from textcnn.errors import TextCNNError
from textcnn.model.model import Model
from textcnn.text.rules import steps_of
from textcnn.text.strings import as_texts
from textcnn.text.tokenizer import Tokenizer

_WORD_START = "▁"  # SentencePiece's mark for a space.


@dataclass(frozen=True)
class Neighbor:
    word: str
    similarity: float  # Cosine.


@dataclass(frozen=True)
class Neighbors:
    word: str
    tokens: list[str]  # The word's vector is the mean of theirs.
    before: list[Neighbor] | None  # None if the model does not keep its starting vectors.
    after: list[Neighbor]


def neighbors(model: Model, word: str, count: int = 10) -> Neighbors:
    """Only whole words count as neighbours, not the fragments and reserved entries of a subword vocabulary."""
    tokenizer, spell = model.tokenizer, _speller(model.tokenizer)
    own = _ids(tokenizer, word)
    if not own or tokenizer.unknown in own:
        raise TextCNNError(f"The model has no vector for {word!r:.60}. Try a word from its training texts.")

    def nearest(vectors: np.ndarray) -> list[Neighbor]:
        query = vectors[own].mean(axis=0)
        similarity = vectors @ query / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(query), 1e-12)
        ranked = (token for token in np.argsort(-similarity, kind="stable").tolist() if token not in own)
        words = (token for token in ranked if token != tokenizer.unknown and _ids(tokenizer, spell(token)) == [token])
        return [Neighbor(spell(token), float(similarity[token])) for token in islice(words, count)]

    before, after = _channels(model)
    tokens = [tokenizer.pieces[token] for token in own]
    return Neighbors(word, tokens, None if before is None else nearest(before), nearest(after))


def _channels(model: Model) -> tuple[np.ndarray | None, np.ndarray]:
    """The vectors before and after tuning."""
    after = widened(model.weights.vectors)
    if model.origins is None:
        return None, after
    before = after.copy()
    before[model.origins.ids] = model.origins.vectors
    if model.settings.variant == "multichannel":  # The model holds the sum of a frozen and a tuned copy.
        before /= 2
        after -= before
    return before, after


def _ids(tokenizer: Tokenizer, word: str) -> list[int]:
    """As inside a sentence."""
    ids = tokenizer.encode(as_texts([f" {word.strip()}"])).ids.tolist()
    return [token for token in ids if tokenizer.pieces[token] not in (_WORD_START, "Ġ")]


def _speller(tokenizer: Tokenizer) -> Callable[[int], str]:
    """From a token to the text that it stands for."""
    if any(step["type"] == "ByteLevel" for step in steps_of(json.loads(tokenizer.json))[1]):
        return lambda token: ByteLevel().decode([tokenizer.pieces[token]]).strip()
    return lambda token: tokenizer.pieces[token].lstrip(_WORD_START)
