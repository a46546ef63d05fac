"""Kinds of text that the main data sets lack, from the corpora of NLTK's data, unpacked in the folder NLTK_DATA."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

CORPORA = Path(os.environ.get("NLTK_DATA", "")).resolve() / "corpora"


def lines(path, encoding="latin-1"):
    return (CORPORA / path).read_text(encoding, errors="replace").splitlines()


def untagged(text):
    return " ".join(word.rpartition("/")[0] for word in text.split())


def reuters():
    """Articles that have one topic."""
    for name, *topics in map(str.split, lines("reuters/cats.txt")):
        if len(topics) == 1:
            yield "\n".join(lines(f"reuters/{name}")), topics[0]


def brown():
    """The genre of a paragraph."""
    for name, genre in map(str.split, lines("brown/cats.txt")):
        for paragraph in "\n".join(lines(f"brown/{name}")).split("\n\n\n"):
            yield untagged(paragraph), genre


def speeches():
    """Which president spoke a paragraph."""
    for path in sorted(CORPORA.glob("state_union/*.txt")):
        yield from ((line, path.stem.split("-")[1]) for line in lines(path) if len(line) > 150)


def chat():
    """The dialogue act of a post."""
    for path in sorted(CORPORA.glob("nps_chat/*.xml")):
        yield from ((post.text, post.get("class")) for post in ElementTree.parse(path).iter("Post"))


def bugs():
    """The project that a bug report's title belongs to."""
    for project in ("apache", "eclipse", "firefox", "linux", "openoffice"):
        yield from ((untagged(line), project) for line in lines(f"problem_reports/{project}"))


def glosses():
    """The broad class of a noun, from its definition."""
    for line in lines("wordnet/data.noun"):
        if found := re.match(r"\d+ (\d+) .*? \| ([^;]*)", line):
            yield found[2].strip(), found[1]


def names():
    for gender in ("female", "male"):
        yield from ((name.strip(), gender) for name in lines(f"names/{gender}.txt"))


def japanese():
    """The topic of a blog's sentence."""
    for path in sorted(CORPORA.glob("knbc/corpus2/*.tsv")):
        yield from ((line.split("\t")[1], path.stem) for line in lines(path, "euc-jp") if "\t" in line)


OTHER = {each.__name__: each for each in (reuters, brown, speeches, chat, bugs, glosses, names, japanese)}
