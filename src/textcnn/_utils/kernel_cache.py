"""Compiled kernels on disk. An entry that is damaged, misplaced or out of reach is a miss.

An entry is one file: a checksum of its key and content, a line with the processor features that it needs, and the
code. It is named after its key and those features, so processes that compile at the same time need no lock.
"""

import hashlib
import os
import tempfile
from collections.abc import Set
from contextlib import suppress
from functools import cache
from pathlib import Path

from textcnn._utils.files import cache_folder, replacing
from textcnn.errors import TextCNNError

_CHECKSUM_BYTES = 32


def read(key: str, features: Set[str]) -> bytes | None:
    """Of the code under `key` that a processor with these features can run, that which uses the most of them."""
    found: list[tuple[int, bytes]] = []
    for folder in folders():
        with suppress(OSError):
            for path in folder.glob(f"{key}.*"):
                content = path.read_bytes()
                checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                line, _, code = body.partition(b"\n")
                if checksum == _checksum(key, body) and (needed := set(line.decode().split())) <= features:
                    found.append((len(needed), code))
    return max(found)[1] if found else None


def write(key: str, features: Set[str], code: bytes) -> None:
    line = " ".join(sorted(features)).encode()
    body = line + b"\n" + code
    for folder in folders():
        with suppress(OSError, TextCNNError):
            with replacing(folder / f"{key}.{hashlib.sha256(line).hexdigest()[:8]}") as draft:
                draft.write_bytes(_checksum(key, body) + body)
            return


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


@cache
def folders() -> list[Path]:
    """This user's folder, and root's, which an image may hold. Entries are code, so nobody else may write there."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    found = []
    for root in (cache_folder, lambda: Path(tempfile.gettempdir())):
        for owner in dict.fromkeys((user, 0)):
            with suppress(OSError):
                folder = root() / f"textcnn-kernels-{owner}"
                if owner == user:
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                status = folder.lstat()
                if os.name == "nt" or (status.st_uid == owner and not status.st_mode & 0o022):
                    found.append(folder)
        if any(os.access(folder, os.W_OK) for folder in found):
            break
    return found
