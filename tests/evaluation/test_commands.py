import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import CUES, SMALL, tickets

from textcnn import TextCNNClassifier, TextCNNRegressor
from textcnn.errors import TextCNNError
from textcnn.evaluation import cross_validation
from textcnn.model import save_model
from textcnn.training.fit import fit

QUICK = ["--variant", "rand", "--embedding-dim", 16, "--num-filters", 12, "--folds", 3]


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def mixed_tickets(rows):
    """Each has a second, shorter ticket after it, so that a model is unsure and often wrong."""
    (texts, labels), (others, _) = tickets(rows, seed=1), tickets(rows, seed=2)
    return [f"{text} {other[:12]}" for text, other in zip(texts, others, strict=True)], labels


@pytest.mark.parametrize("fixture", ["classifier", "multi_label_classifier"])
def test_a_policy_is_what_predict_does(request, fixture, textcnn, sheet, tmp_path):
    classifier, (texts, labels) = request.getfixturevalue(fixture), mixed_tickets(300)
    classifier.save(path := tmp_path / "model")
    texts[0], level = "", round(float(np.quantile(classifier.predict_proba(texts).max(axis=1), 0.3)), 4)
    data = sheet(tmp_path / "rows.csv", text=texts, label=labels)
    textcnn("predict", path, data, "--min-confidence", level, "-o", out := tmp_path / "out.jsonl")
    given = [json.loads(line)["prediction"] or [] for line in out.read_text("utf-8").splitlines()]
    pairs = [(one, label) for each, label in zip(given, labels, strict=True) for one in np.atleast_1d(each)]
    policy = json.loads(textcnn("evaluate", path, data, "--min-confidence", level, "--json"))["policy"]
    assert 0.2 < policy["share"] == np.mean(list(map(bool, given))) < 0.9
    assert policy["precision"] == np.mean([one == label for one, label in pairs])
    for row in policy["classes"]:
        assert row["precision"] == np.mean([one == label for one, label in pairs if one == row["label"]])
        assert row["share"] == np.mean(
            [bool(g) for g, label in zip(given, labels, strict=True) if label == row["label"]]
        )
    assert f"With --min-confidence {level}, the model" in textcnn("evaluate", path, data, "--min-confidence", level)


def test_slices_have_the_scores_of_their_own_rows(classifier, model_path, textcnn, sheet, tmp_path):
    (texts, labels), channel = mixed_tickets(120), np.array(["mail", " mail", "전화", ""] * 30)
    data = sheet(tmp_path / "rows.csv", Channel=channel, text=texts, label=labels)
    slices = json.loads(textcnn("evaluate", model_path, data, "--by", "channel", "--json"))["slices"]
    assert [(each["value"], each["rows"]) for each in slices] == [("mail", 60), ("", 30), ("전화", 30)]
    right = classifier.predict(texts) == np.array(labels)
    assert all(each["accuracy"] == right[np.char.strip(channel) == each["value"]].mean() for each in slices)
    assert "(blank)" in textcnn("evaluate", model_path, data, "--by", 1, "--min-confidence", 0.5)
    with pytest.raises(TextCNNError, match="'region'"):
        textcnn("evaluate", model_path, data, "--by", "region")


def test_two_models_are_compared_on_the_same_rows_and_classes(classifier, model_path, textcnn, sheet, tmp_path):
    texts, labels = tickets()
    renamed = {"billing": "Billing", "login": "account", "shipping": "shipping"}
    other = TextCNNClassifier(**SMALL).fit(texts, [renamed[label] for label in labels])
    columns = {"layout": "header", "text": ["subject"], "label": "label", "width": 2}
    save_model(replace(other.model_, record=replace(other.model_.record, columns=columns)), path := tmp_path / "old")
    (texts, labels), subjects = mixed_tickets(150), tickets(150, seed=1)[0]
    data = sheet(tmp_path / "rows.csv", text=texts, subject=subjects, label=labels)
    scores = json.loads(textcnn("evaluate", model_path, data, "--against", path, "--json"))
    against, ours, theirs = scores["against"], classifier.predict(texts), np.char.lower(list(other.predict(subjects)))
    for its, predicted in ((scores, ours), (against, theirs)):
        assert its["accuracy"] == np.mean(predicted == np.array(labels))
        assert its["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro", labels=list(CUES)))
    assert against["p_value"] < 0.01 and [against["classes"][-1][name] for name in ("label", "f1")] == ["login", 0]
    assert sum(row["worse"] for row in against["classes"]) == against["worse"] > 0
    for kind, examples in against["examples"].items():
        for each in examples:
            row = each["row"] - 1
            assert [each[name] for name in ("text", "prediction", "other")] == [texts[row], ours[row], theirs[row]]
            assert each["label"] == labels[row] == each["prediction" if kind == "better" else "other"]
    assert "tickets.textcnn is more accurate" in textcnn("evaluate", model_path, data, "--against", path)


