"""Sentence vectors: find the texts that are most like yours, and plot all of them by class.

python examples/similar_texts.py ["your text"] [--plot similar_texts.png]
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics.pairwise import cosine_similarity

from textcnn import TextCNNClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", default="My parcel never turned up")
parser.add_argument("--plot", default="similar_texts.png", help="the picture to write")
parser.add_argument("--variant", help="rand needs no download")
arguments = parser.parse_args()

with Path(__file__).with_name("tickets.csv").open(encoding="utf-8", newline="") as file:
    texts, labels = np.array([(row["text"], row["label"]) for row in csv.DictReader(file)]).T

classifier = TextCNNClassifier(variant=arguments.variant, random_state=0).fit(texts, labels)
vectors = classifier.transform([*texts, arguments.text])
vectors -= vectors.mean(axis=0)  # Pooled values are all positive, so uncentred cosines would all be high.

similarity = cosine_similarity(vectors[-1:], vectors[:-1])[0]
print(f"Most like: {arguments.text}")
for row in np.argsort(-similarity)[:5]:
    print(f"{similarity[row]:.2f}  {labels[row]:<10}{texts[row]}")

points = TSNE(metric="cosine", random_state=0).fit_transform(vectors)
figure = Figure((6.4, 4), layout="constrained")
axes = figure.subplots()
for label in classifier.classes_:
    axes.scatter(*points[:-1][labels == label].T, label=label, alpha=0.8)
axes.scatter(*points[-1], marker="*", s=200, color="black", label="your text")
axes.set(title="Sentence vectors of the training texts (t-SNE)", xticks=[], yticks=[])
figure.legend(loc="outside right center")
figure.savefig(arguments.plot)
print(f"Wrote {arguments.plot}")
