"""The tokenizer and the vectors that training starts from."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from textcnn.errors import TextCNNError
from textcnn.settings import Settings
from textcnn.text.rules import Spec, WordSplitter, word_rules
from textcnn.text.tokenizer import Tokenizer, pieces_of
from textcnn.text.vocabulary import count_words, extended, missing_pieces, spelling_out, unmarked, word_level
from textcnn.vectors import hub
from textcnn.vectors.choice import choose_vectors, is_korean, sample_of
from textcnn.vectors.files import Entry, read_vector_file
from textcnn.vectors.pipelines import find_pipeline, read_pipeline
from textcnn.vectors.reduction import SPREAD, fitted_to_size, normalized

logger = logging.getLogger(__name__)

KEPT_WORDS = 100_000  # From a source of word vectors the model keeps this many, besides the data's own words.


@dataclass(frozen=True)
class Embedding:
    tokenizer: Tokenizer
    vectors: np.ndarray  # float16 (vocabulary, dim); the unknown token's are zero
    source: str = "random"
    revision: str | None = None  # Of a Hugging Face model that is pinned to one.
    coverage: float | None = None  # The share of the data's running words that have a pretrained vector of their own.


def embedding_for(
    texts: pa.LargeStringArray, settings: Settings, rng: np.random.Generator, n_jobs: int | None = 1,
    sources: np.ndarray | None = None,
) -> Embedding:  # fmt: skip
    """With `sources`, which number the distinct texts, a new word must occur in two of them."""
    if settings.variant == "rand":
        rules = word_rules(syllables=True)
        empty = word_level(rules, []) if sources is None else spelling_out(rules)
        return completed(empty, np.zeros((1, settings.embedding_dim), np.float16), texts, sources, SPREAD, rng)
    source = settings.vectors
    if source == "auto":
        source, reason = choose_vectors(texts)
        logger.info("Chose the vectors of %s: %s.", source, reason)
    if (entries := word_entries(source)) is not None:
        words = count_words(texts, word_rules(syllables=False))
        spec, matrix = _word_vectors(entries, words)
    else:
        spec, matrix = hub.read_tokenizer(source), hub.read_embeddings(source)
        if settings.recipe.ignores_korean_spacing and is_korean(
            texts
        ):  # Its writers space the same words in many ways.
            spec = unmarked(spec)
        words = count_words(sample_of(texts), spec)
    name = Path(source).resolve().name if Path(source).exists() else source  # A shared model reveals no folders.
    try:
        pieces = pieces_of(spec["model"])
    except ValueError as error:
        raise TextCNNError(f"Cannot use {name}: {error}.") from error
    if len(matrix) < len(pieces):
        raise TextCNNError(f"{name} has {len(pieces):,} tokens but only {len(matrix):,} vectors.")
    coverage, matrix = _coverage(words, pieces), matrix[: len(pieces)]
    tokenizer = _tokenizer_for(spec, texts, sources)
    if settings.recipe.normalizes_vectors:
        vectors, spread = normalized(matrix, name, settings.embedding_dim, n_jobs), SPREAD
    else:
        vectors, spread = fitted_to_size(matrix, name, settings.embedding_dim)
    return Embedding(tokenizer, _filled_up(vectors, tokenizer, spread, rng), name, hub.revision_of(source), coverage)


def word_entries(source: str) -> Iterator[Entry] | None:
    """The words and vectors of a file or a spaCy pipeline; None for what must be a Hugging Face model."""
    if Path(source).is_file():
        return read_vector_file(Path(source))
    if folder := find_pipeline(source):
        return read_pipeline(folder)
    named_like_a_file = source.endswith((".bin", ".vec", ".txt", ".gz")) or source.startswith((".", "/", "~"))
    if named_like_a_file and not Path(source).exists():
        raise TextCNNError(f"The vectors {source} do not exist. Give a file, a folder or a Hugging Face id.")
    return None


def _word_vectors(entries: Iterator[Entry], wanted: Collection[str]) -> tuple[Spec, np.ndarray]:
    """Keep the data's words and the source's commonest. "Paris" serves for "paris" if that has no vector itself."""
    rules = word_rules(syllables=False)
    split = WordSplitter(rules)
    kept: dict[str, np.ndarray] = {}
    exact: set[str] = set()
    for entry, vector in entries:
        has_room = len(kept) < KEPT_WORDS
        if not (has_room or entry.lower() in wanted or entry in kept):
            continue
        words = split(entry)
        if len(words) == 1 and (word := words[0]) not in exact and (word not in kept or word == entry):
            kept[word] = vector().copy()
            if word == entry:
                exact.add(word)
    if not kept:
        raise TextCNNError("The vectors hold no usable word.")
    rows = list(kept.values())
    return word_level(rules, kept), np.stack([np.zeros_like(rows[0]), *rows])


def _coverage(words: Counter[str], pieces: list[str]) -> float:
    known = set(pieces)
    covered = [count for word, count in words.items() if word in known]
    coverage = sum(covered) / max(1, words.total())
    logger.info(
        "The vectors cover %s of %s distinct words whole (%.0f%% of the running words).",
        f"{len(covered):,}", f"{len(words):,}", 100 * coverage,
    )  # fmt: skip
    return coverage


def random_vectors(count: int, dim: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Uniform, with the given standard deviation."""
    return ((rng.random((count, dim), np.float32) - 0.5) * np.float32(spread * 12**0.5)).astype(np.float16)


def completed(
    spec: Spec, vectors: np.ndarray, texts: pa.LargeStringArray, sources: np.ndarray | None,
    spread: float, rng: np.random.Generator,
) -> Embedding:  # fmt: skip
    """With random vectors for what the texts need and the vocabulary lacks."""
    tokenizer = _tokenizer_for(spec, texts, sources)
    return Embedding(tokenizer, _filled_up(vectors, tokenizer, spread, rng))


def _tokenizer_for(spec: Spec, texts: pa.LargeStringArray, sources: np.ndarray | None) -> Tokenizer:
    return Tokenizer.from_spec(extended(spec, missing_pieces(spec, texts, sources)))


def _filled_up(vectors: np.ndarray, tokenizer: Tokenizer, spread: float, rng: np.random.Generator) -> np.ndarray:
    vectors = np.concatenate([vectors, random_vectors(tokenizer.size - len(vectors), vectors.shape[1], spread, rng)])
    if tokenizer.unknown >= 0:
        vectors[tokenizer.unknown] = 0
    return vectors
