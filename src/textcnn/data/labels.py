"""From label cells to classes: lists, spellings, and the checks that training needs."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from textcnn.data.arrays import as_text, cell_text, values
from textcnn.data.names import NUMBER, label_key, listing, tidy, whole
from textcnn.data.options import Request
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

Cell = str | tuple[str, ...]

_LIST_SEPARATOR = re.compile(r"[,;|]")
_BRACKETED = re.compile(r"\[(.*)\]", re.DOTALL)  # A list that pandas or this program wrote into a cell.


def label_cells(column: pa.Array) -> list[Cell]:
    """Each row's label, or tuple of labels. Equal cells share one object."""
    if isinstance(column.type, pa.JsonType) or pa.types.is_nested(column.type):
        shared: dict[Cell, Cell] = {}
        cells = (tuple(map(cell_text, cell)) if isinstance(cell, list) else cell_text(cell) for cell in values(column))
        return [shared.setdefault(cell, cell) for cell in cells]
    encoded = as_text(column).dictionary_encode()
    return list(map(encoded.dictionary.to_pylist().__getitem__, encoded.indices.to_pylist()))


def file_labels(sources: Sequence[str], request: Request) -> list[str]:
    """The class of each file: the part of its path that names a known label, or else that sets it apart."""
    paths = [re.split(r"([\W_])", str(Path(source).absolute()).removesuffix(".gz")) for source in sources]
    start = _shared_length(paths)
    end = _shared_length([path[start:][::-1] for path in paths])
    labels = []
    for source, path in zip(sources, paths, strict=True):
        label, file = "".join(path[start : len(path) - end]), Path(source)
        if os.sep in label:
            label = file.parent.name if len({Path(other).name for other in sources}) < len(sources) else file.stem
        parts = [label, file.stem, file.suffix[1:], *re.findall(r"[^\W\d_]+", file.name), file.parent.name]
        labels.append(next((part for part in parts if label_key(part) in request.labels), label))
    return labels


def _shared_length(paths: list[list[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _split(cell: str) -> tuple[str, ...]:
    if match := _BRACKETED.fullmatch(cell.strip()):
        quoted = re.findall(r"""(['"])(.*?)\1""", match[1])
        return tuple(label for _, label in quoted) or tuple(re.split(r"[,\s]+", match[1]))
    return tuple(_LIST_SEPARATOR.split(cell))


def _holds_lists(cells: list[str]) -> bool:
    """Whether cells such as `a,b` are lists: there are several, and their parts are labels of other rows too."""
    if cells and all(re.fullmatch(r"""\[(['"].*['"]|[\d, ]*)\]|""", cell.strip()) for cell in cells):
        return True
    alone = set(map(label_key, cells))
    lists = [parts for parts in map(_split, cells) if len(parts) > 1]
    decimals = all(len(parts) == 2 and parts[0].isdecimal() and parts[1] in ("0", "5") for parts in lists)
    made_of_labels = sum(all(label_key(part) in alone for part in parts) for parts in lists)
    return not decimals and made_of_labels >= max(2, len(lists) / 2)


def classes(cells: list[Cell], request: Request) -> tuple[dict[Cell, list[str]], bool]:
    """The labels that each distinct cell stands for, and whether the data is multi-label."""
    counts = Counter(cells)
    multi_label = request.options.multi_label or request.memory.multi_label
    plain = [cell for cell in counts if isinstance(cell, str)]
    split = multi_label or (request.known_labels is None and _holds_lists(plain))
    known = set(request.known_labels or ())
    parts = {
        cell: cell if isinstance(cell, tuple) else _split(cell) if split and tidy(cell) not in known else (cell,)
        for cell in counts
    }
    spellings: Counter[str] = Counter()
    for cell, count in counts.items():
        for part in parts[cell]:
            spellings[part] += count
    spelling = _merge(spellings, request)
    labels = {cell: list(dict.fromkeys(filter(None, map(spelling.get, parts[cell])))) for cell in counts}
    several = any(len(names) > 1 for names in labels.values())
    if several and not multi_label:
        log.info("Some rows have several labels, so the data is read as multi-label.")
    return labels, multi_label or several


def _merge(spellings: Counter[str], request: Request) -> dict[str, str]:
    """Map every spelling to the model's own, or else to the commonest of its kind."""
    groups = defaultdict(list)
    for spelling, _ in spellings.most_common():
        groups[label_key(spelling)].append(spelling)
    groups.pop("", None)
    numeric = 2 * sum(bool(NUMBER.fullmatch(key)) for key in groups) > len(groups)
    exact = {label: label for label in request.known_labels or ()}  # A model from Python may have both "a" and "A".
    mapping, merges = {}, []
    for key, group in groups.items():
        tidied: Counter[str] = Counter()
        for spelling in group:
            tidied[whole(tidy(spelling)) if numeric else tidy(spelling)] += spellings[spelling]
        label = request.labels.get(key, tidied.most_common(1)[0][0])
        mapping.update({spelling: exact.get(spelling, label) for spelling in group})
        others = [spelling for spelling in group if mapping[spelling] != spelling]
        if others and (len(group) > 1 or label != whole(tidy(group[0]))):
            merges.append(f"{listing(others, 4)} as {label!r}")
    if merges:
        more = f"; and {len(merges) - 10:,} more" if len(merges) > 10 else ""
        log.warning("Merged spellings of a label: read %s%s.", "; ".join(merges[:10]), more)
    return mapping


def check_trainable(names: set[str], rows: int, where: str) -> None:
    if len(names) == 1:
        raise TextCNNError(
            f"{where} holds only one class, {listing(list(names))}. Training needs at least two: "
            "add examples of another class, or choose another column with --label."
        )
    if len(names) > 0.8 * rows and (rows >= 20 or len(names) == rows >= 4):
        raise TextCNNError(
            f"{where} has {len(names):,} different values in {rows:,} rows, so it looks like an id rather than a "
            "label. Choose the label column with --label."
        )
