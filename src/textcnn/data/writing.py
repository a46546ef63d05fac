"""Send the user's columns and ours to standard output or, all at once, to a file."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa

from textcnn.atomic import replacing
from textcnn.controls import harmless
from textcnn.data.arrays import conformed, contiguous, merged_schema
from textcnn.data.formats import FORMATS, Results, check_fits_excel, delimited
from textcnn.data.names import fold, listing, unused
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)


class Output(Protocol):
    def write(self, table: pa.Table, added: dict[str, pa.Array]) -> None:
        """Write the rows of `table` with the `added` columns after its own. A name that is taken gets a suffix."""


def check_not_input(path: str, sources: Sequence[str]) -> None:
    """Refuse to write over a source, under any of its names, or over a file in a source folder."""
    target = Path(path)
    if not target.exists():
        return
    for source in sources:
        if source == "-":
            try:
                same = os.path.samestat(target.stat(), os.fstat(sys.stdin.fileno()))
            except (OSError, ValueError, AttributeError):  # Standard input is closed, or not a file.
                same = False
        else:
            same = Path(source).exists() and any(map(Path(source).samefile, [target, *target.resolve().parents]))
        if same:
            raise TextCNNError(f"Will not write over {path}: it is part of the input. Choose another output name.")


@contextmanager
def open_output(path: str | None, sources: Sequence[str], verbatim: bool = False) -> Iterator[Output]:
    """Open `path` in the format that its extension names, or standard output as CSV if it is None or "-".

    The file appears when the block ends without an error. With `verbatim`, CSV and TSV cells are not escaped.
    """
    if path is None or path == "-":
        yield _StandardOutput(verbatim)
        return
    name = Path(path).name.lower()
    extension = next((known for known in FORMATS if name.endswith(known)), None)
    if extension is None:
        raise TextCNNError(f"Cannot tell the format of {path} from its name. End it in one of {', '.join(FORMATS)}.")
    check_not_input(path, sources)
    with replacing(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as file:
        spool = _Spool(file, path, extension)
        try:
            yield spool
            with _writing(path), draft.open("wb") as target:
                FORMATS[extension](target, spool.results(verbatim))
        finally:
            with suppress(OSError):  # On a full disk, closing fails again and would hide the first error.
                file.close()


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise TextCNNError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from error


def _batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([contiguous(column) for column in table.columns], table.column_names)


def _all_names(own: list[str], added: list[str]) -> list[str]:
    taken = set(map(fold, own))
    free = [unused(name, taken) for name in added]
    if renamed := [new for new, name in zip(free, added, strict=True) if new != name]:
        log.warning("The data already has columns with the usual names, so the results are in %s.", listing(renamed))
    return own + free


class _StandardOutput:
    def __init__(self, verbatim: bool) -> None:
        self.verbatim = verbatim
        self.own: list[str] = []
        self.names: list[str] = []

    def write(self, table: pa.Table, added: dict[str, pa.Array]) -> None:
        if first := not self.names:
            self.own, self.names = table.column_names, _all_names(table.column_names, list(added))
        if new := [name for name in table.column_names if name not in self.own]:
            raise TextCNNError(f"Later rows bring the columns {listing(new)}. Write to a file with -o to keep them.")
        columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in self.own]
        batch = _batch(pa.table([*columns, *added.values()], self.names))
        sys.stdout.flush()
        lines = delimited(batch, ",", first, self.verbatim)
        sys.stdout.buffer.write(harmless(lines.decode()).encode() if sys.stdout.isatty() else lines)
        sys.stdout.buffer.flush()


class _Spool:
    """Holds batches on disk until the last has come, since any may bring a new column or type."""

    def __init__(self, file: IO[bytes], path: str, extension: str) -> None:
        self.file, self.path, self.extension = file, path, extension
        self.schemas: tuple[list[pa.Schema], list[pa.Schema]] = ([], [])  # The user's columns, and ours.
        self.batches = self.rows = 0

    def write(self, table: pa.Table, added: dict[str, pa.Array]) -> None:
        self.batches += 1
        self.rows += len(table)
        if self.extension == ".xlsx":
            check_fits_excel(self.rows)
        for part, schemas in zip((_batch(table), _batch(pa.table(added))), self.schemas, strict=True):
            if part.schema not in schemas:
                schemas.append(part.schema)
            with _writing(self.path), pa.ipc.new_stream(self.file, part.schema) as stream:
                stream.write_batch(part)

    def results(self, verbatim: bool) -> Results:
        return Results(self._replay(), self.rows, verbatim)

    def _replay(self) -> Iterator[pa.RecordBatch]:
        schemas = [merged_schema(schemas) for schemas in self.schemas]
        names = _all_names(*(schema.names for schema in schemas))
        self.file.seek(0)
        for _ in range(self.batches):
            own, added = (conformed(_batch(pa.ipc.open_stream(self.file).read_all()), schema) for schema in schemas)
            yield pa.RecordBatch.from_arrays(own.columns + added.columns, names)
        if not self.batches:
            yield pa.RecordBatch.from_arrays([], [])
