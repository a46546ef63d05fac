"""Confidence on unreadable and off-topic text, forgetting in a warm start, and a very rare class.

python benchmarks/safety.py
"""

import string
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
from corpora import load

from textcnn import TextCNNClassifier, TextCNNError
from textcnn.evaluation.metrics import calibration_error
from textcnn.heads.base import ALL_FAMILIAR


@cache
def trained(name):
    return TextCNNClassifier(random_state=0).fit(*load(name)[:2])


def nonsense(pieces, most, rng):
    """500 texts of one to eight words, each of two to `most` pieces."""
    return [
        " ".join("".join(rng.choice(pieces, rng.integers(2, most + 1))) for _ in range(rng.integers(1, 9)))
        for _ in range(500)
    ]


def unreadable_text():
    rng = np.random.default_rng(0)
    kinds = {
        "Random letters": nonsense(list(string.ascii_lowercase), 8, rng),
        "Random syllables": nonsense([first + second for first in "bdfgklmnprstvz" for second in "aeiou"], 4, rng),
        "Korean": load("nsmc").test_texts[:2000],
        "Chinese": load("thucnews").test_texts[::5],
    }
    print("| Model | " + " | ".join(kinds) + " | Calibration error |")
    for name in ("sst2", "mpqa", "sms-spam", "trec", "banking77"):
        split, model = load(name), trained(name).model_
        columns = []
        for each in (replace(model, familiarity=ALL_FAMILIAR), model):
            sure = [f"{np.mean(each.probabilities(texts).max(axis=1) >= 0.8):.1%}" for texts in kinds.values()]
            right = each.predict(split.test_texts) == split.test_labels
            columns.append([*sure, f"{calibration_error(each.probabilities(split.test_texts).max(axis=1), right):.3f}"])
        print(f"| {name} | " + " | ".join(f"{after} ({before})" for before, after in zip(*columns, strict=True)) + " |")


def off_topic_text():
    """The class "other" is 300 texts from three sources. The off-topic test texts come from those and two more."""
    sources = [load(name) for name in ("goemotions", "trec", "sms-spam", "cooking", "subj")]
    other = [text for source in sources[:3] for text in source.train_texts[:100]]
    strays, split = [text for source in sources for text in source.test_texts[:400]], load("banking77")
    print("| Classes | Off-topic texts accepted at 0.8 | Accuracy |")
    for count in (77, 5):
        classes = set(np.random.default_rng(0).choice(sorted(set(split.train_labels)), count, replace=False))
        train, test = ([row for row in zip(*part, strict=True) if row[1] in classes] for part in (split[:2], split[2:]))
        for more in ([], [(text, "other") for text in other]):
            classifier = TextCNNClassifier(random_state=0).fit(*zip(*train, *more, strict=True))
            accepted = np.mean([label in classes for label in classifier.predict(strays, min_confidence=0.8)])
            accuracy = classifier.score(*zip(*test, strict=True))
            print(f"| {count}{' and other' * bool(more)} | {accepted:.1%} | {accuracy:.1%} |")


def warm_start():
    """The new class is 40 questions about cooking."""
    new, rng = load("cooking").train_texts, np.random.default_rng(0)
    print("| Model | Old rows a class | Points gained on the old classes | Recall of the new class |")
    for name in ("banking77", "ag-news", "trec", "sst2"):
        split, old = load(name), trained(name)
        labels = np.array(split.train_labels)
        for count in (0, 5):
            rows = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:count] for label in old.classes_])
            more = [split.train_texts[row] for row in rows] + new[:40], [*labels[rows].tolist(), *["new"] * 40]
            try:
                warm = copy(old).set_params(warm_start=True).fit(*more)
            except TextCNNError:
                print(f"| {name} | {count} | stops | |")
                continue
            gain = 100 * (warm.score(*split[2:]) - old.score(*split[2:]))
            print(f"| {name} | {count} | {gain:+.1f} | {np.mean(warm.predict(new[40:540]) == 'new'):.0%} |", flush=True)


def rare_class():
    """Twenty questions about cooking among 20,000 Reddit comments."""
    common, rare = load("goemotions"), load("cooking")
    rows = common.train_texts[:20_000] + rare.train_texts[:20], [0] * 20_000 + [1] * 20
    print("| class_weight | Recall | False alarms |")
    for weight in (None, "balanced"):
        classifier = TextCNNClassifier(random_state=0, class_weight=weight).fit(*rows)
        recall, alarms = (classifier.predict(split.test_texts).mean() for split in (rare, common))
        print(f"| {weight} | {recall:.1%} | {alarms:.1%} |", flush=True)


if __name__ == "__main__":
    unreadable_text()
    off_topic_text()
    warm_start()
    rare_class()
