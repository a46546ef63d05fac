"""Choose the text and label columns from options, the saved layout, names and content.

A column is guessed only if no other is plausible. Otherwise the error lists those that are.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from textcnn.data.arrays import as_text, without_errors
from textcnn.data.detection.header import singleton_share
from textcnn.data.names import (
    LABEL_NAMES,
    NUMBER,
    SCORE_NAMES,
    TEXT_NAMES,
    fold,
    is_incidental,
    is_result,
    listing,
    name_key,
    suggests,
)
from textcnn.data.options import Request
from textcnn.data.paths import field_names, fields, find, own_names, resolve, sample, select
from textcnn.data.sheet import Sheet
from textcnn.errors import TextCNNError

VERDICTS = {"accept", "reject", "ignore"}  # What annotation tools record of each label.
FOLDER = "folder"  # As --label, where no column has this name: the class is the name of the file's folder.

# Two words, or a run in a script that is written without spaces.
_PROSE = re.compile(r"[^\W\d_]\W*\s\W*[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]{4}")
_DECIMAL = re.compile(r"[-+−]?[\d.,]*\d(?:e[-+]?\d+)?")
_ABOUT_LABELS = re.compile(r" (?:source|origin|by|status|method|reason|version|notes?|quality|set)$")  # label_source
# Names of splits, names of files, and timestamps.
_BOOKKEEPING = re.compile(
    r"train(?:ing)?|test(?:ing)?|dev|val(?:id(?:ation)?)?|eval|holdout|.*\.(?:[ct]sv|txt|jsonl?|xlsx?|parquet|pdf|gz|zst)"
    r"|\d{4}-\d\d-\d\d(?:[ t]\d\d:.*)?"
)


@dataclass(eq=False)
class Column:
    """A column, or a field of its records, and what a sample of its cells looks like."""

    name: str
    array: pa.Array
    nested: bool = False

    @property
    def own_name(self) -> str:
        """The last step of a path that is not a number."""
        return re.sub(r"(\.\d+)+$", "", self.name).rpartition(".")[2] if self.nested else self.name

    @property
    def any_item(self) -> str:
        """The path to this field in all the items of its lists."""
        return re.sub(r"(?<=\.)\d+(?=\.|$)", "*", self.name) if self.nested else self.name

    @cached_property
    def rows(self) -> list[str]:
        return [fold(cell[:500]) for cell in as_text(without_errors(self.array)).to_pylist()]

    @cached_property
    def cells(self) -> list[str]:
        return list(filter(None, self.rows))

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
    def is_phrases(self) -> bool:
        return not self.is_categorical and (self.is_prose or not any(map(str.isascii, self.cells)))

    @cached_property
    def is_numeric(self) -> bool:
        return sum(bool(_DECIMAL.fullmatch(cell)) for cell in self.cells) > 0.8 * len(self.cells)

    @cached_property
    def is_categorical(self) -> bool:
        return len(set(self.cells)) > 1 and singleton_share(self.cells) <= 0.5

    @cached_property
    def is_bookkeeping(self) -> bool:
        """Whether this holds a fact about the row, such as its number, date, split or file."""
        counts_rows = len(self.cells) > 5 and self.cells[:20] in (
            [str(number) for number in range(first, first + min(len(self.cells), 20))] for first in (0, 1)
        )
        return counts_rows or is_incidental(self.own_name) or all(map(_BOOKKEEPING.fullmatch, self.cells))

    def suggests(self, vocabulary: frozenset[str]) -> bool:
        return suggests(self.own_name, vocabulary)

    def rivals(self, other: Column) -> bool:
        """Whether this gives other's classes to other rows, as a correction does, or is another item of its list."""
        if not (self.is_wordy and other.is_wordy) or self.rows == other.rows:
            return False
        if self.any_item == other.any_item:
            return not self.is_prose
        classes = set(other.cells) - {"true", "false", "yes", "no", "y", "n"}
        return 2 * sum(map(classes.__contains__, self.cells)) > len(self.cells)

    def repeats(self, other: Column) -> bool:
        """Whether both columns sort the rows into the same groups, as a class's name and its number do."""
        return len(set(zip(self.rows, other.rows, strict=True))) == len(set(self.rows)) == len(set(other.rows))


@dataclass(frozen=True)
class Choice:
    """Names or paths of columns."""

    text: list[str]
    label: list[str]  # Empty if none is needed, or the sheet has none.
    guessed: bool = False  # Neither an option nor the model named the label.


