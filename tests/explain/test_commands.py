import csv
import io
import json
import os
import runpy
import sys
from dataclasses import replace

import pytest
from support import CUES, ROOT, SMALL, tickets, write_csv
from support import textcnn as in_a_process
from typer.testing import CliRunner

from textcnn import TextCNNRegressor
from textcnn.cli import app
from textcnn.errors import TextCNNError
from textcnn.explain.explanation import explain
from textcnn.model import save_model
from textcnn.targets import Labels


def textcnn(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options).stdout


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_explain_prints_json_for_any_label(classifier, model_path):
    found = json.loads(textcnn("explain", model_path, "my parcel", "--label", "login", "--json"))
    assert found == explain(classifier.model_, "my parcel", "login").to_json()
    assert found["label"] == "login" and "parcel" in found["spans"][-1]["text"] and found["spans"][-1]["weight"] < 0


def test_users_text_does_nothing_in_the_terminal(classifier, tmp_path):
    odd, path = "[bold]x[/red]:smile:\x1b[2J\x07", tmp_path / "odd.textcnn"
    save_model(replace(classifier.model_, labels=Labels((odd, "b", "c"))), path)
    data = write_csv(tmp_path / "odd.csv", [f"refund {odd}"], ["b"])
    for arguments in (["explain", path, f"refund {odd}"], ["inspect", path, "--data", data], ["evaluate", path, data]):
        output = textcnn(*arguments)
        assert "[bold]x[/red]:smile:\\x1b[2J\\x07" in output and "\x1b" not in output
    terminal = {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "NO_COLOR": None}
    coloured = textcnn("explain", path, f"refund {odd}", env=terminal)
    assert "48;2;122;178;237mrefund" in coloured and "\x1b[2J" not in coloured


def test_inspect_describes_the_model(classifier, model_path, tmp_path):
    data = write_csv(tmp_path / "rows.csv", *tickets())
    facts = json.loads(textcnn("inspect", model_path, "--json", "--data", data, "--neighbors", "refund", "--top", 2))
    assert (facts["bytes"], facts["labels"], facts["rows"]) == (model_path.stat().st_size, list(CUES), 240)
    assert facts["settings"]["num_filters"] == 12 and len(facts["curve"]) >= facts["best_epoch"] > 0
    assert any(cue in facts["phrases"]["login"][0]["phrase"] for cue in CUES["login"])
    plain = textcnn("inspect", model_path)
    assert "billing, login, shipping" in plain and f"{facts['curve'][-1]['loss']:.4f}" in plain and "kept" in plain
    nearest = facts["neighbors"]["before"][0]
    assert f"{nearest['word']} ({nearest['similarity']:.2f})" in textcnn("inspect", model_path, "--neighbors", "refund")


@pytest.mark.parametrize("fixture", ["classifier", "multi_label_classifier"])
def test_predict_adds_the_strongest_phrase(request, fixture, tmp_path):
    classifier, path = request.getfixturevalue(fixture), tmp_path / "model.textcnn"
    classifier.save(path)
    data = write_csv(tmp_path / "rows.csv", ["please Refund it today", "", "why is my parcel"], "aaa")
    rows = table(textcnn("predict", path, data, "--explain"))
    assert [row["explanation"] for row in rows] == [
        row["text"] and explain(classifier.model_, row["text"]).spans[0].text for row in rows
    ]
    assert "Refund" in rows[0]["explanation"]


def test_predict_stays_light(model_path):
    for options in ([], ["--explain"]):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        log = in_a_process("predict", model_path, *options, stdin="my parcel\n", env=environment).stderr
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "numpy" in imported and not imported & {"pandas", "sklearn", "matplotlib", "jinja2"}


