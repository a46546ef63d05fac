"""JSON Lines, in which each line is one row, and JSON documents, which are read a record at a time."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data import streams
from textcnn.data.arrays import TEXT, contiguous, strings, typed_column
from textcnn.data.detection import formats
from textcnn.data.detection.header import is_expected, is_familiar
from textcnn.data.names import listing
from textcnn.data.options import BadRow, Request
from textcnn.data.sheet import RECORD, Sheet, Storage
from textcnn.errors import TextCNNError

MAX_DEPTH = 100
MAX_KEYS = 1000

_START = re.compile(rb'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*+"\s*:')
_GAP = re.compile(r"[\s,]*")
_SAMPLE_BYTES = 200_000
_ABOUT_THE_ROWS = {"name", "description", "source", "license", "citation", "date", "created"}  # In a wrapper.
_NOT_A_RECORD = 'each record must be a string or an object such as {"text": "...", "label": "a"}.'
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep, which is the limit."
_decode = json.JSONDecoder().raw_decode


def _start_of(first: bytes) -> bytes:
    """The first bytes, as far as JSON's punctuation goes, whether they are UTF-8 or UTF-16."""
    return first[:10_000].replace(b"\0", b"").lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16)


def is_json(first: bytes) -> bool:
    return bool(_START.match(_start_of(first)))


def is_json_lines(first: bytes) -> bool:
    return is_json(first) and bool(re.match(rb'\s*\{"', _start_of(first)))


def read_json(stream: streams.Stream, request: Request) -> Sheet:
    name, named_lines = stream.name, formats.suffix(stream.name) in formats.JSON_LINES
    first, blocks = streams.peek(streams.utf8_blocks(stream, request.options.encoding), b"")
    lines = [line for line in map(bytes.strip, first.split(b"\n", 20)[:20]) if line]
    whole = sum(bool(re.match(rb'\{|"[^"]*"(?!\s*:)', line)) and line.endswith((b"}", b'"')) for line in lines)
    whole += named_lines and len(lines) == 1 and len(first) >= streams.BLOCK_BYTES  # A record that fills the block.
    is_array = first.lstrip().startswith(b"[")
    # One line could be a document that wraps all the rows.
    if not is_array and 2 * whole >= len(lines) and (named_lines or len(lines) > 1) and lines[:1] != [b"{"]:
        sheet = Sheet(name, "header", iter(()), Storage(".jsonl"))
        sheet.batches = _Lines(name, sheet.needed, request).batches(blocks)
        return sheet
    texts = streams.decoded(blocks, name, "utf-8")
    batches = (_batch(records, name) for records in _values(texts, name, not named_lines, request))
    return Sheet(name, "header", batches, Storage(".json" if is_array else ".jsonl"))


