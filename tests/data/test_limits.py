"""Limits, and generated input: a reader gives rows or a `TextCNNError`, and nothing else."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from textcnn import TextCNNError
from textcnn.data import ReadOptions, read_rows

seeded = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
PIECES = [
    *'\n\n\n,,\t\t;|"""\\ \r\0\x1f\x85\ufeff[]{}:01aé',
    "text",
    "label",
    "__label__",
    '{"text":',
    "null",
    "so good",
]
soup = st.lists(st.sampled_from(PIECES), max_size=40).map(lambda pieces: "".join(pieces).encode())


@seeded
@given(content=soup | st.binary(max_size=40), name=st.sampled_from(["a.csv", "a.tsv", "a.txt", "a.json"]))
@example(content=b"\x1f", name="a.csv")
def test_any_bytes_give_rows_or_a_message(save, pairs, texts, content, name):
    for read in (pairs, texts):
        try:
            rows = read(save(name, content))
        except TextCNNError as error:
            assert name in str(error)
        else:
            assert None not in rows


@seeded
@given(
    cells=st.lists(st.text('ab ,;"\t\n\r\\é', max_size=12), min_size=1, max_size=30), separator=st.sampled_from(",;\t")
)
@example(cells=['"\n'], separator="\t")
def test_well_formed_csv_comes_back_exactly(save, texts, small_blocks, cells, separator):
    assume(separator != "\t" or not any("\t" in cell and "\n" in cell for cell in cells))  # Also valid as unquoted TSV.
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("id", "text"), *enumerate(cells, 10)])
    assert texts(save("a.csv", out.getvalue())) == cells


@seeded
@given(cells=st.lists(st.text(max_size=12), min_size=1, max_size=30), indent=st.sampled_from([None, 1]))
def test_a_json_array_comes_back_exactly(save, texts, small_blocks, cells, indent):
    content = json.dumps([{"text": cell} for cell in cells], indent=indent, ensure_ascii=False)
    assert texts(save("a.json", content)) == cells


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_json_is_refused(save, texts, depth):
    with pytest.raises(TextCNNError, match="100 levels"):
        texts(save("a.jsonl", '{"text": "a", "x": ' + "[" * depth + "]" * depth + "}"))


def test_a_gzip_bomb_is_refused(save, texts, monkeypatch):
    monkeypatch.setattr("textcnn.data.streams.FREE_EXPANSION_BYTES", 1_000_000)
    with pytest.raises(TextCNNError, match="200 times"):
        texts(save("a.txt.gz", "a\n" * 1_000_000))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "a\n" + "b" * 5000), ("a.csv", 'text,id\n"' + "b\n" * 2500), ("a.jsonl", '\n{"text": "' + "b" * 5000)],
    ids=["line", "quote", "record"],
)
def test_an_endless_row_is_refused(save, texts, small_blocks, monkeypatch, name, content):
    monkeypatch.setattr("textcnn.data.streams.MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(TextCNNError, match="line 2: the row is longer"):
        texts(save(name, content))


def test_a_parquet_bomb_is_refused_for_training(tmp_path, pairs, monkeypatch):
    monkeypatch.setattr("textcnn.data.readers.parquet.FREE_EXPANSION_BYTES", 1_000_000)
    pq.write_table(
        pa.table({"text": ["a b " * 1000] * 1000, "label": [0, 1] * 500}),
        tmp_path / "a.parquet",
        write_statistics=False,
    )
    with pytest.raises(TextCNNError, match="200 times"):
        pairs(str(tmp_path / "a.parquet"))


def test_a_long_text_is_read_whole(save, texts):
    long = "word, " * 100_000
    assert texts(save("a.csv", f'id,text\n1,"{long}"\n2,short one\n')) == [long, "short one"]
    assert texts(save("a.txt", f"{long}\nshort one\n")) == [long, "short one"]


def test_too_many_columns_or_keys_are_refused(save, texts):
    with pytest.raises(TextCNNError, match="16,384"):
        texts(save("a.csv", "text" + ",a" * 20_000))
    with pytest.raises(TextCNNError, match="1,000"):
        texts(save("a.json", json.dumps([{str(key): 1} for key in range(2000)])))


def test_a_far_cell_in_a_workbook_is_refused(tmp_path, texts):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(TextCNNError, match="stray cell"):
        texts(str(tmp_path / "a.xlsx"))


@seeded
@given(
    pieces=st.lists(st.sampled_from([*'{}[]",:\\ \t01-.eé', '"x"', '"text"', "true", "\\u12", "\\ud83d"]), max_size=6),
    frame=st.sampled_from(['{"text": "a", "x": %s}', '{"x": [%s], "text": "a"}', '{"text": "a%s"}', '{"text": "a"%s}']),
)
def test_the_fast_reader_of_json_lines_agrees_with_the_plain_one(save, small_blocks, pieces, frame):
    path = save("a.jsonl", '{"text": "so good"}\n' * 14 + frame % "".join(pieces) + "\n")
    found = []
    for records in (False, True):
        bad = []
        batches = read_rows([path], ReadOptions(), records=records, on_bad_row=bad.append)
        found.append(([text for rows in batches for text in rows.texts.to_pylist()], bad))
    assert found[0] == found[1]
