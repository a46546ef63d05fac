"""Whatever holds a caller's texts, as one Arrow array."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from textcnn.errors import TextCNNError
from textcnn.threads import map_in_threads

Result = TypeVar("Result")

MAX_TEXT_BYTES = 10_000_000
BLOCK_BYTES = 1 << 19  # Texts are handled in blocks of about this size, which keeps the work in the cache.
_PART_ROWS, _MIN_PARTS = 3000, 8
_BYTES_PER_ROW = 64  # What a row costs beyond its text, so that a block of empty texts is bounded too.


def as_texts(texts: Any, first_row: int = 0) -> pa.LargeStringArray:
    """Accepts a list, any iterable, or one column of NumPy, pandas, Polars or Arrow. A missing text is an empty one."""
    if isinstance(texts, str | bytes):
        raise TextCNNError("Expected a list of texts, got one string. Wrap it in a list: [text].")
    if not isinstance(texts, list):
        texts = _one_column(texts)
    if isinstance(texts, list):
        try:
            texts = pa.array(texts, pa.large_string(), from_pandas=True)
        except (pa.ArrowException, UnicodeError):
            texts = pa.array([_repaired(text, row) for row, text in enumerate(texts, first_row)], pa.large_string())
    return texts.fill_null("") if texts.null_count else texts


def _one_column(texts: Any) -> pa.LargeStringArray | list[Any]:
    shape = getattr(texts, "shape", ())
    if len(shape) > 1:
        if shape[1:] != (1,):
            raise TextCNNError(f"Expected one column of texts, got a table of shape {shape}. Pick or join columns.")
        return np.asarray(texts)[:, 0].tolist()
    if hasattr(texts, "__arrow_c_stream__") and str(getattr(texts, "dtype", "")).lower() not in ("object", "category"):
        texts = pa.chunked_array(texts)
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        if texts.type not in (pa.string(), pa.large_string(), pa.string_view()):
            return texts.to_pylist()
        if texts.type != pa.large_string():
            texts = texts.cast(pa.large_string())
        texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        texts.validate(full=True)
        return texts
    if isinstance(texts, dict | set) or not hasattr(texts, "__iter__"):
        raise TextCNNError(f"Expected a list of texts, got {type(texts).__name__}.")
    return texts.tolist() if hasattr(texts, "tolist") else list(texts)


def _repaired(text: Any, row: int) -> str:
    if isinstance(text, str):
        return text.encode(errors="replace").decode()  # A lone surrogate becomes "?", so offsets still hold.
    if text is None or (isinstance(text, float) and text != text) or type(text).__name__ == "NAType":
        return ""
    raise TextCNNError(f"Text {row} is {type(text).__name__} ({text!r:.60}); expected a string.")


def utf8_of(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The array's own bytes, and the int64 offsets (texts + 1,) of its texts in them."""
    _, offsets, data = texts.buffers()
    # Always read-only, as Numba compiles once for each kind of array.
    data = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    offsets = memoryview(offsets if len(texts) else bytes(8 * (texts.offset + 1))).toreadonly()
    return data, np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)


def blocks_of(texts: pa.LargeStringArray) -> list[pa.LargeStringArray]:
    """At least one block. Refuses a text above the limit."""
    if texts.get_total_buffer_size() + _BYTES_PER_ROW * len(texts) <= BLOCK_BYTES:
        return [texts]
    offsets = utf8_of(texts)[1]
    sizes = np.diff(offsets)
    if sizes.max(initial=0) > MAX_TEXT_BYTES:
        raise TextCNNError(f"A text has {sizes.max():,} bytes; the limit is {MAX_TEXT_BYTES:,}. Split it into parts.")
    cost = offsets - offsets[0] + _BYTES_PER_ROW * np.arange(len(offsets))
    edges = np.unique(np.append(np.searchsorted(cost, np.arange(0, cost[-1], BLOCK_BYTES)), len(texts)))
    return [texts.slice(start, stop - start) for start, stop in pairwise(edges)] or [texts]


def map_blocks(function: Callable[[pa.LargeStringArray], Result], texts: Any, n_jobs: int | None) -> list[Result]:
    """`function` of each block of the texts, in order. A long list is converted in parts, beside the other work."""
    if not isinstance(texts, list) or len(texts) < _MIN_PARTS * _PART_ROWS:
        return map_in_threads(function, blocks_of(as_texts(texts)), n_jobs)

    def of_part(first: int) -> list[Result]:
        return list(map(function, blocks_of(as_texts(texts[first : first + _PART_ROWS], first))))

    return list(chain.from_iterable(map_in_threads(of_part, range(0, len(texts), _PART_ROWS), n_jobs)))
