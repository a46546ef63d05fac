"""Recognise what a source is, and open it as a `Sheet`."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import AnyStr

import pyarrow as pa

from textcnn.data.arrays import strings
from textcnn.data.delimited import find_dialect, read_delimited
from textcnn.data.grid import Sheet
from textcnn.data.lines import is_fasttext, read_lines, starts_with_labels
from textcnn.data.names import listing
from textcnn.data.options import Request
from textcnn.data.records import is_json, read_json
from textcnn.data.streams import (
    BLOCK_BYTES,
    MAX_ROW_CHARACTERS,
    byte_blocks,
    decoded,
    display_name,
    line_blocks,
    row_too_long,
)
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

_DELIMITED = {".csv", ".tsv", ".tab", ".psv"}
_JSON = {".json", ".jsonl", ".ndjson"}
_TABLES = _DELIMITED | _JSON | {".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNREADABLE_MAGIC = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"ARROW1\0")


def _suffix(source: str) -> str:
    return Path(source.lower().removesuffix(".gz")).suffix


def expand(sources: Sequence[str], labelled: bool) -> list[str]:
    """Put its files in the place of a folder that holds tables, or a file per class, rather than a text per file."""
    if not sources:
        raise TextCNNError('No data was given. Name a file or folder, or "-" for standard input.')
    expanded = []
    for source in map(str, sources):
        entries = _entries(Path(source)) if source != "-" and Path(source).is_dir() else []
        flat = entries and not any(entry.is_dir() for entry in entries)
        tables = [str(entry) for entry in entries if _suffix(entry.name) in _TABLES]
        if flat and 2 * len(tables) >= len(entries):
            expanded += tables
        elif flat and labelled and len(sources) == 1 and not any(re.search(r"\d", entry.name) for entry in entries):
            expanded += map(str, entries)
        else:
            expanded.append(source)
    return expanded


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise TextCNNError(f"Cannot read {folder}: {error.strerror}.") from error
    return [entry for entry in entries if not re.match(r"\.|~\$|__MACOSX|Thumbs\.db|desktop\.ini|_SUCCESS", entry.name)]


def open_sheet(source: str, request: Request) -> Sheet:
    name = display_name(source)
    if source != "-" and Path(source).is_dir():
        return Sheet(name, "folder", _documents(Path(source), request))
    is_file = source != "-" and Path(source).is_file()
    first, blocks = _peek(byte_blocks(source, live=not is_file and not request.labelled), b"")
    if first.startswith(b"PAR1\x15"):
        from textcnn.data.parquet import read_parquet

        in_place = is_file and not source.lower().endswith(".gz")
        return read_parquet(source if in_place else b"".join(blocks), name, request)
    if first.startswith(_WORKBOOK_MAGIC):
        from textcnn.data.workbooks import read_workbook

        return read_workbook(b"".join(blocks), name, request)
    if first.startswith(_UNREADABLE_MAGIC) or b"\0" * 8 in first[:1000]:
        raise TextCNNError(f"{name} is not text, a workbook or Parquet. Unpack it, or export the data as CSV.")
    head, texts = _peek(decoded(blocks, source, request.options.encoding), "")
    if _suffix(source) in _JSON or is_json(head):
        return read_json(texts, name, request)
    head, lines = _peek(line_blocks(texts, name), "")
    tabular = _suffix(source) in _DELIMITED
    if not head:
        return Sheet(name, "plain", iter(()))
    if is_fasttext(head, tabular):
        return read_lines(lines, "fasttext", name, request)
    if dialect := find_dialect(head, tabular, request):
        return read_delimited(lines, dialect, name, request)
    return read_lines(lines, "label-text" if starts_with_labels(head, request) else "plain", name, request)


def _peek(blocks: Iterator[AnyStr], empty: AnyStr) -> tuple[AnyStr, Iterable[AnyStr]]:
    first = next(blocks, empty)
    return first, chain([first] if first else [], blocks)


def _documents(folder: Path, request: Request) -> Iterator[pa.RecordBatch]:
    """A text per file, labelled with the subfolder that holds it, or else with `folder` itself."""
    entries = _entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    if request.labelled and {"train", "test"} <= {entry.name.lower() for entry in classes}:
        raise TextCNNError(f"{folder} holds a train and a test folder, not a folder per class. Name one of them.")
    loose = [entry for entry in entries if entry.is_file()]
    if request.labelled and classes and loose:
        log.warning("%s: left out %s, outside the class folders.", folder, listing([entry.name for entry in loose]))
    files = [(file, entry.name) for entry in classes for file in _files(entry)]
    if not (request.labelled and classes):
        files += [(file, "" if classes else folder.resolve().name) for file in loose]
    names = ["file", "label", "text"] if classes or request.labelled else ["file", "text"]
    rows, size = [], 0
    for number, (file, label) in enumerate(files, 1):
        text = ""
        for piece in decoded(byte_blocks(str(file), live=False), str(file), request.options.encoding, quiet=True):
            if len(text := text + piece) > MAX_ROW_CHARACTERS:
                raise row_too_long(str(file), 1)
        rows.append({"file": str(file), "label": label, "text": text.rstrip("\r\n")})
        size += len(text)
        if size > BLOCK_BYTES or number == len(files):
            yield pa.RecordBatch.from_arrays([strings([row[name] for row in rows]) for name in names], names)
            rows, size = [], 0


def _files(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _files(entry)
