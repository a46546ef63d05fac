"""A source's bytes, decompressed and decoded, in blocks."""

import codecs
import gzip
import logging
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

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


class _Counted:
    """Reads from blocks of bytes as they arrive, and counts them."""

    def __init__(self, first: bytes, file: Any) -> None:
        self.first, self.file, self.count = first, file, 0

    def read(self, size: int) -> bytes:
        data, self.first = self.first[:size] or self.file.read1(size), self.first[size:]
        self.count += len(data)
        return data


@contextmanager
def _opened(source: str) -> Iterator[Any]:
    try:
        with ExitStack() as stack:
            yield sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TextCNNError(f"{display_name(source)} is a damaged or incomplete gzip file: {error}.") from error
    except OSError as error:
        raise TextCNNError(f"Cannot read {display_name(source)}: {error.strerror}.") from error


def byte_blocks(source: str, live: bool) -> Iterator[bytes]:
    """The bytes of a file or of "-", gzip undone.

    With `live`, a block is whatever has arrived. Otherwise it runs to the end of a line, so that encoding detection
    does not see half a character.
    """
    with _opened(source) as file:
        read = file.read1 if live else file.read
        block = read(BLOCK_BYTES)
        if not block.startswith(b"\x1f\x8b"):
            while block:
                yield block if live else block + file.readline(BLOCK_BYTES)
                block = read(BLOCK_BYTES)
            return
        packed: Any = _Counted(block, file)
        with gzip.GzipFile(fileobj=packed, mode="rb") as unpacked:
            held = []  # Suspiciously compressible blocks wait, so that a bomb is refused before it is parsed.
            while block := unpacked.read(BLOCK_BYTES) + unpacked.readline(BLOCK_BYTES):
                check_expansion(display_name(source), packed.count, unpacked.tell(), FREE_EXPANSION_BYTES)
                held.append(block)
                if unpacked.tell() <= MAX_EXPANSION * packed.count:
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
        if 2 * sum(map(_is_utf8, lines)) >= len(lines):
            return "utf-8"
        block = b"\n".join(lines)
    import chardet

    return (
        chardet.detect(block, prefer_superset=True, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or "utf-8"
    )


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def decoded(blocks: Iterable[bytes], source: str, encoding: str | None, quiet: bool = False) -> Iterator[str]:
    """Decode strictly. Standard input is UTF-8 unless told otherwise; a file's encoding is detected."""
    encoding = encoding or ("utf-8" if source == "-" else None)
    decoder, line, started = None, 1, False
    for block in chain(blocks, [b""]):
        if block and not encoding and (encoding := _guess_encoding(block)) not in (None, "utf-8") and not quiet:
            log.info("%s: read as %s. If that is wrong, use --encoding.", source, encoding)
        try:
            if encoding and not decoder:
                "".encode(encoding)  # Refuses codecs such as "hex" too.
                decoder = codecs.getincrementaldecoder(encoding)()
            text = decoder.decode(block, final=not block) if decoder else block.decode()
        except LookupError as error:
            raise TextCNNError(f"Unknown --encoding {encoding!r}. Try utf-8, utf-16, cp1252 or cp949.") from error
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise TextCNNError(
                f"{display_name(source)}, line {line:,}: some bytes are not valid {encoding}. "
                "Mend the line, or name the file's encoding, for example --encoding cp1252."
            ) from error
        line += text.count("\n")
        if text:
            yield text if started else text.removeprefix("\ufeff")
            started = True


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
