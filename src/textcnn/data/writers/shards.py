"""A folder with one output for each input, which a later run can finish.

A hidden log has a line for each shard, written just before the shard takes its name. So a shard that exists is
complete, and the log says what it was made from.
"""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from textcnn._utils.files import replacing
from textcnn.data.options import BadRow, Request
from textcnn.data.readers.folders import BAD_ROWS, Source, find_sources
from textcnn.data.rows import Rows
from textcnn.data.writers.bad_rows import open_bad_rows
from textcnn.data.writers.output import Output, Style, check_not_input, open_draft
from textcnn.errors import TextCNNError

LOG = ".textcnn-shards"


def is_folder(path: str | None) -> bool:
    return path is not None and path != "-" and (path.endswith(("/", os.sep)) or Path(path).is_dir())


@dataclass
class Shard:
    """A line of the log."""

    name: str  # Its path inside the folder.
    source: str  # Absolute.
    size: int
    modified: int
    recipe: dict[str, Any]  # The model and the options.
    columns: list[str] = field(default_factory=list)  # The results' names.
    rows: int = 0
    kept: int = 0
    bad: int = 0


@dataclass(frozen=True)
class ShardWriter:
    write: Callable[[Rows, dict[str, pa.Array], int], None]  # The rows to keep, their results, and how many were read.
    set_aside: Callable[[BadRow], None]


class ShardFolder:
    """Finds what is left to do. Nothing is written or removed until every check has passed."""

    def __init__(
        self, path: str, inputs: Sequence[str], request: Request, recipe: dict[str, Any], verbatim: bool
    ) -> None:
        self.path, self._lock = Path(path), threading.Lock()
        self.finished: list[Shard] = []
        self.pending: list[tuple[Source, Shard]] = []
        logged = {shard.name: shard for shard in self._read_log()}
        logged = {name: shard for name, shard in logged.items() if (self.path / name).exists()}
        recipe = json.loads(json.dumps(recipe))
        for shard in logged.values():
            self._check_recipe(shard, recipe)
        for source, shard in self._shards(inputs, request, recipe):
            if self._is_finished(shard, logged.get(shard.name)):
                self.finished.append(logged[shard.name])
            else:
                self.pending.append((source, shard))
        self._style = Style(verbatim, True, next((shard.columns for shard in logged.values()), ()))
        self._remove_drafts()

    def _read_log(self) -> Iterator[Shard]:
        lines = (self.path / LOG).read_bytes().splitlines() if (self.path / LOG).exists() else []
        for line in lines:
            try:
                yield Shard(**json.loads(line))
            except ValueError, TypeError:  # The line was cut short, so its shard never took its name.
                continue

    def _check_recipe(self, shard: Shard, recipe: dict[str, Any]) -> None:
        if changed := [key for key in recipe | shard.recipe if recipe.get(key) != shard.recipe.get(key)]:
            was = ["another model" if key == "model" else _as_option(key, shard.recipe.get(key)) for key in changed]
            raise TextCNNError(
                f"The finished shards in {self.path} were made with {' and '.join(was)}. "
                "Use the same model and options to go on, or write to another folder."
            )

    def _shards(
        self, inputs: Sequence[str], request: Request, recipe: dict[str, Any]
    ) -> Iterator[tuple[Source, Shard]]:
        """Each input keeps its path below the folder that holds them all."""
        for given in inputs:
            if given == "-" or not (Path(given).is_dir() or Path(given).is_file()):
                raise TextCNNError(
                    f"-o FOLDER/ writes an output for each file, and {Source(given).name} is not a file or folder."
                )
            if self.path.resolve().is_relative_to(Path(given).resolve()):
                raise TextCNNError(f"Will not write into {self.path}: it is part of the input. Choose another folder.")
        places = [_absolute(given) for given in inputs]
        root = os.path.commonpath([place if place.is_dir() else place.parent for place in places])
        sources = {_absolute(source.path): source for source in find_sources(inputs, request, documents=False)}
        for file, source in sources.items():
            name, status = file.relative_to(root).as_posix(), file.stat()
            check_not_input(str(self.path / name), [source.path])
            yield source, Shard(name, str(file), status.st_size, status.st_mtime_ns, recipe)

    def _is_finished(self, shard: Shard, logged: Shard | None) -> bool:
        """An input that was edited is done again. One that was moved is known by its size."""
        if logged and logged.source == shard.source:
            return (logged.size, logged.modified) == (shard.size, shard.modified)
        if (self.path / shard.name).exists() and not (logged and logged.size == shard.size):
            origin = f"was made from {logged.source}" if logged else "is not a shard that textcnn wrote"
            raise TextCNNError(f"Will not write over {self.path / shard.name}: it {origin}. Choose another folder.")
        return logged is not None

    def _bad_rows_path(self, shard: Shard) -> Path:
        return self.path / BAD_ROWS / f"{shard.name}.txt"

    def _remove_drafts(self) -> None:
        """Only those of this run's shards, since another run may be writing others into the same folder."""
        stems = defaultdict(set)
        for _, shard in self.pending:
            for target in (self.path / shard.name, self._bad_rows_path(shard)):
                stems[target.parent].add(target.name[:40])
        for folder, names in stems.items():
            for draft in folder.glob(".*.part"):
                if re.sub(r"^\.|\.[0-9a-f]+\.part$", "", draft.name) in names:
                    draft.unlink(missing_ok=True)

    @contextmanager
    def open(self, shard: Shard) -> Iterator[ShardWriter]:
        target, outputs = self.path / shard.name, list[Output]()
        target.parent.mkdir(parents=True, exist_ok=True)

        def write(rows: Rows, added: dict[str, pa.Array], read: int) -> None:
            if not rows.storage.extension:
                raise TextCNNError(
                    f"{shard.source} is in a format that textcnn cannot write. Give -o a file name, or convert it."
                )
            if not outputs:  # Only the rows show the format.
                outputs.append(files.enter_context(open_draft(draft, str(target), rows.storage, self._style)))
            outputs[0].write(rows.table, added, rows.steady)
            shard.rows += read
            shard.kept += len(rows.table)

        with replacing(target) as draft:
            with ExitStack() as files:
                bad_rows = files.enter_context(open_bad_rows(self._bad_rows_path(shard)))
                yield ShardWriter(write, bad_rows.add)
            shard.bad, shard.columns = bad_rows.count, self._style.names
            target.unlink(missing_ok=True)  # It is from an input that has changed since, and must not outlive its line.
            if not shard.bad:
                self._bad_rows_path(shard).unlink(missing_ok=True)
            self._log(shard)
        self.finished.append(shard)

    def _log(self, shard: Shard) -> None:
        with self._lock, (self.path / LOG).open("ab") as file:
            file.write(f"\n{json.dumps(asdict(shard))}".encode())
            file.flush()
            os.fsync(file.fileno())


def _absolute(path: str) -> Path:
    """Without following links, so that a linked file keeps its place."""
    return Path(os.path.normpath(Path(path).absolute()))


def _as_option(key: str, value: Any) -> str:
    option = f"--{key.replace('_', '-')}"
    if value is None or value is False or value == []:
        return f"no {option}"
    return (
        option
        if value is True
        else " ".join(f"{option} {each}" for each in (value if isinstance(value, list) else [value]))
    )
