"""Read sources to their end for training and evaluation, or in batches for prediction."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import TEXT, as_text, conformed, contiguous, joined, merged_schema, nonblank, scalar
from textcnn.data.columns import choose, find, position
from textcnn.data.grid import Sheet
from textcnn.data.labels import Cell, check_trainable, classes, file_labels, label_cells
from textcnn.data.names import listing
from textcnn.data.options import Memory, ReadOptions, Request
from textcnn.data.sources import expand, open_sheet
from textcnn.data.streams import display_name
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    texts: pa.Array  # large_string, without nulls
    labels: list[str] | list[list[str]]
    columns: dict[str, Any]  # For the model to keep, and to hand back as `remembered`.
    rows: np.ndarray  # Each row's number among the data rows, from 1, counted on through several sources.
    unlabelled: pa.Array  # The texts that are not empty and whose label is blank, in single-label data.
    skipped: int  # Rows that were read and are not among `rows`; the unlabelled ones count too.
    classes: list[str] | None  # In the file's order, when each class has a column; some may have no row.
    table: pa.Table | None  # The user's own columns for `rows`, when asked for.
    source: str  # The data's name, for messages.

    def column(self, wanted: str) -> pa.Array:
        """One of the user's columns, by name, path or position."""
        assert self.table is not None, "Pass table=True, or reserve the column."
        return contiguous(self.table[position(wanted, self.table.column_names, self.source)])


@dataclass(frozen=True)
class Rows:
    table: pa.Table  # The user's own columns.
    texts: pa.Array  # large_string, without nulls
    steady: bool = False  # Whether all batches are sure to have the same columns and types.


def read_labelled(
    sources: Sequence[str],
    options: ReadOptions,
    remembered: dict[str, Any] | None = None,
    known_labels: Sequence[str] | None = None,
    *,
    table: bool = False,
    report_unlabelled: bool = True,
) -> Labelled:
    """Read the rows that have a label. With `known_labels`, labels take the model's spelling.

    `table`, or a reserved column, keeps the user's own columns. A caller that has a use for the rows without a label
    turns `report_unlabelled` off.
    """
    sources = expand(sources, labelled=True)
    request = Request(options, Memory.load(remembered), known_labels, labelled=True, several=len(sources) > 1)
    where = ", ".join(map(display_name, sources[:3])) + (", ..." if len(sources) > 3 else "")
    source = where
    texts, cells, layouts, batches = _gather(sources, request)
    if not cells:
        raise TextCNNError(f"{where} has no rows of data.")
    if not any(nonblank(text).true_count for text in texts):
        raise TextCNNError(f"Every text in {where} is empty. Choose the text column with --text.")
    if layouts[0].layout in ("header", "bare") and layouts[0].label:
        where = f"The column {layouts[0].label!r} of {where}"

    names, multi_label = classes([cell or "" for cell in cells] if None in cells else cells, request)
    names[None] = []
    keep = np.fromiter((bool(names[cell]) for cell in cells), bool, len(cells))
    rows = np.flatnonzero(keep) + 1
    if not len(rows):
        raise TextCNNError(f"{where} is empty: no row has a label. Choose the label column with --label.")
    text = texts[0] if len(texts) == 1 else pa.concat_arrays(texts)
    blank = np.zeros(len(cells), bool)
    if not multi_label and len(rows) < len(cells):
        blank = ~keep & np.array(nonblank(text).to_pylist()) & np.array([cell is not None for cell in cells])
    if len(unused := np.flatnonzero(~keep if report_unlabelled else ~keep & ~blank)):
        log.warning("Rows skipped for having no label: %d, from row %d.", len(unused), unused[0] + 1)
    if (
        layouts[0].layout == "bare"
        and not multi_label
        and keep[0]
        and cells.count(cells[0]) == 1
        and len(cells) > 5 * len(names)
    ):
        log.warning(
            "No other row has the first row's label, %r. If that row is a header, name a column with --text.", cells[0]
        )
    if known_labels is None:
        found = {name for group in names.values() for name in group}
        check_trainable(found, sum(len(names[cell]) for cell in cells) if multi_label else len(rows), where)
    kept = filter(None, map(names.__getitem__, cells))
    labels: Any = [list(group) for group in kept] if multi_label else [group[0] for group in kept]
    own = None
    if table or options.reserved:
        schema = merged_schema([batch.schema for batch in batches])
        own = pa.Table.from_batches([conformed(batch, schema) for batch in batches]).filter(_mask(keep))
    columns = {**asdict(layouts[0]), "multi_label": multi_label}
    kept_texts = text.filter(_mask(keep)) if len(rows) < len(cells) else text
    unlabelled = text.filter(_mask(blank))
    return Labelled(kept_texts, labels, columns, rows, unlabelled, len(cells) - len(rows), None, own, source)


def _mask(flags: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, pa.py_buffer(np.packbits(flags, bitorder="little"))])


