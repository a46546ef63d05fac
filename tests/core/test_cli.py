import csv
import io
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import FILLER, SMALL, textcnn, tickets, write_csv
from typer.testing import CliRunner

from textcnn import TextCNNClassifier, load
from textcnn.cli.app import app

QUICK = ("--variant", "rand", "--embedding-dim", 16, "--num-filters", 12)
COMMAND = [sys.executable, "-m", "textcnn"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("data") / "train.csv", *tickets())


def rows_of(output):
    return list(csv.DictReader(io.StringIO(output)))


def test_train_evaluate_and_predict_match_python(data, classifier, tmp_path):
    trained = textcnn("train", data, "-o", tmp_path / "model", *QUICK)
    assert trained.stdout == ""
    assert "Read 240 rows. 3 classes" in trained.stderr
    assert len(trained.stderr.splitlines()) < 8
    texts, labels = tickets(50, seed=1)
    assert np.array_equal(load(tmp_path / "model").predict_proba(texts), classifier.predict_proba(texts))
    test = write_csv(
        tmp_path / "test.csv", [*texts, "hello"], [*(label.upper() for label in labels), "[red]new\x1b[2J"]
    )
    scores = json.loads(textcnn("evaluate", tmp_path / "model", test, "--json").stdout)
    assert (scores["rows"], scores["accuracy"], scores["macro_f1"]) == pytest.approx((51, 50 / 51, 0.74), abs=0.01)
    table = textcnn("evaluate", tmp_path / "model", test)
    assert re.search(r"billing +\S+% +100.0%", table.stdout)
    assert "[red]new" in table.stdout
    assert "[red]new" in table.stderr
    assert "\x1b" not in table.stdout + table.stderr


def test_predict_gives_a_row_for_each_line_and_no_label_to_doubtful_ones(model_path):
    lines = "my refund, please\n\nplease help\n비번\n"
    rows = rows_of(textcnn("predict", model_path, "-", "--top-k", 2, "--min-confidence", 0.9, stdin=lines).stdout)
    assert [row["text"] for row in rows] == lines.splitlines()
    assert [row["prediction"] for row in rows] == ["billing", "", "", "login"]
    assert all(1 >= float(row["confidence"]) >= float(row["confidence_2"]) for row in rows)


def test_a_pipe_is_answered_line_by_line_and_may_close_early(model_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "predict", model_path, "-"], text=True, **pipes) as process:
        print("where is my parcel", file=process.stdin, flush=True)
        assert "shipping" in process.stdout.readline() + process.stdout.readline()
        process.stdout.close()
        assert "rror" not in process.communicate("refund\n" * 100)[1]


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_escape_codes_in_a_text_do_not_reach_a_terminal(model_path):
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "predict", model_path], input=b"refund \x1b[2J\n", stdout=terminal, check=True)
    assert rb"refund \x1b[2J,billing" in os.read(screen, 1000)


