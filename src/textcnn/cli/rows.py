"""Between the file reader and a model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from textcnn.cli.options import Reading
from textcnn.cli.terminal import say

if TYPE_CHECKING:
    from textcnn.data import Labelled, Rows
    from textcnn.labels import Labels, Targets
    from textcnn.model import Model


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
    import sys

    from textcnn.data import read_rows

    if not sources and sys.stdin.isatty():
        say("Type one text a line; end with Ctrl-D.")
    return read_rows(sources or ["-"], reading.options, model.record.columns or None, model.labels.as_text.names)
