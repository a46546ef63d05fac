"""The word vectors of a spaCy pipeline."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from textcnn.errors import TextCNNError, needs_extra
from textcnn.vectors.files import Entry


def find_pipeline(source: str) -> Path | None:
    """The `vocab` folder of a pipeline that is given as a folder or as an installed name. Nothing is imported."""
    folders = [Path(source)]
    if not folders[0].exists() and source.isidentifier() and (package := find_spec(source)):
        folders = [Path(folder) for folder in package.submodule_search_locations or []]
    patterns = ("vocab/key2row", "*/vocab/key2row")
    return next((file.parent for folder in folders for pattern in patterns for file in folder.glob(pattern)), None)


def read_pipeline(folder: Path) -> Iterator[Entry]:
    """Entries by row, which puts the commonest words first."""
    with needs_extra("spacy"):
        from spacy.strings import StringStore
        from spacy.vectors import Vectors

    try:
        strings = StringStore().from_disk(folder / "strings.json")
        vectors = Vectors(strings=strings)
        vectors.from_disk(folder, exclude=["strings"])
    except (OSError, ValueError, EOFError) as error:
        raise TextCNNError(f"Cannot read the spaCy vectors in {folder}: {error}") from error
    rows = sorted((row, strings[key]) for key, row in vectors.key2row.items() if key in strings)
    if not rows or rows[-1][0] >= len(vectors.data):
        raise TextCNNError(f"The spaCy pipeline in {folder.parent} has no table of word vectors. Use an md or lg one.")
    for row, word in rows:
        yield word, partial(np.take, vectors.data, row, axis=0)