class _Lines:
    """Parses JSON Lines. Once the needed fields are known, PyArrow reads only those, and without the GIL."""

    def __init__(self, name: str, needed: list[str], request: Request) -> None:
        self.name, self.needed, self.request = name, needed, request
        self.line = 0  # Lines before the current block.

    def batches(self, blocks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for block in self._whole_lines(blocks):
            if block and self.request.records and not self.needed:  # The columns are chosen from a sample.
                cut = block.find(b"\n", _SAMPLE_BYTES) + 1 or len(block)
                yield self._all_fields(block[:cut])
                block = block[cut:]
            if block:
                batch = self._needed_fields(block) if self.request.records and self.needed else None
                yield self._all_fields(block) if batch is None else batch

    def _whole_lines(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        rest = b""
        for block in blocks:
            block = rest + block
            cut = block.rfind(b"\n") + 1
            yield block[:cut]
            if len(rest := block[cut:]) > streams.MAX_ROW_CHARACTERS:
                raise streams.row_too_long(self.name, self.line + 1)
        yield rest and rest + b"\n"

    def _needed_fields(self, block: bytes) -> pa.RecordBatch | None:
        """None if a line is not one object, or a field is not text."""
        import pyarrow.json

        offsets = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1).astype(np.int64)
        lines = pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)])
        paths = [name.split(".") for name in self.needed]
        try:
            lines.validate(full=True)
            records = pc.ascii_trim(lines, " \t\r\n")
            records = (
                records.filter(filled)
                if (filled := pc.binary_length(records).cast(pa.bool_())).false_count
                else records
            )
            # No JSON value has a line that ends in } before one that starts with {, so each line is whole objects.
            if pc.and_(pc.starts_with(records, "{"), pc.ends_with(records, "}")).false_count:
                return None
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(
                    explicit_schema=pa.schema(_fields(paths)), unexpected_field_behavior="ignore"
                ),
            )
            columns = [_field(contiguous(table[path[0]]), path[1:]) for path in paths]
            for column in columns:
                column.validate(full=True)
        except pa.ArrowException:
            return None
        if len(table) != len(records) or any(column.null_count for column in columns):  # A key may be in another case.
            return None
        self.line += len(lines)
        return pa.RecordBatch.from_arrays([*columns, records], [*self.needed, RECORD])

    def _all_fields(self, block: bytes) -> pa.RecordBatch:
        lines = [line.strip(" \t\r\ufeff") for line in block.decode(errors="surrogateescape").split("\n")[:-1]]
        texts = list(filter(None, lines))
        try:
            parsed = list(map(_decode, texts))
            records = [record for record, _ in parsed]
            regular = [end for _, end in parsed] == list(map(len, texts)) and set(map(type, records)) <= {dict}
        except ValueError, RecursionError:
            regular = False
        if not regular or _too_deep(records) or not streams.is_utf8(block):
            found = [pair for number, line in enumerate(lines, self.line + 1) for pair in self._records(line, number)]
            records, texts = [record for record, _ in found], [text for _, text in found]
        self.line += len(lines)
        batch = _batch(records, self.name)
        return batch.append_column(RECORD, strings(texts)) if self.request.records else batch

    def _records(self, line: str, number: int) -> list[tuple[dict[str, Any], str]]:
        """The line's records, each with its JSON: none if it is bad, and several where files were joined carelessly."""
        found, start = [], 0
        try:
            line.encode()
            while start < len(line):
                record, end = _decode(line, start)
                is_text = record is None or isinstance(record, str)
                found.append(
                    ({"text": record}, f'{{"text": {line[start:end]}}}') if is_text else (record, line[start:end])
                )
                start = _GAP.match(line, end).end()  # type: ignore[union-attr]
            if not all(isinstance(record, dict) for record, _ in found):
                reason = _NOT_A_RECORD
            elif _too_deep([record for record, _ in found]):
                reason = _TOO_DEEP
            else:
                return found
        except UnicodeError:
            reason = streams.undecodable("utf-8")
        except json.JSONDecodeError as error:
            reason = f"not valid JSON. {error.msg.removesuffix(' at').removesuffix(' starting')}."
        except RecursionError:
            reason = _TOO_DEEP
        except ValueError:
            reason = "a number has too many digits."
        self.request.reject(BadRow(self.name, f"line {number:,}", reason, line))
        return []


def _fields(paths: list[list[str]]) -> list[pa.Field]:
    """A schema that has text at each path."""

    def kind(rests: list[list[str]]) -> pa.DataType:
        if not all(rests):
            return TEXT
        return pa.list_(kind([rest[1:] for rest in rests])) if rests[0][0].isdecimal() else pa.struct(_fields(rests))

    keys = dict.fromkeys(path[0] for path in paths)
    return [pa.field(key, kind([path[1:] for path in paths if path[0] == key])) for key in keys]


def _field(column: pa.Array, steps: list[str]) -> pa.Array:
    for step in steps:
        if pa.types.is_list(column.type) and step.isdecimal():
            column = pc.list_element(column, strings([step]).cast(pa.int64())[0])
        else:
            column = pc.struct_field(column, step)
    return column


