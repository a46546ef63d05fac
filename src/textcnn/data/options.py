"""What is known about a file before it is opened: the user's options and the layout that the model saved."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from textcnn.data.names import fold, label_key, name_key
from textcnn.errors import TextCNNError

_CLASS_LIST_HEADERS = ["label", "labels", "class", "classes", "class name", "category", "name"]


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. A column is a name in any case, a path such as `data.text`, or a position from 1."""

    text: tuple[str, ...] = ()
    label: str | tuple[str, ...] | None = None  # Several columns hold one class each.
    sheet: str | None = None
    encoding: str | None = None
    multi_label: bool | None = None  # None leaves it to the data.
    exact_labels: bool = False
    regression: bool = False
    reserved: tuple[str, ...] = ()  # Columns that have another use, such as --group, and are never guessed.
    class_names_allowed: bool = False  # The data may be a list of classes, with one row each.

    @property
    def labels(self) -> tuple[str, ...]:
        return _as_tuple(self.label)


def _as_tuple(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple([names] if isinstance(names, str) else names) if names else ()


@dataclass(frozen=True)
class SavedLayout:
    """The layout of a model's training file. The fields' names are keys in model files."""

    layout: str = ""  # `Sheet.layout`
    text: Sequence[str] = ()
    label: str | Sequence[str] = ""
    width: int = 0
    multi_label: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return _as_tuple(self.label)

    @classmethod
    def load(cls, stored: Any) -> SavedLayout:
        """Check and adopt what a model file holds."""
        if stored is None:
            return cls()
        if isinstance(stored, dict):
            saved = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
            if (
                isinstance(saved.text, list | tuple)
                and isinstance(saved.label, str | list | tuple)
                and all(isinstance(name, str) for name in (saved.layout, *saved.labels, *saved.text))
                and isinstance(saved.width, int)
                and isinstance(saved.multi_label, bool)
            ):
                return saved
        raise TextCNNError("The model's record of its text and label columns is damaged. Train the model again.")


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be read, in a file whose other rows can."""

    source: str
    place: str  # Such as "line 7".
    reason: str
    content: str  # Bytes that do not decode are lone surrogates, as with errors="surrogateescape".


@dataclass(frozen=True)
class Request:
    """Everything that helps to interpret a file."""

    options: ReadOptions
    saved: SavedLayout
    known_labels: Sequence[str] | None
    labelled: bool  # Labels are needed, so the input is read to its end before anything is answered.
    several: bool  # There is more than one source.
    records: bool = False  # JSON Lines are wanted as they stand, in the column RECORD, rather than as a table.
    large_blocks: bool = False  # For long jobs, where a slow first answer does not matter.
    on_bad_row: Callable[[BadRow], None] | None = None  # Without it, a bad row is an error.
    on_read: Callable[[int], None] = lambda _: None  # Told how many more bytes of a source have been read.

    def reject(self, row: BadRow) -> None:
        if self.on_bad_row is None:
            advice = "" if self.labelled else " To go on past such rows, give predict --skip-bad-rows."
            raise TextCNNError(f"{row.source}, {row.place}: {row.reason}{advice}")
        self.on_bad_row(row)

    @cached_property
    def given_names(self) -> set[str]:
        """Keys of the column names in the options."""
        return _keys([*self.options.text, *self.options.labels, *self.options.reserved])

    @cached_property
    def names(self) -> set[str]:
        """Keys of the column names that a header is expected to hold."""
        saved = [*self.saved.text, *self.saved.labels] if self.saved.layout == "header" else []
        return self.given_names | _keys(saved + (_CLASS_LIST_HEADERS if self.options.class_names_allowed else []))

    @cached_property
    def labels(self) -> dict[str, str]:
        """The model's labels, by key."""
        return {label_key(label): label for label in self.known_labels or ()}

    def known_share(self, cells: Sequence[str]) -> float:
        """The share of `cells` that hold a label of the model, or a list that starts with one."""
        if not (known := self.labels) or not cells:
            return 0.0
        found = (
            count
            for cell, count in Counter(cells).items()
            if label_key(cell) in known or label_key(cell.split(",")[0].strip("[]'\"")) in known
        )
        return sum(found) / len(cells)


def _keys(names: list[str]) -> set[str]:
    return {name_key(name) for name in names if fold(name) and not name.isdecimal()}
