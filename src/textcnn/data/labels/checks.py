"""Refuse classes that nobody could have meant, which show that the labels were misread."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from textcnn.data.names import listing
from textcnn.errors import TextCNNError

MAX_DECIMALS = 12  # Different numbers with a fraction. Ratings from 0 to 10 in halves have ten.

_JSON = re.compile(r"""^\s*[\[{(]+\s*["']|["']\s*[\]}]+\s*$|"\s*:\s*["\[{\d]|^\s*\[\s*-?[\d.]+(?:[\s,]|$)""")
_DECIMAL = re.compile(r"\s*[-+]?(?:\d*[.,]\d*[1-9]\d*(?:[eE][-+]?\d+)?|\d+[eE]-\d+)\s*")


def check_classes(
    counts: Mapping[Any, int], rows: int, where: str = "y", *, in_file: bool = False, exact: bool = False,
    one_row_each: bool = False,
) -> None:  # fmt: skip
    """Raise unless the classes, each with its number of rows, could be meant. No label is altered.

    `in_file` makes the advice name options of the command line. `exact` takes any spelling as meant, and
    `one_row_each` allows a list of class names.
    """
    names = [str(name) for name, count in counts.items() if count]

    def refuse(problem: str, file_advice: str, python_advice: str) -> TextCNNError:
        return TextCNNError(f"{where} {problem} {file_advice if in_file else python_advice}")

    if len(names) == 1 and in_file:
        raise TextCNNError(
            f"{where} holds only one class, {listing(names)}. Training needs at least two: "
            "add examples of another class, or choose another column with --label."
        )
    if not exact and (pieces := list(filter(_JSON.search, names))):
        raise refuse(
            f"has classes that are pieces of JSON, such as {listing(pieces, 2)}.",
            "Give --label the path to the label inside them, as in --label answer.name or 'tags.*.name'.",
            "Parse them, and pass each row's label or list of labels.",
        )
    if not exact and (marks := _stray_marks(names)):
        raise refuse(
            f"has classes that are only punctuation: {listing(marks, 4)}.",
            "Leave the cell blank where a row has no label, or add --exact-labels if they are classes.",
            "Leave out the rows that have no label, or give these classes names.",
        )
    if not exact and len(decimals := list(filter(_DECIMAL.fullmatch, names))) > MAX_DECIMALS:
        raise refuse(
            f"holds {len(decimals):,} different decimals, such as {listing(decimals[:3])}, and each would be a class.",
            "Add --regression to learn them as scores, or --exact-labels if they are codes of classes.",
            "Use TextCNNRegressor for scores, or pass probabilities as a float matrix with a column for each class.",
        )
    if len(names) > 1 and rows >= 8 and (constant := [str(name) for name, count in counts.items() if count == rows]):
        raise refuse(
            f"gives every row the label {listing(constant, 4)}, so there is nothing to learn about it.",
            "Remove it, or add --no-multi-label if each cell is one label.",
            "Remove it.",
        )
    labels = sum(counts.values())
    if not one_row_each and len(names) > 0.8 * labels and (labels >= 20 or (in_file and len(names) == labels >= 4)):
        numbers = all(re.fullmatch(r"[-+]?[\d.,]+", name) for name in names)
        raise refuse(
            f"has {len(names):,} different values in {rows:,} rows, so it looks like an id rather than a label.",
            "Choose the label column with --label" + (", or add --regression if these are scores." if numbers else "."),
            "Pass the rows' classes" + (", or use TextCNNRegressor for scores." if numbers else "."),
        )


def _stray_marks(names: list[str]) -> list[str]:
    """Classes of punctuation alone, but for emoticons, stars, and `-` beside `+`."""
    marks = [
        name for name in names if name.strip() and all(unicodedata.category(c)[0] in "PZ" or c == "|" for c in name)
    ]
    meant = r"[:;]-?[()/|]|\*+" + ("|-+" if "+" in names else "")
    return [name for name in marks if not re.fullmatch(meant, name)]
