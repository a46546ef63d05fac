"""Send the user's columns and ours to standard output or, all at once, to a file."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa

from textcnn._utils.files import replacing
from textcnn._utils.terminal import escape_controls
from textcnn.data.arrays import conformed, contiguous, merged_schema
from textcnn.data.formats import COUNTED, FORMATS, Plan, check_fits_excel, delimited
from textcnn.data.names import fold, listing, unused
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)


class Output(Protocol):
    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        """Write the rows of `table` with the `added` columns after its own. A name that is taken gets a suffix.

        `steady` promises that every call has the same columns and types.
        """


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
    with replacing(path) as draft, ExitStack() as files:
        handles = tempfile.TemporaryFile(dir=draft.parent), draft.open("wb")  # noqa: SIM115
        for handle in handles:
            files.callback(_close_quietly, handle)
        output = _File(*handles, path, extension, verbatim)
        files.callback(_close_quietly, output.writer)
        yield output
        with _writing(path):
            output.finish()


def _close_quietly(opened: Any) -> None:
    """On a full disk, closing fails again and would hide the first error."""
    with suppress(OSError, pa.ArrowException):
        opened.close()


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise TextCNNError(f"Cannot write {path}: {getattr(error, 'strerror', None) or error}.") from error


def _batch(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([contiguous(column) for column in table.columns], table.column_names)


def _all_names(own: list[str], added: list[str], announced: Sequence[str] = ()) -> list[str]:
    taken = set(map(fold, own))
    free = [unused(name, taken) for name in added]
    if renamed := [new for new, name in zip(free, added, strict=True) if new != name and new not in announced]:
        log.warning("The data already has columns with the usual names, so the results are in %s.", listing(renamed))
    return own + free


class _StandardOutput:
    def __init__(self, verbatim: bool) -> None:
        self.verbatim = verbatim
        self.own: list[str] = []
        self.names: list[str] = []

    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        if first := not self.names:
            self.own, self.names = table.column_names, _all_names(table.column_names, list(added))
        if new := [name for name in table.column_names if name not in self.own]:
            raise TextCNNError(f"Later rows bring the columns {listing(new)}. Write to a file with -o to keep them.")
        columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in self.own]
        batch = _batch(pa.table([*columns, *added.values()], self.names))
        sys.stdout.flush()
        lines = delimited(batch, ",", first, self.verbatim)
        sys.stdout.buffer.write(escape_controls(lines.decode()).encode() if sys.stdout.isatty() else lines)
        sys.stdout.buffer.flush()


class _File:
    """Writes batches as they come. If one may bring a new column or type, all are kept on disk, to start again."""

    def __init__(self, spool: IO[bytes], target: IO[bytes], path: str, extension: str, verbatim: bool) -> None:
        self.spool, self.target, self.path, self.extension, self.verbatim = spool, target, path, extension, verbatim
        self.schemas: tuple[list[pa.Schema], list[pa.Schema]] = ([], [])  # The user's columns, and ours.
        self.batches = self.rows = self.written = 0
        self.writer, self.schema = ExitStack(), pa.schema([])

    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        self.batches += 1
        self.rows += len(table)
        if self.extension == ".xlsx":
            check_fits_excel(self.rows)
        parts = _batch(table), _batch(pa.table(added))
        with _writing(self.path):
            for part, schemas in zip(parts, self.schemas, strict=True):
                if part.schema not in schemas:
                    schemas.append(part.schema)
                if self.extension in COUNTED or not steady:
                    with pa.ipc.new_stream(self.spool, part.schema) as stream:
                        stream.write_batch(part)
            if self.extension not in COUNTED and all(len(schemas) == 1 for schemas in self.schemas):
                if self.batches == 1:
                    self._start()
                self._append(parts)

    def finish(self) -> None:
        if not 0 < self.written == self.batches:
            self._start()
            self.spool.seek(0)
            with self.writer:
                for _ in range(self.batches):
                    self._append([_batch(pa.ipc.open_stream(self.spool).read_all()) for _ in self.schemas])
        self.writer.close()
        self.target.close()

    def _start(self) -> None:
        self.writer.close()
        self.target.seek(0)
        self.target.truncate()
        self.merged = own, added = [merged_schema(schemas) for schemas in self.schemas]
        names = _all_names(own.names, added.names, self.schema.names)
        self.schema = pa.schema(zip(names, own.types + added.types, strict=True))
        plan = Plan(self.schema, self.verbatim, self.rows)
        self.append = self.writer.enter_context(FORMATS[self.extension](self.target, plan))

    def _append(self, parts: Sequence[pa.RecordBatch]) -> None:
        own, added = map(conformed, parts, self.merged)
        self.append(pa.RecordBatch.from_arrays(own.columns + added.columns, schema=self.schema))
        self.written += 1
