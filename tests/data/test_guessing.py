"""A column, a header or a separator is guessed only when no other reading is plausible."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textcnn import TextCNNError
from textcnn.data import ReadOptions, read_labelled

TEAMS = ["billing", "delivery", "account"] * 4
TEXTS = [f"something went wrong with order {number}" for number in range(12)]
ROWS = list(zip(TEXTS, TEAMS, strict=True))
MODEL = {"remembered": {"layout": "header", "text": ["text"], "label": "category"}, "known": TEAMS[:3]}
OTHER = TEAMS[1:] + TEAMS[:1]


@pytest.fixture
def sheet(save):
    """A CSV file of the texts and these columns."""

    def sheet(**columns):
        rows = zip(["text", *TEXTS], *([name, *cells] for name, cells in columns.items()), strict=True)
        return save("a.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))

    return sheet


@pytest.mark.parametrize("name", ["prediction", "new_prediction", "Predicted Label", "y_pred", "label_pred", "예측"])
@pytest.mark.parametrize("model", [MODEL, {}])
def test_a_models_output_is_never_the_truth(sheet, pairs, name, model):
    results = {name: OTHER, "confidence": [0.9, 0.8] * 6, "score": [0.5, 0.25] * 6}
    assert pairs(sheet(**results, checked=TEAMS), **model) == ROWS
    with pytest.raises(TextCNNError, match=r"model's output.*--label"):
        pairs(sheet(**results), **model)
    assert [label for _, label in pairs(sheet(**results), label=name, **model)] == OTHER


def test_a_model_that_learned_from_predictions_is_not_scored_on_its_own(sheet, pairs):
    remembered = MODEL["remembered"] | {"label": "prediction"}
    assert pairs(sheet(prediction=OTHER, checked=TEAMS), remembered=remembered, known=TEAMS) == ROWS


@pytest.mark.parametrize("first", ["label", "team", "before"])
def test_without_the_models_own_column_two_others_need_a_choice(sheet, pairs, first):
    with pytest.raises(TextCNNError, match=rf"'{first}'.*'checked'.*--label"):
        pairs(sheet(**{first: OTHER}, checked=TEAMS), **MODEL)
    assert pairs(sheet(**{first: OTHER}, category=TEAMS), **MODEL) == ROWS


@pytest.mark.parametrize("name", ["label_id", "classId", "category_index"])
@pytest.mark.parametrize("rival", [["train", "test"], ["a.csv", "b.csv"], ["email", "chat"]])
def test_a_numbered_label_wins_over_splits_files_and_channels(sheet, pairs, name, rival):
    assert [label for _, label in pairs(sheet(origin=rival * 6, **{name: [0, 1, 2] * 4}))] == ["0", "1", "2"] * 4


def test_a_class_name_wins_over_its_own_number_but_not_over_another(sheet, pairs):
    assert pairs(sheet(label_id=[0, 1, 2] * 4, category=TEAMS)) == ROWS
    with pytest.raises(TextCNNError, match="could be"):
        pairs(sheet(label_id=[0, 1] * 6, category=TEAMS))


@pytest.mark.parametrize("cells", [["train", "test"], ["a.csv", "b.csv"], ["2024-01-02", "2024-01-03"]])
def test_splits_files_and_dates_are_not_labels(sheet, pairs, cells):
    assert pairs(sheet(part=cells * 6, team=TEAMS)) == ROWS
    with pytest.raises(TextCNNError, match="no column that looks like a label"):
        pairs(sheet(part=cells * 6))


def test_a_name_does_not_settle_it_when_another_column_has_the_same_classes(sheet, pairs):
    with pytest.raises(TextCNNError, match=r"'label'.*'corrected'"):
        pairs(sheet(label=OTHER, corrected=TEAMS))
    assert pairs(sheet(label=TEAMS, copy=TEAMS, channel=["chat", "mail"] * 6)) == ROWS
    with pytest.raises(TextCNNError, match=r"'team'.*'label_source'"):
        pairs(sheet(team=TEAMS, label_source=["model", "person"] * 6))


def test_a_star_takes_every_item_of_a_list(jsonl, pairs):
    lists = [["billing", "account"], *([team] for team in TEAMS[1:])]
    path = jsonl(
        {"text": text, "tags": [{"name": name} for name in own]} for text, own in zip(TEXTS, lists, strict=True)
    )
    with pytest.raises(TextCNNError, match=r"--label 'tags\.\*\.name'"):
        pairs(path)
    assert [label for _, label in pairs(path, label="tags.*.name")] == lists


def test_a_csv_of_sentences_is_not_cut_silently(save, texts):
    with pytest.raises(TextCNNError, match="repeat it to join"):
        texts(save("a.csv", "包裹一直没有送到我家里,怎么办\n我的银行卡被重复扣款了,请处理\n"), **MODEL)


def test_rejected_labels_are_not_learned(sheet, pairs, caplog):
    verdicts = ["accept", "reject", "accept", "ignore"] * 3
    assert pairs(sheet(label=TEAMS, answer=verdicts)) == ROWS[::2]
    assert "kept the 6 rows of 12" in caplog.text
    with pytest.raises(TextCNNError, match=r"'review' rejects 6 rows.*--label label"):
        pairs(sheet(label=TEAMS, review=verdicts))
    assert pairs(sheet(label=TEAMS, review=verdicts), label="label") == ROWS


def test_a_reserved_column_is_kept_and_never_guessed(sheet):
    path = sheet(customer=["ann", "bo"] * 6, team=["", *TEAMS[1:]])
    data = read_labelled([path], ReadOptions(reserved=("Customer",)), report_unlabelled=False)
    assert data.labels == TEAMS[1:]
    assert data.column("customer").to_pylist() == data.column("2").to_pylist() == (["ann", "bo"] * 6)[1:]
    assert (data.unlabelled.to_pylist(), data.skipped) == (TEXTS[:1], 1)
    with pytest.raises(TextCNNError, match="no column 'shop'"):
        data.column("shop")


def chat(text, team):
    turns = {"system": "Name the team that fits.", "user": text, "assistant": team}
    return {"messages": [{"role": role, "content": content} for role, content in turns.items()]}


@pytest.mark.parametrize("label", ["messages.2.content", "Messages.-1.Content"])
def test_paths_lead_into_records_and_are_remembered(jsonl, tmp_path, texts, pairs, label):
    records = [chat(*row) for row in ROWS]
    pq.write_table(pa.Table.from_pylist(records), parquet := str(tmp_path / "a.parquet"))
    for path in (jsonl(records), parquet):
        data = read_labelled([path], ReadOptions(("messages.1.content",), label))
        assert (data.texts.to_pylist(), data.labels) == (TEXTS, TEAMS)
        assert texts(path, remembered=data.columns) == TEXTS
        assert pairs(path, remembered=data.columns, known=TEAMS) == ROWS
        with pytest.raises(TextCNNError, match=r"could be 'messages.1.content'.* or 'messages.2.content'"):
            pairs(path)
        with pytest.raises(TextCNNError, match=r"no column 'messages.7.content'.*'messages.0.role'"):
            texts(path, text=("messages.7.content",))


def test_nested_fields_are_found_without_options(save, jsonl, pairs):
    tasks = [
        {
            "id": number,
            "annotations": [{"result": [{"value": {"choices": [team]}, "type": "choices"}]}],
            "predictions": [{"result": [{"value": {"choices": [OTHER[number]]}}]}],
            "file_upload": f"batch{number % 2}.csv",
            "data": {"text": text},
        }
        for number, (text, team) in enumerate(ROWS)
    ]
    assert pairs(save("a.json", json.dumps(tasks))) == ROWS
    assert pairs(jsonl({"text": text, "metadata": {"label": team, "site": "x"}} for text, team in ROWS)) == ROWS
    assert (
        pairs(jsonl({"body": text, "label": team, "up": {"title": text * 2, "label": 1}} for text, team in ROWS))
        == ROWS
    )


def test_a_name_with_a_dot_and_json_in_a_cell(save, pairs):
    content = "data.text,meta\n" + "".join(f'{text},"{{""a.b"": ""{team}""}}"\n' for text, team in ROWS)
    assert pairs(save("a.csv", content), text=("data.text",), label="meta.a.b") == ROWS


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.log"])
def test_a_json_lines_record_is_always_one_row(jsonl, texts, name):
    path = jsonl(({"ticket": text, "replies": [{"text": "we are on it"}] * 2} for text in TEXTS), name)
    assert texts(path, text=("ticket",)) == TEXTS
    with pytest.raises(TextCNNError, match=r"'ticket', 'replies.0.text'.*--text"):
        texts(path, **MODEL)


@pytest.mark.parametrize(
    "document",
    [{"text": TEXTS}, {"id": list(range(12)), "text": TEXTS}, {"columns": ["text"], "data": [[text] for text in TEXTS]},
     {f"r{number}": {"text": text} for number, text in enumerate(TEXTS)},
     {"description": "my rows", "rows": [{"text": text} for text in TEXTS]}],
)  # fmt: skip
@pytest.mark.parametrize("indent", [None, 1])
def test_one_object_may_hold_the_rows(save, texts, document, indent):
    assert texts(save("a.json", json.dumps(document, indent=indent)), **MODEL) == TEXTS


def test_an_object_that_could_be_read_two_ways_is_refused(save, texts):
    with pytest.raises(TextCNNError, match="could be one row"):
        texts(save("a.json", json.dumps({"ticket": "my card", "replies": [{"text": "a b"}]})), **MODEL)
    with pytest.raises(TextCNNError, match="'train', 'test'"):
        texts(save("a.json", json.dumps({"train": [{"text": "a b"}], "test": [{"text": "c d"}]})))


@pytest.mark.parametrize(
    "pattern", ["包裹{}一直没有送到,怎么办{}", "late again {},sorry {}", "first {};then {}", "1{},000 people"]
)
def test_a_line_of_plain_text_is_never_cut(save, texts, pattern):
    lines = [pattern.format(number, number) for number in range(30)]
    path = save("a.txt", "\n".join(lines))
    assert texts(path, **MODEL) == texts(path, text=("text",)) == lines


@pytest.mark.parametrize("word", ["complaint", "text"])
def test_nothing_above_a_name_is_dropped_from_one_column(save, texts, word):
    lines = ["refund please", "where is my parcel", "", word, "my card is lost", "help"]
    path = save("a.csv", "\n".join(lines))
    assert texts(path, **MODEL) == lines
    assert texts(path, text=(word,)) == lines[4:]


@pytest.mark.parametrize("first", ["n/a", "unknown", "three"])
def test_a_word_above_numbers_does_not_make_a_sentence_a_header(save, texts, first):
    content = "".join(f"{number or first},{text}\n" for number, text in enumerate(TEXTS))
    assert texts(save("a.csv", content), text=("2",)) == TEXTS


@pytest.mark.parametrize("header", ["Rating,Please tell us what went wrong", "Q1,What went wrong with it?", "Q1,Q2"])
def test_names_above_numbers_are_a_header(save, texts, header):
    assert texts(save("a.csv", header + "\n" + "".join(f"{n % 5},{text}\n" for n, text in enumerate(TEXTS)))) == TEXTS


@pytest.mark.parametrize("pattern", ["{text},{label}\n", "{label},{text}\n", "{id},{text},{label}\n"])
def test_rows_that_stray_quotes_merge_are_reported(save, pairs, caplog, pattern):
    def content(texts):
        rows = (pattern.format(id=n, text=text, label=TEAMS[n]) for n, text in enumerate(texts))
        return pattern.format(id="id", text="text", label="label") + "".join(rows)

    assert len(pairs(save("a.csv", content([*TEXTS[:11], '"Hello,\nit broke, again\nThanks,Ann"'])))) == 12
    assert not caplog.text
    assert len(pairs(save("a.csv", content([*TEXTS[:3], '"it opens', TEXTS[4], 'a screen of 12"', *TEXTS[6:]])))) == 10
    assert "line 5: a quoted cell runs over 3 lines" in caplog.text