def choose(sheet: Sheet, batch: pa.RecordBatch, request: Request, path_label: str = "") -> Choice:
    """`path_label` is the class that the name of the file's folder gives, if it could."""
    options, names = request.options, own_names(batch)
    text, reserved = (
        [resolve(each, batch, sheet.name) for each in given] for given in (options.text, options.reserved)
    )
    if not sheet.is_table:
        return Choice(["text"], [] if sheet.layout == "plain" else ["label"])
    by_folder = bool(path_label) and options.labels == (FOLDER,) and find(FOLDER, names) is None
    label = [] if by_folder else list(dict.fromkeys(resolve(each, batch, sheet.name) for each in options.labels))
    if (both := [name for name in label if name in text]) and not options.class_names_allowed:
        raise TextCNNError(f"{sheet.name}: the column {both[0]!r} cannot be both the text and the label.")
    overflow = [name for rest in sheet.overflow.values() for name in rest]

    def others(*taken: str) -> list[Column]:
        inside = tuple(f"{name}.".casefold() for name in (*taken, *reserved, *overflow))
        found = [
            Column(path, cells, path != name) for name in names for path, cells in fields(name, sample(batch[name]))
        ]
        return [column for column in found if not f"{column.name}.".casefold().startswith(inside)]

    text = text or _saved_text(sheet, batch, len(names) - len(overflow), request)
    if not text:
        _check_computed(sheet, [name for name in names if suggests(name, TEXT_NAMES)])
        text = _find_text(sheet, others(*label) or others(), request)
    guessed = False
    if request.labelled and not label and not by_folder and not (label := _saved_label(sheet, batch, request)):
        guessed, label = True, _find_label(sheet, others(*text), request, path_label)
    _check_computed(sheet, text + label)
    return Choice(text, label, guessed)


def _check_computed(sheet: Sheet, names: list[str]) -> None:
    if formulas := [name for name in names if name in sheet.uncomputed]:
        raise TextCNNError(
            f"{sheet.name}: the column {formulas[0]!r} holds formulas whose results were not saved. "
            "Open the workbook in Excel or LibreOffice and save it again."
        )


def _saved(names: list[str], batch: pa.RecordBatch) -> list[Column]:
    """Those of the saved columns that are present, as this file spells them."""
    own = batch.schema.names
    spelled = (name if (index := find(name, own)) is None else own[index] for name in names)
    return [Column(name, sample(column)) for name in spelled if (column := select(batch, name)) is not None]


def _saved_text(sheet: Sheet, batch: pa.RecordBatch, width: int, request: Request) -> list[str]:
    saved = request.saved
    if sheet.layout != saved.layout or not saved.text:
        return []
    found, everything = _saved(list(saved.text), batch), _saved(own_names(batch)[:width], batch)
    complete = len(found) == len(saved.text)
    if sheet.layout == "bare":  # A position means little in a file of another shape.
        fits = any(column.is_prose for column in found) or not any(column.is_prose for column in everything)
        return [column.name for column in found] if complete and fits and width == saved.width else []
    if complete:
        return [column.name for column in found]
    names = field_names(batch)
    if (
        width == 1
        and not found
        and names[0] == everything[0].name
        and (everything[0].is_prose or everything[0].suggests(TEXT_NAMES))
    ):
        return names[:1]
    raise TextCNNError(
        f"The model reads its text from {listing(list(saved.text))}, but {sheet.name} has {listing(names, 30)}. "
        "Name the text column with --text."
    )


def _saved_label(sheet: Sheet, batch: pa.RecordBatch, request: Request) -> list[str]:
    wanted = list(request.saved.labels)
    if not sheet.layout == request.saved.layout == "header" or any(map(is_result, wanted)):
        return []
    found = _saved(wanted, batch)
    if 0 < len(found) < len(wanted):
        raise TextCNNError(
            f"The model reads its labels from {listing(wanted)}, but {sheet.name} has only "
            f"{listing([column.name for column in found])} of them. Name the label columns with --label."
        )
    return [column.name for column in found]


def _outermost(columns: list[Column], vocabulary: frozenset[str]) -> list[Column]:
    """A column whose name says what it is has no rival among nested fields."""
    outer = [column for column in columns if not column.nested]
    return outer if any(column.suggests(vocabulary) for column in outer) else columns


def _find_text(sheet: Sheet, columns: list[Column], request: Request) -> list[str]:
    if len(columns) == 1:
        return [columns[0].name]
    fullest = max((len(column.cells) for column in columns), default=0)
    wordy = [
        c
        for c in columns
        if (c.is_wordy and 10 * len(c.cells) > fullest) or (c.suggests(TEXT_NAMES) and (c.is_wordy or not c.cells))
    ]
    wordy = [c for c in wordy if not (c.nested and len(set(c.cells)) == 1 < len(c.cells))]  # Such as a system prompt.
    wordy = [c for c in wordy if not c.suggests(LABEL_NAMES) and request.known_share(c.cells) < 0.8] or wordy
    if exact := [column.name for column in wordy if fold(column.name) == "text"]:
        return exact[:1]
    wordy = _outermost(wordy, TEXT_NAMES)
    pool = [column for column in wordy if column.is_prose or column.suggests(TEXT_NAMES)] or wordy
    if not pool:
        _check_computed(sheet, [column.name for column in columns])
        raise TextCNNError(f"{sheet.name} has no column of text among {_describe(columns)}. Name one with --text.")
    longest = max(pool, key=lambda column: column.length)
    named = [column for column in pool if column.suggests(TEXT_NAMES)]
    rivals = [c for c in pool if not c.is_categorical and (c.length >= 25 or c.length > longest.length / 2)]
    outright = longest in named and not longest.nested
    plausible = [c for c in pool if c is longest or c in named or (c in rivals and not outright)]
    if sheet.layout == "bare" and not request.labelled and all(c in wordy and c.is_phrases for c in columns):
        plausible = columns  # With no id or label beside them, these may be one text that was cut at its commas.
    if len(plausible) == 1 or (sheet.layout == "bare" and len(plausible) == len(request.saved.text)):
        return [column.name for column in plausible]
    raise TextCNNError(
        f"{sheet.name}: the text could be {_describe(plausible)}. "
        "Choose with --text, and repeat it to join several columns."
    )


