"""Parquet, a few megabytes at a time."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from textcnn.data.grid import Sheet, column_names
from textcnn.data.options import Request
from textcnn.data.streams import BLOCK_BYTES, check_expansion
from textcnn.errors import TextCNNError

FREE_EXPANSION_BYTES = 1_000_000_000  # Higher than for gzip: a column of repeated values shrinks to almost nothing.


def read_parquet(source: str | bytes, name: str, request: Request) -> Sheet:
    """`source` is a path, or the content of a file that cannot be read in place."""
    return Sheet(name, "header", _batches(source, name, request), steady=True)


def _batches(source: str | bytes, name: str, request: Request) -> Iterator[pa.RecordBatch]:
    try:
        with pa.OSFile(source) if isinstance(source, str) else pa.BufferReader(source) as stream:
            file = pq.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False)
            names = column_names(file.schema_arrow.names, len(file.schema_arrow), name)
            yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in file.schema_arrow], names)
            unpacked = 0
            for group in range(file.num_row_groups):
                for batch in _row_group(file, group):
                    batch.validate(full=True)
                    unpacked += batch.nbytes
                    if request.labelled:  # Prediction holds one batch at a time.
                        check_expansion(name, stream.size(), unpacked, FREE_EXPANSION_BYTES)
                    yield batch.rename_columns(names)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TextCNNError(f"Cannot read {name} as Parquet: {error}") from error


def _row_group(file: pq.ParquetFile, group: int) -> Iterator[pa.RecordBatch]:
    recorded = file.metadata.row_group(group)
    # The recorded size is after dictionary encoding, so the first few rows are measured too.
    for probe in islice(file.iter_batches(16, [group], use_threads=False), 1):
        row_bytes = max(probe.nbytes / max(len(probe), 1), recorded.total_byte_size / max(recorded.num_rows, 1), 64)
        yield from file.iter_batches(int(BLOCK_BYTES / row_bytes) + 1, [group], use_threads=False)
