"""JSON Lines and JSON arrays, read a record at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from textcnn.data.arrays import column_of, strings
from textcnn.data.grid import Sheet, is_familiar
from textcnn.data.options import Request
from textcnn.data.streams import MAX_ROW_CHARACTERS, row_too_long
from textcnn.errors import TextCNNError

MAX_DEPTH = 100
MAX_KEYS = 1000

_START = re.compile(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:')
_GAP = re.compile(r"[\s,]*")


def is_json(head: str) -> bool:
    return bool(_START.match(head))


def read_json(texts: Iterable[str], name: str, request: Request) -> Sheet:
    return Sheet(name, "header", (_batch(records, name) for records in _records(texts, name, request)))


def _records(texts: Iterable[str], name: str, request: Request) -> Iterator[list[Any]]:
    """The values of one array, or values that follow one another, as many at a time as have arrived."""
    decode = json.JSONDecoder().raw_decode
    rest, line, state = "", 1, "start"  # Then "values", or "array" and "closed".
    for text in chain(texts, [None]):
        rest += text or ""
        records, place = [], 0
        try:
            while (place := _GAP.match(rest, place).end()) < len(rest):  # type: ignore[union-attr]
                if state == "closed":
                    raise json.JSONDecodeError("More follows the end of the array", rest + "\n", place)
                if (state, rest[place]) in (("start", "["), ("array", "]")):
                    state, place = "array" if state == "start" else "closed", place + 1
                    continue
                record, place = decode(rest, place)
                records += _unwrapped(record, request) if state == "start" else [record]
                state = "values" if state == "start" else state
            if text is None and state == "array":
                raise json.JSONDecodeError("The array is never closed", rest, place)
        except json.JSONDecodeError as error:
            if text is None or "\n" in error.doc[error.pos :]:  # Otherwise the record is still arriving.
                raise TextCNNError(f"{name}, line {line + error.lineno - 1:,}: not valid JSON. {error.msg}.") from error
        except RecursionError as error:
            raise _too_deep(name) from error
        except ValueError as error:
            raise TextCNNError(f"{name} holds a number with too many digits.") from error
        rest, line = rest[place:], line + rest.count("\n", 0, place)
        if len(rest) > MAX_ROW_CHARACTERS:
            raise row_too_long(name, line)
        if records:
            yield records


def _unwrapped(record: Any, request: Request) -> list[Any]:
    """The rows of a file that is a single object: `{"data": [rows]}`, or pandas' `{column: {row number: cell}}`."""
    if not isinstance(record, dict) or any(
        isinstance(record[key], str) and is_familiar(key, request) for key in record
    ):
        return [record]
    cells = list(record.values())
    if cells and all(isinstance(cell, dict) and cell and all(map(str.isdecimal, cell)) for cell in cells):
        return [{key: column.get(row) for key, column in record.items()} for row in cells[0]]
    tables = [cell for cell in cells if isinstance(cell, list) and cell and isinstance(cell[0], dict)]
    tables = [rows for rows in tables if any(is_familiar(key, request) for key in rows[0])]
    return tables[0] if len(tables) == 1 else [record]


def _too_deep(name: str) -> TextCNNError:
    return TextCNNError(f"{name} nests JSON more than {MAX_DEPTH} levels deep, which is the limit.")


def _batch(records: list[Any], name: str) -> pa.RecordBatch:
    records = [{"text": record} if record is None or isinstance(record, str) else record for record in records]
    if not all(isinstance(record, dict) for record in records):
        raise TextCNNError(
            f'{name}: each record must be a string or an object such as {{"text": "...", "label": "a"}}.'
        )
    level = records
    for _ in range(MAX_DEPTH):
        inner = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise _too_deep(name)
    keys = list(dict.fromkeys(chain.from_iterable(records))) or ["text"]
    if len(keys) > MAX_KEYS:
        raise TextCNNError(f"{name} has {len(keys):,} different keys; the limit is {MAX_KEYS:,}.")
    columns = [column_of([record.get(key) for record in records]) for key in keys]
    return pa.RecordBatch.from_arrays(columns, strings(keys).to_pylist())
