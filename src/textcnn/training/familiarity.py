"""How familiar each token is, from which a model can tell text that it cannot read.

Tokens that training never saw each give the logits the same small push, so a model would be sure of gibberish and of
other scripts. A token's familiarity grows with the log of how much likelier it is in texts like the training texts than
in unreadable ones. `Model.token_logits` damps the logits of a text whose mean familiarity is low.
"""

import string
import unicodedata

import numpy as np
import pyarrow as pa

from textcnn._utils.spill import releasing
from textcnn.heads.base import FAMILIARITY_UNIT
from textcnn.ragged import Ragged
from textcnn.text.tokenizer import Tokenizer

MAX_LOG_RATIO = 4  # No single token outweighs several others.
READABLE = 1.0  # A text with this mean log-ratio keeps its logits, and one that is 1 lower has no evidence left.
_SAMPLE_TOKENS = 300_000
_GIBBERISH_CHARACTERS = 15_000  # Of each alphabet.
_ALPHABETS = (string.ascii_lowercase, "asdfghjkl;qwertzxcv", string.ascii_letters + string.digits + string.punctuation)


def familiarity_of(tokenizer: Tokenizer, tokens: Ragged, classes: Ragged, seed: int) -> np.ndarray:
    """int8 (vocabulary,), from the training texts' tokens and classes."""
    rng, rows = np.random.default_rng(seed), np.flatnonzero(tokens.lengths)
    rows = rng.permutation(rows)[: max(2000, _SAMPLE_TOKENS * len(rows) // len(tokens.ids))].copy()
    counts = np.zeros(tokenizer.size)
    for first in releasing(range(0, len(tokens.ids), 1 << 22)):  # In parts, as bincount copies its input.
        counts += np.bincount(tokens.ids[first : first + (1 << 22)], minlength=tokenizer.size)
    scripts, is_letters = _scripts(tokenizer)
    pseudo_counts = _pseudo_counts(counts, scripts)
    unreadable = _unreadable_shares(tokenizer, scripts, rng) * (counts.sum() + pseudo_counts.sum())

    def log_ratios(counts: np.ndarray) -> np.ndarray:
        ratios = np.log((counts + pseudo_counts) / unreadable)
        return ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO * is_letters)  # Any script has punctuation and numbers.

    # Data may itself look like gibberish, as codes and names do, or have a class for it. The bar then drops until it
    # spares nearly all rows, and most of each class. A row is judged as if it had not been counted.
    sample, classes = tokens.take(rows), classes.take(rows)
    means = np.bincount(sample.row_of_each, log_ratios(np.maximum(counts - 1, 0))[sample.ids]) / sample.lengths
    readable = min(READABLE, np.quantile(means, 0.02), *_class_medians(means, classes))
    familiarity = 1 + log_ratios(counts) - readable
    return np.rint(FAMILIARITY_UNIT * familiarity).clip(-127, 127).astype(np.int8)


def _class_medians(by_row: np.ndarray, classes: Ragged) -> np.ndarray:
    """Of the classes with at least five rows."""
    values, counts = by_row[classes.row_of_each], np.bincount(classes.ids)
    return values[np.lexsort((values, classes.ids))][(counts.cumsum() - (counts + 1) // 2)[counts >= 5]]


def _scripts(tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """A number for the script of each token's last character (0 for the unknown token), and whether it is a letter."""
    characters, places = np.unique([ord(piece[-1:] or " ") for piece in tokenizer.pieces], return_inverse=True)
    # Unicode names start with the script: LATIN SMALL LETTER A, HANGUL SYLLABLE GA.
    names = [unicodedata.name(each, "").partition(" ")[0] if each.isalpha() else "" for each in map(chr, characters)]
    scripts = 1 + np.unique(["", *names], return_inverse=True)[1][1:][places]
    if tokenizer.unknown >= 0:
        scripts[tokenizer.unknown] = 0
    return scripts, scripts > 1


def _pseudo_counts(counts: np.ndarray, scripts: np.ndarray) -> np.ndarray:
    """After Good and Turing, a script's unseen tokens are together as likely as those that were seen once."""
    unseen = np.bincount(scripts, counts == 1) + 1e-3
    return (unseen / np.maximum(np.bincount(scripts), 1))[scripts]


def _unreadable_shares(tokenizer: Tokenizer, scripts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each token's probability in unreadable text: half of it random typing, and half any token of any script."""
    texts = []
    for alphabet in _ALPHABETS:
        characters = rng.choice(list(alphabet), _GIBBERISH_CHARACTERS)
        characters[rng.random(len(characters)) < 0.15] = " "
        texts.append("".join(characters))
    typed = np.bincount(tokenizer.encode(pa.array(texts, pa.large_string()), 1).ids, minlength=tokenizer.size)
    sizes = np.bincount(scripts)
    return (typed / max(int(typed.sum()), 1) + 1 / (sizes[scripts] * np.count_nonzero(sizes))) / 2
