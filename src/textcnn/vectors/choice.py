"""Which pretrained vectors fit the data."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.text.rules import WordSplitter
from textcnn.text.strings import taken
from textcnn.vectors.hub import read_tokenizer

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# English vectors cost foreign text about 20 points and multilingual ones cost English about 2, so a tenth tips it.
_FOREIGN_SHARE = 0.1
# Of English texts, up to 12% are broken up (jargon, abbreviations). In other Latin-script languages, over 85% of
# sentences are, and about half of texts of a few words.
_FRAGMENTED_SHARE = 0.15
_NOT_PROSE = r"\S*(?:[@#_/\\=\d]|\w[.:(\[]\w)\S*"  # Handles, addresses, codes and program text are in no language.


def sample_of(texts: pa.LargeStringArray, size: int = 1000) -> pa.LargeStringArray:
    """The openings of some texts from all over the data."""
    rows = np.random.default_rng(0).choice(len(texts), min(size, len(texts)), replace=False)
    return pc.utf8_slice_codeunits(taken(texts, np.sort(rows)), 0, 300)


def choose_vectors(texts: pa.LargeStringArray) -> tuple[str, str]:
    """A Hugging Face id, and the reason for it."""
    sample = sample_of(texts)
    letters = pc.count_substring_regex(sample, r"\pL").to_numpy()
    foreign = pc.count_substring_regex(sample, r"[^\PL\p{Latin}]").to_numpy() > 0.2 * letters
    judged = max(1, int(np.count_nonzero(letters)))
    if foreign.sum() > _FOREIGN_SHARE * judged:
        return MULTILINGUAL, f"{foreign.sum() / judged:.0%} of the texts are in another script than Latin"
    share = (foreign | _beyond_english(sample)).sum() / judged
    if share > _FRAGMENTED_SHARE:
        return MULTILINGUAL, f"English vectors would break {share:.0%} of the texts into fragments"
    return ENGLISH, "the texts read as English"


def is_korean(texts: pa.LargeStringArray) -> bool:
    return bool(np.mean(pc.match_substring_regex(sample_of(texts), r"\p{Hangul}").to_pylist()) > 0.5)


def _beyond_english(texts: pa.LargeStringArray) -> np.ndarray:
    """Which texts have many words that the English vocabulary can only spell in pieces."""
    spec = read_tokenizer(ENGLISH)
    split, known = WordSplitter(spec), spec["model"]["vocab"]
    prose = pc.replace_substring_regex(texts, _NOT_PROSE, " ").to_pylist()
    broken = [[word not in known for word in set(split(text)) if word.isalpha() and len(word) > 2] for text in prose]
    return np.array([sum(words) >= max(2, len(words) / 2) for words in broken], bool)