def _find_label(sheet: Sheet, columns: list[Column], request: Request, path_label: str) -> list[str]:
    if not columns:
        return []
    results = _results(columns)
    vocabulary = LABEL_NAMES | SCORE_NAMES if request.options.regression else LABEL_NAMES
    columns = [c for c in columns if not (fold(c.name) == "answer" and set(c.cells) <= VERDICTS)] or columns
    pool = [column for column in columns if column not in results and (column.cells or column.suggests(vocabulary))]
    if request.options.regression:
        pool = [column for column in pool if column.is_numeric or not column.cells or fold(column.name) == "label"]
    plausible = _indicated(_outermost(pool, vocabulary), vocabulary, request)
    if not plausible:
        likely = [column for column in pool if not column.is_bookkeeping]
        plausible = [c for c in likely if request.options.regression or c.is_categorical or c.suggests(SCORE_NAMES)]
        if path_label and not plausible:
            return []
        if path_label:
            raise TextCNNError(
                f"{sheet.name}: the label could be the folder's name, {path_label!r}, or {_describe(plausible)}. "
                f"Choose with --label {FOLDER}, or with --label and the column."
            )
        plausible = plausible or [column for column in likely if not column.nested]
    if len(plausible) == 1:
        plausible += [column for column in pool if column.rivals(plausible[0])]
    if len(plausible) == 1:
        return [plausible[0].name]
    if plausible:
        marks = all(set(column.cells) <= {"0", "1", "true", "false"} or column.is_numeric for column in plausible)
        advice = (
            ", and repeat it if each column stands for one class" if marks and not request.options.regression else ""
        )
        if len({column.any_item for column in plausible}) == 1:
            advice = f", or take them all with --label '{plausible[0].any_item}'"
        raise TextCNNError(f"{sheet.name}: the label could be {_describe(plausible)}. Choose with --label{advice}.")
    kind = "a score" if request.options.regression else "a label"
    found = (
        f" A model's output, as in {listing([c.name for c in results])}, is not taken for the truth." if results else ""
    )
    raise TextCNNError(
        f"{sheet.name} has no column that looks like {kind} among {listing([column.name for column in columns], 30)}."
        f"{found} Name one with --label."
    )


def _results(columns: list[Column]) -> list[Column]:
    """The columns that a model wrote. `score` is one of them only where it follows another."""
    found: list[Column] = []
    for column in columns:
        if is_result(column.name) or (found and re.fullmatch(r"(?:new )*score(?: \d+)?", name_key(column.name))):
            found.append(column)
    return found


def _indicated(columns: list[Column], vocabulary: frozenset[str], request: Request) -> list[Column]:
    """The columns that hold labels to judge by their names, or by the model's own labels among their cells."""
    named = [c for c in columns if c.suggests(vocabulary) and not _ABOUT_LABELS.search(name_key(c.own_name))]
    stems = {column: re.fullmatch(r"(.*) (?:ids?|idx|index)", name_key(column.own_name)) for column in columns}
    numbered = [c for c, stem in stems.items() if stem and c.is_categorical and suggests(stem[1], vocabulary)]
    named += [column for column in numbered if column not in named and not any(map(column.repeats, named))]
    exact = [column for column in named if fold(column.own_name) in ("label", "labels")]
    known = [c for c in columns if request.known_share(c.cells) > 0.5 and (c in named or not c.is_bookkeeping)]
    if any(column in named for column in known):
        # Small numbers match numbered classes by chance. They count only if the model's own column has gone missing.
        return [c for c in known if c in (exact or named) or c.is_wordy or request.saved.layout == "header"] or known
    return list(dict.fromkeys((exact or named) + known))


def _describe(columns: list[Column]) -> str:
    examples = (f"{c.name!r} (such as {c.cells[0][:40]!r})" if c.cells else repr(c.name) for c in columns[:12])
    return " or ".join(examples) + (f" or {len(columns) - 12:,} more" if len(columns) > 12 else "")
