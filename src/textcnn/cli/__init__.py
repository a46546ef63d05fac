"""The command line. Each verb's module imports the library only when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys

from textcnn.cli.app import app
from textcnn.cli.terminal import say, show_notices
from textcnn.errors import TextCNNError


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # No verb uses a second BLAS thread, so none is started.
    # Numba's import makes many lasting objects. Sweeping them, on the way and at exit, took a quarter of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    show_notices()
    try:
        app()
    except TextCNNError as error:
        say(f"Error: {error}")
    except MemoryError as error:
        say(f"Error: out of memory. {error}")
    except OSError as error:
        say(f"Error: {error}")
    sys.exit(1)
