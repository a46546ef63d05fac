import datetime
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from textcnn import TextCNNError

ROWS = [("I love it, truly", "pos"), ("Never again, thanks", "neg"), ("Quite good", "pos"), ("Bad, sadly", "neg")]
RECORDS = [{"id": number, "text": text, "label": label} for number, (text, label) in enumerate(ROWS)]
TRAINED_ON_LINES = {"layout": "label-text", "text": ["text"], "label": "label"}


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return str(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "".join(json.dumps(record) + "\n\n" for record in RECORDS)),
        ("a.log", "\r\n".join(map(json.dumps, RECORDS))),
        ("a.json.gz", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", pd.DataFrame(RECORDS).to_json()),
        ("a.parquet", pd.DataFrame(RECORDS).astype({"label": "category"}).to_parquet()),
        ("a.parquet.gz", pd.DataFrame(RECORDS).to_parquet()),
        ("a.txt", "".join(f"__label__{label} {text}\n" for text, label in ROWS)),
        ("a.txt", "".join(f"{text}\t__label__{label}\r\n" for text, label in ROWS)),
        ("a.txt", "".join(f"{label} {text}\r" for text, label in ROWS)),
        ("a.all", "".join(f"{label}\u00a0{text}\n\n" for text, label in ROWS)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_every_format_gives_the_same_rows(save, pairs, small_blocks, name, content):
    assert pairs(save(name, content)) == ROWS


def test_a_workbook_with_a_title_notes_and_numeric_labels(tmp_path, pairs):
    rows = [["Tickets"], [], ["When", "Comment", "Class"], [datetime.date(2024, 1, 2), "a fine day", 1.0], []]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"], ["first"]], Data=[*rows, [None, 42, "007"]])
    assert pairs(path) == [("a fine day", "1"), ("42", "007")]


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path, pairs):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("B2", ["text", "so good", "so nice", "so bad"])
        sheet.write_column("C2", ["label", None, None, "neg"])
        sheet.merge_range("C3:C4", "pos")
    assert pairs(str(tmp_path / "a.xlsx")) == [("so good", "pos"), ("so nice", "pos"), ("so bad", "neg")]


def test_two_sheets_of_data_need_a_choice(tmp_path, pairs):
    path = workbook(tmp_path / "a.xlsx", Train=[("text", "label"), *ROWS], Test=[("text", "label"), *ROWS[:2]])
    with pytest.raises(TextCNNError, match=r"'Train', 'Test'.*--sheet"):
        pairs(path)
    assert pairs(path, sheet="test") == pairs(path, sheet="2") == ROWS[:2]


def test_a_missing_text_is_empty(tmp_path, save, texts):
    pq.write_table(pa.table({"id": [1, 2], "text": [float("nan"), None]}), tmp_path / "a.parquet")
    assert texts(str(tmp_path / "a.parquet")) == ["", ""]
    assert texts(save("a.jsonl", '{"text": NaN}\n{"text": null}\n{}\n{"text": "nan"}')) == ["", "", "", "nan"]


def test_a_record_that_holds_a_list_is_still_one_row(save, texts):
    assert texts(save("a.jsonl", '{"text": "hi", "items": [{"title": "a b"}, {"title": "c d"}]}\n')) == ["hi"]


def test_half_an_emoji_in_json_is_reported(save, texts, caplog):
    assert texts(save("a.jsonl", '{"text": "cut \\ud83d"}')) == ["cut \ufffd"]
    assert "surrogate" in caplog.text


@pytest.mark.parametrize("content", ['{"text": "a"}\n{"text": }\n{"text": "c"}\n', '[{"text": "a"},\n{"text": "b"}'])
def test_broken_json_names_its_line(save, texts, content):
    with pytest.raises(TextCNNError, match="line 2: not valid JSON"):
        texts(save("a.json", content))


@pytest.mark.parametrize("pattern", ["reviews.{}", "{}.txt", "train_{}.txt.gz", "{}/all.txt", "{}.csv"])
def test_a_file_per_class(save, pairs, pattern):
    files = [
        save(pattern.format(name), "".join(f"{t}\n" for t, label in ROWS if label == name)) for name in ("pos", "neg")
    ]
    assert sorted(pairs(*files)) == sorted(ROWS)
    assert pairs(files[0], known=["neg", "pos"]) == ROWS[::2]


def test_a_folder_per_class(tmp_path, save, pairs):
    for number, (text, label) in enumerate(ROWS):
        save(f"{label}/{number}.txt", text + "\n")
    save("pos/.DS_Store", b"\0\xff")
    save("README", "not a text")
    assert sorted(pairs(str(tmp_path))) == sorted(pairs(str(tmp_path / "pos"), str(tmp_path / "neg"))) == sorted(ROWS)
    with pytest.raises(TextCNNError, match="only one class"):
        pairs(str(tmp_path / "pos"))


def test_several_files_in_different_formats(save, pairs):
    first = save("a.csv", "label,text\npos,one of these\nneg,one of those\n")
    assert pairs(first, save("b.json", json.dumps(RECORDS)))[1:] == [("one of those", "neg"), *ROWS]


def test_plain_lines_cannot_be_trained_on(save, pairs):
    with pytest.raises(TextCNNError, match="no labels"):
        pairs(save("a.txt", "The first one\nThe second one\nMy third\nMy fourth\n"))


def test_only_a_line_feed_ends_a_plain_line(save, texts):
    lines = ["one, two\x85three\u2028four", "", '"open', "[urgent] five"]
    assert texts(save("a.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize("pattern", ["{1} {0}\n", "__label__{1} {0}\n", "{0}\t{1}\n", "{1}\t{0}\n"])
def test_labels_do_not_leak_into_texts_to_predict(save, texts, pattern):
    path = save("a.txt", "".join(pattern.format(*row) for row in ROWS * 2))
    assert texts(path, remembered=TRAINED_ON_LINES, known=["neg", "pos"]) == [text for text, _ in ROWS * 2]


@pytest.mark.parametrize("lines", [["1 star is too many"], ["1 star", "0 regrets", "2 days late", "so", "slow"]])
def test_plain_lines_keep_a_leading_number(save, texts, lines):
    assert texts(save("a.txt", "\n".join(lines)), remembered=TRAINED_ON_LINES, known=["0", "1"]) == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", b"%PDF-1.7", "a PDF document"),
        ("a.xlsx", b"PK\x03\x04 cut short", "workbook"),
        ("a.parquet", b"PAR1\x15 cut short", "Parquet"),
        ("a.csv", b"\x1f\x8b\x08 cut short", "gzip"),
    ],
)
def test_unreadable_files_name_the_cause(save, texts, name, content, message):
    with pytest.raises(TextCNNError, match=message):
        texts(save(name, content))


def test_a_missing_file_is_named(tmp_path, texts):
    with pytest.raises(TextCNNError, match=r"Cannot read .*gone\.csv"):
        texts(str(tmp_path / "gone.csv"))
