"""Whatever holds a caller's texts, as one Arrow array."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn._utils.locks import import_lock
from textcnn._utils.spill import Spill, in_chunks, is_large, releasing
from textcnn._utils.threads import map_in_threads, thread_count
from textcnn.errors import TextCNNError

MAX_TEXT_BYTES = 10_000_000
# Texts are handled in blocks. Each step's tables push the last one's out of the cache, so large blocks are faster.
SMALL_BLOCK, LARGE_BLOCK = 1 << 19, 1 << 22  # bytes
_VALIDATED_ROWS = 1 << 14
_TYPICAL_ROW = 160  # bytes, to judge a list by its length
_BYTES_PER_ROW = 64  # The least that a row costs beyond its text, so that a block of empty texts is bounded too.


def as_texts(texts: Any, first_row: int = 0) -> pa.LargeStringArray:
    """Accepts a list, any iterable, or one column of NumPy, pandas, Polars or Arrow. A missing text is an empty one."""
    if isinstance(texts, str | bytes):
        raise TextCNNError("Expected a list of texts, got one string. Wrap it in a list: [text].")
    if not isinstance(texts, list):
        texts = _one_column(texts)
    if isinstance(texts, list):
        try:
            with import_lock:  # The first call imports pandas, and a child forked in the middle of that would hang.
                texts = pa.array(texts, pa.large_string(), from_pandas=True)
        except pa.ArrowException, UnicodeError:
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
        for first in releasing(range(0, len(texts), _VALIDATED_ROWS)):
            texts.slice(first, _VALIDATED_ROWS).validate(full=True)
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


def _surely_fits(texts: pa.LargeStringArray, size: int, row_bytes: int) -> bool:
    """Judged by the whole buffers, even of a slice: `nbytes` would cost a single text a tenth of its time."""
    return texts.get_total_buffer_size() + row_bytes * len(texts) <= size


def blocks_of(
    texts: pa.LargeStringArray, size: int = SMALL_BLOCK, row_bytes: int = _BYTES_PER_ROW
) -> list[pa.LargeStringArray]:
    """At least one block, of up to about `size` bytes. Refuses a text above the limit."""
    if _surely_fits(texts, size, row_bytes):
        return [texts]
    offsets = utf8_of(texts)[1]
    if (longest := np.diff(offsets).max(initial=0)) > MAX_TEXT_BYTES:
        raise TextCNNError(f"A text has {longest:,} bytes; the limit is {MAX_TEXT_BYTES:,}. Split it into parts.")
    cost = np.arange(-offsets[0], row_bytes * len(offsets) - offsets[0], row_bytes)
    cost += offsets
    edges = np.searchsorted(cost, np.linspace(0, cost[-1], -(-cost[-1] // size) + 1, dtype=np.int64)).tolist()
    return [texts.slice(start, stop - start) for start, stop in pairwise(edges) if stop > start] or [texts]


def each_block(texts: pa.LargeStringArray) -> Iterator[pa.LargeStringArray]:
    """For a pass over texts that may be mapped from disk."""
    return releasing(blocks_of(texts), 64)


def taken(texts: pa.LargeStringArray, rows: np.ndarray) -> pa.LargeStringArray:
    """`texts.take(rows)`, for texts that may be mapped from disk."""

    def take(rows: np.ndarray) -> pa.LargeStringArray:  # PyArrow would import pandas to convert a NumPy array.
        buffers = [None, pa.py_buffer(np.ascontiguousarray(rows, np.int64))]
        return texts.take(pa.Array.from_buffers(pa.int64(), len(rows), buffers))

    if not is_large(texts.get_total_buffer_size()):
        return take(rows)
    return TextStore(map(take, releasing(in_chunks(rows)))).array()


class TextStore:
    """Gathers texts into one array, which is mapped from disk if they are many."""

    def __init__(self, parts: Iterable[pa.LargeStringArray] = ()) -> None:
        self._data, self._ends = Spill(), Spill()
        self._ends.append(np.zeros(1, np.int64))
        for part in parts:
            self.add(part)

    def add(self, texts: pa.LargeStringArray) -> None:
        data, offsets = utf8_of(texts)
        self._ends.append(offsets[1:] + (self._data.size - offsets[0]))
        self._data.append(data[offsets[0] : offsets[-1]])

    def array(self) -> pa.LargeStringArray:
        buffers = (pa.py_buffer(each.contents()) for each in (self._ends, self._data))
        return pa.LargeStringArray.from_buffers(self._ends.size // 8 - 1, *buffers)


def map_blocks[Result](
    function: Callable[[pa.LargeStringArray], Result], texts: Any, n_jobs: int | None, row_bytes: int
) -> list[Result]:
    """`function` of each block of the texts, in order. Each row counts `row_bytes` towards its block's size.

    A long list is converted in parts, beside the other work.
    """
    row_bytes = max(row_bytes, _BYTES_PER_ROW)
    if isinstance(texts, list) and len(texts) * _TYPICAL_ROW > LARGE_BLOCK:
        rows = _share_of(len(texts) * _TYPICAL_ROW, n_jobs) // _TYPICAL_ROW + 1

        def of_part(first: int) -> list[Result]:
            return list(map(function, blocks_of(as_texts(texts[first : first + rows], first), LARGE_BLOCK, row_bytes)))

        return list(chain.from_iterable(map_in_threads(of_part, range(0, len(texts), rows), n_jobs)))
    texts = as_texts(texts)
    if _surely_fits(texts, SMALL_BLOCK, row_bytes):
        return [function(texts)]
    size = _share_of(texts.nbytes + row_bytes * len(texts), n_jobs)
    blocks = blocks_of(texts, size, row_bytes)
    return map_in_threads(function, releasing(blocks, 8) if is_large(texts.nbytes) else blocks, n_jobs)


def _share_of(total: int, n_jobs: int | None) -> int:
    """A size of block that gives each thread the same number of blocks."""
    threads = thread_count(n_jobs)
    return max(SMALL_BLOCK, total // (threads * (total // (threads * LARGE_BLOCK) + 1)) + 1)
