"""A source's bytes, decompressed and decoded, in blocks."""

import codecs
import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, AnyStr

import numpy as np
import pyarrow as pa

from textcnn.data.detection.formats import COMPRESSED
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

BLOCK_BYTES = 2 << 20
MAX_ROW_CHARACTERS = 32_000_000
FREE_EXPANSION_BYTES = 64_000_000  # Below this size, any compression ratio is accepted.
MAX_EXPANSION = 200  # Real text compresses 3 to 20 times.


def display_name(source: str) -> str:
    return "standard input" if source == "-" else source


def check_expansion(name: str, packed: int, unpacked: int, free: int) -> None:
    if unpacked > max(free, MAX_EXPANSION * packed):
        raise TextCNNError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it is genuine, save the data as an uncompressed CSV file."
        )


def row_too_long(name: str, line: int) -> TextCNNError:
    return TextCNNError(
        f"{name}, line {line:,}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Look for a quote that is never closed, or split the text."
    )


def undecodable(encoding: str) -> str:
    return f"some bytes are not valid {encoding}. Mend the line, or name the file's encoding, as in --encoding cp1252."


def peek[AnyStr: (bytes, str)](blocks: Iterator[AnyStr], empty: AnyStr) -> tuple[AnyStr, Iterator[AnyStr]]:
    """The first block, and all the blocks."""
    first = next(blocks, empty)
    return first, chain([first] if first else [], blocks)


@dataclass(frozen=True)
class Stream:
    """A source's bytes, unpacked."""

    name: str
    first: bytes
    blocks: Iterator[bytes]  # With the first.
    compression: str = ""  # A key of COMPRESSED.
    live: bool = False


def open_stream(source: str, live: bool, on_read: Callable[[int], None], large: bool = False) -> Stream:
    """The bytes of a file or of "-". With `live`, a block is whatever has arrived.

    A `large` block is nearly the most that a model takes at once. On film reviews that saves 10% of the whole job.
    """
    found: list[str] = []
    size = BLOCK_BYTES * 15 // 8 if large else BLOCK_BYTES
    first, blocks = peek(_blocks(source, live, on_read, found.append, size), b"")
    return Stream(display_name(source), first, blocks, found[0], live)


def first_bytes(path: str) -> bytes:
    with closing(_blocks(path, False, lambda _: None, lambda _: None, 4096)) as blocks:
        return next(blocks, b"")


class _Counted(io.RawIOBase):
    """Reads a file whose first bytes were taken already, and counts what it reads."""

    def __init__(self, first: bytes, file: Any, on_read: Callable[[int], None]) -> None:
        self.first, self.file, self.on_read, self.count = io.BytesIO(first), file, on_read, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self.first.read(size) or self.file.read1(size)
        self.count += len(data)
        self.on_read(len(data))
        return data


@contextmanager
def _opened(source: str) -> Iterator[Any]:
    try:
        with ExitStack() as stack:
            yield sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))
    except OSError as error:
        raise TextCNNError(f"Cannot read {display_name(source)}: {error.strerror}.") from error


def _blocks(
    source: str, live: bool, on_read: Callable[[int], None], on_compression: Callable[[str], None], size: int
) -> Any:
    """A block that is not live runs to the end of a line, so that encoding detection does not see half a character."""
    with _opened(source) as file:
        read = file.read1 if live else file.read
        block = read(size)
        compression = next((suffix for suffix, magic in COMPRESSED.items() if re.match(magic, block)), "")
        on_compression(compression)
        if not compression:
            while block:
                block = block if live else block + file.readline(size)
                on_read(len(block))
                yield block
                block = read(size)
            return
        packed: Any = _Counted(block, file, on_read)
        kind = "gzip" if compression == ".gz" else "zstd"
        try:
            with gzip.open(packed) if kind == "gzip" else _zstd(packed) as unpacked:
                yield from unpacked_blocks(unpacked, display_name(source), lambda: packed.count, size)
        except (EOFError, zlib.error, OSError) as error:
            raise TextCNNError(f"{display_name(source)} is a damaged or incomplete {kind} file: {error}.") from error


