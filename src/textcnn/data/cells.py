"""One cell's value as text, and back."""

import json
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any


class CellError(str):
    """A spreadsheet's error, such as `#N/A`, as opposed to a text that is spelled like one."""


def json_text(value: Any) -> str:
    """Valid JSON, in which NaN and the infinities are null."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def cell_text(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours}{str(rest)[1:]}"
    return json_text(cell) if isinstance(cell, list | dict | bool) else str(cell)


def _duration(text: str) -> timedelta:
    hours, minutes, seconds = map(float, text.lstrip("-").split(":"))
    return timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if text.startswith("-") else 1)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=cell_text).encode
_KINDS: dict[type, tuple[str, Callable[[str], Any]]] = {
    type(None): ("", lambda _: None),
    CellError: ("error", CellError),
    date: ("date", date.fromisoformat),
    datetime: ("datetime", datetime.fromisoformat),
    time: ("time", time.fromisoformat),
    timedelta: ("duration", _duration),
    float: ("float", float),
    **dict.fromkeys([int, bool, list, dict], ("json", json.loads)),
}
_PARSERS = dict(_KINDS.values())


def kind_of(cell: Any) -> str:
    return _KINDS[type(cell)][0] if type(cell) in _KINDS else "text"


def parse_cell(kind: str | None, text: str) -> Any:
    """The value that has this `kind_of` and `cell_text`."""
    return _PARSERS.get(kind or "", str)(text)
