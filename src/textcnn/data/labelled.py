"""Read sources to their end, with their labels, for training and evaluation."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import TEXT, as_text, concatenated, flags, from_numpy, nonblank, scalar, strings
from textcnn.data.detection.columns import VERDICTS, Choice, choose
from textcnn.data.labels.cells import Cell, label_cells
from textcnn.data.labels.checks import check_classes
from textcnn.data.labels.classes import classes
from textcnn.data.labels.numbers import is_soft, matrix_classes, scores, soft_labels
from textcnn.data.names import fold, listing
from textcnn.data.options import ReadOptions, Request, SavedLayout
from textcnn.data.paths import resolve, select
from textcnn.data.readers import open_sheet
from textcnn.data.readers.folders import Source, file_labels, find_sources, folder_labels
from textcnn.data.rows import joined_texts
from textcnn.data.sheet import Sheet
from textcnn.data.whole import WholeSheet
from textcnn.errors import TextCNNError
from textcnn.text.strings import TextStore, taken

log = logging.getLogger(__name__)

_SOURCES_LISTED = 20


@dataclass(frozen=True)
class Labelled:
    texts: pa.Array  # large_string, without nulls
    # A label a row; a list of labels a row, which may be empty; float64 scores; or probabilities, a column a class.
    labels: list[str] | list[list[str]] | np.ndarray | pa.Table
    columns: dict[str, Any]  # For the model to keep, and to hand back as `remembered`.
    rows: np.ndarray  # Each row's number among the data rows, from 1, counted on through several sources.
    unlabelled: pa.Array  # The texts that are not empty and whose label is blank, unless the data is multi-label.
    skipped: int  # Rows that were read and are not among `rows`; the unlabelled ones count too.
    classes: list[str] | None  # In the file's order, when each class has a column; some may have no row.
    table: pa.Table | None  # The user's own columns for `rows`, when asked for.
    source: str  # The data's name, for messages.

    def column(self, wanted: str) -> pa.Array:
        """One of the user's columns, by name, path or position."""
        assert self.table is not None, "Pass table=True, or reserve the column."
        batch = pa.concat_batches(self.table.to_batches())
        return select(batch, resolve(wanted, batch, self.source))


@dataclass(frozen=True)
class _Part:
    """One source."""

    batch: pa.RecordBatch
    filled: np.ndarray  # bool: which texts are not empty
    cells: list[Cell | None]  # None for a row that is not data: a repeat of the header, a footer, a rejected label.
    layout: SavedLayout
    guessed: bool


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
    if options.regression and (len(options.labels) > 1 or options.multi_label):
        raise TextCNNError("A score is one number a row. Give one --label column, and leave out --multi-label.")
    request = Request(options, SavedLayout.load(remembered), known_labels, labelled=True, several=False)
    found = find_sources(sources, request)
    request = replace(request, several=len(found) > 1)
    name = ", ".join(source.name for source in found[:3]) + (", ..." if len(found) > 3 else "")
    parts = _read_parts(found, request, table or bool(options.reserved), store := TextStore())
    if not parts:
        raise TextCNNError(f"{name} has no rows of data.")
    texts, filled = store.array(), np.concatenate([part.filled for part in parts])
    if not filled.any():
        raise TextCNNError(f"Every text in {name} is empty. Choose the text column with --text.")
    cells = parts[0].cells if len(parts) == 1 else [cell for part in parts for cell in part.cells]
    layout = parts[0].layout
    named = layout.layout in ("header", "bare") and len(layout.labels) == 1
    where = f"The column {layout.label!r} of {name}" if named else name

    labels, keep, multi_label, order = _targets(cells, where, any(part.guessed for part in parts), layout, request)
    blank = np.zeros(len(cells), bool)
    if not multi_label and not keep.all():
        blank = ~keep & filled & np.fromiter((cell is not None for cell in cells), bool, len(cells))
    if len(unused := np.flatnonzero(~keep if report_unlabelled else ~keep & ~blank)):
        advice = (
            " If an empty list means that no label applies, add --multi-label."
            if () in cells and not multi_label
            else ""
        )
        log.warning("Rows skipped for having no label: %d, from row %d.%s", len(unused), unused[0] + 1, advice)
    own = None
    if table or options.reserved:
        own = pa.Table.from_batches([concatenated([part.batch for part in parts]).filter(from_numpy(keep))])
    return Labelled(
        texts if keep.all() else taken(texts, np.flatnonzero(keep)),
        labels,
        asdict(replace(layout, multi_label=multi_label)),
        np.flatnonzero(keep) + 1,
        taken(texts, np.flatnonzero(blank)),
        len(cells) - int(keep.sum()),
        order,
        own,
        name,
    )