def read_rows(
    sources: Sequence[str],
    options: ReadOptions,
    remembered: dict[str, Any] | None = None,
    known_labels: Sequence[str] | None = None,
) -> Iterator[Rows]:
    """Read every row, a few megabytes at a time, or from a pipe as it arrives.

    `known_labels` tells a file's labels from its text. A source with no rows gives one empty batch.
    """
    sources = expand(sources, labelled=False)
    request = Request(options, Memory.load(remembered), known_labels, labelled=False, several=len(sources) > 1)
    for source in sources:
        sheet = open_sheet(source, request)
        names: list[str] = []
        empty = pa.RecordBatch.from_arrays([pa.nulls(0, TEXT)], ["text"])
        for batch in sheet.batches:
            if not len(batch):  # Columns are chosen by content too, so wait for some.
                empty = batch
                continue
            if not names:
                names = choose(sheet, batch, request)[0]
                if batch.num_columns > 1 and sheet.layout in ("header", "bare"):
                    log.info("%s: text from %s.", sheet.name, listing(names))
            yield Rows(
                pa.Table.from_batches([batch]), _texts(sheet, batch, names), sheet.steady and not request.several
            )
        if not names:
            log.warning("%s has no rows.", sheet.name)
            yield Rows(pa.Table.from_batches([empty]), pa.nulls(0, TEXT))


def _gather(sources: list[str], request: Request) -> tuple[list[pa.Array], list[Cell], list[Memory], list[Any]]:
    """Each source's texts, every row's label cell, and each source's layout."""
    texts: list[pa.Array] = []
    cells: list[Cell] = []
    layouts: list[Memory] = []
    batches = []
    for source, file_label in zip(sources, file_labels(sources, request), strict=True):
        sheet = open_sheet(source, request)
        if (batch := _whole(sheet)) is None:
            if request.several:
                log.warning("%s has no rows.", sheet.name)
            continue
        text_names, label = choose(sheet, batch, request)
        if layouts and bool(label) != bool(layouts[0].label):
            raise _no_labels(sources[0] if label else sheet.name)
        texts.append(_texts(sheet, batch, text_names))
        if label:
            log.info("%s: %s.", sheet.name, _describe(sheet, text_names, label))
            cells += _without_furniture(label_cells(batch[label]), texts[-1], label, text_names[0])
        elif file_label:
            log.info("%s: every text is labelled %r.", sheet.name, file_label)
            cells += [file_label] * len(batch)
        else:
            raise _no_labels(sheet.name)
        layouts.append(Memory(sheet.layout, text_names, label, batch.num_columns))
        batches.append(batch)
    return texts, cells, layouts, batches


def _whole(sheet: Sheet) -> pa.RecordBatch | None:
    """All the sheet's rows but blank lines; None if there are none."""
    batches = sheet.batches
    if sheet.layout in ("plain", "label-text", "fasttext"):
        batches = (batch.filter(_in_use(batch)) for batch in batches)
    filled = [batch for batch in batches if len(batch)]
    if not filled:
        return None
    schema = merged_schema([batch.schema for batch in filled])
    return pa.concat_batches([conformed(batch, schema) for batch in filled])


def _in_use(batch: pa.RecordBatch) -> pa.Array:
    first = batch[0] if batch[0].type == TEXT else pc.binary_join(batch[0], scalar(""))
    return pc.or_(nonblank(first), nonblank(batch["text"]))


def _texts(sheet: Sheet, batch: pa.RecordBatch, names: list[str]) -> pa.Array:
    """The text columns, joined. JSON records may lack a key for a whole batch."""
    columns = []
    for name in names:
        index = find(name, batch.schema.names)
        column = as_text(pa.nulls(len(batch), TEXT) if index is None else batch[index])
        for rest in sheet.overflow.get(name, ()):
            column = pc.if_else(nonblank(batch[rest]), joined([column, batch[rest]], ","), column)
        columns.append(column)
    return columns[0] if len(columns) == 1 else pc.utf8_trim(joined(columns, "\n"), "\n")


def _without_furniture(cells: list[Cell], texts: pa.Array, label_name: str, text_name: str) -> list[Cell]:
    """Unlabel repeats of the header, and titles and footers: rows with no text and a label that no text has."""
    filled = nonblank(texts).to_pylist()
    in_use = set(compress(cells, filled))
    header = pc.equal(texts, scalar(text_name)).to_pylist()
    return [
        None if (in_use and cell and cell not in in_use) or (repeat and cell == label_name) else cell
        for cell, repeat in zip(cells, header, strict=True)
    ]


def _describe(sheet: Sheet, text_names: list[str], label: str) -> str:
    return {
        "fasttext": "labels from the __label__ tags",
        "label-text": "the first word of each line is its label",
        "folder": "a text per file, labelled by its folder",
        "bare": f"no header; text from {listing(text_names)}, labels from {label!r}",
    }.get(sheet.layout, f"text from {listing(text_names)}, labels from {label!r}")


def _no_labels(name: str) -> TextCNNError:
    return TextCNNError(
        f"Found no labels in {name}: it reads as texts alone. Give a table with a label column, lines that start "
        "with __label__ tags, or a file or folder per class. If each line starts with its label, add --label 1."
    )