@pytest.mark.parametrize("verb", ["predict", "evaluate"])
def test_using_a_model_imports_nothing_heavy(model_path, data, verb):
    textcnn(verb, model_path, data)  # Compiling imports more.
    imports = textcnn(verb, model_path, data, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = set(re.findall(r"\| +(\S+)$", imports, re.MULTILINE))
    assert "numba" in modules
    scipy = "scipy.linalg" if verb == "predict" else "scipy.optimize"  # Statistics need scipy.special, and it linalg.
    assert not modules & {scipy, "sklearn", "pandas", "torch", "matplotlib", "huggingface_hub"}


def test_embed_writes_the_sentence_vectors(data, classifier, model_path, tmp_path):
    textcnn("embed", model_path, data, "-o", tmp_path / "vectors.npy")
    assert np.array_equal(np.load(tmp_path / "vectors.npy"), classifier.transform(tickets()[0]))


def test_cv_scores_rows_that_the_model_did_not_see(tmp_path):
    texts, labels = tickets(150)
    texts, labels = (
        texts + [f"unique{n}" for n in range(150)] * 2,
        labels + [*np.random.default_rng(0).permutation(labels)] * 2,
    )
    scores = json.loads(
        textcnn("cv", write_csv(tmp_path / "data.csv", texts, labels), "--folds", 3, "--json", *QUICK).stdout
    )
    assert (scores["rows"], len(scores["fold_accuracies"])) == (450, 3)
    assert 0.45 < scores["accuracy"] < 0.67  # A third can be learned; of the rest, a third can be guessed.


def test_multi_label_lines(tmp_path):
    rows = [(text, labels) for text, labels in zip(*tickets(300, multi_label=True), strict=True) if labels]
    (tmp_path / "data.txt").write_text(
        "".join(f"{''.join(f'__label__{x} ' for x in tags)}{text}\n" for text, tags in rows), "utf-8"
    )
    textcnn("train", tmp_path / "data.txt", "-o", tmp_path / "model", *QUICK)
    textcnn("predict", tmp_path / "model", "-o", tmp_path / "out.jsonl", stdin="my refund is about the parcel\n")
    assert json.loads((tmp_path / "out.jsonl").read_text())["prediction"] == ["billing", "shipping"]


def test_training_goes_on_from_a_model_with_integer_labels_and_with_dev_rows(tmp_path):
    texts, labels = tickets()
    numbers = np.unique(labels, return_inverse=True)[1].tolist()
    TextCNNClassifier(**SMALL).fit(texts, numbers).save(tmp_path / "old")
    more = write_csv(
        tmp_path / "more.csv",
        texts[:30] + [f"cracked screen {word}" for word in FILLER[:9]],
        numbers[:30] + ["damage"] * 9,
    )
    textcnn("train", more, "--from", tmp_path / "old", "--dev", more, "-o", tmp_path / "new")
    assert load(tmp_path / "new").predict(["password", "cracked"]).tolist() == [1, "damage"]


def test_the_options_that_tuning_prints_repeat_its_model(data, tmp_path):
    options = (*QUICK, "--epochs", 1, "--ngrams", 0)
    printed = re.search(
        r"replace --tune by: (.*)", textcnn("train", data, "-o", tmp_path / "a", *options, "--tune", 4).stderr
    )
    textcnn("train", data, "-o", tmp_path / "b", *options, *printed[1].split())
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_saves_the_best_epoch_beside_the_old_model(data, model_path, tmp_path):
    (tmp_path / "model.textcnn").write_bytes(model_path.read_bytes())
    command = [*COMMAND, *map(str, ("train", data, "-o", tmp_path / "model.textcnn", *QUICK, "--epochs", 30_000))]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert any(re.match(r"Epoch.*loss 0\.[0-4]", line) for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "model-interrupted.textcnn" in process.stderr.read()
    assert process.returncode == 130
    assert (tmp_path / "model.textcnn").read_bytes() == model_path.read_bytes()
    assert load(tmp_path / "model-interrupted.textcnn").score(*tickets(seed=1)) > 0.9


def test_mistakes_end_in_one_plain_message_before_any_training(data, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("keep me")
    for arguments, message in [
        (("train", data, "-o", tmp_path / "absent" / "model", *QUICK), "Cannot write"),
        (("train", data, "-o", data, *QUICK), "part of the input"),
        (("train", data, "-o", tmp_path / "model", "--filter-widths", "3,x"), "--filter-widths"),
        (("train", data, "-o", notes, *QUICK), "not a textcnn model, so it is not replaced"),
        (("predict", data, data), "not a textcnn model"),
    ]:
        lines = textcnn(*arguments, ok=False).stderr.splitlines()
        assert len(lines) == 1
        assert message in lines[0]


@pytest.mark.skipif(os.name == "nt", reason="checks POSIX permissions")
def test_kernels_are_cached_privately_even_when_the_cache_folder_cannot_be_made(model_path, tmp_path):
    environment = os.environ | {"TEXTCNN_CACHE": str(model_path / "impossible"), "TMPDIR": str(tmp_path)}
    first, second = (textcnn("predict", model_path, stdin="refund\n", env=environment) for _ in range(2))
    assert "Compiling" in first.stderr
    assert "Compiling" not in second.stderr
    assert first.stdout == second.stdout
    assert [folder.stat().st_mode & 0o777 for folder in tmp_path.glob("textcnn-kernels-*")] == [0o700]


def test_help_lists_the_everyday_options_first():
    text = CliRunner().invoke(app, ["train", "--help"]).output
    marks = ["--output", "--teacher", "Reading files:", "--label", "The network:", "--num-filters", "Optimisation:"]
    assert sorted(marks, key=text.index) == marks
