"""Filter .jsonl.zst shards with textcnn and with datatrove's fastText filter: python benchmarks/shards.py [MEGABYTES]

Both learn the same 1,600 film reviews. The shards repeat the other 400 in random orders, and each tool keeps those it
takes for positive, on two cores, from its start to its last output. Needs datatrove and what its filter asks
for: fasttext-numpy2-wheel, fasteners, orjson, regex and zstandard.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from corpora import load
from timing import row, run, seconds

import textcnn

SHARDS, WORKERS = 16, 2
# The second was chosen on 400 of the training reviews, where it was as accurate as the first.
MODELS = {"textcnn": {}, "textcnn, --filter-widths 2": {"filter_widths": (2,)}}
TEXTCNN = sys.executable, "-m", "textcnn"
DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    model, source, target, workers = sys.argv[1:]
    steps = [
        JsonlReader(source),
        FastTextClassifierFilter(model, keep_labels=("pos", 0.5), newline_replacement=" "),
        JsonlWriter(f"{target}/kept", compression="zstd"),
    ]
    LocalPipelineExecutor(steps, tasks=int(workers), workers=int(workers), logging_dir=f"{target}/logs").run()
"""


def write_shards(folder, texts, megabytes):
    """Gives the bytes unpacked, and how often each text occurs."""
    bodies = [json.dumps(text, ensure_ascii=False).encode() for text in texts]
    rounds = -(-megabytes * 10**6 // (SHARDS * sum(map(len, bodies))))
    rng, size = np.random.default_rng(0), 0
    folder.mkdir()
    for shard in range(SHARDS):
        order = np.concatenate([rng.permutation(len(texts)) for _ in range(rounds)]).tolist()
        lines = b"".join(
            b'{"id": "%d/%d/%d", "text": %s, "metadata": {"dump": "%02d"}}\n'
            % (review, shard, n, bodies[review], shard)
            for n, review in enumerate(order)
        )
        with pa.CompressedOutputStream(str(folder / f"{shard:03}.jsonl.zst"), "zstd") as file:
            file.write(lines)
        size += len(lines)
    return size, rounds * SHARDS


def accuracy(folder, labels, copies):
    """From the filtered shards themselves: the share of documents that were rightly kept or dropped."""
    kept = np.zeros(len(labels))
    for path in folder.glob("*.zst"):
        with pa.CompressedInputStream(str(path), "zstd") as file:
            for line in file.read().splitlines():
                kept[int(re.search(rb'"id": ?"(\d+)/', line)[1])] += 1
    return np.where(np.array(labels) == "pos", kept, copies - kept).mean() / copies


def train_fasttext(folder, texts, labels):
    """With the settings of fastText's tutorial for bigrams, and the 12 threads that its command uses."""
    import fasttext

    lines = (f"__label__{label} {' '.join(text.split())}\n" for text, label in zip(texts, labels, strict=True))
    (folder / "train.txt").write_text("".join(lines))
    model = fasttext.train_supervised(str(folder / "train.txt"), wordNgrams=2, lr=1.0, epoch=25, thread=12, verbose=0)
    model.save_model(str(folder / "model.bin"))


def in_memory(model, texts, megabytes):
    """MB/s of `predict_proba` on an Arrow column of the same texts."""
    column = pa.array(texts, pa.large_string())
    column = column.take(
        np.random.default_rng(0).integers(len(texts), size=len(texts) * megabytes * 10**6 // column.nbytes)
    )
    model.predict_proba(column[:2000])
    return column.nbytes / 1e6 / seconds(lambda: model.predict_proba(column))


def timed(*command, **options):
    try:
        return seconds(lambda: run(*command, **options))
    except subprocess.CalledProcessError as error:
        sys.exit(error.stderr.decode())


def main(folder, megabytes):
    data = load("movie-reviews")
    size, copies = write_shards(folder / "in", data.test_texts, megabytes)
    print(f"{size / 1e6:,.0f} MB unpacked, {copies * len(data.test_texts):,} documents, {SHARDS} shards\n")
    (
        folder / "warm"
    ).mkdir()  # A first run compiles textcnn's kernels, and copies fastText's model to datatrove's cache.
    (folder / "warm" / "a.jsonl").write_text('{"id": "0", "text": "a fine film"}\n' * 10_000)
    row("Tool", "Seconds", "MB/s", "Times datatrove's rate", "Share of the rate in memory", "Accuracy")
    row(*["---"] * 6)

    def report(name, taken, output, share=""):
        right = accuracy(folder / output, data.test_labels, copies)
        row(name, f"{taken:.1f}", f"{size / 1e6 / taken:.0f}", f"{peer / taken:.1f}", share, f"{right:.1%}")

    train_fasttext(folder, data.train_texts, data.train_labels)
    (folder / "peer.py").write_text(DATATROVE)
    environment = os.environ | {"HF_ASSETS_CACHE": str(folder / "assets")}
    command = sys.executable, folder / "peer.py", folder / "model.bin"
    timed(*command, folder / "warm", folder / "peer-warm", 1, env=environment)
    peer = timed(*command, folder / "in", folder / "peer", WORKERS, env=environment)
    report("datatrove, fastText with bigrams", peer, "peer/kept")

    for number, (name, settings) in enumerate(MODELS.items()):
        model = textcnn.TextCNNClassifier(n_jobs=WORKERS, **settings).fit(data.train_texts, data.train_labels)
        model.save(path := folder / f"{number}.textcnn")
        command = *TEXTCNN, "predict", path, "--score", "pos", "--min-score", 0.5, "--threads", WORKERS
        timed(*command, folder / "warm", "-o", f"{folder}/warm-{number}/")
        taken = timed(*command, folder / "in", "-o", f"{folder}/out-{number}/")
        memory = in_memory(model, data.test_texts, min(megabytes, 200))
        report(name, taken, f"out-{number}", f"{size / 1e6 / taken / memory:.0%} of {memory:.0f} MB/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000)