def _targets(
    cells: list[Cell | None], where: str, guessed: bool, layout: SavedLayout, request: Request
) -> tuple[Any, np.ndarray, bool, list[str] | None]:
    """The kept rows' labels, which rows those are, whether the data is multi-label, and the classes of a matrix."""
    options = request.options
    if options.regression:
        numbers = scores(cells, where)
        keep = _some(~np.isnan(numbers), where)
        return numbers[keep], keep, False, None
    counts: Counter[Any] = Counter(cells)
    del counts[None]
    if any(map(is_soft, counts)):
        if guessed:
            raise TextCNNError(f"{where} holds probabilities. To use them as soft labels, add --label {layout.label}.")
        table, keep = soft_labels(cells, where, request)
        return table, keep, bool(options.multi_label or request.saved.multi_label), table.column_names
    names, multi_label = classes(counts, where, request)
    label_of: dict[Any, Any] = {cell: own if multi_label else own[0] for cell, own in names.items() if own is not None}
    keep = _some(np.fromiter(map(label_of.__contains__, cells), bool, len(cells)), where)
    if request.known_labels is None:
        rows_of: Counter[str] = Counter()
        for cell, count in counts.items():
            rows_of.update(dict.fromkeys(names[cell] or (), count))
        _some(np.array([bool(rows_of)]), where)
        rows = int(keep.sum())
        check_classes(
            rows_of, rows, where, in_file=True, exact=options.exact_labels, one_row_each=options.class_names_allowed
        )
    if (
        layout.layout == "bare"
        and not multi_label
        and keep[0]
        and counts[cells[0]] == 1
        and len(cells) > 5 * len(counts)
    ):
        log.warning(
            "No other row has the first row's label, %r. If that row is a header, name a column with --text.", cells[0]
        )
    kept = map(label_of.__getitem__, cells if keep.all() else compress(cells, keep.data))
    labels = list(map(list, kept) if multi_label else kept)
    return labels, keep, multi_label, list(dict.fromkeys(matrix_classes(list(counts), request).values())) or None


def _some(keep: np.ndarray, where: str) -> np.ndarray:
    if not keep.any():
        raise TextCNNError(f"{where} is empty: no row has a label. Choose the label column with --label.")
    return keep


def _read_parts(sources: list[Source], request: Request, with_table: bool, store: TextStore) -> list[_Part]:
    parts: list[_Part] = []
    announced = set()

    def announce(name: str, reading: str) -> None:
        if reading not in announced or len(sources) <= _SOURCES_LISTED:
            announced.add(reading)
            log.info("%s: %s.", name, reading)

    if len(sources) > _SOURCES_LISTED:
        log.info("Reading %d files. Only the first of each kind is listed.", len(sources))
    for source, file_label, folder in zip(sources, file_labels(sources, request), folder_labels(sources), strict=True):
        sheet = open_sheet(source, request)
        if not len(rows := WholeSheet(sheet)):
            if request.several:
                log.warning("%s has no rows.", sheet.name)
            continue
        choice = choose(sheet, rows.overview, request, folder)
        if not choice.label and not file_label and request.options.class_names_allowed:  # Each line names a class.
            choice = replace(choice, label=choice.text[:1])
        if parts and bool(choice.label) != bool(parts[0].layout.label):
            raise _no_labels(sources[0].name if choice.label else sheet.name)
        batch = rows.columns(lambda column: with_table or _has_labels_or_verdicts(choice, column))  # noqa: B023
        cells: Any
        if choice.label:
            announce(sheet.name, _describe(sheet, choice))
            columns = {name: select(batch, name) for name in choice.label}
            cells = label_cells(columns, sheet.name, request, sheet.class_names.get(choice.label[0], ()))
        elif file_label:
            announce(sheet.name, f"every text is labelled {file_label!r}")
            cells = [file_label] * len(rows)
        else:
            raise _no_labels(sheet.name)
        # In a list of class names, one may lack a description.
        are_names = bool(choice.label) and request.options.class_names_allowed and len(set(cells)) == len(cells)
        filled, titles = _store_texts(sheet, rows, choice, are_names, store)
        if choice.label:
            _set_aside_headers_and_footers(cells, filled, titles, choice)
            cells = _accepted(cells, sheet.name, batch, choice)
        label = choice.label if len(choice.label) > 1 else "".join(choice.label)
        layout = SavedLayout(sheet.layout, choice.text, label, rows.overview.num_columns)
        parts.append(_Part(batch if with_table else batch.select([]), filled, cells, layout, choice.guessed))
    return parts


