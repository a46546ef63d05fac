"""Scores and soft labels: targets that are numbers."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from textcnn.data.arrays import from_numpy
from textcnn.data.labels.cells import Cell, MatrixRow
from textcnn.data.labels.classes import spelled
from textcnn.data.names import tidy
from textcnn.data.options import Request
from textcnn.errors import TextCNNError

_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+(?:\{other}\d+)?") for mark, other in (",.", ".,")
}
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def scores(cells: Sequence[Cell | None], where: str) -> np.ndarray:
    """float64 (rows,), with NaN for a blank cell."""
    texts = {
        cell: tidy(cell if isinstance(cell, str) else ", ".join(cell) if isinstance(cell, tuple) else "")
        for cell in dict.fromkeys(cells)
    }
    thousands = _thousands_mark([text for text in texts.values() if "," in text], where)
    numbers = {}
    for cell, text in texts.items():
        number = text.replace(thousands, "") if thousands and _GROUPED[thousands].fullmatch(text) else text
        number = number.replace("−", "-") if thousands == "," else number.replace("−", "-").replace(",", ".")
        if text and not (_PLAIN.fullmatch(number) and math.isfinite(float(number))):
            raise TextCNNError(
                f"{where}, row {cells.index(cell) + 1:,}: {text[:40]!r} is not a number, which a score must be. "
                "Mend it, leave it blank, or choose another column with --label."
            )
        numbers[cell] = float(number) if text else math.nan
    return np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))


def _thousands_mark(with_commas: list[str], where: str) -> str:
    """Which of `,` and `.` groups thousands in this column, if either does."""
    if not with_commas:
        return ""
    if not all(map(_GROUPED[","].fullmatch, with_commas)):
        return "." if any("." in text for text in with_commas) else ""
    if all(text.count(",") == 1 and "." not in text for text in with_commas):
        raise TextCNNError(
            f"{where} holds numbers such as {with_commas[0]!r}, where the comma could mark decimals or thousands. "
            "Save them with a decimal point and without a mark for thousands."
        )
    return ","


def is_soft(cell: Cell | None) -> bool:
    return isinstance(cell, MatrixRow) and not set(cell.values) <= {0, 1}


def matrix_classes(cells: Sequence[Cell | None], request: Request) -> dict[str, str]:
    """The class that each column of a label matrix stands for, in the file's order."""
    headers = dict.fromkeys(cell.names for cell in cells if isinstance(cell, MatrixRow))
    names = list(dict.fromkeys(name for header in headers for name in header))
    spelling = spelled(Counter(names), request)
    return {name: spelling[name] for name in names if spelling.get(name)}


def soft_labels(cells: Sequence[Cell | None], where: str, request: Request) -> tuple[pa.Table, np.ndarray]:
    """A column of probabilities for each class, and which rows have any."""
    spelling = matrix_classes(cells, request)
    index = {name: number for number, name in enumerate(dict.fromkeys(spelling.values()))}
    matrix, keep = np.zeros((len(index), len(cells))), np.zeros(len(cells), bool)
    for row, cell in enumerate(cells):
        if isinstance(cell, MatrixRow):
            keep[row] = True
            for name, weight in zip(cell.names, cell.values, strict=True):
                if name in spelling:
                    matrix[index[spelling[name]], row] += weight
        elif cell and (not isinstance(cell, str) or cell.strip()):
            raise TextCNNError(f"{where}, row {row + 1:,}: {cell!r:.40} is a label, but other rows hold probabilities.")
    return pa.table({name: from_numpy(matrix[number, keep]) for name, number in index.items()}), keep
