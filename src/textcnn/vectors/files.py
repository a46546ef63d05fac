"""Stream word vectors from word2vec (binary or text), GloVe and fastText `.vec` files, gzipped or not."""

import codecs
import gzip
import logging
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from textcnn.errors import TextCNNError
from textcnn.settings import MAX_DIM

logger = logging.getLogger(__name__)

# A word, and a function that gives its vector: most of a large file is never parsed.
Entry = tuple[str, Callable[[], np.ndarray]]
_RawEntry = tuple[bytes, Callable[[], np.ndarray]]

MAX_WORDS = 50_000_000
MAX_EXPANSION = 100  # Real vectors shrink to a third at best.
_BLOCK = 1 << 22
_MAX_WORD_BYTES = 10_000
_MAX_LINE_BYTES = 1 << 20
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")


def read_vector_file(path: Path) -> Iterator[Entry]:
    """Entries in the file's order, which by convention is commonest first. The format is told from the content."""
    try:
        skipped = 0
        for word, vector in _entries(path):
            try:
                yield word.decode(), vector
            except UnicodeDecodeError:  # word2vec cuts long words in mid-character.
                skipped += 1
    except (OSError, EOFError, zlib.error) as error:
        raise TextCNNError(f"Cannot read the vectors in {path}: {error}.") from error
    if skipped:
        logger.warning("Left out %d words of %s that are not UTF-8.", skipped, path)


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        size = 0
        while block := stream.read(_BLOCK):
            size += len(block)
            if stream is not file and size > 4 * _BLOCK + MAX_EXPANSION * file.tell():
                raise TextCNNError(f"{path} unpacks to over {MAX_EXPANSION} times its size, which no word vectors do.")
            yield block


def _entries(path: Path) -> Iterator[_RawEntry]:
    blocks = _blocks(path)
    start = next(blocks, b"").removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(_FASTTEXT_MODEL):
        raise TextCNNError(
            f"{path} is a fastText model, not a file of word vectors. Use the .vec file that goes with it."
        )
    first, _, rest = start.partition(b"\n")
    fields = first.split()
    if not (len(fields) == 2 and all(field.isdigit() and len(field) < 30 for field in fields)):
        if not _is_text_entry(first, len(fields) - 1):
            raise TextCNNError(
                f"{path} does not look like word vectors. Expected word2vec, GloVe or .vec: in UTF-8, a line with "
                "two counts, or with a word and its numbers."
            )
        return _text_entries(path, chain([start], blocks), len(fields) - 1, None)
    count, dim = map(int, fields)
    if not (0 < count <= MAX_WORDS and 0 < dim <= MAX_DIM):
        raise TextCNNError(
            f"{path} claims {count:,} words of {dim:,} dimensions; the limits are 1 to {MAX_WORDS:,} and {MAX_DIM:,}."
        )
    line = rest.lstrip().partition(b"\n")[0]
    numbers = len(line.split()) - 1
    # Raw floats may begin with a digit and a line feed, but not with two numbers.
    is_text = numbers >= min(2, dim) and _is_text_entry(line, numbers)
    if is_text and numbers != dim:
        raise TextCNNError(f"{path} claims {dim} dimensions, but line 2 has {numbers} numbers.")
    return (_text_entries if is_text else _binary_entries)(path, chain([rest], blocks), dim, count)


def _is_text_entry(line: bytes, dim: int) -> bool:
    fields = line.split()
    try:
        return 0 < dim <= MAX_DIM and len(fields) > dim and bool([float(field) for field in fields[-dim:]])
    except ValueError:
        return False


def _text_entries(path: Path, blocks: Iterator[bytes], dim: int, count: int | None) -> Iterator[_RawEntry]:
    def parse(fields: list[bytes], number: int) -> np.ndarray:
        try:
            with np.errstate(over="ignore"):
                return np.array(fields, np.float64).astype(np.float32).reshape(dim)
        except ValueError:
            raise TextCNNError(f"{path}, line {number}: expected a word and {dim} numbers.") from None

    number, seen, rest = int(count is not None), 0, b""
    for block in chain(blocks, [b"\n"]):
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            raise TextCNNError(f"{path}, line {number + len(lines) + 1}: longer than {_MAX_LINE_BYTES:,} bytes.")
        for line in lines:
            number += 1
            if not (fields := line.split()):
                continue
            seen += 1
            if len(fields) < dim or (len(fields) == dim and not line[:1].isspace()):
                raise TextCNNError(f"{path}, line {number}: expected a word and {dim} numbers. Is the file cut short?")
            yield b" ".join(fields[:-dim]), partial(parse, fields[-dim:], number)  # GloVe has words with spaces.
    if count not in (None, seen):
        raise TextCNNError(f"{path} claims {count:,} words but holds {seen:,}. Is the file cut short?")


def _binary_entries(path: Path, blocks: Iterator[bytes], dim: int, count: int) -> Iterator[_RawEntry]:
    data, at = b"", 0
    for seen in range(count):
        while (space := data.find(b" ", at, at + _MAX_WORD_BYTES)) < 0 or space + 4 * dim >= len(data):
            if space < 0 and len(data) - at >= _MAX_WORD_BYTES:
                raise TextCNNError(f"{path} is damaged: word {seen + 1:,} has no end.")
            if (block := next(blocks, None)) is None:
                raise TextCNNError(f"{path} claims {count:,} words but holds {seen:,}. Is the file cut short?")
            data, at = data[at:] + block, 0
        yield data[at:space].lstrip(b"\n"), partial(np.frombuffer, data, "<f4", dim, space + 1)
        at = space + 1 + 4 * dim
    if data[at:].strip() or next(blocks, b"").strip():  # Reading to the end also checks gzip's checksum.
        raise TextCNNError(f"{path} goes on after the {count:,} words of {dim} dimensions that it claims.")
