"""The formats that results can be written in, and their compression."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from textcnn.data.arrays import MIXED, TEXT, scalar
from textcnn.data.detection.formats import uncompressed_name
from textcnn.data.sheet import Storage
from textcnn.data.writers.delimited import delimited_file
from textcnn.data.writers.excel import excel_file
from textcnn.data.writers.plan import Append, Plan, Writer, is_vector
from textcnn.data.writers.records import json_file, json_lines_file
from textcnn.errors import TextCNNError

_GZIP_LEVEL = 3  # On film reviews, three times as fast as the usual 6, for a file that is 8% larger.


@contextmanager
def _parquet_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    def stored(column: pa.Array) -> pa.Array:
        """A Parquet column has one type, so a spreadsheet's column of several is text."""
        if column.type != MIXED:
            return column
        kinds, texts = column.flatten()
        return pc.if_else(pc.equal(kinds, scalar("")), pa.nulls(len(column), TEXT), texts)

    schema = pa.schema([f.with_type(TEXT) if f.type == MIXED else f for f in plan.schema], plan.schema.metadata)
    # The limit stops the search for repeats among texts early, and leaves room for labels.
    with pq.ParquetWriter(file, schema, compression=plan.storage.codec, dictionary_pagesize_limit=1 << 16) as writer:
        yield (
            lambda batch: (
                len(batch)
                and writer.write_batch(pa.RecordBatch.from_arrays(list(map(stored, batch.columns)), schema=schema))
            )
        )


@contextmanager
def _matrix_file(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    if len(plan.schema) and not is_vector(plan.schema.types[-1]):
        raise TextCNNError("A .npy file holds only embeddings. Write predictions as .csv, .xlsx or .parquet.")
    shape = plan.rows, plan.schema.types[-1].list_size if len(plan.schema) else 0
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    yield lambda batch: len(batch) and file.write(np.from_dlpack(batch.columns[-1].flatten().cast(pa.float32())).data)


COUNTED = (".xlsx", ".npy")
FORMATS: dict[str, Writer] = {
    ".csv": delimited_file,
    ".xlsx": excel_file,
    ".jsonl": json_lines_file,
    ".json": json_file,
    ".parquet": _parquet_file,
    ".npy": _matrix_file,
}
_TABS = Storage(".csv", separator="\t")
_STORAGE = {extension: Storage(extension) for extension in FORMATS}
_STORAGE = {".csv": _STORAGE[".csv"], ".tsv": _TABS, ".txt": _TABS, **_STORAGE, ".ndjson": Storage(".jsonl")}


def storage_for(path: str) -> Storage:
    """The format and compression that a file's name asks for."""
    name = uncompressed_name(path.lower())
    if not (extension := next((known for known in _STORAGE if name.endswith(known)), None)):
        raise TextCNNError(
            f"Cannot tell the format of {path} from its name. End it in one of {', '.join(_STORAGE)}, "
            "with .gz or .zst after that to compress it. `predict` also takes FOLDER/."
        )
    return replace(_STORAGE[extension], compression=path.lower()[len(name) :][:4])


class _LeftOpen(io.RawIOBase):
    """PyArrow closes the file under a compressed stream, but ours may be written again."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self.file.write(data)


@contextmanager
def open_format(file: IO[bytes], plan: Plan) -> Iterator[Append]:
    write = FORMATS[plan.storage.extension]
    if not plan.storage.compression:
        with write(file, plan) as append:
            yield append
        return
    packed: Any
    if plan.storage.compression == ".gz":  # With no name or time in it, the same rows give the same bytes.
        packed = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
    else:
        packed = pa.CompressedOutputStream(pa.PythonFile(_LeftOpen(file), "w"), "zstd")
    with packed, write(packed, plan) as append:
        yield append
