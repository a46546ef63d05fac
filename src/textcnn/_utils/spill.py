"""Data too large to hold, in a temporary file that is mapped into memory.

The file has no name, so it goes when the process does. Its pages count as the process's memory only from when they are
read until the next `release`.
"""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from textcnn.errors import TextCNNError

IN_MEMORY = 1 << 27  # bytes

_maps: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()


class Spill:
    """Bytes that are added piece by piece, and then read. Up to IN_MEMORY of them need no file."""

    def __init__(self) -> None:
        self._held, self.size = bytearray(), 0
        self._file: IO[bytes] | None = None

    def append(self, data: Any) -> None:
        self._held.extend(data := memoryview(data))
        self.size += data.nbytes
        if is_large(self.size):
            try:
                if not self._file:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, _close, self._file)
                self._file.write(self._held)
                self._file.flush()
            except OSError as error:
                raise TextCNNError(
                    f"Data this large goes through temporary files, which cannot be written ({error.strerror}). "
                    "Set TMPDIR to a folder with room for three times the data."
                ) from error
            self._held = bytearray()

    def contents(self) -> bytearray | mmap.mmap:
        if not self._file:
            return self._held
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return _maps.setdefault(id(mapped), mapped)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries once more to write.
        file.close()


def is_large(size: int) -> bool:
    return size > IN_MEMORY


def in_chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Few enough rows to read between two releases. The system maps 64 KB or more around each."""
    return np.array_split(rows, len(rows) // 1024 + 1)


def release() -> None:
    """Hand the pages that have been read back to the system's file cache. Windows does that unasked."""
    for each in _maps.valuerefs() if hasattr(mmap, "MADV_DONTNEED") else ():
        if (mapped := each()) is not None:
            mapped.madvise(mmap.MADV_DONTNEED)


def releasing[Item](items: Iterable[Item], every: int = 1) -> Iterator[Item]:
    """The items, with a `release` after every so many, and after the last."""
    for number, item in enumerate(items, 1):
        yield item
        if number % every == 0:
            release()
    release()
