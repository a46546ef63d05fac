import csv
import datetime
import errno
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from textcnn import TextCNNError
from textcnn.data import ReadOptions, check_not_input, open_output, read_rows
from textcnn.data.writers import formats
from textcnn.data.writers.delimited import escape_formulas

TEXTS = ["정말 좋아요", "", 'two\nlines, "quoted"\tand a tab', "<r>markup</r>", "http://example.com"]
TABLE = pa.table({"id": ["00123", "2", "3", "4", "5"], "text": TEXTS})
ADDED = {
    "prediction": pa.array(["a", None, "b", "a", "b"]).dictionary_encode(),
    "confidence": pa.array([0.98] * 5, pa.float32()),
}


def write(path, *batches, verbatim=False):
    with open_output(str(path), [], verbatim) as output:
        for table, added in batches:
            output.write(table, added)
    return path


def load(path):
    """The rows of a file, by a reader that is not ours."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in file]
        if path.suffix == ".json":
            return json.load(file)
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


def predict(path, *sources):
    batches = read_rows(sources, ReadOptions())
    return load(write(path, *((rows.table, {"prediction": rows.texts}) for rows in batches)))


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "jsonl", "json", "parquet"])
def test_one_row_out_for_each_row_in(tmp_path, extension):
    rows = load(write(tmp_path / f"a.{extension}", (TABLE, ADDED), (TABLE, ADDED)))
    assert list(rows[0]) == ["id", "text", "prediction", "confidence"]
    assert [row["text"] for row in rows] == TEXTS * 2
    assert [row["prediction"] or None for row in rows] == ["a", None, "b", "a", "b"] * 2
    assert (rows[0]["id"], float(rows[0]["confidence"])) == ("00123", pytest.approx(0.98))
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{extension}"]


def test_csv_tells_excel_that_it_is_utf8(tmp_path):
    assert write(tmp_path / "a.csv", (TABLE, ADDED)).read_bytes().startswith(b"\xef\xbb\xbfid,")


def test_formulas_stay_text(tmp_path):
    cells = ["=1+1", "+cmd", "@sum(1)", "-2+3", " =1", "{=1}", "-1.5", "a=b"]
    batch = (pa.table({"=name": cells}), {"prediction": pa.array(cells).dictionary_encode()})
    escaped = ["'" + cell for cell in cells[:5]] + cells[5:]
    assert load(write(tmp_path / "a.csv", batch)) == [{"'=name": cell, "prediction": cell} for cell in escaped]
    for path in (write(tmp_path / "a.xlsx", batch), write(tmp_path / "a.tsv", batch, verbatim=True)):
        assert load(path) == [{"=name": cell, "prediction": cell} for cell in cells]


def test_formulas_are_found_after_any_first_character_and_in_any_slice():
    texts = ["", *(chr(first) + rest for first in range(256) for rest in ("", "=A1", "A1")), ""]
    expected = [
        "'" * bool(re.match(r"[\t\r]|[ \t\n\f\r]*[=+@-]", text) and text not in "+-\t\r") + text for text in texts
    ]
    for start, stop in ((0, len(texts)), (131, 400), (0, 1), (5, 5)):
        assert escape_formulas(pa.array(texts, pa.large_string())[start:stop]).to_pylist() == expected[start:stop]
    assert escape_formulas(pa.array(["", ""], pa.large_string())).to_pylist() == ["", ""]


def test_no_column_is_overwritten(tmp_path):
    batch = (pa.table({"Prediction": ["old"], "prediction_2": ["older"]}), {"prediction": pa.array(["new"])})
    assert load(write(tmp_path / "a.csv", batch)) == [
        {"Prediction": "old", "prediction_2": "older", "prediction_3": "new"}
    ]


def test_excel_keeps_types_and_long_ids(tmp_path):
    day = datetime.date(2024, 1, 2)
    table = pa.table({"id": [2**60], "day": [day], "n": [3], "ok": [True], "tags": [["a", "b"]]})
    rows = load(write(tmp_path / "a.xlsx", (table, {})))
    assert rows == [{"id": str(2**60), "day": day, "n": 3, "ok": True, "tags": '["a", "b"]'}]


@pytest.mark.parametrize("table", [pa.table({"text": ["x" * 40_000]}), pa.table({"text": pa.nulls(1_048_576)})])
def test_excel_refuses_what_it_would_cut(tmp_path, table):
    with pytest.raises(TextCNNError, match="Excel"):
        write(tmp_path / "a.xlsx", (table, {}))
    assert not list(tmp_path.iterdir())


def test_json_values_come_back_as_they_were(tmp_path, save, small_blocks):
    records = [{"id": 1, "text": "a b", "extra": {"tags": [1, None]}}] * 20 + [
        {"id": "x", "text": "c d", "late": 10**30}
    ]
    rows = predict(tmp_path / "b.jsonl", save("a.jsonl", "\n".join(map(json.dumps, records))))
    assert rows == [{"extra": None, "late": None, **record, "prediction": record["text"]} for record in records]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_sources_with_different_columns_lose_none(tmp_path, save, extension):
    rows = predict(tmp_path / f"c.{extension}", save("a.csv", "id,text\n1,a b\n"), save("b.csv", "text,note\nc d,n\n"))
    assert [[cell or "" for cell in row.values()] for row in rows] == [["1", "a b", "", "a b"], ["", "c d", "n", "c d"]]


@pytest.mark.parametrize("extension", ["csv", "json", "parquet"])
def test_a_file_that_is_begun_again_keeps_nothing_of_its_first_start(tmp_path, extension):
    late = TABLE.append_column("late", pa.array("abcde"))
    whole = TABLE.append_column("late", pa.nulls(5, pa.string()))
    again = write(tmp_path / f"a.{extension}", *[(TABLE, ADDED)] * 50, (late, ADDED), (TABLE, ADDED))
    once = write(tmp_path / f"b.{extension}", *[(whole, ADDED)] * 50, (late, ADDED), (whole, ADDED))
    assert again.read_bytes() == once.read_bytes()


def test_renamed_results_are_announced_once_though_the_file_is_begun_again(tmp_path, caplog):
    first = TABLE.append_column("prediction", pa.array("abcde"))
    write(tmp_path / "a.csv", (first, ADDED), (first.append_column("late", pa.array("abcde")), ADDED))
    assert caplog.text.count("prediction_2") == 1


@pytest.mark.parametrize("extension", [".csv", ".parquet", ".jsonl", ".xlsx"])
def test_a_source_whose_columns_cannot_change_needs_no_copy_on_disk(tmp_path, save, small_blocks, extension):
    source, path = str(save("in.csv", "id,text\n" + "1,my refund\n" * 500)), tmp_path / f"out{extension}"
    with open_output(str(path), []) as output:
        for rows in read_rows([source], ReadOptions()):
            output.write(rows.table, {"prediction": rows.texts}, rows.steady)
        assert output.batches > 1
        assert bool(output.spool.tell()) == (extension == ".xlsx")
    assert load(path) == [{"id": "1", "text": "my refund", "prediction": "my refund"}] * 500
    assert not any(rows.steady for rows in read_rows([source, source], ReadOptions()))
    assert not any(rows.steady for rows in read_rows([str(save("in.jsonl", '{"text": "a"}\n'))], ReadOptions()))


def test_a_header_alone_gives_a_header(tmp_path, save):
    assert predict(tmp_path / "b.csv", save("a.csv", "id,text\n")) == []
    assert (tmp_path / "b.csv").read_text("utf-8-sig") == "id,text,prediction\n"


def test_embeddings_in_each_shape(tmp_path):
    matrix = np.arange(10, dtype=np.float32).reshape(5, 2)
    batch = (TABLE, {"embedding": pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), 2)})
    assert np.array_equal(np.load(write(tmp_path / "a.npy", batch, batch)), np.vstack([matrix, matrix]))
    for extension in ("parquet", "jsonl"):
        assert load(write(tmp_path / f"a.{extension}", batch))[1]["embedding"] == [2, 3]
    for extension in ("csv", "xlsx"):
        assert float(load(write(tmp_path / f"a.{extension}", batch))[1]["embedding_2"]) == 3


def test_standard_output_is_csv_with_one_header(capsys):
    with open_output(None, []) as output:
        for text in ("one", "two"):
            output.write(pa.table({"text": [text]}), {"prediction": pa.array(["a"])})
    assert capsys.readouterr().out == "text,prediction\none,a\ntwo,a\n"


def test_an_interruption_leaves_the_old_file(tmp_path, save):
    path = save("a.csv", "old")
    with pytest.raises(KeyboardInterrupt), open_output(path, []) as output:
        output.write(TABLE, ADDED)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_full_disk_leaves_the_old_file(tmp_path, save, monkeypatch):
    def fill(file, plan):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(formats.FORMATS, ".csv", fill)
    with pytest.raises(TextCNNError, match="No space left"):
        write(Path(save("a.csv", "old")), (TABLE, ADDED))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("no/a.csv", "Cannot write"), ("a.docx", r"\.csv, \.tsv")])
def test_a_bad_path_fails_on_entry(tmp_path, name, message):
    with pytest.raises(TextCNNError, match=message):
        open_output(str(tmp_path / name), []).__enter__()


def test_the_input_is_never_overwritten(tmp_path, save, monkeypatch):
    source = save("data/a.csv", "text\n")
    os.link(source, tmp_path / "link.csv")
    with Path(source).open() as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        for path, given in [
            (source, source),
            (tmp_path / "link.csv", source),
            (source, tmp_path / "data"),
            (source, "-"),
        ]:
            with pytest.raises(TextCNNError, match="part of the input"):
                check_not_input(str(path), [str(given)])