def _values(texts: Iterable[str], name: str, may_wrap: bool, request: Request) -> Iterator[list[Any]]:
    """The values of one array, or values that follow one another, as many at a time as have arrived."""
    rest, line, state = "", 1, "start"  # Then "values", or "array" and "closed".
    for text in chain(texts, [None]):
        rest += text or ""
        records, place = [], 0
        try:
            while (place := _GAP.match(rest, place).end()) < len(rest):  # type: ignore[union-attr]
                if state == "closed":
                    raise json.JSONDecodeError("More follows the end of the rows", rest + "\n", place)
                if (state, rest[place]) in (("start", "["), ("array", "]")):
                    state, place = "array" if state == "start" else "closed", place + 1
                    continue
                record, place = _decode(rest, place)
                is_alone = state == "start" and may_wrap and not rest[place:].strip()
                rows = _wrapped_rows(record, name, request) if is_alone else None
                records += [record] if rows is None else rows
                state = state if state != "start" else "values" if rows is None else "closed"
            if text is None and state == "array":
                raise json.JSONDecodeError("The array is never closed", rest, place)
        except json.JSONDecodeError as error:
            if text is None or "\n" in error.doc[error.pos :]:  # Otherwise the record is still arriving.
                raise TextCNNError(f"{name}, line {line + error.lineno - 1:,}: not valid JSON. {error.msg}.") from error
        except RecursionError as error:
            raise TextCNNError(f"{name}: {_TOO_DEEP}") from error
        except TextCNNError:
            raise
        except ValueError as error:
            raise TextCNNError(f"{name} holds a number with too many digits.") from error
        rest, line = rest[place:], line + rest.count("\n", 0, place)
        if len(rest) > streams.MAX_ROW_CHARACTERS:
            raise streams.row_too_long(name, line)
        records = [{"text": record} if record is None or isinstance(record, str) else record for record in records]
        if not all(isinstance(record, dict) for record in records):
            raise TextCNNError(f"{name}: {_NOT_A_RECORD}")
        if _too_deep(records):
            raise TextCNNError(f"{name}: {_TOO_DEEP}")
        if records:
            yield records


def _wrapped_rows(record: Any, name: str, request: Request) -> list[Any] | None:
    """The rows of a document that is one object, or None if the object is a row itself.

    It may hold rows, as in `{"data": [...]}`, or columns, as in `{"text": [...]}` and pandas' `{"text": {"0": ...}}`.
    """
    if not isinstance(record, dict) or not record:
        return None
    cells = list(record.values())
    if all(isinstance(cell, dict) and cell and all(map(str.isdecimal, cell)) for cell in cells):
        return [{key: column.get(row) for key, column in record.items()} for row in cells[0]]
    if isinstance(record.get("columns"), list) and isinstance(record.get("data"), list):  # pandas' orient="split"
        names, rows = list(map(str, record["columns"])), record["data"]
        if all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(names, row, strict=True)) for row in rows]
    is_indexed = len(cells) > 1 and all(isinstance(cell, dict) and cell.keys() == cells[0].keys() for cell in cells)
    if is_indexed and any(is_familiar(key, request) for key in cells[0]):  # Rows by their ids.
        return [{"id": key} | row for key, row in record.items()]
    if any(isinstance(record[key], str) and is_expected(key, request) for key in record):
        return None
    if any(path.partition(".")[0] in record for path in (*request.options.text, *request.saved.text) if "." in path):
        return None
    lists = {key: cell for key, cell in record.items() if isinstance(cell, list) and cell}
    tables = [key for key, cell in lists.items() if isinstance(cell[0], dict)]
    if len(lists) == len(record) and len(set(map(len, cells))) == 1 and any(isinstance(cell[0], str) for cell in cells):
        return [dict(zip(record, row, strict=True)) for row in zip(*cells, strict=True)]
    expected = [key for key in tables if any(is_expected(inner, request) for inner in lists[key][0])]
    tables = (
        expected or [key for key in tables if any(is_familiar(inner, request) for inner in lists[key][0])] or tables
    )
    own = [key for key, cell in record.items() if isinstance(cell, str) and (is_familiar(key, request) or " " in cell)]
    own = [key for key in own if key.lower() not in _ABOUT_THE_ROWS]
    if len(tables) == 1 and (not own or (expected and request.options.text)):
        return lists[tables[0]]
    if tables or (not own and any(is_familiar(key, request) for key in lists)):
        raise TextCNNError(
            f"{name} is one JSON object, which could be one row or hold its rows in {listing(tables or list(lists))}. "
            "Save the rows as JSON Lines, or as one array."
        )
    return None


def _too_deep(level: list[Any]) -> bool:
    if {dict, list}.isdisjoint(map(type, chain.from_iterable(map(dict.values, level)))):
        return False
    for _ in range(MAX_DEPTH):
        inner = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return False
    return True


def _batch(records: list[dict[str, Any]], name: str) -> pa.RecordBatch:
    keys = list(dict.fromkeys(chain.from_iterable(records))) or ["text"]
    if len(keys) > MAX_KEYS:
        raise TextCNNError(f"{name} has {len(keys):,} different keys; the limit is {MAX_KEYS:,}.")
    columns = [typed_column([record.get(key) for record in records]) for key in keys]
    return pa.RecordBatch.from_arrays(columns, strings(keys).to_pylist())
