"""Draw accuracy against prediction speed into docs/images/. Accuracy comes from benchmarks/accuracy.json."""

import json
import os
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from accuracy import RESULTS
from classifiers import FastText, Model2Vec, TextCNN, TfIdf, for_fasttext
from corpora import PAPER, load, unseen_english
from timing import best_of, row


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    data, texts = (*load("mr")[:2], 0), unseen_english()
    ours = TextCNN(*data)
    times = best_of(
        2,
        **{
            "textcnn": partial(ours.estimator.predict, texts),
            "textcnn, int8": partial(ours.int8().estimator.predict, texts),
            "tf-idf": partial(TfIdf(*data).pipeline.predict, texts),
            "fasttext": partial(FastText(*data).model.predict, [for_fasttext(text) for text in texts]),
            "model2vec": partial(Model2Vec(*data).model.predict, texts),
        },
    )
    results = json.loads(RESULTS.read_text())
    titles = {"tf-idf": "TF-IDF + SVM", "fasttext": "fastText, autotuned"}
    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for name, time in times.items():
        runs, key = results[name.partition(",")[0]], "int8_score" if "int8" in name else "score"
        point = len(texts) / time, 100 * np.mean([run[key] for task in PAPER for run in runs[task]])
        row(name, f"{point[0]:,.0f} texts/s", f"{point[1]:.1f}%")
        axes.scatter(*point, s=60, color="#2f78c4" if "textcnn" in name else "#777")
        offset = (0, -17) if name in ("textcnn, int8", "fasttext") else (0, 9)
        axes.annotate(titles.get(name, name), point, xytext=offset, textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Texts a second, from raw strings, on one core")
    axes.set(ylabel="Mean accuracy on the paper's seven sets (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "accuracy-speed.png", dpi=130)


if __name__ == "__main__":
    main()
