"""Accuracy with 1,000 labels chosen by `textcnn suggest`, beside 1,000 and 1,500 random ones.

    python benchmarks/suggest.py [NAME]...

Both start from the same 200 random rows. Suggestions come 200 at a time, each from a model of the labels so far. Each
result replaces its entry in benchmarks/suggest.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
from corpora import load
from few_labels import training_part
from timing import row

from textcnn import TextCNNClassifier
from textcnn.text.strings import as_texts
from textcnn.training.loop import Job
from textcnn.training.suggestions import suggestions

RESULTS = Path(__file__).with_suffix(".json")
STEP, DRAWS = 200, 5


def measure(name, draw):
    texts, labels = (np.array(column, object) for column in zip(*training_part(name), strict=True))
    order = np.random.default_rng(draw).permutation(len(texts))

    def trained(rows):
        return TextCNNClassifier(random_state=draw, n_jobs=1).fit(texts[rows], labels[rows])

    chosen = order[:STEP]
    while len(chosen) < 1000:
        rest = np.setdiff1d(order, chosen)
        picks = suggestions(trained(chosen).model_, as_texts(texts[rest]), STEP, Job(draw, 1))
        chosen = np.append(chosen, rest[picks])
    ways = {"random 1000": order[:1000], "random 1500": order[:1500], "suggested 1000": chosen}
    return {way: round(trained(rows).score(*load(name)[2:]), 4) for way, rows in ways.items()}


def main():
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in sys.argv[1:] or ["banking77", "ag-news", "trec"]:
        results[name] = runs = [measure(name, draw) for draw in range(DRAWS)]
        RESULTS.write_text(json.dumps(results, sort_keys=True).replace("], ", "],\n") + "\n")
        scores = {way: 100 * np.array([each[way] for each in runs]) for way in runs[0]}
        row(name, *(f"{way}: {own.mean():.1f} ± {own.std(ddof=1):.1f}" for way, own in scores.items()))


if __name__ == "__main__":
    main()
