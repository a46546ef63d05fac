"""The options for reading files, and the way from the readers to a model."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from textcnn.cli.terminal import say

if TYPE_CHECKING:
    from textcnn.data import Labelled, ReadOptions, Rows
    from textcnn.model import Model
    from textcnn.targets import Labels, Targets

Result = TypeVar("Result")


@dataclass(frozen=True)
class Reading:
    text: Annotated[
        list[str] | None, Option(metavar="COL", help="Text column, by name or position. Repeat to join.")
    ] = None
    label: Annotated[str | None, Option(metavar="COL", help="Label column, by name or position.")] = None
    sheet: Annotated[str | None, Option(help="Excel sheet, by name or position.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp949. [default: detected]")] = None
    multi_label: Annotated[bool, Option("--multi-label", help="A label cell may list several labels.")] = False

    @property
    def options(self) -> "ReadOptions":
        from textcnn.data import ReadOptions

        return ReadOptions(tuple(self.text or ()), self.label, self.sheet, self.encoding, self.multi_label)


def labelled_for(
    sources: list[str], reading: Reading, labels: "Labels", columns: dict[str, Any], reserved: tuple[str, ...] = (),
    **keep: bool,
) -> tuple["Labelled", "Targets"]:  # fmt: skip
    """Labelled rows to set against known classes. Any other classes follow those. `keep` is for `read_labelled`."""
    from dataclasses import replace

    from textcnn.data import read_labelled
    from textcnn.targets import as_targets

    options = replace(reading.options, multi_label=reading.multi_label or labels.multi_label, reserved=reserved)
    data = read_labelled(sources, options, columns or None, labels.as_text.names, **keep)
    return data, as_targets(data.labels, labels.as_text)


def rows_for(sources: list[str] | None, reading: Reading, model: "Model") -> Iterator["Rows"]:
    from textcnn.data import read_rows

    if not sources and sys.stdin.isatty():
        say("Type one text a line; end with Ctrl-D.")
    return read_rows(sources or ["-"], reading.options, model.record.columns or None, model.labels.as_text.names)


def for_all_rows(
    sources: list[str] | None, reading: Reading, model: "Model", threads: int | None,
    function: Callable[["Rows", int | None], Result], sink: Callable[[Result], None], most: int | None = None,
) -> None:  # fmt: skip
    """`sink(function(rows, threads))` for each batch of the sources, which has at `most` so many rows."""
    from textcnn._utils.threads import pipe
    from textcnn.data import Rows

    batches = (
        Rows(rows.table.slice(start, most), rows.texts.slice(start, most), rows.steady)
        for rows in rows_for(sources, reading, model)
        for start in (range(0, len(rows.texts) or 1, most) if most else [0])
    )
    if all(source != "-" and (Path(source).is_file() or Path(source).is_dir()) for source in sources or ["-"]):
        return pipe(batches, function, sink, threads)
    for rows in batches:  # A pipe's writer may be waiting for these answers before it sends more.
        sink(function(rows, threads))