def _zstd(packed: Any) -> Any:
    return io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(packed, "r"), "zstd"))


def unpacked_blocks(file: Any, name: str, packed: Callable[[], int], size: int = 0) -> Iterator[bytes]:
    """Suspiciously compressible blocks wait, so that a bomb is refused before it is parsed."""
    held, count = [], 0
    while block := file.read(size or BLOCK_BYTES) + file.readline(size or BLOCK_BYTES):
        count += len(block)
        check_expansion(name, packed(), count, FREE_EXPANSION_BYTES)
        held.append(block)
        if count <= MAX_EXPANSION * packed():
            yield from held
            held = []
    yield from held


def _guess_encoding(block: bytes) -> str | None:
    """The encoding of a file whose earlier blocks were ASCII, or None if this one is too."""
    if not block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and block.count(0) < len(block) / 10:
        if block.isascii():
            return None
        lines = [line for line in block.splitlines() if not line.isascii()][:2000]
        # Mostly UTF-8 is UTF-8: a stray byte must be reported, not turn the other lines into mojibake.
        if 2 * sum(map(is_utf8, lines)) >= len(lines):
            return "utf-8"
        block = b"\n".join(lines)
    import chardet

    return (
        chardet.detect(block, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or "utf-8"
    )


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def is_escaped(text: str) -> bool:
    """Whether `decoded` met bad bytes in this text."""
    return not text.isascii() and bool(re.search("[\udc80-\udcff]", text))


def _line_feeds(block: bytes) -> int:
    """Ten times as fast as `block.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def decoded(
    blocks: Iterable[bytes], name: str, encoding: str | None, quiet: bool = False, escape: bool = False
) -> Iterator[str]:
    """Decode strictly, or with `escape` give bad bytes as lone surrogates.

    Standard input is UTF-8 unless told otherwise; a file's encoding is detected.
    """
    encoding = encoding or ("utf-8" if name == display_name("-") else None)
    decoder, line, started = None, 1, False
    for block in chain(blocks, [b""]):
        if block and not encoding and (encoding := _guess_encoding(block)) not in (None, "utf-8") and not quiet:
            log.info("%s: read as %s. If that is wrong, use --encoding.", name, encoding)
        try:
            if encoding and not decoder:
                "".encode(encoding)  # Refuses codecs such as "hex" too.
                decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if escape else "strict")
            text = decoder.decode(block, final=not block) if decoder else block.decode()
        except LookupError as error:
            raise TextCNNError(f"Unknown --encoding {encoding!r}. Try utf-8, utf-16, cp1252 or cp949.") from error
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise TextCNNError(f"{name}, line {line:,}: {undecodable(encoding or 'text')}") from error
        line += _line_feeds(block) if encoding in (None, "utf-8") else text.count("\n")
        if text:
            yield text if started else text.removeprefix("\ufeff")
            started = True


def utf8_blocks(stream: Stream, encoding: str | None) -> Iterator[bytes]:
    """The bytes in UTF-8. If that is what they start as, they are passed on unchecked."""
    if encoding or (stream.name != display_name("-") and _guess_encoding(stream.first) not in (None, "utf-8")):
        return (text.encode() for text in decoded(stream.blocks, stream.name, encoding))
    return chain([next(stream.blocks, b"").removeprefix(codecs.BOM_UTF8)], stream.blocks)


def line_blocks(texts: Iterable[str], name: str) -> Iterator[str]:
    """Regroup text into blocks of whole lines, each ending in a line feed."""
    rest, line, classic_mac = "", 1, False
    for text in texts:
        if line == 1 and "\n" not in text and "\r" in text[:-1]:
            classic_mac = True
        if classic_mac:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if len(rest) + text.find("\n") % (len(text) + 1) > MAX_ROW_CHARACTERS:
            raise row_too_long(name, line)
        cut = text.rfind("\n") + 1
        if cut:
            yield rest + text[:cut]
            rest, line = "", line + text.count("\n")
        rest += text[cut:]
    if rest:
        yield rest + "\n"