def _store_texts(
    sheet: Sheet, rows: WholeSheet, choice: Choice, or_label: bool, store: TextStore
) -> tuple[np.ndarray, np.ndarray]:
    """Returns which texts are not empty, and which are their column's name. With `or_label`, none stays empty."""
    filled, titles = [], []
    for batch in rows:
        texts = joined_texts(sheet, batch, choice.text)
        if or_label:
            texts = pc.if_else(nonblank(texts), texts, as_text(select(batch, choice.label[0])))
        store.add(texts)
        filled.append(flags(nonblank(texts)))
        titles.append(flags(pc.equal(texts, strings(choice.text)[0])))
    return np.concatenate(filled), np.concatenate(titles)


def _has_labels_or_verdicts(choice: Choice, column: pa.RecordBatch) -> bool:
    return _may_be_verdicts(column[0]) or any(select(column, name) is not None for name in choice.label)


def _may_be_verdicts(column: pa.Array) -> bool:
    return column.type in (TEXT, pa.string()) and fold(as_text(column[:1])[0].as_py()) in VERDICTS | {""}


def _set_aside_headers_and_footers(cells: list[Any], filled: np.ndarray, titles: np.ndarray, choice: Choice) -> None:
    """Repeats of the header, and titles and footers: rows with no text and a label that no text has."""
    if filled.any() and not filled.all():
        in_use = set(compress(cells, filled.data))
        for row in np.flatnonzero(~filled).tolist():
            cells[row] = cells[row] if cells[row] in in_use else None
    if choice.text != choice.label:
        for row in np.flatnonzero(titles).tolist():
            cells[row] = None if cells[row] in (choice.label[0], "") else cells[row]


def _accepted(cells: list[Cell | None], name: str, batch: pa.RecordBatch, choice: Choice) -> list[Cell | None]:
    """Set aside the labels that a reviewer turned down, as annotation tools record in a column of verdicts."""
    for title, column in zip(batch.schema.names, batch.columns, strict=True):
        if title in choice.label or not _may_be_verdicts(column):
            continue
        verdicts = pc.utf8_lower(as_text(column))
        if not set() < set(pc.unique(verdicts)[:5].to_pylist()) - {"", "accept"} <= VERDICTS:
            continue
        accepted = flags(pc.equal(verdicts, scalar("accept")))
        if fold(title) == "answer":
            log.warning("%s: kept the %d rows of %d whose %r is 'accept'.", name, accepted.sum(), len(cells), title)
            return [cell if flag else None for cell, flag in zip(cells, accepted.tolist(), strict=True)]
        if choice.guessed:
            raise TextCNNError(
                f"{name}: the column {title!r} rejects {len(cells) - accepted.sum():,} rows, so their labels may be "
                f"wrong. Remove those rows, or add --label {choice.label[0]} to use them all."
            )
    return cells


def _describe(sheet: Sheet, choice: Choice) -> str:
    columns = f"text from {listing(choice.text)}, labels from {listing(choice.label)}"
    return {
        "plain": "each line names a class",
        "fasttext": "labels from the __label__ tags",
        "label-text": "the first word of each line is its label",
        "folder": "a text per file, labelled by its folder",
        "bare": f"no header; {columns}",
    }.get(sheet.layout, columns)


def _no_labels(name: str) -> TextCNNError:
    return TextCNNError(
        f"Found no labels in {name}: it reads as texts alone. Give a table with a label column, lines that start "
        "with __label__ tags, or a file or folder per class. If each line starts with its label, add --label 1."
    )
