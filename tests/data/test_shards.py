"""`predict --score`, `--min-score`, `--skip-bad-rows` and `-o FOLDER/`."""

import csv
import io
import json
import os
import runpy
import signal
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, SMALL, tickets

from textcnn import TextCNNError, TextCNNRegressor

TEXTS, LABELS = tickets(60, seed=1)
RECORDS = [{"id": number, "text": text, "meta": {"n": [number]}} for number, text in enumerate(TEXTS)]
FILTER = "--score", "billing", "--min-score", 0.5


@pytest.fixture
def predict(command, model_path, tmp_path):
    """Label the folder `in` into the folder `out`."""
    return lambda *options, model=model_path: command(
        "predict", model, tmp_path / "in", "-o", f"{tmp_path}/out/", *options
    )


@pytest.fixture
def scores(classifier):
    return classifier.predict_proba(TEXTS)[:, list(classifier.classes_).index("billing")]


def content(path):
    with pa.input_stream(path) as file:  # Unpacks by the name.
        return file.read().decode()


def records(path):
    return list(map(json.loads, content(path).splitlines()))


def files(folder):
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_min_score_keeps_the_rows_that_reach_it(command, model_path, save, scores):
    result = command("predict", model_path, save("a.txt", "\n".join(["", *TEXTS])), *FILTER, "--explain")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["text"] for row in rows] == [text for text, score in zip(TEXTS, scores, strict=True) if score >= 0.5]
    assert [float(row["score"]) for row in rows] == pytest.approx(scores[scores >= 0.5])
    assert all(row["explanation"] in row["text"] for row in rows)
    assert f"Kept {len(rows)} of 61 rows" in result.stderr


