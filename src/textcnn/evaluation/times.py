"""A column of dates or times, as numbers that sort the same way."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from textcnn.data.arrays import as_text
from textcnn.errors import TextCNNError

_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?\d")  # In either order, before the year.
_KOREAN = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(\d{4})[.년年] ?(\d\d?)[.월月] ?(\d\d?)[.일日]?", r"\1-\2-\3"),
        (r"오전 ?([\d:]+)", r"\1 AM"),
        (r"오후 ?([\d:]+)", r"\1 PM"),
    )
]
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 1, 1)  # Two, to notice a cell that has no year.


def times_of(column: pa.Array, name: str, numbers: np.ndarray) -> np.ndarray:
    """From numbers, timestamps or dates as text. `numbers` are what the user calls the rows."""
    encoded = pc.utf8_trim_whitespace(as_text(column)).dictionary_encode()
    cells, index = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    with suppress(ValueError):
        if np.isfinite(values := np.array(cells, np.float64)).all():
            return values[index]
    pairs = [(int(found[1]), int(found[2])) for found in map(_DAY_AND_MONTH.match, cells) if found]
    orders = [day_first for day_first in (False, True) if all(pair[day_first] <= 12 for pair in pairs)]
    readings = [np.array([_seconds(cell, order) for cell in cells]) for order in (orders if pairs else [False])]
    if readings and np.isnan(readings[0]).any():
        cell = np.isnan(readings[0]).argmax()
        raise TextCNNError(
            f"Row {numbers[(index == cell).argmax()]} has {cells[cell][:60]!r} in the column {name!r}, which is not a "
            "date with a year. Give every row a date such as 2024-03-31, or every row a number."
        )
    if len({np.argsort(reading, kind="stable").tobytes() for reading in readings}) != 1:
        example = next(filter(_DAY_AND_MONTH.match, cells))
        raise TextCNNError(
            f"Cannot tell whether the day or the month comes first in the column {name!r}, as in {example[:60]!r}. "
            "Write the dates with the year first, as in 2024-03-31."
        )
    return readings[0][index]


def _seconds(cell: str, day_first: bool) -> float:
    """NaN if the cell is no date. A time without a zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        for pattern, replacement in _KOREAN:
            cell = pattern.sub(replacement, cell)
        day_first = day_first and bool(_DAY_AND_MONTH.match(cell))
        try:
            moment = parser.parse(cell, default=_DEFAULTS[0], dayfirst=day_first)
        except ValueError, OverflowError:
            return np.nan
        if moment.year == _DEFAULTS[0].year != parser.parse(cell, default=_DEFAULTS[1], dayfirst=day_first).year:
            return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
