"""The exceptions: one for mistakes that a user can mend, and one for a request to stop."""

from collections.abc import Iterator
from contextlib import contextmanager


class TextCNNError(ValueError):
    """Bad input or settings. The message says what arrived, what was expected and what to try."""


class Terminated(KeyboardInterrupt):
    """The command line raises this for SIGTERM and SIGHUP, so that they end the work as Ctrl-C does."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TextCNNError(
            f"This needs the package {error.name}, which comes with textcnn's '{extra}' extra. "
            f'In a clone of textcnn, run: pip install ".[{extra}]"'
        ) from error
