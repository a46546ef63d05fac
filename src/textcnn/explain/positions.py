"""Where tokens lie in their texts, without the library's tokenizer for most of them.

Texts are cut into *chunks* at spaces and line ends, and the compiled tokenizer encodes each chunk. Where a chunk's
tokens spell it letter for letter, their lengths give their places. Only other chunks go to the library, which is slow.
"""

import re
from itertools import starmap
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import from_numpy, scalar, strings
from textcnn.model.model import Model, shortened
from textcnn.ragged import Ragged
from textcnn.text.fast.encoder import CompiledEncoder
from textcnn.text.strings import utf8_of
from textcnn.text.tokenizer import Tokenizer

_BREAKS = " \t\n\r"
_IS_BREAK = np.isin(np.arange(256), list(_BREAKS.encode()))
_FOREIGN = re.compile(r"[^\s\x00-\x7f]")
_spellings: WeakKeyDictionary[Tokenizer, pa.Array] = WeakKeyDictionary()


class LocatedTokens:
    """The tokens that a model reads of a block of texts."""

    def __init__(self, model: Model, texts: pa.LargeStringArray) -> None:
        data, offsets = utf8_of(texts)
        cuts = offsets
        if isinstance(model.tokenizer.encode_block, CompiledEncoder):  # Other tokenizers may look across a space.
            breaks = np.flatnonzero(_IS_BREAK[data[offsets[0] : offsets[-1]]]) + offsets[0] + 1
            cuts = np.sort(np.concatenate([offsets, breaks]), kind="stable")
        self._tokenizer, self._first_chunk = model.tokenizer, np.searchsorted(cuts, offsets)
        self._chunks = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(data))
        self._by_chunk = model.tokenizer.encode_block(self._chunks)
        self._uncut = Ragged(self._by_chunk.ids, self._by_chunk.offsets[self._first_chunk])
        self.tokens = shortened(self._uncut, model.settings.max_length)[0]

    def ranges(self, rows: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where runs of tokens start and end, in characters of their texts. `first` and `last` count within a text."""
        tokens = np.stack([first, last]) + self._uncut.offsets[rows]
        chunk = np.searchsorted(self._by_chunk.offsets, tokens, side="right") - 1
        wanted, which = np.unique(chunk, return_inverse=True)
        starts, ends, offsets = self._places(wanted)
        start, end = offsets[which] + tokens - self._by_chunk.offsets[chunk]
        before = np.append(0, _numbers(pc.utf8_length(self._chunks)).cumsum())
        origin = before[chunk] - before[self._first_chunk[rows]]
        return origin[0] + starts[start], origin[1] + ends[end]

    def _places(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each token of these chunks starts and ends in its chunk, and the offsets of the chunks' tokens."""
        tokens, chunks = self._by_chunk.take(wanted), self._chunks.take(from_numpy(wanted))
        pieces = _spellings_of(self._tokenizer).take(from_numpy(tokens.ids))
        sizes = _numbers(pc.utf8_length(pieces))
        ends = np.cumsum(sizes)
        ends -= np.repeat((ends - sizes)[tokens.offsets[:-1]], tokens.lengths)
        starts = ends - sizes
        ends = np.maximum(ends, 1)  # A lone mark for the start of a word stands for the word's first character.
        spelled = pc.binary_join(pa.LargeListArray.from_arrays(from_numpy(tokens.offsets), pieces), scalar(""))
        differs = pc.not_equal(spelled, pc.utf8_lower(pc.utf8_rtrim(chunks, _BREAKS)))
        asked: dict[str, np.ndarray] = {}
        for index, chunk in zip(
            pc.indices_nonzero(differs).to_pylist(), chunks.filter(differs).to_pylist(), strict=True
        ):
            if chunk not in asked:
                asked[chunk] = np.array(_mended(chunk, self._tokenizer.library.encode(chunk).offsets)).T
            own = slice(tokens.offsets[index], tokens.offsets[index + 1])
            starts[own], ends[own] = asked[chunk]
        return starts, ends, tokens.offsets


def _numbers(array: pa.Array) -> np.ndarray:
    """What `to_numpy` would give of int64, without the import of pandas that it sets off."""
    return np.frombuffer(array.buffers()[1] or b"", np.int64, len(array), 8 * array.offset)


def _spellings_of(tokenizer: Tokenizer) -> pa.Array:
    """Each token in lower case, without the marks that say whether it starts a word.

    Hangul's jamo spell nothing, so that the library makes whole syllables of them.
    """
    if tokenizer not in _spellings:
        _spellings[tokenizer] = pc.utf8_lower(
            pc.replace_substring_regex(strings(tokenizer.pieces), "^##|^▁|[\u1100-\u11ff]", "")
        )
    return _spellings[tokenizer]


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
