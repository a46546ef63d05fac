"""The command line. Each verb's module imports the library only when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys

import typer

from textcnn.cli import cv, embed, evaluate, explain, export, inspect, paper, predict, serve, train
from textcnn.cli.options import with_groups
from textcnn.cli.terminal import say, show_notices
from textcnn.errors import TextCNNError

app = typer.Typer(
    help="Train a text classifier in seconds, and use it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (train, evaluate, predict, explain, embed, cv, inspect, export, serve, paper):
    app.command()(with_groups(getattr(module, module.__name__.rpartition(".")[2])))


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
