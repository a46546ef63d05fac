"""Every verb on small, large, long and many-class data, and memory: python benchmarks/scale.py [SECTION]..."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from corpora import load, unseen_english
from timing import TEXTCNN, row, run, run_sections

FOLDER = Path((_folder := tempfile.TemporaryDirectory()).name)
# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def measured(*command):
    try:
        seconds, megabytes = map(float, run(sys.executable, "-c", _METER, *command, cwd=FOLDER).stdout.split())
    except subprocess.CalledProcessError as error:
        sys.exit(error.stderr.decode())
    return f"{seconds:.1f} s, {megabytes:,.0f} MB"


def write(name, texts, labels):
    pyarrow.csv.write_csv(pa.table({"text": texts, "label": labels}), FOLDER / name)
    return name


def generated(rows, classes):
    """Real texts, each with a made-up word that gives its class away and a number that makes it distinct."""
    numbers = np.arange(rows)
    labels = pa.array(np.char.add("c", (numbers * 7919 % classes).astype(str)))
    texts = pa.array(unseen_english(), pa.large_string()).take(numbers % 100_000)
    parts = (each.cast(texts.type) for each in (labels, pa.array(numbers), pa.scalar(" ")))
    return pc.binary_join_element_wise(texts, *parts), labels


def verbs():
    sets = {
        "100 rows": write("small.csv", *(column[::86] for column in load("mr")[:2])),
        "banking77": write("bank.csv", *load("banking77")[:2]),
        "Korean": write("korean.csv", *load("nsmc")[:2]),
        "1,600 documents": write("long.csv", *load("movie-reviews")[:2]),
        "1,000 classes, 30,000 rows": write("many.csv", *generated(30_000, 1000)),
    }
    for title, data in sets.items():
        commands = (
            ("train", data, "-o", "model"),
            ("evaluate", "model", data),
            ("predict", "model", data, "-o", "out.csv"),
            ("predict", "model", data, "-o", "out.csv", "--explain"),
            ("embed", "model", data, "-o", "out.npy"),
            ("cv", data, "--folds", 2),
        )
        row(title, *(measured(TEXTCNN, *command) for command in commands))


def rows():
    for count in (20_000_000, 250_000, 1_000_000):  # The last file stays, for `predict`.
        data = write("large.csv", *generated(count, 4))
        row(f"train, {count:,} rows", measured(TEXTCNN, "train", data, "-o", "model", "--epochs", 2))
    for times in (1, 10):
        row(
            f"predict, {times},000,000 rows",
            measured(TEXTCNN, "predict", "model", *[data] * times, "-o", "out.parquet"),
        )
    texts, labels = load("banking77")[:2]
    data = write("one.csv", [*texts, " ".join(" ".join(unseen_english()).split()[:100_000])], [*labels, labels[0]])
    row("train, banking77 and one text of 100,000 words", measured(TEXTCNN, "train", data, "-o", "model"))


def formats():
    """100,000 rows written in each format, then read from it."""
    run(TEXTCNN, "train", write("mr.csv", *load("mr")[:2]), "-o", "model", cwd=FOLDER)
    data = write("rows.csv", *generated(100_000, 4))
    for kind in ("csv", "tsv", "parquet", "jsonl", "json", "xlsx"):
        written = measured(TEXTCNN, "predict", "model", data, "-o", f"written.{kind}")
        row(kind, written, measured(TEXTCNN, "predict", "model", f"written.{kind}", "-o", "out.parquet"))


def vector_file():
    """A generated file of GoogleNews's form and size, through the whole of `train`."""
    vectors = np.random.default_rng(0).normal(0, 0.14, (1000, 300)).astype("<f4")
    with (FOLDER / "vectors.bin").open("wb") as file:
        file.write(b"3000000 300\n")
        file.writelines(b"Word_%d %s" % (number, vectors[number % 1000].tobytes()) for number in range(3_000_000))
    sample = Path(__file__).parents[1] / "examples" / "tickets.csv"
    row("3,000,000 words × 300", measured(TEXTCNN, "train", sample, "-o", "model", "--vectors", "vectors.bin"))
    (FOLDER / "vectors.bin").unlink()


def loaded_model():
    """What a model adds to a Python process, once it has seen every token of its vocabulary."""
    script = """import sys, textcnn
from textcnn.model import load_model
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
textcnn.load("warm").predict(["warm up"])
words = [piece.strip("#▁") for piece in load_model("model").tokenizer.pieces]
before, classifier = resident(), textcnn.load("model")
classifier.predict(words)
print(f"{resident() - before:.0f} MB")"""
    for name in ("banking77", "nsmc"):
        data = write("data.csv", *load(name)[:2])
        run(TEXTCNN, "train", data, "-o", "warm", "--variant", "rand", "--epochs", 1, "--num-filters", 1, cwd=FOLDER)
        run(TEXTCNN, "train", data, "-o", "model", cwd=FOLDER)
        row(name, run(sys.executable, "-c", script, cwd=FOLDER).stdout.decode().strip())


if __name__ == "__main__":
    run_sections(verbs, rows, formats, vector_file, loaded_model)
