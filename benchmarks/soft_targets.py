"""Scores and soft labels.

    python benchmarks/soft_targets.py

Scores: SST-1 as the numbers 0 to 4. Soft labels: a real teacher's probabilities, against its likeliest class.
"""

import numpy as np
import torch
from corpora import load
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from transformers import pipeline

from textcnn import TextCNNClassifier, TextCNNRegressor

SEEDS = range(3)
TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"  # It has not seen CR or MPQA.
TAUGHT_ROWS = 3000


def scores():
    split = load("sst1")
    known, truth = np.array(split.train_labels, float), np.array(split.test_labels, float)

    def regressor(seed):
        return TextCNNRegressor(random_state=seed).fit(split.train_texts, known).predict(split.test_texts)

    def expectation(seed):
        classifier = TextCNNClassifier(random_state=seed).fit(split.train_texts, known)
        return classifier.predict_proba(split.test_texts) @ classifier.classes_

    def ridge(_):
        model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), RidgeCV((0.3, 1, 3), cv=3))
        return model.fit(split.train_texts, known).predict(split.test_texts).clip(0, 4)

    print("| SST-1 | Spearman | MAE | RMSE |")
    for method in (regressor, expectation, ridge):
        runs = [(spearmanr(p, truth)[0], abs(p - truth).mean(), np.std(p - truth, mean=0)) for p in map(method, SEEDS)]
        print(
            f"| {method.__name__} | " + " | ".join(f"{mean:.3f}" for mean in np.mean(runs, axis=0)) + " |", flush=True
        )


def soft_labels():
    teacher = pipeline("text-classification", TEACHER, top_k=None, dtype=torch.bfloat16)
    print("| Data | Soft labels | Their argmax |")
    for name in ("cr", "mpqa"):
        split = load(name)
        texts = sorted(split.train_texts[:TAUGHT_ROWS], key=len)
        answers = teacher(texts, batch_size=32)
        positive = np.array([next(each["score"] for each in row if each["label"] == "POSITIVE") for row in answers])
        soft, truth = np.c_[1 - positive, positive], np.array(split.test_labels, int)
        accuracies = [
            np.mean(
                [TextCNNClassifier(random_state=seed).fit(texts, y).score(split.test_texts, truth) for seed in SEEDS]
            )
            for y in (soft, soft.argmax(axis=1))
        ]
        print(f"| {name} | {accuracies[0]:.1%} | {accuracies[1]:.1%} |", flush=True)


if __name__ == "__main__":
    scores()
    soft_labels()
