"""The file in which rows that could not be read are set aside."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from textcnn._utils.files import replacing
from textcnn.data.options import BadRow


class BadRows:
    """A line for each row: its file, its place there, the reason and the row's own bytes, with tabs between."""

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        self.count = 0
        self._open_file = open_file

    def add(self, row: BadRow) -> None:
        if not self.count:
            self._file = self._open_file()
        self.count += 1
        self._file.write(f"{row.source}\t{row.place}\t{row.reason}\t{row.content}\n".encode(errors="surrogateescape"))


@contextmanager
def open_bad_rows(path: Path) -> Iterator[BadRows]:
    """The file appears when the block ends without an error, and only if it has a row."""
    with ExitStack() as stack:

        def open_file() -> IO[bytes]:
            path.parent.mkdir(parents=True, exist_ok=True)
            return stack.enter_context(stack.enter_context(replacing(path)).open("wb"))

        yield BadRows(open_file)
