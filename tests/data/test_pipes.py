import subprocess
import sys

import pytest

from textcnn import TextCNNError
from textcnn.data import ReadOptions, read_rows

REMEMBERED = {"layout": "header", "text": ["note"], "label": "team", "width": 2}


@pytest.mark.parametrize(
    "lines",
    [
        ["first, one\n", "second\n"],
        ["id,note\n", '1,"first, one"\n', "2,second\n"],
        ["note\n", "first, one\n", "second\n"],
        ["id\tnote\n", "1\tfirst, one\n", "2\tsecond\n"],
        ['{"note": "first, one"}\n', '{"note": "second"}\n'],
    ],
)
def test_each_line_is_answered_before_the_next_is_read(pipe, lines):
    waiting = pipe(*lines)
    batches = read_rows(["-"], ReadOptions(), REMEMBERED)
    assert next(batches).texts.to_pylist() == ["first, one"]
    assert len(waiting) == 1
    assert [rows.texts.to_pylist() for rows in batches] == [["second"]]


@pytest.mark.parametrize("remembered", [None, REMEMBERED, {"layout": "bare", "text": ["column_1"], "width": 2}])
@pytest.mark.parametrize(
    "line", ["It cost 1,000 pounds", "Question, is it free?", "a;b|c", '"Hello," I said', "{sigh}"]
)
def test_one_line_is_one_text(pipe, texts, remembered, line):
    pipe(line + "\n")
    assert texts("-", remembered=remembered, known=["0", "1"]) == [line]


def test_rows_and_characters_may_arrive_in_pieces(pipe, texts):
    pipe(b'id,note\n1,"caf\xc3', b"\xa9\n", b'au lait"\n2,tea')
    assert texts("-", remembered=REMEMBERED) == ["café\nau lait", "tea"]


def test_standard_input_is_utf8_unless_told_otherwise(pipe, texts):
    pipe(b"tea\ncaf\xe9\n")
    with pytest.raises(TextCNNError, match=r"standard input, line 2.*--encoding"):
        texts("-")
    pipe(b"tea\ncaf\xe9\n")
    assert texts("-", encoding="cp1252") == ["tea", "café"]


def test_training_waits_for_the_whole_pipe(pipe, pairs):
    pipe("so good,a\n", "so bad,b\n", "quite good,a\n", "quite bad,b\n")
    assert pairs("-") == [("so good", "a"), ("so bad", "b"), ("quite good", "a"), ("quite bad", "b")]


@pytest.mark.parametrize("content", ["=my card\n", "id,text\n1,=my card\n"])
def test_a_piped_line_imports_no_heavy_library(content):
    script = """
import sys
from textcnn.data import ReadOptions
from textcnn.data import open_output
from textcnn.data import read_rows
with open_output(None, ["-"]) as output:
    for rows in read_rows(["-"], ReadOptions()):
        output.write(rows.table, {"prediction": rows.texts.dictionary_encode()})
print([name for name in ("chardet", "pandas", "python_calamine", "sklearn", "xlsxwriter") if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True, text=True, check=True)
    assert result.stdout.endswith("'=my card,'=my card\n[]\n")
