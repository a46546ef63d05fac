"""How text is normalised and cut into words, as parts of a `tokenizer.json`."""

import json
from typing import Any

from tokenizers import Tokenizer

Spec = dict[str, Any]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_NOT_A_WORD = r"[^\p{L}\p{M}\p{N}_]"


def isolate(pattern: str) -> Spec:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


SPLIT_CLITICS = isolate(rf"n't\b|'(?:s|ve|re|d|ll|m)\b|{_NOT_A_WORD}")
SPLIT_UNSPACED = isolate(f"[{_UNSPACED}]")
SPLIT_HANGUL = isolate(r"\p{Hangul}")
SPLIT_EMOJI = isolate(r"[\p{So}\x{1F000}-\x{1FAFF}]")
STRAIGHT_APOSTROPHE = {"type": "Replace", "pattern": {"String": "’"}, "content": "'"}


def rules_of(normalizers: list[Spec], pre_tokenizers: list[Spec]) -> Spec:
    """A tokenizer without its vocabulary: no truncation, padding or special tokens."""
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
    }


def word_rules(syllables: bool) -> Spec:
    """Lower-cased words, with punctuation and English clitics split off, in any script.

    Scripts without spaces go character by character. So does Korean if `syllables`: without pretrained vectors, its
    words are too many to learn.
    """
    return rules_of(
        [{"type": "Nmt"}, {"type": "NFKC"}, {"type": "Lowercase"}, STRAIGHT_APOSTROPHE],
        [{"type": "WhitespaceSplit"}, SPLIT_CLITICS, SPLIT_UNSPACED, *[SPLIT_HANGUL] * syllables],
    )


def steps_of(spec: Spec) -> tuple[list[Spec], list[Spec]]:
    """A tokenizer's normalisers and its pre-tokenizers, as flat lists."""

    def flatten(step: Spec | None, key: str) -> list[Spec]:
        if step is None:
            return []
        return [leaf for inner in step[key] for leaf in flatten(inner, key)] if step["type"] == "Sequence" else [step]

    return flatten(spec.get("normalizer"), "normalizers"), flatten(spec.get("pre_tokenizer"), "pretokenizers")


class WordSplitter:
    """The library's normalisation and pre-tokenisation, without the cost of loading a vocabulary."""

    def __init__(self, spec: Spec) -> None:
        empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
        library = Tokenizer.from_str(json.dumps({**rules_of(*steps_of(spec)), "model": empty}))
        self._normalizer, self._pre_tokenizer = library.normalizer, library.pre_tokenizer

    def __call__(self, text: str) -> list[str]:
        return [word for word, _ in self._pre_tokenizer.pre_tokenize_str(self._normalizer.normalize_str(text))]
