"""The PyTorch backend beside stock PyTorch on the same device, and beside the Numba backend.

Uses a GPU if there is one. Without, it runs the same comparisons on "torch-cpu" with fewer rows.
"""

import argparse
from dataclasses import replace
from functools import partial

import corpora
import numpy as np
import peers
import torch
from timing import best_of

from textcnn import TextCNNClassifier
from textcnn._utils.threads import map_in_threads, thread_count
from textcnn.backends import Examples, open_scorer
from textcnn.backends.torch.devices import device_named
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import as_targets
from textcnn.text.strings import as_texts
from textcnn.training import recipe
from textcnn.training.loop import Job, train
from textcnn.vectors.embedding import embedding_for

PAPER = Settings.of("paper", variant="rand", epochs=1)
BLOCK = 3000  # Texts a call, about as many as `predict` takes.


def report(title, works, repeats):
    """The first of `works` is ours. Each must bring a result to the host, which awaits a GPU."""
    times = best_of(1 + repeats, **works)  # The first round warms up.
    print(title)
    for name, took in times.items():
        print(f"  {name:<22}{took:9.3f} s {took / next(iter(times.values())):7.2f} x our time", flush=True)


def movie_reviews():
    """Starting weights of the paper preset, and MR's training rows."""
    split, rng = corpora.load("mr"), np.random.default_rng(0)
    texts, targets = as_texts(split.train_texts), as_targets(split.train_labels)
    embedding = embedding_for(texts, PAPER, rng)
    examples = Examples(embedding.tokenizer.encode(texts), targets.rows, np.ones(len(texts), np.float32))
    return recipe.starting_weights(embedding.vectors, np.zeros(len(targets.labels), np.float32), PAPER, rng), examples


def repeated(examples, rows):
    return examples.take(np.random.default_rng(0).permutation(max(rows, len(examples)))[:rows] % len(examples))


def epochs(weights, examples, batch_size, device):
    """One epoch on each backend through the training loop, so with set-up and the copies to and from the device."""
    settings = replace(PAPER, batch_size=batch_size)
    return {
        f"textcnn {each}": partial(
            train, weights, examples, None, settings, np.random.default_rng(0), Job(device=each, quiet=True)
        )
        for each in (device, "cpu")
    }


def stock_epoch(weights, examples, batch_size, device, compiled=False):
    """Its batches are padded and on the device before the clock starts."""
    where, rng = device_named(device), np.random.default_rng(0)
    network = peers.torch_network(weights).to(where)
    labels = examples.labels.ids.astype(np.int64)
    batches = peers.batches(examples.tokens.tolist(), labels, batch_size, len(weights.vectors), rng, device=where)
    runner, optimizers = torch.compile(network, dynamic=True, disable=not compiled), peers.stock_optimizers(network)

    def work():
        peers.stock_epoch(runner, optimizers, batches)
        network.output.bias.tolist()

    return work


def scorings(weights, tokens, device):
    """From ids on the host to logits on the host. Stock gets batches already sorted by length and padded."""
    blocks = [tokens.span(first, first + BLOCK) for first in range(0, len(tokens), BLOCK)]
    where, rows = device_named(device), sorted(tokens.tolist(), key=len)
    network = peers.torch_network(weights).to(where)
    size = BLOCK if where.type == "cuda" else 256
    batches = [peers.padded(rows[first : first + size], len(weights.vectors)) for first in range(0, len(rows), size)]

    @torch.inference_mode()
    def stock():
        return torch.cat([network(torch.from_numpy(ids).to(where)) for ids in batches]).cpu()

    ours = {
        f"textcnn {each}": partial(map_in_threads, open_scorer(weights, each).logits, blocks, None)
        for each in (device, "cpu")
    }
    return ours | {"stock": stock}


def accuracies(device, seeds):
    split = corpora.load("trec")
    print(f"Test accuracy on TREC, default preset with random vectors, seeds 0 to {seeds - 1}")
    for each in (device, "cpu"):
        fits = (TextCNNClassifier(variant="rand", random_state=seed, device=each) for seed in range(seeds))
        scores = [fit.fit(*split[:2]).score(*split[2:]) for fit in fits]
        print(f"  textcnn {each:<14}" + " ".join(f"{score:.1%}" for score in scores), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "torch-cpu")
    parser.add_argument("--compile", action="store_true", help="time stock under torch.compile on a CPU too")
    options = parser.parse_args()
    device, where = options.device, device_named(options.device)
    on_gpu = where.type == "cuda"
    paper_rows, many_rows, repeats = (None, 1_000_000, 2) if on_gpu else (2000, 2048, 1)
    name = torch.cuda.get_device_name(where) if on_gpu else "no GPU"
    print(f"{device} ({name}), {thread_count(None)} CPU threads, PyTorch {torch.__version__}; paper preset on MR")

    weights, examples = movie_reviews()
    few, many = repeated(examples, paper_rows or len(examples)), repeated(examples, many_rows)
    works = epochs(weights, few, 50, device) | {"stock": stock_epoch(weights, few, 50, device)}
    if on_gpu or options.compile:
        works["stock, torch.compile"] = stock_epoch(weights, few, 50, device, compiled=True)
    report(f"One epoch of {len(few):,} rows at batch 50", works, repeats)
    works = epochs(weights, many, 1024, device) | {"stock": stock_epoch(weights, many, 1024, device)}
    report(f"One epoch of {len(many):,} rows at batch 1,024", works, 1)
    for rows, batch_size in ((many_rows // 100, 50), (many_rows // 10, 256), (many_rows // 10, 4096)):
        works = epochs(weights, repeated(examples, rows), batch_size, device)
        report(f"Where the backends cross: {rows:,} rows at batch {batch_size:,}", works, 1)
    tokens = Ragged.join([many.tokens] * (1 if on_gpu else 6))
    report(f"Ids to logits, {len(tokens):,} texts", scorings(weights, tokens, device), repeats)
    accuracies(device, seeds=3 if on_gpu else 1)


if __name__ == "__main__":
    main()