def test_min_score_applies_to_a_predicted_value(predict, jsonl, tmp_path):
    model = TextCNNRegressor(**SMALL).fit(TEXTS * 3, [4.0 * (label == "billing") for label in LABELS * 3])
    model.save(path := tmp_path / "scores.textcnn")
    jsonl(RECORDS, "in/a.jsonl")
    predict("--min-score", 2, model=path)
    expected = {number: value for number, value in enumerate(model.predict(TEXTS)) if value >= 2}
    assert {row["id"]: row["prediction"] for row in records(tmp_path / "out/a.jsonl")} == pytest.approx(expected)
    assert 0 < len(expected) < 60


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--min-score", 0.5], "--score billing"), (["--score", "x"], "'x'"), ([*FILTER[:3], 50], "0 to 1")],
)
def test_a_filter_that_cannot_work_is_refused_at_once(predict, tmp_path, options, message):
    with pytest.raises(TextCNNError, match=message):
        predict(*options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("threads", [1, 2])
def test_each_shard_keeps_its_path_format_and_fields(predict, jsonl, save, tmp_path, scores, small_blocks, threads):
    names = ["2024-10/000.jsonl.zst", "2024-18/000.jsonl.gz", "c4.json.gz", "plain.jsonl"]
    for name in names:
        jsonl(RECORDS, f"in/{name}")
    save("in/empty.jsonl.zst", "")
    rows = [[f"={number}", text] for number, text in enumerate(TEXTS)]
    save("in/a.csv.gz", "".join(f"{first};{text}\n" for first, text in [["", " text"], *rows]))
    table = pa.Table.from_pylist(RECORDS).replace_schema_metadata({"origin": "crawl"})
    pq.write_table(table, tmp_path / "in/a.parquet", compression="zstd")
    kept = (scores >= 0.5).nonzero()[0].tolist()

    assert f"Kept {6 * len(kept)} of 360 rows" in predict(*FILTER, "--threads", threads).stderr
    assert set(files(tmp_path / "out")) == {*files(tmp_path / "in"), ".textcnn-shards"}
    for name in names:
        lines = content(tmp_path / "out" / name).splitlines()
        assert [line.partition(', "prediction"')[0] + "}" for line in lines] == [json.dumps(RECORDS[n]) for n in kept]
        assert [json.loads(line)["score"] for line in lines] == pytest.approx(scores[kept])
    assert content(tmp_path / "out/empty.jsonl.zst") == ""
    header, *written = csv.reader(io.StringIO(content(tmp_path / "out/a.csv.gz")), delimiter=";")
    assert header == ["", " text", "prediction", "confidence", "score"]
    assert [row[:2] for row in written] == [rows[n] for n in kept]
    parquet = pq.ParquetFile(tmp_path / "out/a.parquet")
    assert parquet.read(table.column_names).equals(table.take(kept))
    assert (parquet.metadata.row_group(0).column(0).compression, parquet.schema_arrow.metadata[b"origin"]) == (
        "ZSTD",
        b"crawl",
    )


def test_nested_texts_and_a_taken_name(predict, jsonl, tmp_path, scores, small_blocks):
    jsonl(({"turns": [{"say": "hello"}, {"say": text}], "score": 7} for text in TEXTS), "in/a.jsonl")
    predict("--score", "billing", "--text", "turns.1.say")
    rows = records(tmp_path / "out/a.jsonl")
    assert [row["score_2"] for row in rows] == pytest.approx(scores)
    assert {row["score"] for row in rows} == {7}
    jsonl([*RECORDS[:20], {"turns": [0, {"say": "hi"}], "score_2": 1}][::-1], "in/b.jsonl")
    with pytest.raises(TextCNNError, match="'score_2'"):
        predict("--score", "billing", "--text", "turns.1.say")


def test_after_a_kill_only_the_missing_shards_are_done(predict, model_path, jsonl, tmp_path):
    for name in "abc":
        jsonl(RECORDS, f"in/{name}.jsonl.zst")
    script = """import os, signal
from textcnn.cli import main
from textcnn.data.writers.output import _File
finish = _File.finish
_File.finish = lambda file: os.kill(os.getpid(), signal.SIGKILL) if "b.jsonl" in file.path else finish(file)
main()"""
    arguments = ["predict", model_path, tmp_path / "in", "-o", f"{tmp_path}/out/", "--threads", "1"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -signal.SIGKILL
    before = files(tmp_path / "out")
    assert [name for name in before if name[0] != "."] == ["a.jsonl.zst"] and any(".part" in name for name in before)
    with (tmp_path / "out/.textcnn-shards").open("a") as log:
        log.write('\n{"name": "b.jso')

    assert "finished already: 1 of 3" in predict().stderr
    after = files(tmp_path / "out")
    assert set(after) == {*files(tmp_path / "in"), ".textcnn-shards"} and after["a.jsonl.zst"] == before["a.jsonl.zst"]
    assert content(tmp_path / "out/a.jsonl.zst") == content(tmp_path / "out/b.jsonl.zst")
    assert "Shards: 3. Rows: 180." in predict().stderr and files(tmp_path / "out") == after


def test_finished_shards_fix_the_model_and_options(predict, jsonl, tmp_path, multi_label_classifier):
    jsonl(RECORDS, "in/a.jsonl")
    predict(*FILTER)
    multi_label_classifier.save(other := tmp_path / "other.textcnn")
    before = files(tmp_path / "out")
    with pytest.raises(TextCNNError, match=r"made with --min-score 0\.5\."):
        predict(*FILTER[:3], 0.6)
    with pytest.raises(TextCNNError, match="another model"):
        predict(*FILTER, model=other)
    assert files(tmp_path / "out") == before
    jsonl([], "in/a.jsonl")
    predict(*FILTER, "--threads", 1, "--skip-bad-rows")
    assert records(tmp_path / "out/a.jsonl") == []


def test_no_file_of_the_users_is_replaced(command, model_path, predict, jsonl, save, tmp_path):
    source = jsonl(RECORDS, "in/a.jsonl")
    for given, folder in ((tmp_path / "in", "in/out/"), (source, "in")):
        with pytest.raises(TextCNNError, match="part of the input"):
            command("predict", model_path, given, "-o", f"{tmp_path}/{folder}")
    os.rename(save("out/a.jsonl", "mine"), tmp_path / "out/b.jsonl")  # noqa: PTH104
    predict()
    with pytest.raises(TextCNNError, match="was made from"):
        command("predict", model_path, jsonl(RECORDS[:3], "other/a.jsonl"), "-o", tmp_path / "out")
    jsonl(RECORDS, "in/b.jsonl")
    with pytest.raises(TextCNNError, match="not a shard that textcnn wrote"):
        predict()
    assert content(tmp_path / "out/b.jsonl") == "mine"


@pytest.mark.parametrize(
    ("name", "bad"),
    [("a.jsonl.zst", b'{"text": "cut'), ("a.jsonl", b"[1]"), ("a.jsonl", b'{"text": "caf\xe9"}'),
     ("a.jsonl", b'{"text": "a", "x": tru}'), ("a.csv", b"too,many,cells"), ("a.csv", b"caf\xe9,1"),
     ("a.txt", b"caf\xe9")],
)  # fmt: skip
def test_a_bad_row_stops_the_run_or_is_set_aside(command, model_path, predict, save, tmp_path, small_blocks, name, bad):
    pattern = {"jsonl": '{{"text": "é {}"}}', "csv": "é {},1", "txt": "é {}"}[name.split(".")[1]]
    lines = [b"text,id"] * ("csv" in name) + [pattern.format(text).encode() for text in TEXTS]
    source = save(f"in/{name}", b"\n".join([*lines[:40], bad, *lines[40:]]))
    with pytest.raises(TextCNNError, match=rf"{name}, line 41: "):
        predict()
    assert not files(tmp_path / "out")

    assert "Bad rows set aside: 1" in predict("--skip-bad-rows").stderr
    assert all(text in content(tmp_path / "out" / name) for text in TEXTS)
    command("predict", model_path, source, "--skip-bad-rows", "-o", tmp_path / "all.csv")
    for path in (tmp_path / f"out/_bad_rows/{name}.txt", tmp_path / "all.csv.bad-rows.txt"):
        file, line, _, row = path.read_bytes().split(b"\t")
        assert (file.decode(), line, row) == (source, b"line 41", bad + b"\n")


def test_a_text_above_the_limit_is_a_bad_row(predict, jsonl, tmp_path, monkeypatch):
    monkeypatch.setattr("textcnn.data.rows.MAX_TEXT_BYTES", 200)
    jsonl([*RECORDS[:2], {"text": "long " * 50}], "in/a.jsonl")
    with pytest.raises(TextCNNError, match=r"a\.jsonl, row 3: the text has 250 bytes"):
        predict()
    predict("--skip-bad-rows")
    assert len(records(tmp_path / "out/a.jsonl")) == 2


def test_a_shard_that_is_cut_short_gives_no_output(predict, jsonl, tmp_path):
    os.truncate(jsonl(RECORDS, "in/a.jsonl.zst"), 300)
    with pytest.raises(TextCNNError, match=r"a\.jsonl\.zst is a damaged or incomplete zstd file"):
        predict("--skip-bad-rows")
    assert not files(tmp_path / "out")


def test_memory_does_not_grow_with_the_shards(predict, jsonl):
    peaks = []
    for first, last in ((0, 1), (1, 11), (11, 71)):
        for number in range(first, last):
            jsonl([{"text": TEXTS[0], "pad": "x" * 100_000}], f"in/{number}.jsonl.gz")
        tracemalloc.start()
        predict("--threads", 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1_000_000


def test_the_datatrove_example(model_path, jsonl, tmp_path, scores):
    pytest.importorskip("datatrove")
    jsonl(RECORDS, "in/2024/a.jsonl.zst")
    example = runpy.run_path(str(ROOT / "examples" / "datatrove_filter.py"))
    example["executor"](model_path, str(tmp_path / "in"), str(tmp_path / "out"), "0.5", "billing", tasks=1).run()
    kept = {row["id"]: row["metadata"]["textcnn_score"] for row in records(tmp_path / "out/kept/00000.jsonl.zst")}
    assert kept == pytest.approx({number: score for number, score in enumerate(scores) if score >= 0.5})
