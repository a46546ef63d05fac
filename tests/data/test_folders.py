"""Folders and archives: every file is read or named."""

import io
import pickle
import zipfile

import numpy as np
import pytest

from textcnn import TextCNNError

TEXTS = ["I was charged twice", "Where is my parcel", "I forgot my password"]
COLUMN = "\n".join(["text", *TEXTS])
TABLE = "text,label\n" + "".join(f"{text},{label}\n" for text, label in zip(TEXTS, "aba", strict=True))
ROWS = list(zip(TEXTS, "aba", strict=True))
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


def test_a_table_is_a_table_wherever_it_lies(tmp_path, save, jsonl, texts):
    jsonl(RECORDS, "2024-10/deep/000.jsonl.gz")
    jsonl(RECORDS, "2024-18/part-00000")
    save("jan.csv", COLUMN)
    save("mar.txt", COLUMN)
    save("x/apr.txt", TABLE.replace(",", "\t"))
    assert texts(str(tmp_path)) == TEXTS * 5


def test_what_is_left_out_is_named(tmp_path, save, texts, caplog):
    others = {"README.md": "# Data", ".old.csv": COLUMN, "classes.txt": "a\nb", "run.log": "done", "x.png": b"\x89PNG"}
    for name, content in {"a.csv": COLUMN, ".DS_Store": b"\0", "_SUCCESS": "", **others}.items():
        save(name, content)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert texts(str(tmp_path)) == TEXTS
    assert all(repr(name) in caplog.text for name in [*others, "loop"])
    assert "DS_Store" not in caplog.text


def test_texts_among_tables_stop_the_run(tmp_path, save, texts):
    save("jan.csv", COLUMN)
    save("more/mar.txt", "\n".join(TEXTS))
    with pytest.raises(TextCNNError, match=r"'jan.csv'.*'more/mar.txt'"):
        texts(str(tmp_path))


@pytest.mark.parametrize("pattern", ["{0}/{1}.jsonl.gz", "{0}/{0}_{1}.jsonl", "team={0}/2024/part-{1}.jsonl.zst"])
def test_shards_take_their_class_from_their_folder(tmp_path, jsonl, pairs, pattern):
    for team in ("billing", "post"):
        for number in range(2):
            jsonl(RECORDS, pattern.format(team, number))
    assert pairs(str(tmp_path)) == [(text, team) for team in ("billing", "post") for text in TEXTS * 2]


def test_a_folder_and_a_column_need_a_choice(tmp_path, jsonl, pairs):
    for team in ("billing", "post"):
        jsonl(({"text": text, "via": via} for text in TEXTS for via in ("chat", "mail")), f"{team}/0.jsonl")
    with pytest.raises(TextCNNError, match=r"'billing', or 'via'.*--label folder"):
        pairs(str(tmp_path))
    assert {label for _, label in pairs(str(tmp_path), label="folder")} == {"billing", "post"}
    assert {label for _, label in pairs(str(tmp_path), label="via")} == {"chat", "mail"}


@pytest.mark.parametrize("names", [["000.jsonl", "001.jsonl"], ["train/a.jsonl", "test/a.jsonl"]])
def test_shards_and_splits_are_not_classes(tmp_path, jsonl, pairs, names):
    for name in names:
        jsonl(({"text": text} for text in TEXTS), name)
    with pytest.raises(TextCNNError, match="no labels"):
        pairs(str(tmp_path))


@pytest.mark.parametrize("extra", ["README.md", "readme.txt", "LICENSE"])
def test_documentation_is_not_a_class(tmp_path, save, pairs, caplog, extra):
    for name in ("billing.txt", "post.txt", extra):
        save(name, "\n".join(TEXTS))
    assert {label for _, label in pairs(str(tmp_path))} == {"billing", "post"}
    assert extra in caplog.text


def archive(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return out.getvalue()


def test_a_zip_of_one_table_and_zstd_are_read(save, pairs, pipe, small_blocks):
    packed = archive({"data/a.csv": TABLE, "README.txt": "hello", "__MACOSX/data/._a.csv": "\0"})
    pipe(packed)
    assert pairs(save("a.zip", packed)) == pairs("-") == pairs(save("a.csv.zst", TABLE)) == ROWS
    with pytest.raises(TextCNNError, match=r"'a.csv', 'b.csv'.*unpack"):
        pairs(save("b.zip", archive({"a.csv": TABLE, "b.csv": TABLE})))


@pytest.mark.parametrize("name", ["a.zip", "a.txt.zst"])
def test_a_bomb_is_refused(save, texts, monkeypatch, name):
    monkeypatch.setattr("textcnn.data.streams.FREE_EXPANSION_BYTES", 1_000_000)
    content = "a\n" * 1_000_000
    with pytest.raises(TextCNNError, match="200 times"):
        texts(save(name, archive({"a.txt": content}) if name == "a.zip" else content))


@pytest.mark.parametrize(
    ("name", "content", "called"),
    [
        ("nlu.yml", "nlu:\n- intent: a\n", "YAML"),
        ("nlu.txt", 'version: "3.1"\nnlu:\n- intent: a\n  examples: |\n', "YAML"),
        ("a.arff", "@relation r\n", "ARFF"),
        ("a.txt", "% comment\n@RELATION r\n", "ARFF"),
        ("a.xls", "<html><table>", "HTML"),
        ("a.txt", '<?xml version="1.0"?>', "XML"),
        ("a.docx", archive({"[Content_Types].xml": ""}), "a Word document"),
        ("a.csv.bz2", b"BZh91AY&SY", "a bzip2 archive"),
        ("a.pkl", pickle.dumps(TEXTS), "a Python pickle"),
        ("a.csv", np.random.default_rng(0).bytes(3000), "a binary file"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_formats_are_refused_by_name(save, texts, name, content, called):
    with pytest.raises(TextCNNError, match=f"is {called}, which textcnn does not read") as error:
        texts(save(name, content))
    assert "--encoding" not in str(error.value)


@pytest.mark.parametrize("escaped", ["''", "\\'"])
def test_single_quotes(save, pairs, escaped):
    content = f"a;'it{escaped}s late; \"very\"'\nb;no quotes here\na;'one; two\nthree'\nb;it's fine\n"
    expected = [('it\'s late; "very"', "a"), ("no quotes here", "b"), ("one; two\nthree", "a"), ("it's fine", "b")]
    assert pairs(save("a.csv", content)) == expected


def test_an_apostrophe_that_opens_a_text_is_not_a_quote(save, pairs):
    rows = [("'tis the season", "a"), ("'quite good'", "b"), ("fine for the boys'", "a"), ("not at all", "b")]
    assert pairs(save("a.csv", "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))) == rows
