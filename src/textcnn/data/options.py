"""What is known about a file before it is opened: the user's options and what the model remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from textcnn.data.names import fold, label_key, name_key
from textcnn.errors import TextCNNError


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. A column or sheet is a name in any case, or a position counted from 1."""

    text: tuple[str, ...] = ()
    label: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    multi_label: bool = False
    reserved: tuple[str, ...] = ()  # Columns that have another use, such as --group, and are never guessed.


@dataclass(frozen=True)
class Memory:
    """The layout of a model's training file."""

    layout: str = ""  # `Sheet.layout`
    text: Sequence[str] = ()
    label: str = ""
    width: int = 0
    multi_label: bool = False

    @classmethod
    def load(cls, stored: Any) -> "Memory":
        """Check and adopt what a model file holds."""
        if stored is None:
            return cls()
        if isinstance(stored, dict):
            memory = cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
            if (
                isinstance(memory.text, list | tuple)
                and all(isinstance(name, str) for name in (memory.layout, memory.label, *memory.text))
                and isinstance(memory.width, int)
                and isinstance(memory.multi_label, bool)
            ):
                return memory
        raise TextCNNError("The model's record of its text and label columns is damaged. Train the model again.")


@dataclass(frozen=True)
class Request:
    """Everything that helps to interpret a file."""

    options: ReadOptions
    memory: Memory
    known_labels: Sequence[str] | None
    labelled: bool  # Labels are needed, so the input is read to its end before anything is answered.
    several: bool  # There is more than one source.

    @cached_property
    def names(self) -> set[str]:
        """Keys of the column names that a header is expected to hold."""
        given = [*self.options.text, self.options.label or ""]
        remembered = [*self.memory.text, self.memory.label] if self.memory.layout == "header" else []
        return {name_key(name) for name in given + remembered if fold(name) and not name.isdecimal()}

    @cached_property
    def labels(self) -> dict[str, str]:
        """The model's labels, by key."""
        return {label_key(label): label for label in self.known_labels or ()}

    def known_share(self, cells: Sequence[str]) -> float:
        """The share of `cells` that hold a label of the model, or a list that starts with one."""
        known = self.labels
        return sum(label_key(c) in known or label_key(c.split(",")[0]) in known for c in cells) / max(len(cells), 1)
