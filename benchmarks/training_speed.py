"""Training speed beside PyTorch, TF-IDF and fastText: python benchmarks/training_speed.py [SECTION]..."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import peers
import torch
from classifiers import TextCNN, TfIdf, for_fasttext, train_fasttext
from corpora import FILES, load, read
from many_classes import many_classes
from timing import best_of, row, run_sections

from textcnn import TextCNNClassifier
from textcnn._utils.threads import serial_blas
from textcnn.backends import Examples, Steps, open_trainer
from textcnn.settings import Settings
from textcnn.training.dataset import training_rows
from textcnn.training.recipe import starting_weights
from textcnn.vectors.embedding import embedding_for

CORES = sorted(os.sched_getaffinity(0))[:2]


def epoch():
    """One epoch of MR as one of the paper's folds has it: 8,650 texts, the paper preset, random vectors."""
    rng, settings = np.random.default_rng(0), Settings.of("paper", variant="rand")
    rows = training_rows(*read(FILES["mr"][0]))
    embedding = embedding_for(rows.texts, settings, rng)
    rows = rows.take(rng.permutation(len(rows))[:8650])
    examples = Examples(embedding.tokenizer.encode(rows.texts), rows.targets.rows, rows.weights)
    weights = starting_weights(embedding.vectors, np.zeros(2, np.float32), settings, rng)

    def ours(threads):
        trainer, steps = open_trainer(weights, examples, settings, threads), 8650 // 50
        return lambda: trainer.run(Steps(rng.permutation(8650), np.ones(steps), rng.integers(2**32, size=steps)))

    def theirs(tuned, bfloat16=False):
        network = peers.torch_network(weights, sparse=tuned)
        optimizers = (peers.tuned_optimizers if tuned else peers.stock_optimizers)(network)
        labels = examples.labels.ids.astype(np.int64)
        batches = peers.batches(examples.tokens.tolist(), labels, 50, len(weights.vectors), rng, bucketed=tuned)
        return partial(peers.stock_epoch, network, optimizers, batches, bfloat16)

    torch.set_num_threads(2)
    times = best_of(4, two=ours(2), stock=theirs(False), tuned=theirs(True), bf16=theirs(True, True), one=ours(1))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            times |= best_of(4, contended=ours(2))
        finally:
            busy.kill()
    batches = np.array_split(np.arange(8650), 8650 // 50)
    operations = sum(len(set(examples.tokens.take(batch).ids)) for batch in batches) * 2 * 300 * 1200
    square = rng.random((2048, 2048), np.float32)
    with serial_blas():
        times["limit"] = operations / (2 * 2048**3) * best_of(5, product=lambda: square @ square)["product"]
    titles = {
        "limit": "the matrix product alone, one thread, at OpenBLAS's float32 rate on large matrices",
        "two": "textcnn, two threads",
        "one": "textcnn, one thread",
        "contended": "textcnn, two threads beside a busy process",
        "stock": "stock PyTorch",
        "tuned": "tuned PyTorch",
        "bf16": "tuned PyTorch, bfloat16",
    }
    for name, title in titles.items():
        row(title, f"{times[name]:.3f} s", f"{times[name] / times['two']:.2f}")


def defaults():
    """From a list of texts to a fitted model, on two cores."""
    for name in ("mr", "banking77", "nsmc"):
        data = load(name)[:2]
        times = best_of(
            3,
            ours=partial(TextCNN, *data, 0),
            tfidf=partial(TfIdf, *data, 0),
            fasttext=partial(train_fasttext, *data),
        )
        row(name, *(f"{time:.2f} s" for time in times.values()), f"{times['ours'] / times['tfidf']:.2f}")


def timed(fit, rounds):
    """The shortest time of a fit, and the model that it gave."""
    models = []
    return best_of(rounds, fit=lambda: models.append(fit()))["fit"], models[-1]


def documents():
    """Film reviews, beside fastText with bigrams: for its default five epochs, and for as many as it needs to learn."""
    data = load("movie-reviews")
    ours, model = timed(partial(TextCNNClassifier(random_state=0).fit, *data[:2]), 3)
    row(f"textcnn, {len(data.train_texts):,} reviews", f"{ours:.1f} s", f"{model.score(*data[2:]):.1%}", "")
    for epochs, rate in ((5, 0.1), (25, 1.0), (50, 1.0)):
        time, peer = timed(partial(train_fasttext, *data[:2], wordNgrams=2, epoch=epochs, lr=rate), 2)
        predicted = peer.predict([for_fasttext(text) for text in data.test_texts])[0]
        accuracy = np.mean([tags[0] == f"__label__{y}" for tags, y in zip(predicted, data.test_labels, strict=True)])
        row(f"fastText, {epochs} epochs at rate {rate}", f"{time:.1f} s", f"{accuracy:.1%}", f"{ours / time:.1f}")


def classes():
    """50,000 made-up rows: the time, the accuracy, and the time as a multiple of that with 100 classes."""
    times = {}
    for count in (100, 1000, 5000):
        data = many_classes(count)
        times[count], model = timed(partial(TextCNNClassifier(random_state=0).fit, *data[:2]), 2)
        accuracy, ratio = model.score(*data[2:]), times[count] / times[100]
        row(f"{count:,} classes", f"{times[count]:.1f} s", f"{accuracy:.1%}", f"{ratio:.2f}")


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES)
    run_sections(epoch, defaults, documents, classes)
