"""One text a line: plain, after a label, or among fastText's `__label__` tags."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import TEXT, scalar, strings
from textcnn.data.detection.header import singleton_share
from textcnn.data.names import NUMBER, fold
from textcnn.data.options import BadRow, Request
from textcnn.data.sheet import Sheet, Storage
from textcnn.data.streams import is_escaped, undecodable

log = logging.getLogger(__name__)

# A tag ends at a space or at the next tag, and a comma after it is no part of it.
_TAG = re.compile(r"(?:^|\s|[,;](?=__label__))__label__(\S+?)(?:[,;]?(?!\S)|(?=[,;]__label__))")
_SIMPLE_TAG = re.compile(r"(?:^|\s)__label__(\S+)")  # The same where tags have no commas, and faster.
_TAG_TO_COMMA = re.compile(r"(?:^|\s|(?<=,))__label__([^\s,]+),?")
_FIRST_WORD = r"(?s)^[\s\pZ]*(?P<label>[^\s\pZ]*)[\s\pZ]*(?P<text>.*)$"
# Few words open most English sentences, so they can pass for a small set of labels.
_OPENERS = frozenset({"the", "this", "i", "my", "it", "we", "you", "is", "can", "what", "how", "why", "please"})


def _sample(head: str) -> list[str]:
    return [line for line in head.split("\n", 5000)[:5000] if line.strip()]


def is_fasttext(head: str, tabular: bool) -> bool:
    lines = _sample(head)
    tagged = re.compile(r"^\s*__label__[^\s,;]+(\s|$)") if tabular else _TAG
    return "__label__" in head and 2 * sum(bool(tagged.search(line)) for line in lines) >= len(lines)


def starts_with_labels(head: str, request: Request) -> bool:
    """Whether the lines are `LABEL TEXT`. A few lines that start with a number are not enough to say so."""
    words = [fold(line.split(None, 1)[0]) for line in _sample(head)]
    if request.labelled and request.options.labels in (("1",), ("label",)):
        return True
    if request.labels:
        share = request.known_share(words)
        if request.labelled and share >= 0.5:
            return True
        if not request.labelled:
            unmistakable = all(re.search(r"\w[_:]\w", word) for word in words)
            enough = 1 if unmistakable else 5 if request.saved.layout == "label-text" else 20
            return share >= 0.95 and len(words) >= enough
    if not request.labelled:
        return request.saved.layout == "label-text" and len(words) >= 20 and singleton_share(words) < 0.05
    if all(NUMBER.fullmatch(word) for word in words):
        return True
    if sum(word in _OPENERS for word in words) > len(words) / 10:
        return False
    if request.several:  # The other reading is a file per class.
        return len(set(words)) > 1 and singleton_share(words) < 0.03
    return singleton_share(words) < (0.15 if len(words) > 200 else 0.5)


def _split(block: str) -> pa.Array:
    block = block[:-1].replace("\r\n", "\n").removesuffix("\r")
    return pc.split_pattern(strings([block]), "\n").flatten()


def _plain(lines: pa.Array, request: Request) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([lines], ["text"])


def _label_text(lines: pa.Array, request: Request) -> pa.RecordBatch:
    labels, texts = pc.extract_regex(lines, _FIRST_WORD).flatten()
    if request.labels and not request.labelled:  # A line without a label keeps its first word.
        words = pc.unique(labels).to_pylist()
        known = pc.is_in(labels, strings([word for word in words if request.known_share([word])]))
        labels, texts = pc.if_else(known, labels, scalar("")), pc.if_else(known, texts, lines)
    return pa.RecordBatch.from_arrays([labels, texts], ["label", "text"])


def _commas_end_tags(head: str) -> bool:
    """Whether lines read `__label__billing,the invoice`, rather than listing labels as in `__label__a,b`."""
    tags = [tag.split(",") for line in _sample(head) for tag in _TAG.findall(line)]
    labels = {tag[0] for tag in tags}
    return 2 * sum(len(tag) > 1 and tag[1] not in labels for tag in tags) > len(tags)


def _fasttext(to_comma: bool, lines: pa.Array, request: Request) -> pa.RecordBatch:
    punctuated = pc.match_substring_regex(lines, r"__label__[^\s,;]*[,;]").true_count
    tag = _TAG_TO_COMMA if to_comma else _TAG if punctuated else _SIMPLE_TAG
    parts = [tag.split(line) for line in lines.to_pylist()]  # Text, tag, text, ...
    tags = pc.split_pattern(strings([" ".join(part[1::2]) for part in parts]), " ").cast(pa.list_(TEXT))
    return pa.RecordBatch.from_arrays(
        [tags, strings(["".join(part[::2]).strip() for part in parts])], ["label", "text"]
    )


def read_lines(head: str, blocks: Iterable[str], layout: str, name: str, request: Request) -> Sheet:
    if layout == "label-text" and not request.labelled:
        log.info("%s: the first word of each line is a label, and is left out of the text.", name)
    if layout == "fasttext":
        parse = partial(_fasttext, _commas_end_tags(head))
    else:
        parse = partial(_plain if layout == "plain" else _label_text)
    blocks = _decodable(blocks, name, request) if request.on_bad_row else blocks
    batches = (parse(_split(block), request) for block in blocks if block)
    return Sheet(name, layout, batches, Storage(".csv", separator="\t"), steady=layout == "plain")


def _decodable(blocks: Iterable[str], name: str, request: Request) -> Iterator[str]:
    before = 0
    for block in blocks:
        lines = block.split("\n")[:-1] if is_escaped(block) else []
        for number, line in enumerate(lines, before + 1):
            if is_escaped(line):
                request.reject(BadRow(name, f"line {number:,}", undecodable("text"), line))
        yield "".join(f"{line}\n" for line in lines if not is_escaped(line)) if lines else block
        before += block.count("\n")
