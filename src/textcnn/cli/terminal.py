"""All that the verbs print. Users' text never acts on the terminal, as escape codes or as markup."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from textcnn._utils.terminal import CONTROLS, escape_controls, progress_bar, say

__all__ = ["print_json", "print_table", "progress_bar", "say", "show_notices"]


def print_json(value: Any) -> None:
    print(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, indent=2, ensure_ascii=False)))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_notices() -> None:
    logger = logging.getLogger("textcnn")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Notices()]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], left: int = 1) -> None:
    """To standard output, with the first `left` columns aligned left and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(escape_controls(name)), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
