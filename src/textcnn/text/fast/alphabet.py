"""What a tokenizer's rules do to each character, learned by asking the library once a character."""

import unicodedata
from functools import cache

import numpy as np

from textcnn._utils.locks import fork_safe_lock
from textcnn.text import rules
from textcnn.text.fast.kernels import ASK, BREAK
from textcnn.text.rules import Spec, WordSplitter

_PLAIN_NORMALIZERS = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "StripAccents"}
_PLAIN_SPLITS = (rules.SPLIT_CLITICS, rules.SPLIT_EMOJI, rules.SPLIT_HANGUL, rules.SPLIT_UNSPACED)


def word_mark(spec: Spec) -> str | None:
    """The mark that the rules put before each word, often "". None unless they work character by character."""
    normalizers, splits = rules.steps_of(spec)
    mark = ""
    if splits and splits[-1]["type"] == "Metaspace" and splits[-1].get("prepend_scheme") == "always":
        mark = splits.pop()["replacement"]
    plain = (
        all(step["type"] in _PLAIN_NORMALIZERS or step == rules.STRAIGHT_APOSTROPHE for step in normalizers)
        and splits[:1] in ([{"type": "WhitespaceSplit"}], [{"type": "BertPreTokenizer"}])
        and all(step in _PLAIN_SPLITS for step in splits[1:])
    )
    return mark if plain else None


class Alphabet:
    """`codes[c]` is the code point that `c` becomes, or BREAK, or ASK, or minus the place of its record.

    A record is `head, tail, size`, then `size` code points and BREAKs. Unicode normalisation may reorder or join two
    characters only if the second's head is above 0 and below the first's tail; then, too, the library is asked.
    """

    def __init__(self, spec: Spec, mark: str) -> None:
        self.split = WordSplitter(spec)
        self.mark = mark
        self.codes = np.zeros(1 << 21, np.int32)
        self.records = np.zeros(1 << 20, np.int32)
        self._filled = 3  # The kernel reads an empty record for ASK.
        self._has_clitics = rules.SPLIT_CLITICS in rules.steps_of(spec)[1]
        self._known = set(" \t\n\r")
        self._lock = fork_safe_lock()
        self.codes[[ord(space) for space in self._known]] = BREAK
        self.learn("".join(map(chr, range(128))))

    def learn(self, text: str) -> bool:
        """Whether the text held a character that was new."""
        with self._lock:
            new = set(text) - self._known
            for character in new:
                self.codes[ord(character)] = self._code(character)
            self._known |= new
        return bool(new)

    def _code(self, character: str) -> int:
        parts = unicodedata.normalize("NFKD", character)
        if unicodedata.category(character) == "Cn" or _may_join(parts[0]):
            return ASK
        # Between two digits, which join nothing, the words show both what it becomes and where it ends a word.
        result = " ".join(word.removeprefix(self.mark) for word in self.split(f"0{character}0"))[1:-1]
        if (self._has_clitics and "'" in result) or character == self.mark or "\0" in result:
            return ASK
        # Hangul: a vowel joins a leading consonant before it.
        head = 1 if "\u1161" <= parts[0] <= "\u1175" else unicodedata.combining(parts[0])
        tail = 2 if "\u1100" <= parts[-1] <= "\u1112" else unicodedata.combining(parts[-1])
        if len(result) == 1 and result != " " and head == tail == 0:
            return ord(result)
        record = [head, tail, len(result), *map(ord, result)]
        start, end = self._filled, self._filled + len(record)
        # The kernel's buffers allow for one code point a byte, with a BREAK on either side.
        if len(result.replace(" ", "")) > len(character.encode()) or end > len(self.records):
            return ASK
        self.records[start:end], self._filled = record, end
        return -start


def _may_join(character: str) -> bool:
    """Whether composition can merge it into an earlier character. Hangul's vowels are handled apart."""
    return "\u11a8" <= character <= "\u11c2" or (unicodedata.category(character)[0] == "M" and character in _seconds())


@cache
def _seconds() -> set[str]:
    pairs = map(str.split, filter(None, map(unicodedata.decomposition, map(chr, range(0x20000)))))
    return {chr(int(pair[1], 16)) for pair in pairs if len(pair) == 2 and not pair[0].startswith("<")}
