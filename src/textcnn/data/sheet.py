"""What every reader gives: one source's rows, in batches, and how they were stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from textcnn.data.names import tidy, unused
from textcnn.errors import TextCNNError

MAX_CELLS = 30_000_000
MAX_COLUMNS = 16_384
SAMPLE_ROWS = 1000
RECORD = "\x02"  # The column that holds each line of JSON Lines as it stands. See `Request.records`.


@dataclass(frozen=True)
class Storage:
    """What it takes to write a file of the same kind as a source."""

    extension: str = ""  # Of the format, whatever the file is called. Empty if the format cannot be written.
    compression: str = ""  # ".gz" or ".zst"
    separator: str = ","
    header: Sequence[str] | None = None  # Its cells, where they may differ from the columns' names; () for no header.
    byte_order_mark: bool = True
    codec: str = "snappy"  # Parquet's own compression.


@dataclass
class Sheet:
    """The rows of one source.

    `layout` is "header" for named columns and "bare" for numbered ones. The rest have a column "text", and all but
    "plain" a column "label": "fasttext", "label-text" and "folder".
    """

    name: str
    layout: str
    batches: Iterator[pa.RecordBatch]
    storage: Storage = field(default_factory=Storage)
    steady: bool = False  # Whether all batches are sure to have the same columns and types.
    overflow: dict[str, list[str]] = field(default_factory=dict)  # Unnamed columns that a column's text runs on into.
    uncomputed: Sequence[str] = ()  # Columns of formulas whose results the workbook does not hold.
    class_names: dict[str, list[str]] = field(default_factory=dict)  # For columns of class numbers.
    needed: list[str] = field(default_factory=list)  # Once set, the only columns that must come beside RECORD.

    @property
    def is_table(self) -> bool:
        return self.layout in ("header", "bare")


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise TextCNNError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")


def column_names(header: Sequence[str], width: int, name: str) -> list[str]:
    """Distinct names for `width` columns; one without a name is called after its position."""
    check_width(width, name)
    cells = [*header[:width], *[""] * (width - len(header))]
    taken: set[str] = set()
    return [unused(tidy(cell) or f"column_{number}", taken) for number, cell in enumerate(cells, 1)]
