import csv
import io

import pytest

from textcnn import TextCNNError

ROWS = [
    ('My café said "no", twice', "bad"),
    ("Two lines\nof praise; both kind", "good"),
    ("The card never came", "bad"),
    ("All fine | thank you", "good"),
    ("What a slow app", "bad"),
    ("Über freundlich und schön", "good"),
]


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


CLEAN = table([("text", "label"), *ROWS])


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.CSV.gz"])
@pytest.mark.parametrize("header", [[], [("Text", "Label")], [("v1", "v2")], [("0", "1")]])
@pytest.mark.parametrize("separator", ",;\t|")
def test_any_separator_with_or_without_a_header(save, pairs, name, header, separator):
    assert pairs(save(name, table(header + ROWS, delimiter=separator))) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "Quarterly export\n\n" + CLEAN,
        "Comments,\n,\n" + CLEAN,
        "Exported,today\nBy,me\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN + "\n,\n  \n",
        CLEAN.replace("\r\n", ",,\r\n"),
        CLEAN.rstrip(),
        CLEAN + "text,label\n",
        table([("text", "label"), *ROWS], quoting=csv.QUOTE_ALL),
        table([("text", "label"), *ROWS], doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
        table([("text", "label"), *((number, *row) for number, row in enumerate(ROWS, 1))]),
        table([("", "text", "label"), *((number, *row) for number, row in enumerate(ROWS))]),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(save, pairs, content):
    assert pairs(save("a.csv", content)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_western_encodings(save, pairs, encoding):
    assert pairs(save("a.csv", CLEAN.encode(encoding))) == ROWS


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("cp949", [("이 영화 정말 재미있어요 똠방각하", "긍정"), ("시간이 아까운 최악의 영화였다", "부정")]),
        ("gb18030", [("这部电影非常好看，值得推荐", "正面"), ("剧情太差了，浪费时间", "负面")]),
    ],
)
def test_east_asian_encodings(save, pairs, encoding, rows):
    assert pairs(save("a.csv", table([("text", "label"), *rows * 3]).encode(encoding))) == rows * 3


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_after_a_long_run_of_ascii(save, texts, small_blocks, encoding):
    last = "Le café était très bon, à côté de la fenêtre"
    assert texts(save("a.txt", ("plain words\n" * 500 + last).encode(encoding)))[-1] == last


def test_a_stray_byte_in_utf8_names_its_line(save, pairs):
    with pytest.raises(TextCNNError, match=r"line 9: .*--encoding"):
        pairs(save("a.csv", CLEAN.encode() + b"caf\xe9 au lait,good\n"))


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_named(save, pairs, encoding):
    with pytest.raises(TextCNNError, match=encoding):
        pairs(save("a.csv", CLEAN), encoding=encoding)


@pytest.mark.parametrize("before", [0, 200])
def test_tsv_without_quoting_keeps_every_row(save, pairs, small_blocks, before):
    rows = [("a plain one", "0")] * before + [('"It opens here', "1"), ("and goes on", "0"), ('to close here"', "1")]
    assert pairs(save("a.tsv", "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))) == rows


@pytest.mark.parametrize("separator", ",\t")
def test_quoted_line_breaks_survive_block_boundaries(save, pairs, small_blocks, separator):
    rows = [(f"row {number}\nsecond line", "ab"[number % 2]) for number in range(100)]
    content = table([("id", "text", "label"), *((7, *row) for row in rows)], delimiter=separator)
    assert pairs(save("a.csv", content)) == rows


def test_an_unclosed_quote_swallows_no_rows(save, pairs, caplog):
    content = 'text,label\n"never closed,a\nthe next one,b\n"a real, quoted one",a\n'
    assert pairs(save("a.csv", content)) == [('"never closed', "a"), ("the next one", "b"), ("a real, quoted one", "a")]
    assert "line 2" in caplog.text


@pytest.mark.parametrize("ending", ["", ",,"])
def test_a_last_text_keeps_what_spills_past_its_column(save, pairs, ending):
    content = f"v1,v2{ending}\n" + f"ham,see you soon{ending}\n" * 30 + "spam,win cash, call now, today\n"
    assert pairs(save("a.csv", content))[-1] == ("win cash, call now, today", "spam")


def test_a_full_unnamed_column_is_not_part_of_the_text(save, texts):
    assert texts(save("a.csv", "id,text,\n1,the first one,ok\n2,the second one,no\n")) == [
        "the first one",
        "the second one",
    ]


def test_a_row_with_too_many_cells_names_its_line(save, pairs):
    with pytest.raises(TextCNNError, match="line 9: the row has 3 cells"):
        pairs(save("a.csv", CLEAN + "well, then,good\n"))


def test_short_rows_are_kept(save, texts):
    assert texts(save("a.csv", "id,text,note\n1,first text,x\n2,second text\n3\n")) == ["first text", "second text", ""]


def test_a_space_after_each_separator(save, pairs):
    assert pairs(save("a.csv", 'label, text\na,"well, then"\nb, not at all\n'))[1] == ("not at all", "b")
    content = 'text, label\n"well, then", a\nnot at all, b\nwhy not, a\n'
    assert pairs(save("a.csv", content)) == [("well, then", "a"), ("not at all", "b"), ("why not", "a")]


@pytest.mark.parametrize("header", ["", "text\n"])
def test_a_single_column_keeps_commas_and_empty_texts(save, texts, header):
    content = header + 'Hello, world\n\n"Quoted, this"\nOne, two, three\nfeedback\nlast\n'
    assert texts(save("a.csv", content)) == ["Hello, world", "", "Quoted, this", "One, two, three", "feedback", "last"]


def test_a_text_that_reads_like_a_column_name_loses_no_rows(save, texts):
    content = "Late card,it has not come yet\nNew PIN,how do I get one\nQuestion,is there a fee to pay\n"
    assert len(texts(save("a.csv", content), text=("2",))) == 3


def test_a_first_row_with_a_rare_label_is_data(save, pairs, caplog):
    rows = [("Where is the card I ordered?", "rare")] + [(f"Is this text {n}?", "ab"[n % 2]) for n in range(30)]
    assert pairs(save("a.csv", table(rows))) == rows
    assert "If that row is a header" in caplog.text
