"""The command line. Each verb's module imports the library only when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from textcnn.cli.app import app
from textcnn.cli.terminal import say, show_notices
from textcnn.errors import Terminated, TextCNNError


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # No verb uses a second BLAS thread, so none is started.
    # Numba's import makes many lasting objects. Sweeping them, on the way and at exit, took a quarter of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _write_any_character()
    show_notices()
    with _signals_as_interrupts():
        try:
            app()
        except (TextCNNError, OSError) as error:
            say(f"Error: {error}")
        except MemoryError as error:
            say(f"Error: out of memory. {error}")
        sys.exit(1)


def _write_any_character() -> None:
    """Pipes and files get UTF-8, where Windows would use a code page. A terminal gets escapes for what it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Let SIGTERM and SIGHUP end the block as Ctrl-C would, and then exit with 128 plus the signal's number."""
    received, received_at = 0, 0.0

    def interrupt(number: int, _: object) -> None:
        nonlocal received, received_at
        # A closing terminal and `timeout` both send their signal twice, and the second must not stop the clean-up.
        if not received or time.monotonic() - received_at > 1:
            received, received_at = number, time.monotonic()
            raise Terminated

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(signal.Signals[name]) == signal.SIG_DFL:  # nohup ignores SIGHUP.
            signal.signal(signal.Signals[name], interrupt)
    try:
        yield
    finally:
        if received:
            sys.exit(128 + received)
