"""From the paths that the user gave to sources. One rule holds for every folder, at any depth:

Tables are read as if each had been named. A folder without tables holds a text per file, or a file per class.
Every file that is left out is named.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePath

import pyarrow as pa

from textcnn.data import streams
from textcnn.data.arrays import strings
from textcnn.data.detection import formats
from textcnn.data.detection.header import is_expected, is_familiar
from textcnn.data.names import LABEL_NAMES, label_key, listing, suggests
from textcnn.data.options import Request
from textcnn.data.readers.lines import is_fasttext
from textcnn.data.readers.records import is_json_lines
from textcnn.data.sheet import Sheet
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)


BAD_ROWS = "_bad_rows"  # In a folder of results, the rows that were set aside.

# What operating systems, Office, Spark and textcnn itself leave beside data.
_LITTER = re.compile(
    r"\.DS_Store|\._|~\$|\.~lock|__MACOSX|Thumbs\.db|desktop\.ini|_SUCCESS|_(common_)?metadata$|\..*\.(crc|part)$|\.textcnn"
)
_DOCUMENTATION = re.compile(
    r"(?i:readme)(\.\w+)*|(LICEN[CS]E|COPYING|CITATION|CHANGELOG|NOTICE)(\.\w+)?|dataset_infos?\.json|dataset_dict\.json"
)


@dataclass(frozen=True)
class Source:
    path: str  # "-" is standard input.
    relative: PurePath | None = None  # Its place in the folder that the user named, if it came from one.
    documents: Sequence[Path] = ()  # If the source is a folder with a text per file, those files.

    @property
    def name(self) -> str:
        return streams.display_name(self.path)


def is_litter(name: str) -> bool:
    return bool(_LITTER.match(name))


def _is_hidden(entry: Path) -> bool:
    return entry.name.startswith(".") or entry.name == BAD_ROWS


def without_documentation[Item](files: list[Item], name_of: Callable[[Item], str], holder: str) -> list[Item]:
    return _kept(
        files, lambda file: not _DOCUMENTATION.fullmatch(PurePath(name_of(file)).name), name_of, holder, "not data"
    )


def _kept[Item](
    files: list[Item], keep: Callable[[Item], bool], name_of: Callable[[Item], str], holder: str, why: str
) -> list[Item]:
    wanted = list(map(keep, files))
    if not all(wanted):
        names = [name_of(file) for file, flag in zip(files, wanted, strict=True) if not flag]
        log.warning("%s: left out %s (%s).", holder, listing(names), why)
    return [file for file, flag in zip(files, wanted, strict=True) if flag]


def find_sources(paths: Sequence[str], request: Request, documents: bool = True) -> list[Source]:
    """Put its files in the place of each folder, unless it holds a text per file and `documents` allows that."""
    if not paths:
        raise TextCNNError('No data was given. Name a file or folder, or "-" for standard input.')
    sources = []
    for path in map(str, paths):
        is_folder = path != "-" and Path(path).is_dir()
        sources += _in_folder(path, request, len(paths) == 1, documents) if is_folder else [Source(path)]
    return sources


def _in_folder(path: str, request: Request, alone: bool, documents: bool) -> list[Source]:
    folder = Path(path)

    def name_of(file: Path) -> str:
        return str(file.relative_to(folder))

    def kept(files: list[Path], keep: Callable[[Path], bool], why: str) -> list[Path]:
        return _kept(files, keep, name_of, path, why)

    files = kept(list(_walk(folder, (folder.resolve(),))), lambda file: not _is_hidden(file), "hidden")
    files = without_documentation(kept(files, Path.is_file, "not a file"), name_of, path)
    kinds = {file: _kind(file, request) for file in files}
    files = kept(files, lambda file: kinds[file] != "binary", "not text")
    if tables := [file for file in files if kinds[file] == "table"]:
        files = kept(files, lambda file: kinds[file] != "text" or _may_hold_rows(file), "not a table")
        if texts := [name_of(file) for file in files if kinds[file] == "text"]:
            raise TextCNNError(
                f"{path} holds tables, such as {name_of(tables[0])!r}, and also {listing(texts, 5)}, which could be a "
                "text a file or a text a line. Name the files to read, or move one kind out of the folder."
            )
    if not files:
        raise TextCNNError(f"{path} holds no file to read.")
    nested = any(file.parent != folder for file in files)
    per_class = request.labelled and alone and not nested and not any(re.search(r"\d", file.name) for file in files)
    if not tables and not documents:
        log.info("%s: each line is read as one text. For a text per file, give -o the name of a file.", path)
    if tables or per_class or not documents:
        return [Source(str(file), file.relative_to(folder)) for file in files]
    if request.labelled and nested:
        _check_not_splits([file.relative_to(folder).parts[0] for file in files], path)
        files = kept(files, lambda file: file.parent != folder, "outside the class folders")
    return [Source(path, documents=files)]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Everything below `folder`, in order. Hidden folders, and links back to one `above`, are given unopened."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not is_litter(entry.name))
    except OSError as error:
        raise TextCNNError(f"Cannot read {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir() and not _is_hidden(entry) and (real := entry.resolve()) not in above:
            yield from _walk(entry, (*above, real))
        else:
            yield entry


def _kind(file: Path, request: Request) -> str:
    """ "table", "binary", "text", or "column" for a text whose first line is the name of the text column."""
    if formats.suffix(file.name) in formats.TABLES:
        return "table"
    first = streams.first_bytes(str(file))
    if first.startswith(formats.PARQUET_MAGIC):
        return "table"
    if first.startswith((formats.ZIP_MAGIC, formats.OLE_MAGIC)) or formats.binary_format(first):
        return "binary"
    head = first.decode("utf-8-sig", "replace")
    if is_json_lines(first) or is_fasttext(head, False):
        return "table"
    lines = head.split("\n", 3)[:3]
    for separator in "\t,;|":
        names = [name.strip('"\r') for name in lines[0].split(separator)]
        is_header = len(names) > 1 and all(len(name) < 40 and not name.startswith(" ") for name in names)
        if is_header and any(is_familiar(name, request) for name in names) and separator in "".join(lines[1:2]):
            return "table"
    return "column" if is_expected(lines[0], request) or lines[0].strip() == "text" else "text"


def _may_hold_rows(file: Path) -> bool:
    """Whether a text file among tables could be data too, unlike a script, a log or a list such as classes.txt."""
    return formats.suffix(file.name) in (".txt", "") and not suggests(file.stem, LABEL_NAMES)


def _check_not_splits(classes: list[str], holder: str) -> None:
    if {"train", "test"} <= set(map(str.lower, classes)):
        raise TextCNNError(f"{holder} holds a train and a test part, not one for each class. Name one of them.")


def read_documents(source: Source, request: Request) -> Sheet:
    return Sheet(source.name, "folder", _documents(Path(source.path), source.documents, request))


def _documents(folder: Path, files: Sequence[Path], request: Request) -> Iterator[pa.RecordBatch]:
    """A text per file, labelled with the subfolder that holds it, or else with `folder` itself."""
    nested = any(file.parent != folder for file in files)
    names = ["file", "label", "text"] if nested or request.labelled else ["file", "text"]
    rows, size, own_name = [], 0, folder.resolve().name
    for number, file in enumerate(files, 1):
        text, blocks = "", streams.open_stream(str(file), False, request.on_read).blocks
        for piece in streams.decoded(blocks, str(file), request.options.encoding, quiet=True):
            if len(text := text + piece) > streams.MAX_ROW_CHARACTERS:
                raise streams.row_too_long(str(file), 1)
        label = own_name if not nested else "" if file.parent == folder else file.relative_to(folder).parts[0]
        rows.append({"file": str(file), "label": label, "text": text.rstrip("\r\n")})
        size += len(text)
        if size > streams.BLOCK_BYTES or number == len(files):
            yield pa.RecordBatch.from_arrays([strings([row[name] for row in rows]) for name in names], names)
            rows, size = [], 0


def folder_labels(sources: Sequence[Source]) -> list[str]:
    """Each file's subfolder, if these could be classes: there are several, and they are not dates or splits."""
    folders = [
        source.relative.parts[0].rpartition("=")[2] if source.relative and len(source.relative.parts) > 1 else ""
        for source in sources
    ]
    plausible = len(set(folders) - {""}) > 1 and not any(re.search(r"\d\d|^(?i:train|test)$", name) for name in folders)
    return folders if plausible else [""] * len(sources)


def file_labels(sources: Sequence[Source], request: Request) -> list[str]:
    """The class of each file that has no labels: the part of its path that is a known label, or that sets it apart."""
    files = [Path(formats.uncompressed_name(source.path)).absolute() for source in sources]
    paths = [
        re.split(r"([\W_])", str(file.with_suffix("") if file.suffix in {".txt", *formats.TABLES} else file))
        for file in files
    ]
    start = _shared_length(paths)
    end = _shared_length([path[start:][::-1] for path in paths])
    by_folder = len({file.name for file in files}) < len(files) or len({file.parent for file in files}) < len(files)
    labels = []
    for source, file, path, folder in zip(sources, files, paths, folder_labels(sources), strict=True):
        label = "".join(path[start : len(path) - end])
        if os.sep in label:
            label = file.parent.name if by_folder else file.stem
        if source.relative and re.search(r"\d\d|^(?i:train|test)$", label):  # Shards or splits, not classes.
            label = ""
        parts = [folder, label, file.stem, file.suffix[1:], *re.findall(r"[^\W\d_]+", file.name), file.parent.name]
        labels.append(next((part for part in parts if label_key(part) in request.labels), folder or label))
    return labels


def _shared_length(paths: list[list[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))
