"""textcnn and three light classifiers behind one face: train in the constructor, then `best_label` and `all_labels`.

Where a peer needs a threshold to give several labels, it is tuned on a tenth of the training rows.
"""

import copy
import re
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from textcnn import TextCNNClassifier
from textcnn._utils.files import cache_folder
from textcnn.model.quantization import quantized

# Each thread fills a tenth of its starting matrix, so with fewer the rest is left as it was, at times NaN.
FASTTEXT_THREADS = 11


class Classifier:
    """Subclasses give `fit`, and `scores` with a column for each of `classes`."""

    def __init__(self, texts, labels, seed):
        self.seed, self.multi_label = seed, isinstance(labels[0], list)
        self.training = texts, labels
        self.fit(texts, labels)

    def best_label(self, texts):
        return np.asarray(self.classes)[self.scores(texts).argmax(axis=1)].tolist()

    def all_labels(self, texts):
        fit_texts, dev_texts, fit_labels, dev_labels = train_test_split(*self.training, test_size=0.1, random_state=0)
        other = copy.copy(self)
        other.fit(fit_texts, fit_labels)
        truth, scores = MultiLabelBinarizer(classes=other.classes).fit_transform(dev_labels), other.scores(dev_texts)
        levels = np.quantile(scores, np.linspace(0.85, 0.99, 29))
        level = max(levels, key=lambda level: f1_score(truth, scores >= level, average="macro"))
        return [np.asarray(self.classes)[row >= level].tolist() for row in self.scores(texts)]


class TextCNN(Classifier):
    def __init__(self, texts, labels, seed, **parameters):
        self.estimator = TextCNNClassifier(random_state=seed, **parameters).fit(texts, labels)
        self.classes = self.estimator.classes_

    def scores(self, texts):
        return self.estimator.predict_proba(texts)

    def all_labels(self, texts):
        return self.estimator.predict(texts)

    def int8(self):
        other = copy.copy(self)
        other.estimator = copy.copy(self.estimator)
        other.estimator.model_ = quantized(self.estimator.model_)
        return other

    def megabytes(self):
        with tempfile.TemporaryDirectory() as folder:
            self.estimator.save(Path(folder, "model"))
            return Path(folder, "model").stat().st_size / 1e6


class TfIdf(Classifier):
    """Word 1-2-grams and character 1-5-grams (within words), with a linear SVM."""

    def fit(self, texts, labels):
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True)
        svm = LinearSVC(random_state=self.seed)
        if self.multi_label:
            binarizer = MultiLabelBinarizer()
            labels, svm = binarizer.fit_transform(labels), OneVsRestClassifier(svm)
        self.pipeline = make_pipeline(make_union(words, characters), svm).fit(texts, labels)
        self.classes = binarizer.classes_ if self.multi_label else svm.classes_

    def scores(self, texts):
        scores = self.pipeline.decision_function(texts)
        return np.c_[-scores, scores] if scores.ndim == 1 else scores


def for_fasttext(text):
    """Its tutorial's preparation: lower case, and punctuation split off. Chinese is split into characters."""
    return " ".join(re.sub(r"([^\w\s]|[\u4e00-\u9fff])", r" \1 ", text.lower()).split())


def train_fasttext(texts, labels, dev=None, **options):
    import fasttext

    def write(path, texts, labels):
        tags = (" ".join(f"__label__{label}" for label in np.atleast_1d(row)) for row in labels)
        path.write_text(
            "".join(f"{tag} {for_fasttext(text)}\n" for tag, text in zip(tags, texts, strict=True)), "utf-8"
        )
        return str(path)

    with tempfile.TemporaryDirectory() as folder:
        if dev:
            options["autotuneValidationFile"] = write(Path(folder, "dev"), *dev)
        return fasttext.train_supervised(
            write(Path(folder, "train"), texts, labels), verbose=0, thread=FASTTEXT_THREADS, **options
        )


class FastText(Classifier):
    """Autotuned for 60 seconds on one split, then trained on all rows with the settings found."""

    found = None

    def fit(self, texts, labels):
        fit_texts, dev_texts, fit_labels, dev_labels = train_test_split(texts, labels, test_size=0.1, random_state=0)
        if self.found is None:
            dev = dev_texts, dev_labels
            tuned = train_fasttext(fit_texts, fit_labels, dev, autotuneDuration=60).f.getArgs()
            names = ("lr", "dim", "epoch", "wordNgrams", "minn", "maxn", "bucket")
            self.found = {name: getattr(tuned, name) for name in names} | {"loss": tuned.loss.name}
        order = np.random.default_rng(0).permutation(len(texts))
        self.model = train_fasttext([texts[i] for i in order], [labels[i] for i in order], **self.found)
        self.classes = sorted(label.removeprefix("__label__") for label in self.model.labels)

    def scores(self, texts):
        labels, probabilities = self.model.predict([for_fasttext(text) for text in texts], k=-1)
        return np.array([row[np.argsort(names)] for names, row in zip(labels, probabilities, strict=True)])


@cache
def distilled():
    from model2vec import StaticModel
    from model2vec.distill import distill

    folder = cache_folder() / "benchmarks" / "model2vec"
    if not folder.exists():
        distill("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(folder)
    return StaticModel.from_pretrained(folder)


class Model2Vec(Classifier):
    """Its own classifier with default settings, on vectors distilled from all-MiniLM-L6-v2."""

    def fit(self, texts, labels):
        from model2vec.train import StaticModelForClassification

        self.model = StaticModelForClassification.from_static_model(model=distilled())
        self.model.fit(texts, labels, random_seed=self.seed)
        self.classes = self.model.classes

    def scores(self, texts):
        return self.model.predict_proba(texts)


CLASSIFIERS = {
    "textcnn": TextCNN,
    "textcnn-paper-rand": partial(TextCNN, preset="paper", variant="rand"),
    "tf-idf": TfIdf,
    "fasttext": FastText,
    "model2vec": Model2Vec,
}
