"""The texts that get pseudo-labels: a sample of the unlabelled rows, or spans cut from the labelled ones."""

import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.data.arrays import nonblank
from textcnn.errors import TextCNNError
from textcnn.targets import SINGLE
from textcnn.text.strings import as_texts
from textcnn.training.copies import duplicate_groups
from textcnn.training.dataset import TrainingRows
from textcnn.training.distillation.teachers import candidates
from textcnn.training.loop import Job

MAX_ROWS = 20_000
MAX_CHARACTERS = 4_000_000  # So that long texts take no more time than short ones.
MAX_SPANS = 16_000
_DRAWN = 5 * MAX_ROWS  # Before repeats are taken out.
_MAX_SCORES = 50_000_000  # Rows times classes, which bounds the memory.
_COUNTED_CHARACTERS = 4000  # of each text
_SPANS_A_TEXT = 8
_SPAN_WORDS = 12
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}|\S{1,40}")  # Thai and CJK have no spaces.


def with_teaching(
    rows: TrainingRows, unlabelled: pa.LargeStringArray | None, teacher: str | os.PathLike[str] | None, job: Job
) -> TrainingRows:
    """The rows with their pool and their teachers. Every mistake in either is raised here, before any long work."""
    if unlabelled is not None:
        unlabelled = _pool(rows, unlabelled, job)
    if teacher is None:
        if unlabelled is not None and not is_large(unlabelled, rows):
            job.note(
                "The %s unlabelled rows are left out: self-training needs at least half as many as there are labels.",
                f"{len(unlabelled):,}",
            )
            unlabelled = None
        return replace(rows, unlabelled=unlabelled)
    if are_class_names(rows):
        _check_class_names(rows, unlabelled)
    texts = rows.texts if unlabelled is None else pa.concat_arrays([rows.texts, unlabelled])
    has_classes = rows.targets.labels.form == SINGLE and not are_class_names(rows)
    several = has_classes and unlabelled is not None and is_large(unlabelled, rows)  # As only refinement weighs them.
    return replace(rows, unlabelled=unlabelled, teachers=candidates(teacher, texts, job, several))


def is_large(pool: pa.LargeStringArray, rows: TrainingRows) -> bool:
    """Whether the pool can say something of the classes that the labelled rows do not."""
    return 2 * len(pool) >= len(rows)


def sampled(batches: Iterable[pa.LargeStringArray], seed: int) -> tuple[pa.LargeStringArray, int]:
    """For a stream too large to hold: a uniform sample of its texts, and how many it had. Blank ones do not count."""
    rng, texts, keys, count = np.random.default_rng(seed), as_texts([]), np.zeros(0), 0
    for batch in batches:
        filled = _filled(batch)
        count, new = count + len(filled), rng.random(len(filled))
        entering = new < (keys.max() if len(keys) == _DRAWN else 1)
        texts, keys = pa.concat_arrays([texts, batch.take(filled[entering])]), np.append(keys, new[entering])
        if len(keys) > _DRAWN:
            lowest = np.argsort(keys)[:_DRAWN]
            texts, keys = texts.take(lowest), keys[lowest]
    return texts, count


def _filled(texts: pa.LargeStringArray) -> np.ndarray:
    return np.flatnonzero(nonblank(texts))


def _pool(rows: TrainingRows, texts: pa.LargeStringArray, job: Job) -> pa.LargeStringArray:
    if not len(filled := _filled(texts)):
        raise TextCNNError("There are no unlabelled texts: the pool is empty. Check its file and its text column.")
    drawn = np.random.default_rng([job.seed, 2]).permutation(filled)[:_DRAWN]
    new = without(texts.take(drawn), rows.texts)
    pool = new[: within_limits(new, _MAX_SCORES // len(rows.targets.labels))]
    if len(pool) < len(new) or len(drawn) < len(filled):
        job.note("Using a random sample of %s unlabelled rows.", f"{len(pool):,}")
    elif len(pool) < len(texts):
        job.note("Unlabelled rows left out as empty, repeated or labelled already: %s.", f"{len(texts) - len(pool):,}")
    return pool


def without(texts: pa.LargeStringArray, known: pa.LargeStringArray) -> pa.LargeStringArray:
    """One of each text that is not among the `known` ones."""
    firsts = np.unique(duplicate_groups(pa.concat_arrays([known, texts])), return_index=True)[1]
    return texts.take(firsts[firsts >= len(known)] - len(known))


def within_limits(texts: pa.LargeStringArray, most: int = MAX_ROWS) -> int:
    """How many of the first texts are worth reading."""
    lengths = np.minimum(pc.utf8_length(texts[: min(most, MAX_ROWS)]).to_numpy(), _COUNTED_CHARACTERS)
    return int(np.searchsorted(lengths.cumsum(), MAX_CHARACTERS, "right"))


def spans_of(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, np.ndarray]:
    """Runs of words, and the row of each. A text always gives the same ones, so that folds share their vectors."""
    spans: list[str] = []
    each, rows = min(_SPANS_A_TEXT, -(-MAX_SPANS // len(texts))), []
    for row, text in enumerate(texts[:MAX_SPANS].to_pylist()):
        words = [word.span() for word in _WORD.finditer(text, 0, 10 * _COUNTED_CHARACTERS)]
        draws = np.random.default_rng(zlib.crc32(text.encode())).random((each if len(words) > 1 else 0, 2))
        lengths = 1 + (draws[:, 0] * min(len(words) - 1, _SPAN_WORDS)).astype(int)
        firsts = (draws[:, 1] * (len(words) - lengths + 1)).astype(int)
        own = dict.fromkeys(text[words[a][0] : words[a + n - 1][1]] for a, n in zip(firsts, lengths, strict=True))
        spans += own
        rows += [row] * len(own)
    return as_texts(spans), np.array(rows, np.int64)


def are_class_names(rows: TrainingRows) -> bool:
    """Whether there is one row for each class, and it has that class alone."""
    targets = rows.targets
    plain = targets.labels.form == SINGLE and targets.soft is None
    return plain and bool((targets.counts == 1).all())


def class_descriptions(rows: TrainingRows) -> pa.LargeStringArray:
    """In the classes' order: each name, unless it is a mere number, with its row's text if that says more."""
    descriptions = []
    texts = rows.texts.take(np.argsort(rows.targets.rows.ids)).to_pylist()
    for label, text in zip(rows.targets.labels.as_text.names, texts, strict=True):
        name, text = (" ".join(each.replace("_", " ").split()) for each in (label, text))
        named = any(map(str.isalpha, name)) and name.casefold() not in text.casefold()
        descriptions.append(": ".join(filter(None, [name * named, text])))
    return as_texts(descriptions)


def _check_class_names(rows: TrainingRows, pool: pa.LargeStringArray | None) -> None:
    if pool is None or len(pool) < len(rows):
        raise TextCNNError(
            f"There is one row for each of the {len(rows):,} classes. To learn from class names, give many more "
            f"unlabelled rows than that with --unlabelled (in Python, unlabelled=); got {len(pool or ()):,}."
        )
    for name, text in zip(rows.targets.labels.names, class_descriptions(rows).to_pylist(), strict=True):
        if not any(map(str.isalpha, text)):
            raise TextCNNError(f"The class {name!r} has no words for the teacher to read. Give it a description.")
