"""Do explanations, suspects and the report do their jobs?

python benchmarks/explanations.py [deletion] [flips] [report]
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
from timing import TEXTCNN, best_of, run, run_sections

from textcnn.evaluation.cross_validation import cross_validate
from textcnn.evaluation.label_issues import suspects_among
from textcnn.explain.explanation import explanations
from textcnn.model import save_model
from textcnn.settings import Settings
from textcnn.training.dataset import training_rows
from textcnn.training.fit import fit
from textcnn.training.loop import Job


@cache
def trained(name):
    split = corpora.load(name)
    return fit(training_rows(split.train_texts, split.train_labels), Settings(), Job())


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
    suspects = suspects_among(rows.texts, cross_validate(rows, Settings(), 5, Job()), np.arange(len(rows)))["row"]
    for percent in (5, 10):
        found = np.isin(flipped, suspects[: len(rows) * percent // 100]).mean()
        print(f"banking77: {found:.1%} of {len(flipped)} flips are in the top {percent}% of rows")


def report():
    """Whole commands on 100,000 distinct rows: banking77's test texts, each with a random training word added."""
    split, rng = corpora.load("banking77"), np.random.default_rng(0)
    words = sorted(set(re.findall(r"[a-z]+", " ".join(split.train_texts))))
    rows, extras = np.divmod(rng.choice(len(split.test_texts) * len(words), 100_000, replace=False), len(words))
    texts = [f"{split.test_texts[row]} {words[extra]}" for row, extra in zip(rows, extras, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        model, data, page = (Path(folder, name) for name in ("bank.textcnn", "rows.csv", "report.html"))
        save_model(trained("banking77"), model)
        pyarrow.csv.write_csv(pa.table({"text": texts, "label": np.array(split.test_labels)[rows]}), data)
        for command, options in (("evaluate", ["--report", page]), ("predict", ["--explain"])):
            # The first run may compile kernels or list fonts.
            verb = partial(run, TEXTCNN, command, model, data)
            longer, plain = best_of(2, longer=partial(verb, *options), plain=verb).values()
            print(f"{command} {options[0]}: {longer:.1f} s, {longer / plain:.1f} times the {plain:.1f} s without it")
        print(f"The report has {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    run_sections(deletion, flips, report)
