"""The library's ids at many times its speed, for word-level, WordPiece and Unigram tokenizers with the usual rules."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from textcnn._utils.jit import zeros
from textcnn._utils.struct import Struct
from textcnn.ragged import Ragged
from textcnn.text.fast import kernels
from textcnn.text.fast.alphabet import Alphabet, word_mark
from textcnn.text.fast.kernels import Lexicon, Scratch
from textcnn.text.fast.word_cache import MAX_IDS, new_chunk_list, new_word_cache
from textcnn.text.rules import Spec
from textcnn.text.strings import utf8_of

_MODELS = {"WordLevel": kernels.WORD_LEVEL, "WordPiece": kernels.WORD_PIECE, "Unigram": kernels.UNIGRAM}
_CACHED_CHUNKS, _CACHED_LENGTH = 20_000, 40
_BYTES_PER_ASK = 2000  # The kernel reads about this many while the library normalises one chunk.
_SHORT = 4096  # bytes


def can_compile(spec: Spec) -> bool:
    model = spec["model"]
    return model["type"] in _MODELS and not model.get("byte_fallback") and word_mark(spec) is not None


class _Workspace(threading.local):
    """What each thread keeps between calls."""

    def __init__(self) -> None:
        self.cache, self.room = new_word_cache(), (_scratch(_SHORT), _left(_SHORT))


class CompiledEncoder:
    def __init__(self, spec: Spec, pieces: Sequence[str], unknown: int) -> None:
        self._alphabet = Alphabet(spec, word_mark(spec) or "")
        self._mark = ord(self._alphabet.mark or "\0")
        self._lexicon = _lexicon_of(spec["model"], pieces, unknown)
        self._cached_split = lru_cache(_CACHED_CHUNKS)(self._alphabet.split)
        self._workspace = _Workspace()

    def __call__(self, texts: pa.LargeStringArray) -> Ragged:
        data, offsets = utf8_of(texts)
        size, alphabet = offsets.item(-1) - offsets.item(0), self._alphabet
        # A word has at most one id a byte, and one for its mark.
        ids, ends = np.empty(2 * size + MAX_IDS, np.int32), np.zeros(len(offsets), np.int64)
        scratch, left = self._workspace.room if size <= _SHORT else (_scratch(np.diff(offsets).max()), _left(size))
        rules = self._lexicon, scratch, alphabet.codes, alphabet.records, self._mark, self._workspace.cache
        while True:
            count = kernels.encode_texts(*rules, data, offsets, ids, ends, left)
            tokens = Ragged(ids[: ends.item(-1)], ends)
            if not count:
                return tokens
            view = data.data
            chunks = [str(view[start:end], "utf-8") for start, end in zip(*left[:count, :2].T.tolist(), strict=True)]
            if not alphabet.learn("".join(chunks)) or count < size // _BYTES_PER_ASK:
                break
        extra = self._encode_chunks(chunks)
        merged = np.insert(tokens.ids, np.repeat(left[:count, 2], extra.lengths), extra.ids)
        added = np.bincount(left[:count, 3], extra.lengths, len(tokens)).astype(np.int64)
        return Ragged.from_lengths(merged, tokens.lengths + added)

    def _encode_chunks(self, chunks: list[str]) -> Ragged:
        """For chunks in which characters affect each other: the library finds the words."""
        words = [
            (self._cached_split if len(chunk) <= _CACHED_LENGTH else self._alphabet.split)(chunk) for chunk in chunks
        ]
        symbols = _code_points(list(chain.from_iterable(words)))
        ids, ends = np.empty(len(symbols.ids) + len(symbols), np.int32), np.zeros(len(symbols) + 1, np.int64)
        kernels.encode_words(self._lexicon, _scratch(len(symbols.ids)), symbols.ids, symbols.offsets, ids, ends)
        return Ragged(ids[: ends[-1]], ends[np.cumsum([0, *map(len, words)])])


def _scratch(size: int) -> Struct:
    places = 3 * size + 3
    return Struct(Scratch(
        np.empty(places, np.int32), np.empty((places, 3), np.int64), np.empty(places), np.empty((places, 2), np.int32),
        new_chunk_list(),
    ))  # fmt: skip


def _left(size: int) -> np.ndarray:
    return np.empty((size, 4), np.int64)


def _code_points(strings: Sequence[str]) -> Ragged:
    points = np.frombuffer(bytearray("".join(strings), "utf-32-le"), np.int32)
    return Ragged.from_lengths(points, np.fromiter(map(len, strings), np.int64, len(strings)))


def _lexicon_of(model: Spec, pieces: Sequence[str], unknown: int) -> Struct:
    kind = _MODELS[model["type"]]
    scores = np.array([score for _, score in model["vocab"]] if kind == kernels.UNIGRAM else [0.0], np.float64)
    continuing = int(kernels.SEED)
    for character in model.get("continuing_subword_prefix", ""):
        continuing = (continuing + ord(character)) * int(kernels.FACTOR) % 2**64
    longest = min(int(model.get("max_input_chars_per_word", 2**62)), 2**62)
    symbols = _code_points(pieces)
    bits = (len(pieces) * (2 if kind == kernels.WORD_LEVEL else 4)).bit_length()
    while True:
        cells = zeros((2**bits, 2), np.uint64)
        # The library scores an unknown character 10 below the rarest piece.
        lexicon = Struct(
            Lexicon(kind, cells, 64 - bits, unknown, np.uint64(continuing), longest, scores, scores.min() - 10)
        )
        if kernels.fill(lexicon, symbols.ids, symbols.offsets):
            return lexicon
        bits += 1
