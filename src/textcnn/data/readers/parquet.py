"""Parquet, a few megabytes at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from textcnn.data import streams
from textcnn.data.options import Request
from textcnn.data.sheet import Sheet, Storage, check_width, column_names
from textcnn.errors import TextCNNError

FREE_EXPANSION_BYTES = 1_000_000_000  # Higher than for gzip: a column of repeated values shrinks to almost nothing.
_CODECS = {"UNCOMPRESSED": "none", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4", "LZ4_RAW": "lz4"}


def read_parquet(source: str | bytes, name: str, request: Request) -> Sheet:
    """`source` is a path, or the content of a file that cannot be read in place."""
    with _opened(source, name) as (file, _):
        schema, metadata = file.schema_arrow, file.metadata
        codec = metadata.row_group(0).column(0).compression if metadata.num_row_groups and len(schema) else ""
    storage = Storage(".parquet", codec=_CODECS.get(codec, "snappy"))
    return Sheet(name, "header", _batches(source, name, request), storage, True, class_names=_class_names(schema))


@contextmanager
def _opened(source: str | bytes, name: str) -> Iterator[tuple[pq.ParquetFile, int]]:
    try:
        with pa.OSFile(source) if isinstance(source, str) else pa.BufferReader(source) as stream:
            yield pq.ParquetFile(stream, buffer_size=streams.BLOCK_BYTES, pre_buffer=False), stream.size()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TextCNNError(f"Cannot read {name} as Parquet: {error}") from error


def _batches(source: str | bytes, name: str, request: Request) -> Iterator[pa.RecordBatch]:
    with _opened(source, name) as (file, size):
        schema = file.schema_arrow
        check_width(len(schema), name)
        names = schema.names if len(set(schema.names)) == len(schema) else column_names(schema.names, len(schema), name)
        schema = pa.schema([field.with_name(new) for field, new in zip(schema, names, strict=True)], schema.metadata)
        yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
        unpacked = 0
        for group in range(file.num_row_groups):
            for batch in _row_group(file, group):
                batch.validate(full=True)
                unpacked += batch.nbytes
                if request.labelled:  # Prediction holds one batch at a time.
                    streams.check_expansion(name, size, unpacked, FREE_EXPANSION_BYTES)
                if isinstance(source, str):
                    request.on_read(size * len(batch) // max(file.metadata.num_rows, 1))
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)


def _row_group(file: pq.ParquetFile, group: int) -> Iterator[pa.RecordBatch]:
    recorded = file.metadata.row_group(group)
    # The recorded size is after dictionary encoding, so the first few rows are measured too.
    for probe in islice(file.iter_batches(16, [group], use_threads=False), 1):
        row_bytes = max(probe.nbytes / max(len(probe), 1), recorded.total_byte_size / max(recorded.num_rows, 1), 64)
        yield from file.iter_batches(int(streams.BLOCK_BYTES / row_bytes) + 1, [group], use_threads=False)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names that Hugging Face's `datasets` records for each column of class numbers, by the column's path."""

    def search(path: list[str], feature: Any) -> Iterator[tuple[str, list[str]]]:
        if isinstance(feature, list):  # An older way to write a list of this feature.
            yield from search(path, feature[0])
        elif feature.get("_type") == "ClassLabel":
            yield ".".join(path), list(map(str, feature["names"]))
        elif "_type" not in feature:
            for key, inner in feature.items():
                yield from search([*path, key], inner)
        elif "feature" in feature:
            yield from search(path, feature["feature"])

    try:
        return dict(search([], json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]))
    except LookupError, ValueError, TypeError, AttributeError, RecursionError:
        return {}
