"""The options for reading files, and the way from the readers to a model."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from textcnn.cli.terminal import say

if TYPE_CHECKING:
    from textcnn.data import Labelled, ReadOptions, Rows
    from textcnn.model import Model
    from textcnn.targets import Labels, Targets


_CLASSES_SHOWN = 12


@dataclass(frozen=True)
class Reading:
    text: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Text column: a name, a position, or a path such as data.text. Repeat to join."),
    ] = None
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="Label column, likewise. Repeat if each class has a column.")
    ] = None
    sheet: Annotated[str | None, Option(help="Excel sheet, by name or position.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp949. [default: detected]")] = None
    multi_label: Annotated[
        bool | None,
        Option("--multi-label/--no-multi-label", help="Whether a label cell lists several labels. [default: detected]"),
    ] = None
    exact_labels: Annotated[
        bool, Option("--exact-labels", help="Take labels as they are written, so that IT and it are two.")
    ] = False

    @property
    def options(self) -> ReadOptions:
        from textcnn.data import ReadOptions

        text, label = tuple(self.text or ()), tuple(self.label or ())
        return ReadOptions(text, label, self.sheet, self.encoding, self.multi_label, self.exact_labels)


def labelled_for(
    sources: list[str], reading: Reading, labels: Labels, columns: dict[str, Any], reserved: tuple[str, ...] = (),
    **keep: bool,
) -> tuple[Labelled, Targets]:  # fmt: skip
    """Labelled rows to set against known classes. Any other classes follow those. `keep` is for `read_labelled`."""
    from textcnn.data import read_labelled
    from textcnn.targets import as_targets

    options = replace(reading.options, regression=labels.classes is None, reserved=reserved)
    if labels.multi_label:
        columns = columns | {"multi_label": True}
    data = read_labelled(sources, options, columns or None, known_labels(labels), **keep)
    return data, as_targets(data.labels, labels.as_text)


def known_labels(labels: Labels) -> tuple[str, ...] | None:
    """The classes as a file spells them; None for a model of scores."""
    return None if labels.classes is None else labels.as_text.names


def show_classes(data: Labelled) -> None:
    """Say how many rows were read, and how many each class has."""
    import numpy as np
    import pyarrow as pa

    labels, kept = data.labels, len(data.texts)
    read = f"Read {kept + data.skipped:,} rows" + (f", {kept:,} of them with a label" if data.skipped else "")
    if isinstance(labels, np.ndarray):
        return say(f"{read}. Scores from {labels.min():g} to {labels.max():g}, with a mean of {labels.mean():.3g}.")
    counts: Counter[Any] = Counter(dict.fromkeys(data.classes or (), 0))
    kind, negatives = "", 0
    if isinstance(labels, pa.Table):
        kind = ", with their summed probabilities"
        counts.update({name: round(sum(labels[name].to_pylist())) for name in labels.column_names})
    elif data.columns["multi_label"]:
        kind, negatives = ", multi-label", labels.count([])  # type: ignore[arg-type]
        counts.update(chain.from_iterable(labels))
    else:
        counts.update(labels)
    shown = [f"{name[:40]!r} {count:,}" for name, count in counts.most_common()]
    if len(shown) > _CLASSES_SHOWN:
        shown[5:-5] = ["..."]
    rest = f" Rows with none of them: {negatives:,}." if negatives else ""
    say(f"{read}. {len(counts):,} {'class' if len(counts) == 1 else 'classes'}{kind}: {', '.join(shown)}.{rest}")


def rows_for(sources: list[str] | None, reading: Reading, model: Model, **how: Any) -> Iterator[Rows]:
    """`how` is for `read_rows`."""
    from textcnn.data import read_rows

    if not sources and sys.stdin.isatty():
        say("Type one text a line; end with Ctrl-D.")
    return read_rows(sources or ["-"], reading.options, model.record.columns or None, known_labels(model.labels), **how)


def for_all_rows[Result](
    sources: list[str] | None, batches: Iterator[Rows], function: Callable[[Rows], Result],
    sink: Callable[[Result], None], threads: int | None,
) -> None:  # fmt: skip
    """`sink(function(rows))` for each batch of the sources, in order."""
    from textcnn._utils.threads import map_in_threads

    if all(source != "-" and (Path(source).is_file() or Path(source).is_dir()) for source in sources or ["-"]):
        map_in_threads(function, batches, threads, sink)
    else:
        for rows in batches:  # A pipe's writer may be waiting for these answers before it sends more.
            sink(function(rows))
