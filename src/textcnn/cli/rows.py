"""Between the file reader and a model."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from textcnn.cli.options import Reading
from textcnn.cli.terminal import say

if TYPE_CHECKING:
    from textcnn.data import Labelled, Rows
    from textcnn.labels import Labels, Targets
    from textcnn.model import Model

Result = TypeVar("Result")


def labelled_for(
    sources: list[str], reading: Reading, labels: "Labels", columns: dict[str, Any]
) -> tuple["Labelled", "Targets"]:
    """Labelled rows to set against known classes. Any other classes follow those."""
    from dataclasses import replace

    from textcnn.data import read_labelled
    from textcnn.labels import as_targets

    options = replace(reading.options, multi_label=reading.multi_label or labels.multi_label)
    data = read_labelled(sources, options, columns or None, labels.as_text.names)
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
    from textcnn.data import Rows
    from textcnn.threads import pipe

    batches = (
        Rows(rows.table.slice(start, most), rows.texts.slice(start, most), rows.steady)
        for rows in rows_for(sources, reading, model)
        for start in (range(0, len(rows.texts) or 1, most) if most else [0])
    )
    if all(source != "-" and (Path(source).is_file() or Path(source).is_dir()) for source in sources or ["-"]):
        return pipe(batches, function, sink, threads)
    for rows in batches:  # A pipe's writer may be waiting for these answers before it sends more.
        sink(function(rows, threads))
