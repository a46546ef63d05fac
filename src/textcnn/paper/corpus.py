"""The seven data sets, cleaned as the author cleaned them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from textcnn.backends import Examples
from textcnn.errors import TextCNNError
from textcnn.paper import downloads
from textcnn.paper.published import TABLE_1, Statistics
from textcnn.ragged import Ragged
from textcnn.text.rules import Spec, isolate, rules_of
from textcnn.text.strings import as_texts
from textcnn.text.tokenizer import Tokenizer
from textcnn.text.vocabulary import count_words, word_level

TRAIN, DEV, TEST = range(3)
MIN_TRAINING_ROWS = 20  # Enough for ten folds and a dev share.

_TREES = {TRAIN: "sst-trees/train.txt", DEV: "sst-trees/dev.txt", TEST: "sst-trees/test.txt"}
FILES = {
    "MR": {TRAIN: "rt-polarity.all"},
    "SST-1": _TREES,
    "SST-2": _TREES,
    "Subj": {TRAIN: "subj.all"},
    "TREC": {TRAIN: "TREC.train.all", TEST: "TREC.test.all"},
    "CR": {TRAIN: "custrev.all"},
    "MPQA": {TRAIN: "mpqa.all"},
}
_POLARITY = {0: 0, 1: 0, 3: 1, 4: 1}  # SST-2 has no neutral class.
_TREE_PARTS = re.compile(r"\(([0-4]) |(\))|([^ ()]+)")

Row = tuple[int, str]


def cleaning(name: str) -> Spec:
    """The author's `clean_str`, which keeps TREC's case, or his `clean_str_sst`, which splits nothing off."""

    def replace(pattern: str, content: str) -> Spec:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

    normalizers, splits = [replace(r"[^A-Za-z0-9(),!?'`]", " ")], [{"type": "WhitespaceSplit"}]
    if FILES[name] is not _TREES:
        normalizers += [replace(clitic, f" {clitic}") for clitic in ("'s", "'ve", "n't", "'re", "'d", "'ll")]
        splits.append(isolate("[(),!?]"))
    if name != "TREC":
        normalizers.append({"type": "Lowercase"})
    return rules_of(normalizers, splits)


@dataclass(frozen=True)
class Corpus:
    name: str
    texts: pa.LargeStringArray
    labels: np.ndarray  # int64 (rows,)
    parts: np.ndarray  # int64 (rows,): TRAIN, DEV or TEST, as the files have them
    sentences: pa.LargeStringArray  # What Table 1 counts: for SST whole sentences, otherwise the texts.

    @property
    def classes(self) -> int:
        return TABLE_1[self.name].classes

    @property
    def cross_validated(self) -> bool:
        return TEST not in FILES[self.name]

    @cached_property
    def words(self) -> list[str]:
        """Of all parts, as in the author's code. Word `i` is token `i + 1`."""
        return sorted(count_words(self.texts, cleaning(self.name)))

    @cached_property
    def examples(self) -> Examples:
        tokenizer = Tokenizer.from_spec(word_level(cleaning(self.name), self.words))
        labels = Ragged.from_lengths(self.labels, np.ones_like(self.labels))
        weights = np.ones(len(labels), np.float32)
        return Examples(tokenizer.encode(self.texts, n_jobs=1), labels, weights, blank=tokenizer.unknown)

    def statistics(self, pretrained: set[str] | None) -> Statistics:
        words = count_words(self.sentences, cleaning(self.name))
        return Statistics(
            classes=len(np.unique(self.labels)),
            length=round(words.total() / len(self.sentences)),
            rows=len(self.sentences),
            vocabulary=len(words),
            pretrained=None if pretrained is None else len(pretrained & words.keys()),
            test=int((self.parts == TEST).sum()) or None,
        )


def is_available(name: str, folder: Path | None) -> bool:
    return folder is None or all((folder / file).is_file() for file in FILES[name].values())


def read_corpus(name: str, folder: Path | None) -> Corpus:
    """From the folder, or else from the public files."""
    if not is_available(name, folder):
        raise TextCNNError(
            f"{name} needs {', '.join(FILES[name].values())} in {folder}. Leave out --data to download the data."
        )
    rows: list[tuple[int, str, int]] = []
    sentences: list[str] = []
    for part, file in FILES[name].items():
        path = downloads.data_file(file) if folder is None else folder / file
        if FILES[name] is _TREES:
            whole, phrases = _treebank(path, binary=name == "SST-2")
        else:
            whole = phrases = _labelled_lines(path, TABLE_1[name].classes)
        if len(whole) < (least := MIN_TRAINING_ROWS if part == TRAIN else 1):
            raise TextCNNError(f"{path} has {len(whole)} rows for {name}; expected at least {least}.")
        rows += [(*row, part) for row in (phrases if part == TRAIN else whole)]
        sentences += [text for _, text in whole]
    labels, texts, parts = zip(*rows, strict=True)
    return Corpus(name, as_texts(texts), np.array(labels), np.array(parts), as_texts(sentences))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The files mix encodings, but the cleaning keeps only ASCII, so any byte may stand for any other character."""
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            yield number, line.decode("latin-1")


def _labelled_lines(path: Path, classes: int) -> list[Row]:
    rows, labels = [], set(map(str, range(classes)))
    for number, line in _lines(path):
        label, _, text = line.partition(" ")
        if label not in labels:
            raise TextCNNError(f"{path}, line {number}: expected a label from 0 to {classes - 1}, a space and a text.")
        rows.append((int(label), text))
    return rows


def _treebank(path: Path, binary: bool) -> tuple[list[Row], list[Row]]:
    """The sentences, and each distinct labelled phrase once."""
    sentences, phrases = [], []
    for number, line in _lines(path):
        if not (tree := _phrases(line)):
            raise TextCNNError(f"{path}, line {number}: expected a tree such as (3 (2 a) (4 gem)).")
        sentences.append(tree[-1])
        phrases += tree
    if binary:
        sentences, phrases = (
            [(_POLARITY[label], text) for label, text in rows if label in _POLARITY] for rows in (sentences, phrases)
        )
    return sentences, list(dict.fromkeys(phrases))


def _phrases(tree: str) -> list[Row]:
    """Every node's label and words, the root last. Nothing if this is not one whole tree."""
    phrases: list[Row] = []
    words: list[str] = []
    unclosed: list[tuple[int, int]] = []
    for label, closing, word in _TREE_PARTS.findall(tree):
        if not unclosed and (phrases or not label):
            return []
        if label:
            unclosed.append((int(label), len(words)))
        elif closing:
            own, start = unclosed.pop()
            phrases.append((own, " ".join(words[start:])))
        else:
            words.append(word)
    return [] if unclosed else phrases
