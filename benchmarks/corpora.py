"""The public data sets that the benchmarks use, read from the folder in TEXTCNN_DATA (see docs/benchmarks.md)."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from other_text import OTHER
from sklearn.model_selection import train_test_split

from textcnn.data import ReadOptions, read_labelled

DATA = Path(os.environ.get("TEXTCNN_DATA") or Path(__file__).parents[2] / "shared" / "data")

# Training file, test file (None: split 80/20), and what the reader has to be told.
FILES = {
    "mr": ("kim2014/rt-polarity.all", None, {}),
    "sst1": ("kim2014/stsa.fine.train", "kim2014/stsa.fine.test", {}),
    "sst2": ("kim2014/stsa.binary.train", "kim2014/stsa.binary.test", {}),
    "subj": ("kim2014/subj.all", None, {}),
    "trec": ("kim2014/TREC.train.all", "kim2014/TREC.test.all", {}),
    "cr": ("kim2014/custrev.all", None, {}),
    "mpqa": ("kim2014/mpqa.all", None, {}),
    "banking77": ("practical/banking77/train.csv", "practical/banking77/test.csv", {}),
    "nsmc": ("practical/nsmc/ratings_train_small.txt", "practical/nsmc/ratings_test_small.txt", {}),
    "thucnews": ("practical/thucnews/dev.txt", "practical/thucnews/test.txt", {}),
    "ag-news": ("practical/ag-news/test.csv", None, {"text": ("2", "3")}),
    "sms-spam": ("practical/sms-spam/spam.csv", None, {}),
    "movie-reviews": ("practical/movie-reviews", None, {}),
    "goemotions": ("practical/goemotions/train.tsv", "practical/goemotions/test.tsv", {"multi_label": True}),
    "cooking": ("practical/cooking/cooking.stackexchange.txt", None, {}),
}
PAPER = ("mr", "sst1", "sst2", "subj", "trec", "cr", "mpqa")
OTHER_ROWS = 10_000


class Split(NamedTuple):
    train_texts: list
    train_labels: list
    test_texts: list
    test_labels: list


def read(path, **options):
    rows = read_labelled([str(DATA / path)], ReadOptions(**options))
    return rows.texts.to_pylist(), rows.labels


@cache
def load(name):
    """A set with no split of its own is deduplicated and split 80/20 with seed 0."""
    if name in OTHER:
        rows = [row for row in OTHER[name]() if row[0].strip()]
        rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:OTHER_ROWS]]
    else:
        train, test, options = FILES[name]
        texts, labels = read(train, **options)
        if test:
            return Split(texts, labels, *read(test, **options))
        rows = zip(texts, labels, strict=True)
    distinct = {}
    for text, label in rows:
        distinct.setdefault(text, label)
    parts = train_test_split(list(distinct), list(distinct.values()), test_size=0.2, random_state=0)
    return Split(parts[0], parts[2], parts[1], parts[3])


@cache
def unseen_english(count=100_000):
    """Distinct English texts in a fixed random order, none from MR (or SST, which shares its reviews) or banking77."""
    names = ("goemotions", "cooking", "subj", "ag-news", "trec", "sms-spam", "cr", "mpqa")
    texts = list(dict.fromkeys(text for name in names for text in load(name).train_texts + load(name).test_texts))
    if len(texts) < count:
        raise ValueError(f"There are only {len(texts):,} distinct texts.")
    return [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:count]]
