"""From label cells to classes: which cells are lists, and which spellings are one label."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from textcnn.data.labels.cells import Cell, MatrixRow
from textcnn.data.names import NUMBER, label_key, listing, tidy, whole
from textcnn.data.options import Request
from textcnn.errors import TextCNNError

log = logging.getLogger(__name__)

_SEPARATOR = re.compile(r"[,;|\n、，；]")
_HASH = re.compile(r"(?<=\S)#(?=\w)")  # As doccano joins labels. It leaves C# and #tag whole.
_RARE_SEPARATORS = [
    re.compile(pattern) for pattern in ("/", r"\+(?=\s*\w)", "&", r"\s+")
]  # More often part of a label.
_BRACKETED = re.compile(r"[\[{](.*)[\]}]", re.DOTALL)


def classes(counts: Counter[Cell], where: str, request: Request) -> tuple[dict[Cell, list[str] | None], bool]:
    """The labels that each distinct cell stands for, or None if it has none yet; and whether this is multi-label."""
    options, known = request.options, set(request.known_labels or ())
    asked = options.multi_label or (options.multi_label is None and request.saved.multi_label)
    separator = _separator([cell for cell in counts if isinstance(cell, str)], asked, where, request)

    def parts_of(cell: Cell) -> tuple[str, ...]:
        if isinstance(cell, MatrixRow):
            return tuple(name for name, weight in zip(cell.names, cell.values, strict=True) if weight)
        if isinstance(cell, tuple):
            return cell
        return _split(cell, separator) if separator and tidy(cell) not in known else (cell,)

    parts = {cell: parts_of(cell) for cell in counts}
    spellings: Counter[str] = Counter()
    for cell, count in counts.items():
        for part in parts[cell]:
            spellings[part] += count
    spelling = spelled(spellings, request)
    labels = {cell: list(dict.fromkeys(filter(None, map(spelling.get, parts[cell])))) for cell in counts}
    several = next((names for names in labels.values() if len(names) > 1), None)
    if several and options.multi_label is False and not request.saved.multi_label:
        raise TextCNNError(f"{where} gives a row several labels, {listing(several)}. Leave out --no-multi-label.")
    zeros = any(isinstance(cell, MatrixRow) and not parts[cell] for cell in counts)
    zeros &= options.multi_label is None and request.known_labels is None
    if (several or zeros) and not asked:
        advice = f" If {', '.join(several)[:60]!r} is one label, add --no-multi-label." if several and separator else ""
        log.info(
            "Some rows have %s, so the data is read as multi-label.%s",
            "several labels" if several else "only zeros",
            advice,
        )
    multi_label = bool(asked or several or zeros or request.saved.multi_label)
    # An empty list, or a row of zeros, says that no class applies. A blank cell says nothing.
    return {
        cell: labels[cell] if labels[cell] or (multi_label and not parts[cell]) else None for cell in counts
    }, multi_label


def _split(cell: str, separator: re.Pattern[str]) -> tuple[str, ...]:
    match = _BRACKETED.fullmatch(cell.strip())
    return tuple(map(str.strip, separator.split(match[1] if match else cell)))


def _separator(cells: list[str], asked: bool, where: str, request: Request) -> re.Pattern[str] | None:
    """What separates the labels in a cell such as `a,b`, or None if each cell is one label."""
    if request.options.multi_label is False or not (asked or request.known_labels is None):
        return None
    separator = _SEPARATOR if any(map(_SEPARATOR.search, cells)) else _HASH
    lists, made_of_labels, sharing = _evidence(cells, separator, request)
    for rare in () if lists else _RARE_SEPARATORS:
        others, convincing, _ = _evidence(cells, rare, request)
        if len(convincing) >= max(1 if asked else 2, len(others) / 2):
            if asked:
                return rare
            _ask(convincing, where, request)
    if asked:
        return _HASH if separator is _HASH and lists and 2 * len(sharing) >= len(lists) else _SEPARATOR
    decimals = all(re.fullmatch(r"[-+]?\d+,\d+", cell.strip()) for cell in lists)
    if decimals and _are_decimals(lists.values(), len(made_of_labels)):
        return None
    if len(made_of_labels) >= max(2, len(lists) / 2):
        return separator
    # "Loans, cards, or savings" is a phrase, whatever it shares with other labels.
    doubtful = [cell for cell in sharing if not re.search(r", (?:and|or|&) ", cell)]
    if made_of_labels or len(doubtful) >= max(2, len(lists) / 2):
        _ask(made_of_labels or doubtful, where, request)
    return None


def _evidence(
    cells: list[str], separator: re.Pattern[str], request: Request
) -> tuple[dict[str, list[str]], list[str], list[str]]:
    """The cells that have several parts; those whose parts all label other rows; and those that share any part."""
    lists = {cell: [key for part in _split(cell, separator) if (key := label_key(part))] for cell in cells}
    alone = {keys[0] for keys in lists.values() if len(keys) == 1} | set(request.labels)
    lists = {cell: keys for cell, keys in lists.items() if len(keys) > 1}
    uses = Counter(key for keys in lists.values() for key in set(keys))
    sharing = [cell for cell, keys in lists.items() if any(key in alone or uses[key] > 1 for key in keys)]
    return lists, [cell for cell in sharing if alone.issuperset(lists[cell])], sharing


def _ask(examples: list[str], where: str, request: Request) -> None:
    if not request.options.exact_labels:
        raise TextCNNError(
            f"{where} has cells such as {listing(examples, 2)}, which could be lists of labels or single labels. "
            "Choose with --multi-label or --no-multi-label."
        )


def _are_decimals(pairs: Iterable[list[str]], made_of_labels: int) -> bool:
    """Whether cells such as `2,5` are numbers with a decimal comma. No list names a label twice."""
    pairs = list(pairs)
    halves = all(second in ("0", "5") for _, second in pairs)
    return halves or 2 * made_of_labels < len(pairs) or any(first == second for first, second in pairs)


def spelled(spellings: Counter[str], request: Request) -> dict[str, str]:
    """Map every spelling to the model's own, or else to the commonest of its kind."""
    if request.options.exact_labels:
        return {spelling: spelling.strip() for spelling in spellings}
    groups = defaultdict(list)
    for spelling, _ in spellings.most_common():
        groups[label_key(spelling)].append(spelling)
    groups.pop("", None)
    numeric = 2 * sum(bool(NUMBER.fullmatch(key)) for key in groups) > len(groups)
    exact = {label: label for label in request.known_labels or ()}  # A model may have both "a" and "A".
    mapping, merges = {}, []
    for key, group in groups.items():
        tidied: Counter[str] = Counter()
        for spelling in group:
            tidied[whole(tidy(spelling)) if numeric else tidy(spelling)] += spellings[spelling]
        label = request.labels.get(key, tidied.most_common(1)[0][0])
        mapping.update({spelling: exact.get(spelling) or exact.get(tidy(spelling), label) for spelling in group})
        others = [spelling for spelling in group if mapping[spelling] != spelling]
        if others and (len(group) > 1 or label != whole(tidy(group[0]))):
            merges.append(f"{listing(others, 4)} as {label!r}")
    if merges:
        more = f"; and {len(merges) - 10:,} more" if len(merges) > 10 else ""
        log.warning(
            "Merged spellings of a label: read %s%s. --exact-labels keeps them apart.", "; ".join(merges[:10]), more
        )
    return mapping
