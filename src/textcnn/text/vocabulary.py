"""Vocabularies: counted from the data, or taken over from a pretrained model and completed from the data."""

import json
import string
from collections import Counter
from collections.abc import Iterable
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from textcnn.text import rules
from textcnn.text.fast.alphabet import word_mark
from textcnn.text.rules import Spec, WordSplitter
from textcnn.text.strings import each_block, utf8_of
from textcnn.text.tokenizer import Tokenizer, pieces_of

UNKNOWN = "<unknown word>"  # No word holds a space.
_RETIRED = " "  # So a piece that ends in one keeps its id, and is never chosen.
MAX_NEW_WORDS = 200_000
_MAX_CHUNKS = 2_000_000


def count_words(texts: pa.LargeStringArray, spec: Spec) -> Counter[str]:
    """How often each word occurs, after a tokenizer's rules. The library sees each distinct chunk of text once."""
    chunks: Counter[str] = Counter()
    for block in each_block(texts):
        found = pc.value_counts(pc.list_flatten(pc.ascii_split_whitespace(block)))
        chunks.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
        if len(chunks) > _MAX_CHUNKS:  # Keep memory bounded on huge data; only the rarest are lost.
            chunks = Counter(dict(chunks.most_common(_MAX_CHUNKS // 2)))
    split = WordSplitter(spec)
    words: Counter[str] = Counter()
    for chunk, count in chunks.items():
        for word in split(chunk):
            words[word] += count
    return words


def word_level(word_rules: Spec, words: Iterable[str]) -> Spec:
    """Id 0 is the unknown word; the given words follow."""
    vocabulary = {word: index for index, word in enumerate([UNKNOWN, *words])}
    return {**word_rules, "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN}}


def spelling_out(word_rules: Spec) -> Spec:
    """An empty vocabulary of words that spells one it lacks from the longest that it has, and then letter by letter."""
    pieces = [UNKNOWN, *(mark + letter for letter in string.ascii_lowercase + string.digits for mark in ("", "##"))]
    model = {
        "type": "WordPiece", "vocab": {piece: index for index, piece in enumerate(pieces)}, "unk_token": UNKNOWN,
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
    }  # fmt: skip
    return {**word_rules, "model": model}


def adopted(definition: str) -> Spec:
    """Another model's tokenizer, made fit for classifying users' text. Ids stay as they are.

    Truncation, padding and special tokens go, so "[PAD]" in a text is text. Composed and decomposed characters
    become the same, and under WordPiece an emoji no longer takes the word that it touches with it.
    """
    spec = json.loads(definition)
    model, (normalizers, splits) = spec["model"], rules.steps_of(spec)
    if "type" not in model:  # Older files leave the library to tell the models apart.
        kinds = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram", "vocab": "WordLevel"}
        model["type"] = next(kind for key, kind in kinds.items() if key in model)
    # SentencePiece's precompiled table stands for these two steps, but does not compose Hangul.
    normalizers = [{"type": "NFC"}] + [
        new
        for step in normalizers
        for new in ([{"type": "Nmt"}, {"type": "NFKC"}] if step["type"] == "Precompiled" else [step])
    ]
    if model["type"] == "WordPiece":
        splits.append(rules.SPLIT_EMOJI)
    elif model["type"] == "Unigram":
        for token in spec.get("added_tokens", []):
            if token["special"] and token["id"] < len(model["vocab"]):
                model["vocab"][token["id"]][0] += _RETIRED
    elif model["type"] == "BPE":
        model["dropout"] = None
    # A round trip through the library spells out the options that older files leave unsaid.
    empty = word_level(rules.rules_of(normalizers, splits), [])
    spelled = json.loads(tokenizers.Tokenizer.from_str(json.dumps(empty)).to_str())
    return {**rules.rules_of(*rules.steps_of(spelled)), "model": model}


def unmarked(spec: Spec) -> Spec:
    """A SentencePiece tokenizer whose pieces are the same whether or not they start a word. Ids stay as they are.

    Of a piece's two forms, the likelier one serves for both. Any other kind of tokenizer is returned as it is.
    """
    if spec["model"]["type"] != "Unigram" or not (mark := word_mark(spec)):
        return spec
    vocabulary, (normalizers, splits) = spec["model"]["vocab"], rules.steps_of(spec)
    bare = [piece.lstrip(mark) or piece for piece, _ in vocabulary]
    scores = [score for _, score in vocabulary]
    likeliest = {bare[index]: index for index in np.argsort(scores, kind="stable").tolist()}
    pieces = [piece if likeliest[piece] == index else piece + _RETIRED for index, piece in enumerate(bare)]
    model = spec["model"] | {"vocab": list(zip(pieces, scores, strict=True))}
    return {**rules.rules_of(normalizers, splits[:-1]), "model": model}


def extended(spec: Spec, pieces: list[str]) -> Spec:
    """The tokenizer with more pieces, whose ids follow its own."""
    model = dict(spec["model"])
    if model["type"] == "Unigram":
        rarest = min(score for _, score in model["vocab"])
        model["vocab"] = model["vocab"] + [[piece, rarest] for piece in pieces]
    else:
        model["vocab"] = model["vocab"] | {piece: len(model["vocab"]) + index for index, piece in enumerate(pieces)}
    return {**spec, "model": model}


def missing_pieces(spec: Spec, texts: pa.LargeStringArray, sources: np.ndarray | None) -> list[str]:
    """What a vocabulary lacks for these texts, commonest first: whole words, characters to spell with, or both.

    With `sources`, a number for each text that its copies share, a word must occur in two different ones.
    """
    model = spec["model"]
    words = _missing_words(spec, texts, sources) if model["type"] == "WordLevel" or _holds_words(model) else []
    characters = _missing_characters(spec, texts) if model["type"] in ("WordPiece", "Unigram") else []
    return list(dict.fromkeys(words + characters))


def _holds_words(model: Spec) -> bool:
    return bool(model.get("unk_token") == UNKNOWN)


def _missing_words(spec: Spec, texts: pa.LargeStringArray, sources: np.ndarray | None) -> list[str]:
    counts, known = count_words(texts, spec).most_common(), spec["model"]["vocab"]
    words = [word for word, count in counts if word not in known and (count > 1 or sources is None)][:MAX_NEW_WORDS]
    if sources is None or not words:
        return words
    tokens = Tokenizer.from_spec(word_level(spec, words)).encode(texts, n_jobs=1)
    return list(compress(words, tokens.shared(sources, 1 + len(words))[1:]))


def _missing_characters(spec: Spec, texts: pa.LargeStringArray) -> list[str]:
    """Those that occur twice."""
    model = spec["model"]
    counts = np.zeros(0x110000, np.int64)
    for block in each_block(texts):
        data, offsets = utf8_of(block)
        points = np.frombuffer(data[offsets[0] : offsets[-1]].tobytes().decode().encode("utf-32-le"), np.uint32)
        np.add.at(counts, points[points > 127], 1)
    split = WordSplitter(spec)
    characters: Counter[str] = Counter()
    for point in np.flatnonzero(counts).tolist():
        for character in "".join(split(chr(point))):
            characters[character] += int(counts[point])
    known, marks = set(pieces_of(model)), sorted({"", model.get("continuing_subword_prefix", "")})
    recurring = (character for character, count in characters.most_common() if count > 1)
    return [mark + character for character in recurring for mark in marks if mark + character not in known]
