"""Tiny data, models and commands for the tests. Nothing here needs the network."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from textcnn import TextCNNClassifier

ROOT = Path(__file__).parent.parent
SMALL = {"variant": "rand", "embedding_dim": 16, "num_filters": 12, "random_state": 0}
CUES = {
    "billing": ["refund", "invoice", "charged", "환불"],
    "login": ["password", "locked", "username", "비번"],
    "shipping": ["parcel", "courier", "delivery", "배송"],
}
FILLER = "the a my is was please help today again it this with about why still not can you we order".split()  # noqa: SIM905


def tickets(rows=240, seed=0, multi_label=False):
    """Filler words with one cue for each of the text's labels."""
    rng = np.random.default_rng(seed)
    texts, labels = [], []
    for _ in range(rows):
        own = sorted(rng.choice(list(CUES), rng.integers(3) if multi_label else 1, replace=False).tolist())
        words = rng.choice(FILLER, rng.integers(3, 9)).tolist()
        for label in own:
            words.insert(rng.integers(len(words) + 1), rng.choice(CUES[label]))
        texts.append(" ".join(words))
        labels.append(own if multi_label else own[0])
    return texts, labels


def fitted(multi_label=False, **parameters):
    return TextCNNClassifier(**SMALL | parameters).fit(*tickets(multi_label=multi_label))


def with_positive_biases(model):
    """The hard case for padding: a window of zeros then beats many real ones."""
    return replace(model, weights=replace(model.weights, filter_bias=np.abs(model.weights.filter_bias) + 0.2))


def write_csv(path, texts, labels):
    path.write_text("text,label\n" + "".join(f"{t},{label}\n" for t, label in zip(texts, labels, strict=True)), "utf-8")
    return path


def textcnn(*arguments, stdin="", ok=True, **options):
    """Run the command line in a process of its own."""
    command = [sys.executable, "-m", "textcnn", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stderr
    return result
