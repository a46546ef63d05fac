"""JSON Lines and JSON. A record that came from JSON Lines keeps its own bytes, and gains fields at its end."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain, repeat
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import TEXT, joined, scalar, strings, values
from textcnn.data.cells import json_text
from textcnn.data.sheet import RECORD
from textcnn.data.writers.plan import Append, Plan
from textcnn.text.strings import utf8_of

_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+")|-?Inf(?:inity)?|-?NaN')


def checked_records(records: pa.Array, added: Sequence[str]) -> tuple[pa.Array, list[str]]:
    """The records as valid JSON, with null for NaN; and the keys of those that may have one of the `added` names.

    Three searches find the few records that need to be parsed for this. Each pattern starts with a literal, which
    makes them ten times as fast as one pattern with three branches.
    """
    names = "|".join(map(re.escape, added))
    patterns = rf'"(?i:(?:new_)*(?:{names})(?:_\d+)?)"\s*:', r"NaN\s*[,\]}]", r"Inf(?:inity)?\s*[,\]}]"
    doubtful = reduce(pc.or_, (pc.match_substring_regex(records, pattern) for pattern in patterns))
    if not doubtful.true_count:
        return records, []
    some = records.filter(doubtful).to_pylist()
    mended = [
        _NOT_FINITE.sub(lambda found: found[1] or "null", text) if "NaN" in text or "Inf" in text else text
        for text in some
    ]
    keys = list(dict.fromkeys(chain.from_iterable(map(_keys, mended))))
    return records if mended == some else pc.replace_with_mask(records, doubtful, strings(mended)), keys


def _keys(record: str) -> list[str]:
    try:
        return list(json.loads(record))
    except ValueError, RecursionError:  # PyArrow lets a misspelled `null` pass in a field that it does not read.
        return []


def _json_values(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):  # 1.0 keeps its point, so that readers see one type in the column.
        texts = pc.replace_substring_regex(column.cast(TEXT), r"^(-?\d+)$", r"\1.0")
        return pc.if_else(pc.is_finite(column), texts, scalar("null")).fill_null(scalar("null"))
    if column.type == TEXT:
        encoded = column.dictionary_encode(null_encoding="encode")
        return strings(list(map(json_text, encoded.dictionary.to_pylist()))).take(encoded.indices)
    return strings(list(map(json_text, values(column))))


def _extended_records(batch: pa.RecordBatch, own: int) -> memoryview:
    records = batch[RECORD]
    pieces = [
        pc.binary_replace_slice(records, -1, 2**62, ""),
        pc.if_else(pc.match_substring_regex(records, r"^\{\s*\}"), scalar(""), scalar(", ")),
    ]
    for index, (name, column) in enumerate(zip(batch.schema.names[own:], batch.columns[own:], strict=True)):
        pieces += [scalar(f"{', ' * bool(index)}{json_text(name)}: "), _json_values(column)]
    data, offsets = utf8_of(joined([*pieces, scalar("}\n")], ""))
    return data[offsets[0] : offsets[-1]].data


def _json_rows(batch: pa.RecordBatch) -> Iterator[bytes]:
    names = [name for name in batch.schema.names if name != RECORD]
    for row in zip(*(values(batch[name]) for name in names), strict=True):
        yield json_text(dict(zip(names, row, strict=True))).encode()


@contextmanager
def json_lines_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    def append(batch: pa.RecordBatch) -> None:
        if len(batch) and RECORD in batch.schema.names and not batch[RECORD].null_count:
            file.write(_extended_records(batch, plan.own))
        else:
            file.write(b"\n".join([*_json_rows(batch), b""]))

    yield append


@contextmanager
def json_file(file: IO[bytes], _: Plan) -> Iterator[Append]:
    separators = chain([b"\n"], repeat(b",\n"))
    file.write(b"[")
    yield lambda batch: file.write(b"".join(next(separators) + row for row in _json_rows(batch)))
    file.write(b"\n]\n")