def test_a_users_prediction_column_is_not_mistaken_for_a_rank(model_path, tmp_path):
    (data := tmp_path / "rows.csv").write_text("text,Prediction\nmy parcel,mine\n")
    [row] = table(textcnn("predict", model_path, data, "--top-k", 2))
    assert list(row)[2:] == ["new_prediction", "new_confidence", "new_prediction_2", "new_confidence_2"]
    assert (row["Prediction"], row["new_prediction"]) == ("mine", "shipping")
    first = write_csv(tmp_path / "first.csv", ["refund"], ["billing"])
    with pytest.raises(TextCNNError, match="Later rows"):
        textcnn("predict", model_path, first, data, "--top-k", 2, "-o", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_inspect_shows_each_filters_phrases_and_class(classifier, model_path, tmp_path):
    data = write_csv(tmp_path / "rows.csv", *tickets())
    filters = json.loads(textcnn("inspect", model_path, "--data", data, "--filters", "--top", 2, "--json"))["filters"]
    assert [each["filter"] for each in filters] == list(range(classifier.model_.weights.features))
    assert {each["label"] for each in filters} == set(CUES) and max(len(each["phrases"]) for each in filters) == 2
    assert filters[0]["phrases"][0]["phrase"] in textcnn("inspect", model_path, "--data", data, "--filters")
    with pytest.raises(TextCNNError, match="Add --data"):
        textcnn("inspect", model_path, "--filters")


@pytest.mark.parametrize(
    ("teaching", "expected"),
    [
        ({"second_teacher": "minilm"}, "e5 and minilm, on 1,200 unlabelled rows"),
        ({"teacher": None}, "self-training, on 1,200 unlabelled rows"),
        ({"used": False}, "the labels alone, which did better than e5, on 1,200 unlabelled rows"),
        ({"class_names_only": True}, "from the class names alone; its confidence has not been checked"),
    ],
)
def test_inspect_says_how_a_model_was_taught(classifier, tmp_path, teaching, expected):
    usual = {"teacher": "e5", "unlabelled_rows": 1200, "spans": 0, "class_names_only": False, "used": True}
    record = replace(classifier.model_.record, dev_rows=0, teaching=usual | teaching)
    save_model(replace(classifier.model_, record=record), tmp_path / "model")
    assert expected in textcnn("inspect", tmp_path / "model")


def test_inspect_keeps_its_released_keys():
    facts = json.loads(textcnn("inspect", ROOT / "tests/core/released/format-1-exponent.model", "--json"))
    released = {"voting_ngrams": 748, "label_noise": 0, "gain": 1.9312, "rivalry": 1, "slope": 5.2686, "shift": -3.1645}
    assert {name: facts[name] for name in released} == pytest.approx(released, abs=1e-4)
    assert facts["vote_weight"] == pytest.approx(2.1173, abs=1e-4)


def test_a_regression_model_is_explained_and_inspected(tmp_path):
    texts, labels = tickets()
    regressor = TextCNNRegressor(**SMALL).fit(texts, [1000.0 * list(CUES).index(label) for label in labels])
    regressor.save(path := tmp_path / "model")
    printed = textcnn("explain", path, "my parcel")
    assert printed.startswith(f"score {regressor.predict(['my parcel'])[0]:.2f}") and "(score)" in printed
    data = write_csv(tmp_path / "rows.csv", ["my parcel today", "my refund today"], "aa")
    high, low = (row["explanation"] for row in table(textcnn("predict", path, data, "--explain")))
    assert "parcel" in high and "refund" in low
    facts = json.loads(textcnn("inspect", path, "--data", data, "--filters", "--json"))
    assert list(facts["phrases"]) == sorted({each["label"] for each in facts["filters"]}) == ["higher", "lower"]
    assert "a score from 0 to 2000" in textcnn("inspect", path, "--data", data)


def test_the_example_finds_similar_texts(tmp_path, monkeypatch, capsys):
    text, plot = "I was charged twice for my last order", tmp_path / "plot.png"
    monkeypatch.setattr(sys, "argv", ["similar_texts.py", text, "--variant", "rand", "--plot", str(plot)])
    runpy.run_path(ROOT / "examples" / "similar_texts.py")
    assert f"1.00  billing   {text}" in capsys.readouterr().out
    assert plot.read_bytes().startswith(b"\x89PNG")
