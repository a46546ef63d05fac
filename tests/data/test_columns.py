import json
import logging
import unicodedata

import pytest

from textcnn import TextCNNError
from textcnn.data import ReadOptions, read_labelled

TICKETS = "id,Subject,Body,Team,Priority\n" + "".join(
    f"{n},Trouble with card {n},My card number {n} has still not come,{'ab'[n % 2]},{'xyz'[n % 3]}\n" for n in range(12)
)


def labelled(save, *labels):
    return save("a.csv", "text,label\n" + "".join(f'text {n},"{label}"\n' for n, label in enumerate(labels)))


def test_columns_are_found_by_content_and_reported(save, pairs, caplog):
    caplog.set_level(logging.INFO)
    rows = "".join(
        f"{n},Ann Lee{n},it went wrong for the {n}th time,{'ab'[n % 2]},2024-01-0{n % 2 + 1}\n" for n in range(12)
    )
    assert pairs(save("a.csv", "nr,who,said,team,date\n" + rows))[0] == ("it went wrong for the 0th time", "a")
    assert "text from 'said', labels from 'team'" in caplog.text


def test_two_plausible_columns_are_listed(save, pairs):
    path = save("a.csv", TICKETS)
    with pytest.raises(TextCNNError, match=r"'Subject'.*'Body'.*--text"):
        pairs(path)
    with pytest.raises(TextCNNError, match=r"'Team'.*'Priority'.*--label"):
        pairs(path, text=("subject", "body"))


def test_columns_by_name_or_position(save, pairs):
    path = save("a.csv", TICKETS)
    assert pairs(path, text=("SUBJECT", "3"), label="4")[0] == (
        "Trouble with card 0\nMy card number 0 has still not come",
        "a",
    )
    with pytest.raises(TextCNNError, match=r"no column '0'.*'Subject'"):
        pairs(path, text=("0",))
    with pytest.raises(TextCNNError, match="both the text and the label"):
        pairs(path, text=("2",), label="subject")


def test_prediction_uses_the_remembered_columns_or_stops(save, texts):
    columns = read_labelled([save("a.csv", TICKETS)], ReadOptions(text=("subject", "body"), label="team")).columns
    remembered = json.loads(json.dumps(columns))
    assert texts(save("b.csv", "text,body,subject\nno,b,s\n"), remembered=remembered) == ["s\nb"]
    with pytest.raises(TextCNNError, match=r"'Subject', 'Body'.*--text"):
        texts(save("c.csv", "subject,agent notes\nlate card,called them back today\n"), remembered=remembered)


@pytest.mark.parametrize("remembered", [[], {"text": "body"}, {"text": [1]}, {"width": "2"}])
def test_a_damaged_memory_is_refused(save, texts, remembered):
    with pytest.raises(TextCNNError, match="damaged"):
        texts(save("a.txt", "hello"), remembered=remembered)


def test_spellings_merge_under_the_commonest(save, pairs, caplog):
    path = labelled(save, " spam", "Spam", "Spam ", "SPAM", "café", unicodedata.normalize("NFD", "café"))
    labels = [label for _, label in pairs(path)]
    assert labels == ["Spam"] * 4 + ["café"] * 2
    assert labels[0] is labels[3]
    assert "'SPAM' as 'Spam'" in caplog.text


def test_width_spacing_and_a_full_stop_do_not_make_a_new_class(save, pairs):
    cells = ["top up", "top up", "ｔｏｐ　ｕｐ", "top\u00a0up", "Top up.", "1", "1", "１", "1."]
    assert [label for _, label in pairs(labelled(save, *cells))] == ["top up"] * 5 + ["1"] * 4


def test_odd_words_are_labels_and_whole_numbers_lose_their_point(save, pairs):
    words = ["NA", "None", "007", "7", "null"] * 2
    assert [label for _, label in pairs(labelled(save, *words))] == words
    assert [label for _, label in pairs(labelled(save, "1.0", "1.0", "1", "2.5"))] == ["1", "1", "1", "2.5"]


def test_rows_without_a_label_are_skipped_and_counted(save, caplog):
    data = read_labelled([labelled(save, "a", "", "b", " ", "a")], ReadOptions())
    assert data.rows.tolist() == [1, 3, 5]
    assert data.texts.to_pylist() == ["text 0", "text 2", "text 4"]
    assert "no label: 2" in caplog.text


def test_a_footer_is_not_a_class_but_an_empty_text_is_a_row(save, pairs):
    path = save("a.csv", "label,text\na,one text\nb,another text\na,\nTotal: 3,\n")
    assert pairs(path) == [("one text", "a"), ("another text", "b"), ("", "a")]


def test_evaluation_takes_the_spellings_of_the_model(save, pairs):
    path = labelled(save, "SPAM", "1", "new", "a", "A")
    assert [label for _, label in pairs(path, known=["Spam", "1.0", "a", "A"])] == ["Spam", "1.0", "new", "a", "A"]
    assert len(pairs(labelled(save, "a", "a"), known=["a", "b"])) == 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "A"], "only one class"), ([], "no rows"), (["", ""], "no row has a label"), (range(30), "like an id")],
)
def test_labels_that_cannot_be_learned_name_the_cause(save, pairs, labels, message):
    with pytest.raises(TextCNNError, match=message):
        pairs(labelled(save, *labels))


def test_an_empty_text_column_is_refused(save, pairs):
    with pytest.raises(TextCNNError, match=r"Every text .* is empty"):
        pairs(save("a.csv", "text,label\n,a\n,b\n"))


def test_multi_label_data_in_each_form(save, pairs):
    lists = [["a", "b"], ["a"], ["b"], ["b", "c"], ["c"]]
    expected = [(f"text {n}", labels) for n, labels in enumerate(lists)]
    assert pairs(save("a.json", json.dumps([{"text": text, "tags": tags} for text, tags in expected]))) == expected
    assert (
        pairs(save("a.txt", "".join(f"__label__{' __label__'.join(tags)} {text}\n" for text, tags in expected)))
        == expected
    )
    assert pairs(labelled(save, *map(", ".join, lists))) == expected
    assert pairs(labelled(save, *lists)) == expected


def test_a_comma_in_a_label_splits_it_only_on_request(save, pairs):
    path = labelled(save, *["Food, drink", "Travel"] * 3)
    assert pairs(path)[0][1] == "Food, drink"
    assert pairs(path, multi_label=True)[0][1] == ["Food", "drink"]