def test_cv_by_group_and_in_time_finds_what_random_folds_hide(textcnn, sheet, tmp_path):
    customers = np.repeat(np.arange(30), 8)
    marks = ["".join(np.random.default_rng(n).choice(list("bcdfghjk"), 6)) for n in customers]
    texts = [f"{mark} {text[:9]}" for mark, text in zip(marks, tickets()[0], strict=True)]
    days = [f"{n + 1:02}/01/2024" for n in customers]
    data = sheet(
        tmp_path / "rows.csv", customer=customers, day=days, text=texts, label=np.array(["a", "b"])[customers % 2]
    )
    plain, grouped, timed = (
        json.loads(textcnn("cv", data, *QUICK, "--json", *options))
        for options in ([], ["--group", "customer"], ["--time", "day", "--by", "customer", "--baseline"])
    )
    assert plain["accuracy"] > 0.9 and grouped["accuracy"] < 0.7 and timed["accuracy"] < 0.7
    assert (grouped["rows"], timed["rows"]) == (240, 184) and timed["baseline"]["accuracy"] < 0.7
    assert {each["value"] for each in timed["slices"]} == set(map(str, range(7, 30)))
    with pytest.raises(TextCNNError, match="one of the two"):
        textcnn("cv", data, "--group", "customer", "--time", "day")


@pytest.mark.parametrize(("text", "label"), [("text", "label"), ("body", "category")])
def test_suspects_keep_the_users_columns_and_row_numbers(textcnn, sheet, tmp_path, text, label):
    texts, labels = tickets()
    texts[4], labels[4], labels[1] = "=refund invoice", "login", ""
    data = sheet(tmp_path / "rows.csv", id=[f"{n:04}" for n in range(240)], **{text: texts, label: labels})
    out = tmp_path / "out.csv"
    assert "TF-IDF may be enough" in textcnn("cv", data, *QUICK, "--suspects", out, "--baseline")
    first = table(out.read_text("utf-8-sig"))[0]
    assert list(first)[:4] == ["row", "id", text, label] and not any(name.endswith("_2") for name in first)
    expected = {"row": "5", "id": "0004", "text": "'=refund invoice", "label": "login", "prediction": "billing"}
    assert first.items() >= expected.items()


def test_every_fold_learns_from_the_unlabelled_rows(textcnn, sheet, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(
        cross_validation, "fit", lambda *given, **named: models.append(fit(*given, **named)) or models[-1]
    )
    texts, labels = tickets(60)
    data, pool = sheet(tmp_path / "rows.csv", text=texts, label=labels), tmp_path / "pool.csv"
    sheet(pool, text=tickets(90, seed=1)[0])
    assert json.loads(textcnn("cv", data, *QUICK, "--unlabelled", pool, "--json"))["rows"] == 60
    assert [model.record.teaching["unlabelled_rows"] > 80 for model in models] == [True] * 3


def test_a_regression_model_is_scored_compared_and_sliced(model_path, textcnn, sheet, tmp_path):
    texts, labels = tickets()
    values = np.array([list(CUES).index(label) / 2 for label in labels])
    (good := TextCNNRegressor(**SMALL).fit(texts, values)).save(path := tmp_path / "good")
    TextCNNRegressor(**SMALL).fit(texts, values[::-1]).save(poor := tmp_path / "poor")
    data = sheet(tmp_path / "rows.csv", text=texts, score=values, team=["a", "b"] * 120)
    options = ["--label", "score", "--against", poor, "--by", "team"]
    scores = json.loads(textcnn("evaluate", path, data, *options, "--json"))
    errors = abs(good.predict(texts) - values)
    assert (scores["mae"], scores["slices"][0]["mae"]) == pytest.approx((errors.mean(), errors[::2].mean()))
    assert scores["against"]["mae"] > 2 * scores["mae"] and scores["against"]["p_value"] < 1e-6
    assert "good is more accurate on this data (paired t-test" in textcnn("evaluate", path, data, *options)
    printed = textcnn("cv", data, "--label", "score", "--regression", *QUICK, "--baseline")
    assert "Spearman 0.9" in printed and "MAE by fold" in printed
    for wrong, message in ((["--min-confidence", 0.5], "no confidence"), (["--against", model_path], "Cannot compare")):
        with pytest.raises(TextCNNError, match=message):
            textcnn("evaluate", path, data, "--label", "score", *wrong)


def test_outputs_never_replace_inputs_or_pass_for_another_format(model_path, textcnn, sheet, tmp_path):
    data = sheet(tmp_path / "rows.csv", **dict(zip(("text", "label"), tickets(), strict=True)))
    for arguments in (
        ["cv", data, "--suspects", data],
        ["evaluate", model_path, data, "--report", data],
        ["evaluate", model_path, data, "--report", model_path],
    ):
        with pytest.raises(TextCNNError, match="Will not write over"):
            textcnn(*arguments)
    with pytest.raises(TextCNNError, match=r"name it .*out\.html.*print it"):
        textcnn("evaluate", model_path, data, "--report", tmp_path / "out.pdf")
    assert list(tmp_path.iterdir()) == [data]
