"""A source read to its end. Past what is held in memory, its rows wait on disk until the columns are chosen."""

from collections.abc import Callable, Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from textcnn._utils.spill import Spill, is_large, releasing
from textcnn.data.arrays import TEXT, concatenated, conformed, merged_schema, nonblank, scalar
from textcnn.data.sheet import Sheet

_OVERVIEW_BYTES, _RUN_ROWS = 1 << 24, 50


class WholeSheet:
    """All its rows but blank lines."""

    def __init__(self, sheet: Sheet) -> None:
        batches = sheet.batches
        if sheet.layout in ("plain", "label-text", "fasttext"):
            batches = (batch.filter(_in_use(batch)) for batch in batches)
        held, spill, starts, self._size = [], Spill(), [], 0
        for batch in filter(len, batches):
            self._size += batch.nbytes
            if is_large(self._size):
                starts.append(spill.size)
                spill.append(_serialized(batch))
            else:
                held.append(batch)
        stored = pa.py_buffer(spill.contents())
        self._batches = [concatenated(held)] if held else []
        self._batches += [pa.ipc.open_stream(stored[start:]).read_next_batch() for start in releasing(starts, 64)]

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Batches that all have the same columns."""
        schema = merged_schema([batch.schema for batch in self._batches])
        return (conformed(batch, schema) for batch in releasing(self._batches, 8))

    @cached_property
    def overview(self) -> pa.RecordBatch:
        """All the rows; or of a large source, runs of them from all over it."""
        if not is_large(self._size):
            return self._batches[0]
        runs, every = [], _RUN_ROWS * (self._size // _OVERVIEW_BYTES + 1)
        for batch in self:
            length = min(_RUN_ROWS, len(batch) * _OVERVIEW_BYTES // self._size + 1)
            runs.append(pa.concat_batches([batch.slice(start, length) for start in range(0, len(batch), every)]))
        return concatenated(runs)

    def columns(self, is_needed: Callable[[pa.RecordBatch], bool]) -> pa.RecordBatch:
        """Every row, with at least the columns that are needed, to judge by the overview of each."""
        if not is_large(self._size):
            return self.overview
        names = [name for name in self.overview.schema.names if is_needed(self.overview.select([name]))]
        return pa.concat_batches([batch.select(names) for batch in self])


def _serialized(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def _in_use(batch: pa.RecordBatch) -> pa.Array:
    first = batch[0] if batch[0].type == TEXT else pc.binary_join(batch[0], scalar(""))
    return pc.or_(nonblank(first), nonblank(batch["text"]))
