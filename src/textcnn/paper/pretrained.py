"""Pretrained vectors for the data sets' words. A large source is read once, and the rows that matter are cached."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import joblib
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from textcnn._utils.files import replacing
from textcnn.errors import TextCNNError
from textcnn.paper import downloads
from textcnn.paper.corpus import Corpus, is_available, read_corpus
from textcnn.paper.published import DATASETS
from textcnn.text.strings import as_texts
from textcnn.text.tokenizer import Tokenizer
from textcnn.vectors import hub
from textcnn.vectors.embedding import word_entries
from textcnn.vectors.files import Entry, read_vector_file
from textcnn.vectors.pipelines import find_pipeline

logger = logging.getLogger(__name__)

GOOGLE_NEWS = "GoogleNews"

Vectors = dict[str, np.ndarray]


def pretrained_vectors(
    source: str | None, corpora: Sequence[Corpus], folder: Path | None, progress: Callable[[float], None]
) -> Vectors:
    """For the corpora's words, in their exact case. With no source, from GoogleNews."""
    words = {word for corpus in corpora for word in corpus.words}
    entries = None if source is None else word_entries(source)
    if source is not None and entries is None:
        return _from_pieces(source, sorted(words))
    identity = downloads.GOOGLE_NEWS.checksum if source is None else _identity(source)
    path = downloads.paper_folder() / "vectors" / f"{joblib.hash(identity)}.safetensors"
    found, sought = _load(path)
    if not words <= sought:
        others = set(DATASETS) - {corpus.name for corpus in corpora}
        sought.update(words, *(read_corpus(name, folder).words for name in others if is_available(name, folder)))
        entries = entries or read_vector_file(downloads.google_news(progress))
        logger.info("Reading the vectors of %s, once for all data sets.", name_of(source))
        found = _matching(entries, sought)
        _save(path, found, sought)
    return found


def name_of(source: str | None) -> str:
    return GOOGLE_NEWS if source is None else Path(source).resolve().name if Path(source).exists() else source


def _identity(source: str) -> list[tuple[str, int, int]]:
    """Changes when the source's files do."""
    files = sorted(folder.iterdir()) if (folder := find_pipeline(source)) else [Path(source)]
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _matching(entries: Iterator[Entry], words: set[str]) -> Vectors:
    return {word: vector().copy() for word, vector in entries if word in words}


def _from_pieces(source: str, words: list[str]) -> Vectors:
    """A subword model leaves the paper's words as they are: each gets the mean of its pieces' vectors."""
    tokenizer, matrix = Tokenizer.from_spec(hub.read_tokenizer(source)), hub.read_embeddings(source)
    if len(matrix) < tokenizer.size:
        raise TextCNNError(f"{source} has {tokenizer.size:,} tokens but only {len(matrix):,} vectors.")
    pieces = zip(words, tokenizer.encode(as_texts(words), n_jobs=1).tolist(), strict=True)
    return {word: matrix[ids].mean(axis=0) for word, ids in pieces if ids and tokenizer.unknown not in ids}


def _save(path: Path, found: Vectors, sought: set[str]) -> None:
    """Words are ASCII and hold no space."""
    spelled = {"found": found, "sought": sought}
    arrays = {name: np.frombuffer(" ".join(words).encode(), np.uint8) for name, words in spelled.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(save(arrays | {"vectors": np.array(list(found.values()), np.float32)}))


def _load(path: Path) -> tuple[Vectors, set[str]]:
    """The vectors that were found, and all the words that were sought."""
    try:
        arrays = load_file(path)
    except FileNotFoundError, SafetensorError:
        return {}, set()
    found, sought = (arrays[name].tobytes().decode().split() for name in ("found", "sought"))
    return dict(zip(found, arrays["vectors"], strict=True)), set(sought)
