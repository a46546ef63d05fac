"""Accuracy with few labels or none, with and without a teacher.

    python benchmarks/few_labels.py [--case CASE]... [--method METHOD]... [--draws N] [--again] [--cache FOLDER]
    python benchmarks/few_labels.py --time [--method setfit]

Each run is added to benchmarks/few_labels.json as it ends, and one that is there already is repeated only with --again.
The tables are printed from that file. SetFit runs only when it is named, and needs `pip install setfit`.
"""

import argparse
import json
import pickle
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from corpora import PAPER, load
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from timing import TEXTCNN, best_of, row, run, seconds

from textcnn import TextCNNClassifier
from textcnn import load as load_model
from textcnn.text.strings import as_texts

RESULTS = Path(__file__).with_suffix(".json")
# "@10" is ten labelled rows a class, "#200" is 200 random rows, "@0" is the class names, and a bare name is all labels.
EIGHT = ["banking77@5", "banking77@10", "ag-news@10", "mr@10", "mr#200", "cr@8", "trec@10", "trec#300"]
OTHERS = ["nsmc#500", "thucnews@10", "goemotions@10"]
TAUGHT = ["self", "teacher"]
TABLES = {
    "Few labels": (EIGHT, ["labels", "self", "frozen", "teacher"]),
    "Other data": (OTHERS, ["labels", *TAUGHT]),
    "Class names only": (["banking77@0", "ag-news@0", "mr@0"], ["frozen", "teacher"]),
    "All labels": (PAPER, ["labels", "teacher"]),
    "A pool skewed 10:1": ([f"{case}/skewed" for case in EIGHT], TAUGHT),
    "A pool half off-topic": ([f"{case}/off-topic" for case in EIGHT], TAUGHT),
}
MAX_POOL = 12_000
CLASS_NAMES = {"mr": ["negative", "positive"], "ag-news": ["World", "Sports", "Business", "Sci/Tech"]}


class Task(NamedTuple):
    texts: list
    labels: list
    pool: list | None
    test_texts: list
    test_labels: list


