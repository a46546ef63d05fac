import csv
import json

import numpy as np
import pytest
from support import SMALL, tickets, write_csv
from typer.testing import CliRunner

from textcnn import TextCNNRegressor, load
from textcnn.cli.app import app
from textcnn.data import ReadOptions, read_rows
from textcnn.errors import TextCNNError
from textcnn.text.strings import as_texts
from textcnn.training.loop import Job
from textcnn.training.suggestions import doubts, suggestions, varied

TINY = ["--variant", "rand", "--embedding-dim", "16", "--num-filters", "12", "--epochs", "5", "--threads", "1"]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def records(path):
    return [row for rows in read_rows([str(path)], ReadOptions()) for row in rows.table.to_pylist()]


def write_records(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_suggestions_are_distinct_texts_in_doubt(classifier):
    torn = ["refund my parcel please", "password for the invoice", "courier locked it"]
    texts = as_texts([*tickets(200, 1)[0], "", " ", *torn, *map(str.upper, torn)])
    chosen = texts.take(suggestions(classifier.model_, texts, 1000, Job(n_jobs=1))).to_pylist()
    assert len(chosen) == len({text.lower() for text in texts.to_pylist() if text.strip()})
    few = texts.take(suggestions(classifier.model_, texts, 10, Job(n_jobs=1))).to_pylist()
    margins = [np.diff(np.sort(classifier.predict_proba(each))[:, -2:]) for each in (few, chosen)]
    assert len(few) == 10
    assert margins[0].max() < np.median(margins[1])


def test_one_of_each_group_of_like_rows_is_chosen():
    rng = np.random.default_rng(0)
    vectors = (np.repeat(np.eye(4), 5, axis=0) + 0.01 * rng.normal(size=(20, 4))).astype(np.float32)
    assert (varied(vectors, np.linspace(1, 0.5, 20), 4, 0) // 5).tolist() == [0, 1, 2, 3]
    assert len(set(varied(np.ones((20, 4), np.float32), np.ones(20), 4, 0))) == 4


def test_multi_label_doubt_is_nearness_to_a_threshold(multi_label_classifier):
    model, texts = multi_label_classifier.model_, as_texts(tickets(50, 1, multi_label=True)[0])
    ratios = model.probabilities(texts) / model.thresholds, (1 - model.probabilities(texts)) / (1 - model.thresholds)
    nearest = np.where(ratios[0] < 1, *ratios).max(axis=1)
    assert doubts(model, texts).argmax() == nearest.argmax()


def test_a_scores_doubt_is_its_variance():
    texts, labels = tickets()
    model = TextCNNRegressor(**SMALL).fit(texts, [{"billing": 1, "login": 2, "shipping": 3}[each] for each in labels])
    bins, probabilities = model.model_.head.bins, model.model_.probabilities(texts[:20])
    variances = [np.cov(bins, aweights=row, ddof=0) for row in probabilities]  # The scores span 2, as doubt's do.
    np.testing.assert_allclose(doubts(model.model_, as_texts(texts[:20])), variances, atol=1e-5)


def test_a_filled_in_sheet_goes_back_into_train(tmp_path):
    texts, labels = tickets(260)
    truth = dict(zip(texts, labels, strict=True))
    first = write_records(tmp_path / "first.csv", [{"body": text, "team": truth[text]} for text in texts[:60]])
    pool = write_records(tmp_path / "pool.csv", [{"id": f"{n:04}", "body": text} for n, text in enumerate(texts)])
    run("train", first, "-o", tmp_path / "first.textcnn", *TINY)
    run("suggest", tmp_path / "first.textcnn", pool, "-n", 30, "-o", tmp_path / "next.xlsx", "--labelled", first)
    sheet = records(tmp_path / "next.xlsx")
    assert [list(row) for row in sheet] == [["id", "body", "team"]] * 30
    assert all(texts[int(row["id"])] == row["body"] and not row["team"] for row in sheet)
    assert not {row["body"] for row in sheet} & set(texts[:60])

    filled = write_records(
        tmp_path / "next.csv", [row | {"team": truth[row["body"]]} for row in sheet[:20]] + sheet[20:]
    )
    run("train", first, filled, "-o", tmp_path / "second.textcnn", *TINY)
    assert load(tmp_path / "second.textcnn").model_.record.rows == 80
    with pytest.raises(TextCNNError, match="holds labels"):
        run("suggest", tmp_path / "second.textcnn", pool, "-o", filled)
    assert len(records(filled)) == 30


def test_of_a_partly_labelled_file_only_blank_rows_are_suggested(model_path, tmp_path):
    texts, labels = tickets(50)
    data = write_csv(tmp_path / "data.csv", [*texts, texts[0].upper()], [*labels[:40], *[""] * 11])
    result = run("suggest", model_path, data, "--labelled", data)
    assert sorted(result.stdout.splitlines()) == sorted(["text,label", *(f"{text}," for text in texts[40:])])
    with pytest.raises(TextCNNError, match="no row to suggest"):
        run("suggest", model_path, write_csv(tmp_path / "full.csv", texts, labels))


def test_the_label_column_may_get_a_new_name(model_path, tmp_path):
    data = write_csv(tmp_path / "old.csv", *tickets(50))
    run("suggest", model_path, data, "--label", "team", "-n", 5, "-o", sheet := tmp_path / "next.csv")
    assert [(list(row), row["team"]) for row in records(sheet)] == [(["text", "label", "team"], "")] * 5


def test_rows_read_in_many_batches_give_the_same_suggestions(model_path, tmp_path):
    lines = [json.dumps({"text": text, "n": n}) + "\n" for n, text in enumerate(tickets(300, 1)[0])]
    for name, part in {"all": lines, "a": lines[:100], "b": lines[100:105], "c": lines[105:]}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(part))
    whole = run("suggest", model_path, tmp_path / "all.jsonl", "-n", 7).stdout
    assert len(whole.splitlines()) == 8
    assert run("suggest", model_path, *(tmp_path / f"{name}.jsonl" for name in "abc"), "-n", 7).stdout == whole


def test_from_class_names_to_a_checked_model(topics, teacher, tmp_path):
    texts, labels = topics.rows(400, 1, cues=3)
    truth, model = dict(zip(texts, labels, strict=True)), tmp_path / "model.textcnn"
    (names := tmp_path / "names.txt").write_text("\n".join(topics.names))
    (pool := tmp_path / "pool.txt").write_text("\n".join(texts))
    taught = ["--unlabelled", pool, "--teacher", teacher, "-o", model, *TINY]
    run("train", names, *taught)
    assert load(model).score(texts, labels) > 0.9
    run("suggest", model, pool, "-n", 30, "-o", sheet := tmp_path / "next.csv")
    write_records(sheet, [row | {"label": truth[row["text"]]} for row in records(sheet)])
    run("train", sheet, *taught)
    record = load(model).model_.record
    assert (record.dev_rows, record.teaching["class_names_only"]) == (30, False)


@pytest.mark.parametrize("named", [[], ["--text", "message"]])
def test_a_file_of_class_names_says_nothing_of_the_texts_columns(topics, teacher, tmp_path, named):
    texts, labels = topics.rows(200, 1, cues=3)
    described = [{"label": name, "description": " ".join(words[:3])} for name, words in topics.words.items()]
    names, model = write_records(tmp_path / "names.csv", described), tmp_path / "model"
    rows = [
        {"id": n, "message": text} | ({"text": "my order is not a"} if named else {}) for n, text in enumerate(texts)
    ]
    pool = write_records(tmp_path / "pool.csv", rows)
    run("train", names, "--unlabelled", pool, "--teacher", teacher, "-o", model, *TINY, *named)
    run("predict", model, pool, "-o", tmp_path / "out.csv")
    assert np.mean([row["prediction"] for row in records(tmp_path / "out.csv")] == np.array(labels)) > 0.9


def test_the_pool_may_have_other_columns_than_the_labelled_file_but_must_have_text(topics, tmp_path):
    data, model = write_csv(tmp_path / "data.csv", *topics.rows(30, 0)), tmp_path / "model"
    rows = [{"id": n, "message": text} for n, text in enumerate(topics.rows(100, 1)[0])]
    run("train", data, "--unlabelled", write_records(tmp_path / "pool.csv", rows), "-o", model, *TINY)
    assert load(model).model_.record.teaching["unlabelled_rows"] > 60
    (tmp_path / "empty.txt").write_text("\n")
    with pytest.raises(TextCNNError, match="holds no text"):
        run("train", data, "--unlabelled", tmp_path / "empty.txt", "-o", model, *TINY)


def test_blank_labels_are_unlabelled_rows(topics, tmp_path):
    texts, labels = topics.rows(200, 0)
    run("train", write_csv(tmp_path / "data.csv", texts, [*labels[:30], *[""] * 170]), "-o", tmp_path / "model", *TINY)
    assert load(tmp_path / "model").model_.record.teaching["unlabelled_rows"] > 120
