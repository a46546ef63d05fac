"""Cut delimited text into blocks of whole rows, whatever its quotes.

CSV parsers let a quote that is never closed swallow the rows below it, so the quotes are checked before parsing.
"""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode

from textcnn.data import streams

log = logging.getLogger(__name__)

_INSIDE_QUOTES = r'[^"]*+(?:""[^"]*+)*+'


@dataclass
class Dialect:
    separator: str
    spaced: bool = False  # A space follows each separator.
    quote: str = '"'  # Empty if cells are not quoted.

    def rows(self, block: str, most: int | None = None) -> list[tuple[int, list[str]]]:
        """Each row's cells, with the number of lines up to its end."""
        reader = csv.reader(
            io.StringIO(block, newline=""),
            delimiter=self.separator,
            skipinitialspace=self.spaced,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
        )
        limit = csv.field_size_limit(4 * streams.MAX_ROW_CHARACTERS)
        try:
            return [(reader.line_num, row) for row in islice(reader, most)]
        finally:
            csv.field_size_limit(limit)

    def compile(self, pattern: str) -> re.Pattern[str]:
        """A pattern in which `"` stands for this dialect's quote."""
        return re.compile(pattern.replace('"', self.quote))

    def sound(self, inside: str = _INSIDE_QUOTES) -> re.Pattern[str]:
        """Matches up to the first quote that opens a cell without closing it."""
        separator = re.escape(self.separator)
        start = rf"(?<![^{separator}\r\n])" + (rf"|(?<={separator} )" if self.spaced else "")
        return self.compile(rf'(?:[^"]*+(?:(?:{start})"{inside}"(?= *[{separator}\r\n])|(?!{start})"))*+[^"]*+')


def _is_unquoted(block: str, dialect: Dialect, tabs: int, final: bool) -> bool:
    """Whether this is TSV without quoting: a quote stays open on its line, yet the lines it spans are whole rows."""
    stop = _end(dialect.sound(r'[^"\n]*+(?:""[^"\n]*+)*+'), block)
    if stop == len(block):
        return False
    inside = _end(dialect.compile(_INSIDE_QUOTES), block, stop + 1)
    lines = block[block.rfind("\n", 0, stop) + 1 : block.find("\n", min(inside, len(block) - 1))].split("\n")
    counts = [line.count("\t") for line in lines if line.strip()]
    if inside == len(block):  # The closing quote may be still to come.
        return min(counts) >= tabs > 0 and (final or len(counts) > 1)
    closes = block[inside + 1] in "\t\r\n"
    return min(counts) >= tabs > 0 and (max(counts) == tabs or not closes)


def _end(pattern: re.Pattern[str], text: str, start: int = 0, stop: int | None = None) -> int:
    match = pattern.match(text, start, len(text) if stop is None else stop)
    return match.end() if match else start


def _mend_quotes(block: str, dialect: Dialect, final: bool) -> tuple[str, str, int | None]:
    """Split `block` into whole, well-quoted rows and an unfinished rest. Also say where a quote was first left open."""
    sound, separator, quote = dialect.sound(), re.escape(dialect.separator), dialect.quote
    unfinished = dialect.compile(rf'"{_INSIDE_QUOTES}\Z')
    backslashed = dialect.compile(rf'"((?:[^"\\\n]|\\.)*+)"(?=[{separator}\r\n])')
    literal = re.compile(rf"[^{separator}\r\n]*+")
    pieces, start, first = [], 0, None
    while (stop := _end(sound, block, start)) < len(block) and (final or not unfinished.match(block, stop)):
        if match := backslashed.match(block, stop):
            cell, end = dialect.compile(r'\\(["\\])').sub(r"\1", match[1]), match.end()
        else:
            end = _end(literal, block, stop)
            cell, first = block[stop:end], stop if first is None else first
        pieces += [block[start:stop], quote, cell.replace(quote, 2 * quote), quote]
        start = end
    if pieces:
        stop += sum(map(len, pieces)) - start
        block = "".join([*pieces, block[start:]])
    cut = len(block)
    while stop < cut:
        cut = block.rfind("\n", 0, stop) + 1
        stop = _end(sound, block, 0, cut)
    return block[:cut], block[cut:], first


def whole_rows(blocks: Iterable[str], dialect: Dialect, name: str, quiet: bool = False) -> Iterator[tuple[range, str]]:
    """Regroup whole lines into whole rows, each block with the numbers of its lines, from 0."""
    rest, line, tabs = "", 0, 0
    for block in chain(blocks, [""]):
        final, block, rest = not block, rest + block, ""
        if dialect.quote and dialect.separator == "\t":
            counts = [row.count("\t") for row in block.split("\n", 200)[:200] if "\t" in row] or [0]
            tabs = tabs or max(counts[0], mode(counts))
            if dialect.quote in block and _is_unquoted(block, dialect, tabs, final):
                dialect.quote = ""
        if dialect.quote and dialect.quote in block:
            block, rest, mended = _mend_quotes(block, dialect, final)
            if mended is not None and not quiet:
                where = f"{name}, line {line + block.count(chr(10), 0, mended) + 1:,}"
                log.warning("%s: a quote opens a cell but does not close it, so it is read as part of the text.", where)
                quiet = True
        if block:
            lines = range(line, line + block.count("\n"))
            yield lines, block
            line = lines.stop
        if len(rest) > streams.MAX_ROW_CHARACTERS:
            raise streams.row_too_long(name, line + 1)