@cache
def training_part(name):
    """Without any text that is also a test row."""
    split = load(name)
    tested = {text.strip().lower() for text in split.test_texts}
    rows = [pair for pair in zip(*split[:2], strict=True) if pair[0].strip().lower() not in tested]
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def task_for(case, draw):
    case, _, flaw = case.partition("/")
    name, _, count = case.replace("#", "@").partition("@")
    split, rows, rng = load(name), training_part(name), np.random.default_rng(draw)
    if not count:
        return Task(*split[:2], None, *split[2:])
    order, classes = (
        rng.permutation(len(rows)),
        sorted({each for _, own in rows for each in np.atleast_1d(own).tolist()}),
    )
    if "#" in case:
        chosen = set(order[: int(count)].tolist())
    else:
        members = {each: [] for each in classes}
        for index in order.tolist():
            for each in np.atleast_1d(rows[index][1]):
                members[each].append(index)
        chosen = {index for own in members.values() for index in own[: int(count)]}
    labelled = [rows[index] for index in sorted(chosen)] or list(
        zip(CLASS_NAMES.get(name, classes), classes, strict=True)
    )
    rest = [pair for index, pair in enumerate(rows) if index not in chosen][:MAX_POOL]
    if flaw == "skewed":  # Half of the classes keep a tenth of their rows.
        thinned = set(rng.permutation(classes)[: len(classes) // 2].tolist())
        rest = [pair for pair in rest if pair[1] not in thinned or rng.random() < 0.1]
    if flaw == "off-topic":
        rest = rest[:4000]
        others = [other for other in ("goemotions", "banking77", "ag-news") if other != name][:2]
        rest += [pair for other in others for pair in training_part(other)[: len(rest) // 2]]
    texts, labels = map(list, zip(*labelled, strict=True))
    if count == "0":  # The model gets the names as its labels too.
        named = dict(zip(labels, texts, strict=True))
        return Task(texts, texts, [text for text, _ in rest], split.test_texts, [named[y] for y in split.test_labels])
    return Task(texts, labels, [text for text, _ in rest], *split[2:])


def keep_encodings(folder):
    """Let all runs share the teachers' vectors, so that the benchmark encodes each text once."""
    from textcnn.training.distillation.encoder import Teacher

    encoded, kept = Teacher._encoded, {}

    def from_disk(teacher, texts, job):
        path = Path(folder, teacher.name.replace("/", "--") + ".pickle")
        with path.open("a+b") as file:
            if path not in kept:
                kept[path] = {}
                file.seek(0)
                while file.peek(1):
                    kept[path].update(pickle.load(file))
            if new := [text for text in dict.fromkeys(texts) if text not in kept[path]]:
                vectors = dict(zip(new, encoded(teacher, new, job), strict=True))
                kept[path].update(vectors)
                pickle.dump(vectors, file)
        return np.stack([kept[path][text] for text in texts])

    Teacher._encoded = from_disk


def frozen(task):
    """Logistic regression on the teacher's centred unit vectors; or, with class names, the nearest name."""
    from textcnn.training.distillation.encoder import Teacher
    from textcnn.training.distillation.views import unit_rows
    from textcnn.training.loop import Job

    job = Job(n_jobs=1, quiet=True)
    teacher = Teacher("auto", as_texts(task.pool), job)
    known, pool, test = (teacher.encode(as_texts(each), job)[-1] for each in (task.texts, task.pool, task.test_texts))
    known, test = (unit_rows(vectors - pool.mean(axis=0)) for vectors in (known, test))
    if task.texts == task.labels:
        return np.array(task.labels)[(test @ known.T).argmax(axis=1)]
    return LogisticRegression(C=10, max_iter=1000).fit(known, task.labels).predict(test)


def fitted_setfit(task, draw):
    """On the same encoder and labelled rows, with the 20 iterations of SetFit's paper."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    from textcnn.vectors.choice import choose_vectors

    model = SetFitModel.from_pretrained(choose_vectors(as_texts(task.texts))[0])
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, num_iterations=20, seed=draw, save_strategy="no", report_to="none")
        Trainer(model, arguments, Dataset.from_dict({"text": task.texts, "label": task.labels})).train()
    return model


def measure(method, case, draw):
    """Accuracy; for multi-label data, macro-F1."""
    task = task_for(case, draw)
    if method in ("frozen", "setfit"):
        predicted = frozen(task) if method == "frozen" else fitted_setfit(task, draw).predict(task.test_texts)
        return {"score": np.mean(np.array(predicted) == task.test_labels)}
    from textcnn.evaluation.metrics import calibration_error

    model = TextCNNClassifier(random_state=draw, n_jobs=1, teacher="auto" if method == "teacher" else None)
    model.fit(task.texts, task.labels, unlabelled=None if method == "labels" else task.pool)
    predicted = model.predict(task.test_texts)
    if isinstance(task.labels[0], list):
        matrix = MultiLabelBinarizer().fit(task.labels).transform
        return {"score": f1_score(matrix(task.test_labels), matrix(predicted), average="macro", zero_division=0)}
    right = predicted == task.test_labels
    error = calibration_error(model.predict_proba(task.test_texts).max(axis=1), right)
    return {"score": right.mean(), "calibration_error": error, "labels": len(task.labels)}


def saved():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def print_tables(results):
    def cell(method, cases, key="score", draws=None):
        runs = [results.get(case.partition("/")[0] if method == "labels" else case, {}).get(method) for case in cases]
        if not all(runs):
            return ""
        draws = draws or min(map(len, runs))
        scores = 100 * np.mean([[each[key] for each in own[:draws]] for own in runs], axis=0)
        return f"{scores.mean():.1f}" + (f" ± {scores.std(ddof=1):.1f} ({draws})" if draws > 1 else "")

    def table(title, cases, methods, **how):
        print()
        row(title, *methods)
        row(*["---"] * (1 + len(methods)))
        for name, own in [*((case, [case]) for case in cases), ("mean", cases)]:
            row(name, *(cell(method, own, **how) for method in methods))

    for title, (cases, methods) in TABLES.items():
        table(title, cases, methods if methods != TAUGHT else ["labels", *TAUGHT])
    if compared := [case for case in EIGHT if "setfit" in results.get(case, {})]:
        draws = min(len(results[case]["setfit"]) for case in compared)
        table("Beside SetFit", compared, ["setfit", "teacher"], draws=draws)
    ample = [case for case in EIGHT + OTHERS if results.get(case, {}).get("teacher", [{}])[0].get("labels", 0) >= 200]
    if ample:
        table("Calibration error, %", ample, ["labels", *TAUGHT], key="calibration_error")


def trained_and_timed(case, methods):
    """Whole commands, with 10,000 unlabelled rows."""
    task, models = task_for(case, 0), {}
    with tempfile.TemporaryDirectory() as folder:
        data, pool, path = (Path(folder, name) for name in ("data.jsonl", "pool.jsonl", "model"))
        pairs = zip(task.texts, task.labels, strict=True)
        data.write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in pairs))
        pool.write_text("".join(json.dumps({"text": text}) + "\n" for text in (task.pool + task.test_texts)[:10_000]))
        options = {"labels": [], "self": ["--unlabelled", pool], "teacher": ["--unlabelled", pool, "--teacher", "auto"]}
        run(TEXTCNN, "train", data, "-o", path)  # Compiles the kernels.
        for method in methods:
            time = seconds(partial(run, TEXTCNN, "train", data, *options[method], "-o", path))
            row(f"train {case}, {method}", f"{time:.1f} s")
            models[method] = load_model(path)
    return task, models


def print_times(with_setfit):
    """MR's rows are twice as long as banking77's, and its 200 labels need more folds."""
    trained_and_timed("mr#200", TAUGHT)
    task, models = trained_and_timed("banking77@10", ["labels", *TAUGHT])
    texts = task.test_texts
    times = best_of(20, **{method: lambda model=model: model.predict(texts) for method, model in models.items()})
    if with_setfit:
        from setfit import SetFitModel

        model = SetFitModel.from_pretrained(models["teacher"].model_.record.teaching["teacher"])
        model.model_head.fit(model.encode(task.texts), task.labels)  # Tuning the encoder would not change its speed.
        times |= best_of(1, setfit=lambda: model.predict(texts))
    for method, time in times.items():
        row(f"predict, {method}", f"{len(texts) / time:,.0f} texts/s", f"{time / times['teacher']:,.2f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    usual = {case: methods for cases, methods in TABLES.values() for case in cases}
    parser.add_argument("--case", action="append", choices=usual, metavar="CASE")
    parser.add_argument("--method", action="append", choices=["labels", "self", "frozen", "teacher", "setfit"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--cache", help="A folder that keeps the teachers' vectors between runs.")
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    if arguments.time:
        return print_times("setfit" in (arguments.method or ()))
    with tempfile.TemporaryDirectory() as folder:
        keep_encodings(arguments.cache or folder)
        for case in arguments.case or usual:
            for method in arguments.method or usual[case]:
                done = [] if arguments.again else saved().get(case, {}).get(method, [])
                for draw in range(len(done), arguments.draws):
                    done.append({key: round(float(value), 4) for key, value in measure(method, case, draw).items()})
                    print(case, method, done[-1], flush=True)
                    results = saved()
                    results.setdefault(case, {})[method] = done
                    RESULTS.write_text(json.dumps(results, sort_keys=True).replace("], ", "],\n") + "\n")
    return print_tables(saved())


if __name__ == "__main__":
    main()
