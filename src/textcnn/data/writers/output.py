"""Send the user's columns and ours to standard output or, all at once, to a file."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa

from textcnn._utils.files import replacing
from textcnn._utils.terminal import escape_controls
from textcnn.data.arrays import conformed, contiguous, merged_schema
from textcnn.data.names import fold, listing, unused
from textcnn.data.sheet import RECORD, Storage
from textcnn.data.writers.delimited import body_lines, header_line
from textcnn.data.writers.excel import check_fits_excel
from textcnn.data.writers.formats import COUNTED, open_format, storage_for
from textcnn.data.writers.plan import Plan
from textcnn.data.writers.records import checked_records
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

_ALL = sys.maxsize


class Output(Protocol):
    takes_records: bool  # Whether to read the rows with `records=True`.

    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        """Write the rows of `table` with the `added` columns after its own. A name that is taken gets a suffix.

        `steady` promises that every call has the same columns and types.
        """


class Style:
    """How results are named and escaped, in one file or in all the shards of a run. Each notice is given once."""

    def __init__(self, verbatim: bool, shards: bool = False, names: Sequence[str] = ()) -> None:
        self.verbatim, self.shards, self.names = verbatim, shards, list(names)
        self._taken: set[str] = set()
        self._escaped, self._lock = False, threading.Lock()

    def result_names(self, own: Sequence[str], added: list[str]) -> list[str]:
        """Names for the results that none of the user's columns so far has."""
        with self._lock:
            self._taken.update(map(fold, own))
            clashes = [name for name in self.names if fold(name) in self._taken]
            if self.names and not clashes:
                return self.names
            ranked = any(f"{name}_2" in added for name in added)  # Then `prediction_2` would read as a runner-up.
            if clashes and (ranked or self.shards):
                raise TextCNNError(
                    f"Later rows bring a column {clashes[0]!r}, as the results do. Rename it, or put them first."
                )
            names, taken = added, set(self._taken)
            while ranked and not taken.isdisjoint(map(fold, names)):
                names = [f"new_{name}" for name in names]
            names = [unused(name, taken) for name in names]
            if renamed := [name for name in names if name not in added and name not in self.names]:
                log.warning(
                    "The data already has columns with the usual names, so the results are in %s.", listing(renamed)
                )
            self.names = names
            return names

    def plan(self, schema: pa.Schema, storage: Storage, own: int, rows: int = 0) -> Plan:
        verbatim = _ALL if self.verbatim else own if self.shards else 0
        return Plan(schema, storage, own, verbatim, rows, self._report_escape)

    def _report_escape(self) -> None:
        if not self._escaped:
            self._escaped = True
            log.warning(
                "Cells that start with =, +, - or @ were given an apostrophe, so that a spreadsheet does not run them "
                "as formulas. --verbatim writes them as they are."
            )


def check_not_input(path: str, sources: Sequence[str]) -> None:
    """Refuse to write over a source, under any of its names, or over a file in a source folder."""
    target = Path(path)
    if not target.exists():
        return
    for source in sources:
        if source == "-":
            try:
                same = os.path.samestat(target.stat(), os.fstat(sys.stdin.fileno()))
            except OSError, ValueError, AttributeError:  # Standard input is closed, or not a file.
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
        yield _StandardOutput(Style(verbatim))
        return
    storage = storage_for(path)
    check_not_input(path, sources)
    with replacing(path) as draft, open_draft(draft, path, storage, Style(verbatim)) as output:
        yield output


@contextmanager
def open_draft(draft: Path, path: str, storage: Storage, style: Style) -> Iterator[Output]:
    """Write the file that will become `path`."""
    with ExitStack() as files:
        handles = tempfile.TemporaryFile(dir=draft.parent), draft.open("wb")  # noqa: SIM115
        for handle in handles:
            files.callback(_close_quietly, handle)
        output = _File(*handles, path, storage, style)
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
    return pa.RecordBatch.from_arrays([contiguous(column) for column in table.columns], schema=table.schema)


class _StandardOutput:
    takes_records = False

    def __init__(self, style: Style) -> None:
        self.style = style
        self.own: list[str] = []

    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        if first := not self.own:
            self.own = table.column_names
        if new := [name for name in table.column_names if name not in self.own]:
            raise TextCNNError(f"Later rows bring the columns {listing(new)}. Write to a file with -o to keep them.")
        columns = [table[name] if name in table.column_names else pa.nulls(len(table)) for name in self.own]
        batch = _batch(pa.table([*columns, *added.values()], self.own + self.style.result_names(self.own, list(added))))
        plan = self.style.plan(batch.schema, Storage(), len(self.own))
        sys.stdout.flush()
        lines = (header_line(plan) if first else b"") + body_lines(batch, plan)
        sys.stdout.buffer.write(escape_controls(lines.decode()).encode() if sys.stdout.isatty() else lines)
        sys.stdout.buffer.flush()


class _File:
    """Writes batches as they come. If one may bring a new column or type, all are kept on disk, to start again."""

    def __init__(self, spool: IO[bytes], target: IO[bytes], path: str, storage: Storage, style: Style) -> None:
        self.spool, self.target, self.path, self.storage, self.style = spool, target, path, storage, style
        self.takes_records = storage.extension == ".jsonl"
        self.schemas: tuple[list[pa.Schema], list[pa.Schema]] = ([], [])  # The user's columns, and ours.
        self.namings: list[list[str]] = []  # Of ours.
        self.batches = self.rows = self.written = 0
        self.writer, self.schema = ExitStack(), pa.schema([])

    def write(self, table: pa.Table, added: dict[str, pa.Array], steady: bool = False) -> None:
        self.batches += 1
        self.rows += len(table)
        if self.storage.extension == ".xlsx":
            check_fits_excel(self.rows)
        own, keys = _batch(table), table.column_names
        if keys == [RECORD]:
            records, keys = checked_records(own[RECORD], list(added))
            own, steady = pa.RecordBatch.from_arrays([records], [RECORD]), self.style.shards
        if (names := self.style.result_names(keys, list(added))) not in self.namings:
            self.namings.append(names)
        parts, counted = (own, _batch(pa.table(added))), self.storage.extension in COUNTED
        with _writing(self.path):
            for part, schemas in zip(parts, self.schemas, strict=True):
                if part.schema not in schemas:
                    schemas.append(part.schema)
                if counted or not steady:
                    with pa.ipc.new_stream(self.spool, part.schema) as stream:
                        stream.write_batch(part)
            if not counted and all(len(seen) == 1 for seen in (*self.schemas, self.namings)):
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
        results = [
            pa.field(name, kind)
            for name, kind in zip(self.namings[-1] if self.namings else [], added.types, strict=True)
        ]
        self.schema = pa.schema([*own, *results], own.metadata)
        plan = self.style.plan(self.schema, self.storage, len(own), self.rows)
        self.append = self.writer.enter_context(open_format(self.target, plan))

    def _append(self, parts: Sequence[pa.RecordBatch]) -> None:
        own, added = map(conformed, parts, self.merged, strict=True)
        self.append(pa.RecordBatch.from_arrays(own.columns + added.columns, schema=self.schema))
        self.written += 1
