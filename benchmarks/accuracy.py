"""Accuracy of textcnn's defaults beside three light classifiers.

    python benchmarks/accuracy.py [--classifier NAME]... [--task NAME]...

Each result replaces its entry in benchmarks/accuracy.json, and the whole table is printed from there.
"""

import argparse
import json
import string
from pathlib import Path

import numpy as np
from classifiers import CLASSIFIERS
from corpora import FILES, PAPER, load
from other_text import CORPORA, OTHER
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from textcnn.evaluation.metrics import calibration_error

RESULTS = Path(__file__).with_suffix(".json")
# "@10" trains on ten rows a class; "~" trains on clean text and tests on text with typos; "!" flips a fifth of the
# labels in both parts.
STRESS = [
    *(f"{name}@{rows}" for name in ("banking77", "trec", "mr", "ag-news") for rows in (10, 50)),
    *("banking77~", "mr~", "banking77!", "sst2!", "nsmc!"),
]


def misspelled(text, rng):
    """One word in five, of those with four letters or more, has a letter dropped, added, swapped or replaced."""
    words = text.split()
    for index, word in enumerate(words):
        if len(word) > 3 and rng.random() < 0.2:
            at, letter = rng.integers(1, len(word) - 1), rng.choice(list(string.ascii_lowercase))
            pair = word[at : at + 2]
            words[index] = (
                word[:at] + rng.choice([pair[1], letter + pair, pair[::-1], letter + pair[1]]) + word[at + 2 :]
            )
    return " ".join(words)


def flipped(labels, rng):
    names, numbers = np.unique(labels, return_inverse=True)
    shifts = rng.integers(1, len(names), len(labels)) * (rng.random(len(labels)) < 0.2)
    return names[(numbers + shifts) % len(names)].tolist()


def split_for(task, seed):
    name, _, rows = task.rstrip("~!").partition("@")
    split, rng = load(name), np.random.default_rng(seed)
    if rows:
        labels = np.array(split.train_labels)
        kept = np.concatenate(
            [rng.permutation(np.flatnonzero(labels == label))[: int(rows)] for label in np.unique(labels)]
        )
        split = split._replace(train_texts=[split.train_texts[row] for row in kept], train_labels=labels[kept].tolist())
    if task.endswith("~"):
        split = split._replace(test_texts=[misspelled(text, rng) for text in split.test_texts])
    if task.endswith("!"):
        split = split._replace(
            train_labels=flipped(split.train_labels, rng), test_labels=flipped(split.test_labels, rng)
        )
    return split


def measure(name, task, seed):
    split = split_for(task, seed)
    model = CLASSIFIERS[name](split.train_texts, split.train_labels, seed)

    def right(model):
        pairs = zip(model.best_label(split.test_texts), split.test_labels, strict=True)
        return np.array([label in np.atleast_1d(truth) for label, truth in pairs])

    def score(model):
        if task != "goemotions":
            return right(model).mean()
        matrix = MultiLabelBinarizer().fit(split.train_labels).transform
        return f1_score(matrix(split.test_labels), matrix(model.all_labels(split.test_texts)), average="macro")

    if name != "textcnn" or (task in STRESS and not task.endswith("!")):
        return {"score": score(model)}
    small = model.int8()
    return {
        "score": score(model),
        "calibration_error": calibration_error(model.scores(split.test_texts).max(axis=1), right(model)),
        "megabytes": model.megabytes(),
        "int8_score": score(small),
        "int8_megabytes": small.megabytes(),
    }


def print_table(results):
    def cell(name, tasks):
        if not all(task in results.get(name, {}) for task in tasks):
            return ""
        scores = 100 * np.mean([[run["score"] for run in results[name][task]] for task in tasks], axis=0)
        return f"{scores.mean():.1f}" + (f" ± {scores.std(ddof=1):.1f}" if len(scores) > 1 else "")

    names = ["textcnn", "tf-idf", "fasttext", "model2vec"]
    print("| Data | " + " | ".join(names) + " |\n" + "|---" * 5 + "|")
    for title, tasks in [("mean of the paper's seven", PAPER), *((task, [task]) for task in [*FILES, *STRESS, *OTHER])]:
        print(f"| {title} | " + " | ".join(cell(name, tasks) for name in names) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classifier", action="append", choices=CLASSIFIERS)
    parser.add_argument("--task", action="append", choices=[*FILES, *STRESS, *OTHER])
    arguments = parser.parse_args()
    every = [*FILES, *STRESS, *(OTHER if CORPORA.is_dir() else ())]
    for name in arguments.classifier or CLASSIFIERS:
        usual = {"textcnn-paper-rand": ["trec"], "fasttext": FILES, "model2vec": FILES}.get(name, every)
        for task in arguments.task or usual:
            # TF-IDF has no randomness of its own, and fastText's search runs once.
            seeds = 1 if name in ("tf-idf", "fasttext") and task not in STRESS else 3
            runs = [
                {key: round(float(value), 4) for key, value in measure(name, task, seed).items()}
                for seed in range(seeds)
            ]
            print(name, task, runs, flush=True)
            results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
            results.setdefault(name, {})[task] = runs
            RESULTS.write_text(json.dumps(results, sort_keys=True).replace("], ", "],\n") + "\n")
    print_table(json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    main()
