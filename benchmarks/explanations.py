"""Do explanations, suspects and the report do their jobs?

python benchmarks/explanations.py [deletion] [flips] [commands] [copies]
"""

import re
import tempfile
from collections import defaultdict
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import corpora
import numpy as np
import pyarrow as pa
import pyarrow.csv
from scale import measured
from timing import TEXTCNN, best_of, row, run, run_sections

from textcnn.evaluation.cross_validation import cross_validate
from textcnn.evaluation.folds import folds_of
from textcnn.evaluation.label_issues import suspects_among
from textcnn.explain.explanation import explanations
from textcnn.model import save_model
from textcnn.text.strings import as_texts
from textcnn.training.copies import duplicate_groups, near_copy_groups
from textcnn.training.dataset import training_rows
from textcnn.training.fit import fit, settings_for
from textcnn.training.loop import Job


@cache
def trained(name):
    split = corpora.load(name)
    rows = training_rows(split.train_texts, split.train_labels)
    return fit(rows, settings_for(rows, {}), Job())


def deletion():
    """Delete each test text's top span, or a random one as long, and watch the predicted label's probability."""
    rng = np.random.default_rng(0)
    for name in ("sst2", "banking77"):
        model, texts = trained(name), corpora.load(name).test_texts
        classes = model.decide(texts).best[:, 0]
        versions = defaultdict(list)
        for text, explanation in zip(texts, explanations(model, texts, classes), strict=True):
            top = explanation.spans[0]
            versions["top"].append(text[: top.start] + text[top.end :])
            for unit, places in {
                "tokens": model.tokenizer.library.encode(text).offsets,
                "words": [word.span() for word in re.finditer(r"\S+", text)],
                "characters": list(pairwise(range(len(text) + 1))),
            }.items():
                size = sum(start < top.end and top.start < end for start, end in places)
                first = rng.integers(len(places) - size + 1)
                versions[unit].append(text[: places[first][0]] + text[places[first + size - 1][1] :])
        own, whole = (np.arange(len(texts)), classes), model.probabilities(texts)
        falls = {unit: (whole - model.probabilities(cut))[own].mean() for unit, cut in versions.items()}
        best = falls.pop("top")
        print(f"{name}: without the top phrase the probability falls by {best:.3f}")
        for unit, fall in falls.items():
            print(f"  {best / fall:.1f} times the {fall:.3f} without as many {unit} at a random place")


def flips():
    """Give 5% of banking77's training rows another label at random, and look for them."""
    split, rng = corpora.load("banking77"), np.random.default_rng(0)
    names, labels = np.unique(split.train_labels, return_inverse=True)
    flipped = rng.choice(len(labels), len(labels) // 20, replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, len(names), len(flipped))) % len(names)
    rows = training_rows(split.train_texts, names[labels].tolist())
    result = cross_validate(rows, settings_for(rows, {}), folds_of(rows, 5, 0), Job())
    suspects = suspects_among(rows, result, np.arange(len(rows)))["row"]
    for percent in (5, 10):
        found = np.isin(flipped, suspects[: len(rows) * percent // 100]).mean()
        print(f"banking77: {found:.1%} of {len(flipped)} flips are in the top {percent}% of rows")


def many_rows(path, count):
    """Distinct rows: banking77's test texts, each with a random training word added."""
    split, rng = corpora.load("banking77"), np.random.default_rng(0)
    words = sorted(set(re.findall(r"[a-z]+", " ".join(split.train_texts))))
    picks, extras = np.divmod(rng.choice(len(split.test_texts) * len(words), count, replace=False), len(words))
    texts = [f"{split.test_texts[pick]} {words[extra]}" for pick, extra in zip(picks, extras, strict=True)]
    pyarrow.csv.write_csv(pa.table({"text": texts, "label": np.array(split.test_labels)[picks]}), path)


def one_long_text(path):
    """Film reviews, joined and repeated up to 9 MB."""
    text = " ".join(corpora.load("movie-reviews").train_texts)
    pyarrow.csv.write_csv(pa.table({"text": [(2 * text)[:9_000_000]]}), path)


def commands():
    """Whole commands, with and without the option."""
    with tempfile.TemporaryDirectory() as folder:
        model, data, page = (Path(folder, name) for name in ("bank.textcnn", "rows.csv", "report.html"))
        save_model(trained("banking77"), model)
        row("Command", "Data", "Time and peak memory", "Times as long as without the option")
        row("---", "---", "--:", "--:")
        for verb, options, name, write in (
            ("evaluate", ["--report", page], "100,000 rows", partial(many_rows, count=100_000)),
            ("predict", ["--explain"], "100,000 rows", partial(many_rows, count=100_000)),
            ("predict", ["--explain"], "1,000,000 rows", partial(many_rows, count=1_000_000)),
            ("predict", ["--explain"], "One text of 9 MB", one_long_text),
        ):
            write(data)
            command = TEXTCNN, verb, model, data
            # The first run may compile kernels or list fonts.
            longer, plain = best_of(2, longer=partial(run, *command, *options), plain=partial(run, *command)).values()
            row(f"`{verb} {options[0]}`", name, measured(*command, *options), f"{longer / plain:.1f}")
        print(f"The report has {page.stat().st_size / 1e6:.2f} MB")


def copies():
    """How many distinct training texts count as near-copies of an earlier one."""
    for name in ("mr", "ag-news", "nsmc", "thucnews", "banking77", "trec", "sms-spam"):
        exact = duplicate_groups(texts := as_texts(corpora.load(name).train_texts))
        sizes = np.bincount(near_copy_groups(texts, exact)[np.unique(exact, return_index=True)[1]])
        print(f"{name}: {1 - len(sizes) / sizes.sum():.1%} of the texts; the largest group has {sizes.max()}")


if __name__ == "__main__":
    run_sections(deletion, flips, commands, copies)
