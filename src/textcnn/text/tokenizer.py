"""A `tokenizer.json` at work."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers

from textcnn._utils.locks import cached_property
from textcnn._utils.spill import Spill
from textcnn._utils.threads import map_in_threads
from textcnn.ragged import Ragged
from textcnn.text.fast.encoder import CompiledEncoder, can_compile
from textcnn.text.rules import Spec
from textcnn.text.strings import each_block


def pieces_of(model: Spec) -> list[str]:
    """The vocabulary of a tokenizer's model, by id."""
    vocabulary = model["vocab"]
    if model["type"] == "Unigram":
        return [piece for piece, _ in vocabulary]
    pieces = sorted(vocabulary, key=vocabulary.__getitem__)
    if list(map(vocabulary.__getitem__, pieces)) != list(range(len(pieces))):
        raise ValueError("the tokenizer's ids do not count up from 0")
    return pieces


def unknown_of(model: Spec) -> int:
    """The id of what the vocabulary lacks, or -1 if it lacks nothing."""
    unknown = model.get("unk_id") if model["type"] == "Unigram" else model["vocab"].get(model.get("unk_token"))
    return -1 if unknown is None else int(unknown)


class Tokenizer:
    """The JSON is the whole definition: `library` runs it as it is, and `encode` gives the same ids faster."""

    def __init__(self, definition: str, spec: Spec | None = None) -> None:
        """`spec` is the definition already parsed."""
        spec = spec or json.loads(definition)
        pieces = pieces_of(spec["model"])
        self.json, self.size, self.unknown = definition, len(pieces), unknown_of(spec["model"])
        if not -1 <= self.unknown < self.size:
            raise ValueError("the tokenizer's unknown token is outside its vocabulary")
        self.encode_block: Callable[[pa.LargeStringArray], Ragged]
        if self.unknown >= 0 and can_compile(spec):
            self.encode_block = CompiledEncoder(spec, pieces, self.unknown)
        else:
            encode = self.library.encode
            self.encode_block = lambda texts: Ragged.from_lists([encode(text).ids for text in texts.to_pylist()])

    @classmethod
    def from_spec(cls, spec: Spec) -> Tokenizer:
        return cls(json.dumps(spec, ensure_ascii=False, separators=(",", ":")), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.json,)

    @cached_property
    def library(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self.json)

    @cached_property
    def pieces(self) -> list[str]:
        return pieces_of(json.loads(self.json)["model"])

    def encode(self, texts: pa.LargeStringArray, n_jobs: int | None = None) -> Ragged:
        """Very many ids are mapped from disk."""
        ids, offsets = Spill(), bytearray(8)  # These grow in place, where joining parts would hold all ids twice.

        def append(tokens: Ragged) -> None:
            offsets.extend((tokens.offsets[1:] + ids.size // 4).data)
            ids.append(tokens.ids)

        map_in_threads(self.encode_block, each_block(texts), n_jobs, append)
        return Ragged(np.frombuffer(ids.contents(), np.int32), np.frombuffer(offsets, np.int64))
