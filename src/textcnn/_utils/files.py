"""Replacing a file all at once or not at all, and the folder of caches."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from textcnn.errors import TextCNNError


def _new_draft(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The file that `path` leads to, and an empty one beside it."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise TextCNNError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise TextCNNError(f"Cannot write {path}: the file is read-only.")
    try:
        if target.exists():
            target.open("rb+").close()  # On Windows this fails while a program such as Excel has the file open.
    except PermissionError as error:
        raise TextCNNError(f"Cannot write {path}: another program has it open. Close it there.") from error
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise TextCNNError(f"Cannot write {path}: {error.strerror}.") from error
    return target, draft


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail before long work, not after it."""
    _new_draft(path)[1].unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block ends without an error.

    If `path` can no longer be replaced by then, the finished file is kept under another name, which the error gives.
    """
    target, draft = _new_draft(path)
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            draft.replace(target)
        except OSError as error:
            kept = draft.rename(unused_name(target, "new"))
            raise TextCNNError(
                f"Cannot replace {path} ({error.strerror}). Is it open in another program? The result is in {kept}"
            ) from error
    finally:
        draft.unlink(missing_ok=True)


def unused_name(path: Path, tag: str) -> Path:
    """`path` if nothing is there, and otherwise a name like `out-tag.csv.gz` that is free."""
    while path.exists():
        stem, dot, suffixes = path.name[1:].partition(".")
        path = path.with_name(f"{path.name[0]}{stem}-{tag}{dot}{suffixes}")
    return path


def cache_folder() -> Path:
    """The folder named by TEXTCNN_CACHE, or the platform's cache folder for this user."""
    return Path(os.environ.get("TEXTCNN_CACHE") or user_cache_path("textcnn"))
