"""Whether lines of text are a table, and with which separator and quote."""

import re
from collections import Counter
from dataclasses import replace

from textcnn.data.detection.header import (
    filled_columns,
    find_header,
    is_expected,
    is_familiar,
    singleton_share,
    used_width,
)
from textcnn.data.names import NUMBER
from textcnn.data.options import Request
from textcnn.data.quoting import Dialect, whole_rows

ONE_COLUMN = "\x1f"  # A separator that texts do not hold.
_NUMBERED = re.compile(r"(?i:column.?)?\d+")
_THOUSANDS = re.compile(r",(?<=\d,)\d{3}(?!\d)")
_HEAD_CHARACTERS = 200_000


def find_dialect(head: str, tabular: bool, request: Request) -> Dialect | None:
    """How to split the lines of `head`, or None if each line is one text. `tabular` says the name ends like .csv."""
    if len(head) > _HEAD_CHARACTERS:
        head = head[:_HEAD_CHARACTERS] + "\n"
    dialects = [
        Dialect(
            separator,
            _is_spaced(head, separator),
            _quote(head, separator),
        )
        for separator in "\t,;|"
        if separator in head
    ]
    scores = [_evidence(head, replace(dialect), tabular, request) for dialect in dialects]
    headed, is_table, _ = best = max(scores, default=(False, False, 0.0))
    first = head.lstrip().partition("\n")[0].strip().strip('"')
    one_name = (
        is_expected(first, request)
        or (tabular and is_familiar(first, request))
        or (request.several and first == "text")
    )
    if headed or (is_table and not one_name):
        return dialects[scores.index(best)]
    return Dialect(ONE_COLUMN) if tabular or one_name else None


def _is_spaced(head: str, separator: str) -> bool:
    """Whether a space follows each separator. If the first line shows this, a quote may take the place of the space."""
    first = head.partition("\n")[0]
    quoted = head.count(separator + '"') if separator + " " in first and '"' not in first else 0
    return separator != "\t" and head.count(separator + " ") + quoted == head.count(separator)


def _quote(head: str, separator: str) -> str:
    """`'` if cells that open with it close with it and some need it, or most rows have one. Otherwise `"`."""
    edge = re.escape(separator)

    def openings(quote: str, text: str) -> int:
        return sum(f"\n{text}".count(before + quote) for before in ("\n", separator, f"{separator} "))

    if (opened := openings("'", head)) <= openings('"', head) / 2:
        return '"'
    quoted = re.compile(rf"'(?:(?<![^{edge}\n]')|(?<={edge} '))((?:[^'\\]|''|\\.)*+)'(?={edge}|\r?\n)")
    cells, outside = quoted.findall(head), quoted.sub("", head)
    needed = any(separator in cell or "''" in cell for cell in cells) or 2 * len(cells) > head.count("\n")
    return "'" if needed and openings("'", outside) <= opened / 20 and not openings('"', outside) else '"'


def _evidence(head: str, dialect: Dialect, tabular: bool, request: Request) -> tuple[bool, bool, float]:
    """Whether the dialect reveals a header, whether it reveals a table, and the share of rows of the usual length."""
    separator = dialect.separator
    _, block = next(whole_rows([head], dialect, "", quiet=True), (0, ""))
    rows = [row for _, row in dialect.rows(block, 200) if used_width(row)]
    header = find_header(rows, request)
    body = rows[header or 0 :]
    width, count = Counter(map(len, reversed(body))).most_common(1)[0] if body else (0, 0)
    share = count / len(body) if width > 1 else 0
    in_numbers = len(_THOUSANDS.findall(head)) if separator == "," and not tabular else 0
    prose = separator != "\t" and head.count(separator + " ") + in_numbers > 0.8 * head.count(separator)

    names = [] if header is None else rows[header]
    tight = not any(name.startswith(" ") for name in names) and not dialect.spaced
    headed = len(names) > 1 and any(is_familiar(name, request) for name in names)
    headed &= tabular or (tight and (header == 0 or share > 0.9)) or (count >= 3 and share > 0.9)

    columns = filled_columns(body)[:width]
    has_labels = any(
        request.known_share(column) > 0.8 or (request.labelled and len(column) > 2 and singleton_share(column) < 0.2)
        for column in columns
    )
    as_trained = (separator, "bare", width) == ("\t", request.saved.layout, request.saved.width)
    if prose:
        is_table = tabular and (has_labels or header is not None) and count >= 3
    elif tabular or has_labels or as_trained or any(map(_NUMBERED.fullmatch, request.options.text)):
        is_table = True
    elif separator in ",;":  # Sentences have these too, so only a column of numbers shows a table.
        is_table = share >= 0.95 and count >= 10 and any(all(map(NUMBER.fullmatch, column[1:])) for column in columns)
    else:
        is_table = share >= 0.95 and count >= (3 if separator == "\t" else 10)
    return headed, is_table and share >= 0.7, share
