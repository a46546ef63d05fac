"""Texts from several columns of a pandas, Polars, Arrow or NumPy table, joined as those of a file are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import as_text, joined_lines
from textcnn.data.names import fold, listing
from textcnn.errors import TextCNNError

MAX_COLUMNS = 100


def is_frame(table: Any) -> bool:
    """Whether it has several columns."""
    shape: Any = getattr(table, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def names_of(frame: Any) -> list[str]:
    """Columns without names go by their positions, counted from 1."""
    names = getattr(frame, "column_names", getattr(frame, "columns", ()))
    named = len(names) and all(isinstance(name, str) for name in names)
    return list(names) if named else [str(position + 1) for position in range(frame.shape[1])]


def training_texts(frame: Any, labels: Any) -> pa.LargeStringArray:
    """All the columns, none of which may be the labels: a model that can read them looks perfect and is useless."""
    if getattr(getattr(frame, "dtype", None), "kind", "O") not in "OUT" or frame.shape[1] > MAX_COLUMNS:
        raise TextCNNError(f"Expected texts, got a table of shape {frame.shape}. Pass the texts, not their features.")
    columns = _columns(frame, range(frame.shape[1]))
    if len(frame) and not any(pc.match_substring_regex(column, r"\pL\pL|\p{Lo}").true_count for column in columns):
        raise TextCNNError(f"None of the columns {listing(names_of(frame))} holds text. Pass the texts themselves.")
    if np.ndim(labels if hasattr(labels, "shape") else labels[:1]) == 1 and len(frame):
        answers = _as_strings(np.asarray(labels, object))
        if leaks := [name for name, column in zip(names_of(frame), columns, strict=True) if column.equals(answers)]:
            raise TextCNNError(f"The column {leaks[0]!r} of the texts holds the labels. Pass only the text columns.")
    return joined_lines(columns)


def texts_as_in_training(frame: Any, trained_on: Sequence[str]) -> pa.LargeStringArray:
    """The columns that a model was trained on, by name; or by position, if either table had no names."""
    names = names_of(frame)
    places = {fold(name): place for place, name in enumerate(names)}
    if len(names) == len(trained_on) and any(all(map(str.isdecimal, each)) for each in (names, trained_on)):
        return joined_lines(_columns(frame, range(len(names))))
    if trained_on and all(fold(name) in places for name in trained_on):
        return joined_lines(_columns(frame, [places[fold(name)] for name in trained_on]))
    expected = f"the columns {listing(list(trained_on))}" if trained_on else "one column of texts"
    raise TextCNNError(f"The model was trained on {expected}, but this table has {listing(names)}. Pick the texts.")


def _columns(frame: Any, places: Sequence[int]) -> list[pa.Array]:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return [_as_strings(frame.column(place)) for place in places]
    return [_as_strings(getattr(frame, "iloc", frame)[:, place]) for place in places]


def _as_strings(column: Any) -> pa.Array:
    try:
        array = pa.chunked_array(
            [column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column, from_pandas=True)]
        )
    except pa.ArrowException, UnicodeError:  # Strings beside numbers.
        array = pa.chunked_array([[None if cell is None or cell != cell else str(cell) for cell in column]])
    return as_text(array.combine_chunks())
