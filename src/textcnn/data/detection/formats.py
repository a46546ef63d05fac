"""Tell a source's format from its name and its first bytes, and name the formats that are not read."""

import codecs
import re
from pathlib import PurePath

COMPRESSED = {
    ".gz": rb"\x1f\x8b",
    ".zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}  # pzstd starts with a frame to skip.
DELIMITED = {".csv", ".tsv", ".tab", ".psv"}
JSON_LINES = {".jsonl", ".ndjson"}
JSON = JSON_LINES | {".json"}
TABLES = DELIMITED | JSON | {".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".zip"}
PARQUET_MAGIC, ZIP_MAGIC, OLE_MAGIC = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

_BINARY_STARTS = {
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a bzip2 archive": rb"BZh\d1AY",
    "an xz archive": rb"\xfd7zXZ",
    "an LZ4 archive": rb'\x04"M\x18',
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb"(?s:.{257})ustar[\0 ][\0 0]",
    "an Arrow (Feather) file": rb"ARROW1\0|\xff{4}",
    "an Avro file": rb"Obj\x01",
    "an SQLite database": rb"SQLite format 3\0",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a NumPy array": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "an SPSS file": rb"\$FL[23]@",
    "a model or tensor file": rb'(?s:.{4})\0{4}\{"',
}
_TEXT_STARTS = {
    "ARFF": rb"(?:\s*+%[^\n]*+)*+\s*(?i:@relation)\s",
    "HTML": rb"\s*(?i:<!doctype html|<html[\s>])",
    "XML": rb"\s*<\?xml\s",
    "RTF": rb"\{\\rtf",
    "YAML": rb"%YAML|(?:---\s*\n)?(?:\w+: [^\n]*+\n\s*+)?\w+:\s*\n *- \w+:\s|(?:---\s*\n)?- \w+: [^\n]*+\n  \w+:\s",
}
_NAMES = {
    ".yml": "YAML", ".yaml": "YAML", ".arff": "ARFF", ".xml": "XML", ".html": "HTML", ".htm": "HTML", ".toml": "TOML",
    ".sql": "SQL", ".conll": "CoNLL", ".conllu": "CoNLL-U", ".ipynb": "a notebook", ".doc": "a Word document",
    ".docx": "a Word document", ".pptx": "a presentation", ".odt": "an OpenDocument text",
    ".numbers": "a Numbers document", ".orc": "an ORC file", ".rds": "an R data file", ".dta": "a Stata file",
    ".sas7bdat": "a SAS file", ".spacy": "a spaCy DocBin", ".libsvm": "LIBSVM data", ".vw": "Vowpal Wabbit data",
}  # fmt: skip


def uncompressed_name(name: str) -> str:
    return re.sub(r"(?i)\.(?:gz|zst|zstd)$", "", name)


def suffix(name: str) -> str:
    return PurePath(uncompressed_name(name)).suffix.lower()


def binary_format(first: bytes) -> str | None:
    """What to call a file that starts with these bytes, unless it is text."""
    if name := _matching(_BINARY_STARTS, first):
        return name
    first = first[:4096]
    even, odd = first[::2].count(0), first[1::2].count(0)
    is_utf16 = max(even, odd) > max(4 * min(even, odd), len(first) / 20)
    if is_utf16 or first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    controls = len(re.findall(rb"[\0-\x08\x0e-\x1a]", first))
    return "a binary file" if controls > max(3, len(first) / 25) or b"\0" * 8 in first[:1000] else None


def text_format(first: bytes) -> str | None:
    """The name of a markup or configuration language that these bytes start with."""
    return _matching(_TEXT_STARTS, first[:10_000].removeprefix(codecs.BOM_UTF8))


def named_format(name: str) -> str | None:
    """The name of a format that is not read, from the end of a file's name."""
    return _NAMES.get(suffix(name))


def _matching(starts: dict[str, bytes], first: bytes) -> str | None:
    return next((name for name, start in starts.items() if re.match(start, first)), None)
