"""What each feature costs beside the plain job, on few rows and many: python benchmarks/features.py [SECTION]...

A cell gives the feature's time, and in brackets that time as a multiple of the plain job's on the same rows.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.csv
from corpora import unseen_english
from scale import generated
from server import serving
from timing import TEXTCNN, best_of, row, run, run_sections

import textcnn

FOLDER = Path((_folder := tempfile.TemporaryDirectory()).name)
CLASSES = [f"c{number}" for number in range(4)]
TRAINED, LABELLED = (300, 50_000), (300, 500_000)  # rows


@cache
def table(rows):
    """A label a row, which is also given as a rating and as probabilities; and a customer, a day and a channel."""
    (texts, labels), rng = generated(rows, len(CLASSES)), np.random.default_rng(0)
    numbers = np.searchsorted(CLASSES, labels.to_pylist())
    soft = (rng.dirichlet(np.ones(len(CLASSES)), rows) + 2 * np.eye(len(CLASSES))[numbers]) / 3
    columns = {
        "text": texts,
        "label": labels,
        "rating": (numbers + rng.normal(0, 0.3, rows)).round(2),
        **dict(zip(CLASSES, soft.round(3).T, strict=True)),
        "customer": rng.integers(rows // 3, size=rows),
        "day": np.datetime64("2024-01-01") + rng.integers(700, size=rows),
        "channel": rng.choice(["mail", "chat", "phone"], rows),
    }
    return pa.table(columns)


@cache
def file(rows):
    pyarrow.csv.write_csv(table(rows), path := FOLDER / f"{rows}.csv")
    return path


@cache
def model(label):
    run(TEXTCNN, "train", file(3000), "--label", label, *["--regression"] * (label == "rating"), "-o", FOLDER / label)
    return FOLDER / label


def compare(sizes, works_for, rounds=2):
    """`works_for` a size gives the works by name, with the plain job first. Large ones run once."""
    times = [best_of(rounds if size == sizes[0] else rounds - 1, **works_for(size)) for size in sizes]
    for name in times[0]:
        row(name, *(f"{shown(each[name])} ({each[name] / next(iter(each.values())):.1f})" for each in times))


def shown(seconds):
    return f"{seconds:.1f} s" if seconds >= 0.3 else f"{1000 * seconds:.1f} ms"


def commands(verb, *arguments, **options):
    """The plain command, and then the same with each list of options."""
    plain = partial(run, TEXTCNN, verb, *arguments, cwd=FOLDER)
    return {f"`{verb}`": plain} | {f"`{verb} {name}`": partial(plain, *more) for name, more in options.items()}


def command_line():
    label = "--label", "label"

    def train(rows):
        plain = partial(run, TEXTCNN, "train", file(rows), "-o", FOLDER / "new")
        return {
            "`train`": partial(plain, *label),
            "`train --regression`": partial(plain, "--label", "rating", "--regression"),
            "`train`, soft labels": partial(plain, *(part for name in CLASSES for part in ("--label", name))),
            "`train --group`": partial(plain, *label, "--group", "customer"),
            "`train --from`": partial(plain, *label, "--from", model("label")),
            "`train --unlabelled`": partial(plain, *label, "--unlabelled", file(LABELLED[1])),
        }

    def cv(rows):
        return commands("cv", file(rows), *label, "--folds", 2, **{name: (name, by) for name, by in splits.items()})

    def predict(rows):
        plain = partial(run, TEXTCNN, "predict", model("label"), file(rows), "-o")
        return {
            "`predict`": partial(plain, FOLDER / "out.csv"),
            "`predict`, regression": partial(
                run, TEXTCNN, "predict", model("rating"), file(rows), "-o", FOLDER / "out.csv"
            ),
            "`predict --score --min-score`": partial(plain, FOLDER / "out.csv", "--score", "c0", "--min-score", 0.5),
            "`predict --skip-bad-rows`": partial(plain, FOLDER / "out.csv", "--skip-bad-rows"),
            "`predict -o FOLDER/`": lambda: plain(tempfile.mkdtemp(dir=FOLDER) + "/"),
            "`suggest`": partial(run, TEXTCNN, "suggest", model("label"), file(rows), "--label", "new"),
            "`inspect --filters`": partial(run, TEXTCNN, "inspect", model("label"), "--data", file(rows), "--filters"),
        }

    def evaluate(rows):
        options = {"--min-confidence": 0.8, "--against": model("label"), "--by": "channel"}
        works = commands("evaluate", model("label"), file(rows), **{name: (name, options[name]) for name in options})
        return works | {"`evaluate`, regression": partial(run, TEXTCNN, "evaluate", model("rating"), file(rows))}

    splits = {"--group": "customer", "--time": "day"}
    for sizes, works_for in ((TRAINED, train), (TRAINED, cv), (LABELLED, predict), (LABELLED, evaluate)):
        compare(sizes, works_for)


def python():
    def fit(rows):
        texts, labels, ratings = (table(rows)[name].to_pylist() for name in ("text", "label", "rating"))
        classifier, regressor = textcnn.TextCNNClassifier(random_state=0), textcnn.TextCNNRegressor(random_state=0)
        return {
            "`fit`": partial(classifier.fit, texts, labels),
            "`fit`, regression": partial(regressor.fit, texts, ratings),
            "`fit`, soft labels": partial(classifier.fit, texts, np.asarray(table(rows).select(CLASSES))),
            "`fit`, with unlabelled rows": partial(classifier.fit, texts, labels, unlabelled=unseen_english()),
        }

    def predict(rows):
        texts, (classifier, regressor) = (
            table(rows)["text"].to_pylist(),
            map(textcnn.load, map(model, ("label", "rating"))),
        )
        return {
            "`predict`": partial(classifier.predict, texts),
            "`predict`, regression": partial(regressor.predict, texts),
        }

    compare(TRAINED, fit)
    compare(LABELLED, predict, 4)


def server():
    """One request, of one text or of 1,000."""
    with serving(model("label")) as (_, plain), serving(model("rating")) as (_, regression):
        client = httpx.Client(trust_env=False)

        def post(address, count, **options):
            body = {"texts": unseen_english()[:count], **options}
            return lambda: client.post(f"{address}/predict", json=body).raise_for_status()

        def requests(count):
            return {
                "`/predict`": post(plain, count),
                "`/predict`, with `score` and `min_score`": post(plain, count, score="c0", min_score=0.5),
                "`/predict`, regression": post(regression, count),
            }

        compare((1, 1000), requests, 100)


if __name__ == "__main__":
    run_sections(command_line, python, server)
