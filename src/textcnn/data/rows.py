"""Read sources in batches, for prediction."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import TEXT, as_text, from_numpy, joined, joined_lines, nonblank, values, without_errors
from textcnn.data.cells import json_text
from textcnn.data.detection.columns import choose
from textcnn.data.names import listing
from textcnn.data.options import BadRow, ReadOptions, Request, SavedLayout
from textcnn.data.paths import own_names, select
from textcnn.data.readers import open_sheet
from textcnn.data.readers.folders import Source, find_sources
from textcnn.data.sheet import RECORD, Sheet, Storage
from textcnn.text.strings import MAX_TEXT_BYTES, utf8_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    table: pa.Table  # The user's own columns.
    texts: pa.Array  # large_string, without nulls
    steady: bool = False  # Whether all batches are sure to have the same columns and types.
    storage: Storage = field(default_factory=Storage)

    def slice(self, start: int, length: int) -> Rows:
        return replace(self, table=self.table.slice(start, length), texts=self.texts.slice(start, length))


def read_rows(
    sources: Sequence[str],
    options: ReadOptions,
    remembered: dict[str, Any] | None = None,
    known_labels: Sequence[str] | None = None,
    *,
    records: bool = False,
    on_bad_row: Callable[[BadRow], None] | None = None,
) -> Iterator[Rows]:
    """Read every row, a few megabytes at a time, or from a pipe as it arrives.

    `known_labels` tells a file's labels from its text. A source with no rows gives one empty batch. `records` is for
    rows that will be written as JSON Lines: see `Request`.
    """
    request = Request(options, SavedLayout.load(remembered), known_labels, False, False, records, on_bad_row=on_bad_row)
    found = find_sources(sources, request)
    request, announced = replace(request, several=len(found) > 1), set[str]()
    for source in found:
        for rows in rows_of(source, request, announced):
            yield replace(rows, steady=False) if request.several else rows


def rows_of(source: Source, request: Request, announced: set[str]) -> Iterator[Rows]:
    """`announced` holds the choices of columns that were reported already, so that 1,000 shards get one notice."""
    sheet = open_sheet(source, request)
    empty, before = pa.RecordBatch.from_arrays([pa.nulls(0, TEXT)], ["text"]), 0
    for batch in sheet.batches:
        if not len(batch):  # Columns are chosen by content too, so wait for some.
            empty = batch
            continue
        if not sheet.needed:
            sheet.needed += choose(sheet, batch, request).text
            if (
                sheet.is_table
                and own_names(batch) != sheet.needed
                and (choice := listing(sheet.needed)) not in announced
            ):
                announced.add(choice)
                log.info("%s: text from %s.", sheet.name, choice)
        texts = joined_texts(sheet, batch, sheet.needed)
        batch = batch.select([RECORD]) if RECORD in batch.schema.names else batch
        count = len(batch)
        if texts.get_total_buffer_size() > MAX_TEXT_BYTES:
            fits = _reject_long_texts(sheet.name, batch, texts, before, request)
            batch, texts = batch.filter(fits), texts.filter(fits)
        before += count
        yield Rows(pa.Table.from_batches([batch]), texts, sheet.steady, sheet.storage)
    if not sheet.needed:
        log.warning("%s has no rows.", sheet.name)
        yield Rows(pa.Table.from_batches([empty]), pa.nulls(0, TEXT), storage=sheet.storage)


def joined_texts(sheet: Sheet, batch: pa.RecordBatch, names: list[str]) -> pa.Array:
    """The text columns, joined. JSON records may lack a key for a whole batch."""
    columns = []
    for name in names:
        found = select(batch, name)
        column = as_text(pa.nulls(len(batch), TEXT) if found is None else without_errors(found))
        for rest in sheet.overflow.get(name, ()):
            column = pc.if_else(nonblank(batch[rest]), joined([column, batch[rest]], ","), column)
        columns.append(column)
    return joined_lines(columns)


def _reject_long_texts(name: str, batch: pa.RecordBatch, texts: pa.Array, before: int, request: Request) -> pa.Array:
    """Which texts a model can take."""
    offsets = utf8_of(texts)[1]
    sizes = offsets[1:] - offsets[:-1]
    for index in map(int, (sizes > MAX_TEXT_BYTES).nonzero()[0]):
        row = {key: values(batch[key][index : index + 1])[0] for key in batch.schema.names}
        reason = f"the text has {sizes[index]:,} bytes; the limit is {MAX_TEXT_BYTES:,}. Split it into parts."
        request.reject(BadRow(name, f"row {before + index + 1:,}", reason, row.get(RECORD) or json_text(row)))
    return from_numpy(sizes <= MAX_TEXT_BYTES)
