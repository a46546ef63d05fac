"""Choose the text and label columns from options, the model's memory, names and content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from textcnn.data.arrays import as_text
from textcnn.data.grid import SAMPLE_ROWS, Sheet, singleton_share
from textcnn.data.names import LABEL_NAMES, NUMBER, TEXT_NAMES, fold, is_incidental, listing, name_key, suggests
from textcnn.data.options import Request
from textcnn.errors import TextCNNError

# Two words, or a run in a script that is written without spaces.
_PROSE = re.compile(r"[^\W\d_]\W*\s\W*[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]{4}")


@dataclass(eq=False)
class Column:
    """A column and what a sample of its cells looks like."""

    name: str
    array: pa.Array

    @cached_property
    def cells(self) -> list[str]:
        """Runs of cells from all over the column, because files are often sorted by label."""
        step = max(len(self.array) // 20, SAMPLE_ROWS // 20)
        runs = (as_text(self.array.slice(start, SAMPLE_ROWS // 20)) for start in range(0, len(self.array), step))
        return [fold(cell[:500]) for run in runs for cell in run.to_pylist() if cell.strip()]

    @cached_property
    def length(self) -> float:
        return sum(map(len, self.cells)) / max(len(self.cells), 1)

    @cached_property
    def is_wordy(self) -> bool:
        return 2 * sum(not NUMBER.fullmatch(cell) for cell in self.cells) >= len(self.cells) > 0

    @cached_property
    def is_prose(self) -> bool:
        prose = sum(bool(_PROSE.search(cell)) and not cell.startswith(('["', '{"')) for cell in self.cells)
        return prose > 0.3 * len(self.cells)

    @cached_property
    def is_categorical(self) -> bool:
        return len(set(self.cells)) > 1 and singleton_share(self.cells) <= 0.5


def position(wanted: str, names: Sequence[str], source: str, kind: str = "column") -> int:
    """The index of a column or sheet, given as a name in any case or a position from 1."""
    if (index := find(wanted, names)) is not None:
        return index
    if re.fullmatch(r"\d{1,9}", wanted) and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise TextCNNError(
        f"{source} has no {kind} {wanted!r}. It has {listing(list(names), 30)}; give a name, or a position from 1."
    )


def find(wanted: str, names: Sequence[str]) -> int | None:
    for key in (str, fold, name_key):
        if key(wanted) in (keys := [key(name) for name in names]):
            return keys.index(key(wanted))
    return None


def choose(sheet: Sheet, batch: pa.RecordBatch, request: Request) -> tuple[list[str], str]:
    """The names of the text columns, and of the label column: "" if none is needed or there can be none."""
    if sheet.layout not in ("header", "bare"):
        for wanted in request.options.text:
            position(wanted, batch.schema.names, sheet.name)
        return ["text"], "" if sheet.layout == "plain" else "label"
    columns = [Column(name, array) for name, array in zip(batch.schema.names, batch.columns, strict=True)]
    options, names = request.options, batch.schema.names
    texts = [columns[position(wanted, names, sheet.name)].name for wanted in options.text]
    label = ""
    if options.label is not None:
        label = names[position(options.label, names, sheet.name)]
    if label in texts:
        raise TextCNNError(f"{sheet.name}: the column {label!r} cannot be both the text and the label.")
    overflow = [name for rest in sheet.overflow.values() for name in rest]
    overflow += [names[position(wanted, names, sheet.name)] for wanted in options.reserved]
    columns = [column for column in columns if column.name not in overflow]
    others = [column for column in columns if column.name != label]
    texts = texts or _remembered_texts(sheet, columns, request) or _find_texts(sheet, others, request)
    if request.labelled and not label and len(columns) > 1:
        label = _find_label(sheet, [column for column in columns if column.name not in texts], request)
    return texts, label


def _remembered_texts(sheet: Sheet, columns: list[Column], request: Request) -> list[str]:
    memory, names = request.memory, [column.name for column in columns]
    if sheet.layout != memory.layout or not memory.text:
        return []
    found = [columns[index] for name in memory.text if (index := find(name, names)) is not None]
    complete = len(found) == len(memory.text)
    if sheet.layout == "bare":  # A position means little in a file of another shape.
        fits = any(column.is_prose for column in found) or not any(column.is_prose for column in columns)
        return [column.name for column in found] if complete and fits and len(columns) == memory.width else []
    if complete:
        return [column.name for column in found]
    if len(columns) == 1 and not found and (columns[0].is_prose or suggests(names[0], TEXT_NAMES)):
        return names
    raise TextCNNError(
        f"The model reads its text from {listing(list(memory.text))}, but {sheet.name} has {listing(names, 30)}. "
        "Name the text column with --text."
    )


def _find_texts(sheet: Sheet, columns: list[Column], request: Request) -> list[str]:
    if len(columns) == 1:
        return [columns[0].name]
    fullest = max(len(column.cells) for column in columns)
    wordy = [
        c
        for c in columns
        if (c.is_wordy and 10 * len(c.cells) > fullest)
        or (suggests(c.name, TEXT_NAMES) and (c.is_wordy or not c.cells))
    ]
    wordy = [c for c in wordy if not suggests(c.name, LABEL_NAMES) and request.known_share(c.cells) < 0.8] or wordy
    if exact := [column.name for column in wordy if fold(column.name) == "text"]:
        return exact[:1]
    pool = [column for column in wordy if column.is_prose or suggests(column.name, TEXT_NAMES)] or wordy
    if not pool:
        raise TextCNNError(f"{sheet.name} has no column of text among {_describe(columns)}. Name one with --text.")
    longest = max(pool, key=lambda column: column.length)
    named = [column for column in pool if suggests(column.name, TEXT_NAMES)]
    rivals = [c for c in pool if not c.is_categorical and (c.length >= 25 or c.length > longest.length / 2)]
    plausible = [c for c in pool if c is longest or c in named or (c in rivals and longest not in named)]
    if len(plausible) == 1 or (sheet.layout == "bare" and len(plausible) == len(request.memory.text)):
        return [column.name for column in plausible]
    raise TextCNNError(
        f"{sheet.name}: the text could be {_describe(plausible)}. "
        "Choose with --text, and repeat it to join several columns."
    )


def _find_label(sheet: Sheet, columns: list[Column], request: Request) -> str:
    names = [column.name for column in columns]
    if sheet.layout == request.memory.layout == "header" and (index := find(request.memory.label, names)) is not None:
        return names[index]
    columns = [column for column in columns if column.cells or suggests(column.name, LABEL_NAMES)]
    likely = [column for column in columns if not is_incidental(column.name)]
    plausible = (
        [column for column in columns if fold(column.name) in ("label", "labels")]
        or [column for column in columns if suggests(column.name, LABEL_NAMES)]
        or [column for column in columns if request.known_share(column.cells) > 0.8]
        or [column for column in likely if column.is_categorical]
        or likely
    )
    if not plausible:
        found = f"Its other columns, {listing(names)}, are empty or hold ids or dates. " if names else ""
        raise TextCNNError(f"{sheet.name} has no column that looks like a label. {found}Name one with --label.")
    if len(plausible) > 1:
        raise TextCNNError(f"{sheet.name}: the label could be {_describe(plausible)}. Choose with --label.")
    return plausible[0].name


def _describe(columns: list[Column]) -> str:
    examples = (f"{c.name!r} (such as {c.cells[0][:40]!r})" if c.cells else repr(c.name) for c in columns[:12])
    return " or ".join(examples)
