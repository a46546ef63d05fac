"""Labels as people store them, scores and soft labels, and classes that nobody meant."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textcnn import TextCNNError
from textcnn.cli.reading import show_classes
from textcnn.data import ReadOptions, check_classes, read_labelled

TEAMS = ["billing", "delivery", "account"]
MATRIX = [[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1], [1, 1, 0], [0, 1, 0]] * 2
LISTS = [[team for team, flag in zip(TEAMS, row, strict=True) if flag] for row in MATRIX]


@pytest.fixture
def read(save, jsonl):
    """Read a column of labels, or several columns from rows of cells, from CSV or JSON Lines."""

    def read(cells, names=("label",), kind="csv", remembered=None, known=None, **options):
        rows = [[f"text number {n}", *(cell if len(names) > 1 else [cell])] for n, cell in enumerate(cells)]
        csv.writer(out := io.StringIO()).writerows([["text", *names], *rows])
        records = (dict(zip(["text", *names], row, strict=True)) for row in rows)
        path = save("a.csv", out.getvalue()) if kind == "csv" else jsonl(records)
        return read_labelled([path], ReadOptions(**options), remembered, known)

    return read


@pytest.mark.parametrize("marks", [(0, 1), ("0.0", "1.0"), ("FALSE", "TRUE"), ("no", "yes"), ("0", "x")])
def test_a_column_for_each_class(read, marks):
    names = [*TEAMS, "fraud"]
    cells = [[marks[flag] for flag in [*row, 0]] for row in MATRIX] + [[""] * 4]
    data = read(cells, names, label=tuple(names))
    assert (data.labels, data.classes, data.skipped) == (LISTS, names, 1)
    assert read(cells, names, remembered=json.loads(json.dumps(data.columns)), known=names).labels == LISTS
    with pytest.raises(TextCNNError, match="--label"):
        read(cells, names)
    with pytest.raises(TextCNNError, match="has only"):
        read([row[:2] for row in cells], names[:2], remembered=data.columns, known=names)


def test_a_column_of_a_matrix_holds_only_marks(read):
    with pytest.raises(TextCNNError, match="row 2: 'b' is 'maybe'"):
        read([[1, 0], [0, "maybe"]], "ab", label=("a", "b"))


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("spell", [list, lambda row: str(np.array(row, float)), lambda row: list(map(bool, row))])
def test_lists_of_zeros_and_ones_are_a_matrix(read, kind, spell):
    cells = [json.dumps(cell) if kind == "csv" and isinstance(cell, list) else cell for cell in map(spell, MATRIX)]
    assert read(cells, kind=kind).labels == [[str(n) for n in np.flatnonzero(row)] for row in MATRIX]


def test_lists_of_the_classes_zero_and_one_are_not(read):
    assert read([[0], [1], [0, 1], [1]], kind="jsonl").labels == [["0"], ["1"], ["0", "1"], ["1"]]
    assert read([[0, 1], [1, 0], [0, 1]], kind="jsonl").labels == ["1", "0", "1"]
    with pytest.raises(TextCNNError, match="lists of 2 to 3 numbers"):
        read([[0, 0, 1], [1, 0]], kind="jsonl")


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_objects_from_name_to_flag(read, kind):
    objects = [dict(zip(TEAMS, row, strict=True)) for row in MATRIX]
    assert read(objects, ["cats"], kind).labels == LISTS
    one_each = [{team: float(team == own) for team in TEAMS} for own in TEAMS * 2]
    assert read(one_each, ["cats"], kind).labels == TEAMS * 2


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        str,
        lambda row: str(np.array(row)),
        lambda row: row[0] if len(row) == 1 else json.dumps({"choices": row}),
    ],
)
def test_an_empty_list_is_a_negative_row_and_a_blank_cell_is_not(read, spell):
    data = read([*map(spell, LISTS), ""])
    assert (data.labels, data.skipped) == (LISTS, 1)


def test_a_multi_label_model_is_scored_on_negative_rows(read):
    data = read([["billing"], [], None], kind="jsonl", remembered={"multi_label": True}, known=TEAMS)
    assert data.labels == [["billing"], []]


def test_a_hash_joins_labels_but_c_sharp_survives(read):
    lists = [["C#"], ["java"], ["C#", "java"], ["java", "F#"], ["F#"], ["#1"]] * 2
    for separator in "#,":
        assert read(map(separator.join, lists), multi_label=True).labels == lists
    assert read(["C#", "java", "issue#12"] * 2, multi_label=True).labels == [["C#"], ["java"], ["issue#12"]] * 2


@pytest.mark.parametrize(
    "cells", [["a;urgent", "b", "a", "b;urgent", "c"], ["a", "b", "a|b", "c"], ["a|x", "a|y", "b|z"]]
)
def test_cells_that_may_be_lists_need_a_choice(read, cells):
    with pytest.raises(TextCNNError, match="--multi-label or --no-multi-label"):
        read(cells * 3)
    assert read(cells * 3, multi_label=False).labels == cells * 3
    assert read(cells * 3, multi_label=True).labels == [cell.replace("|", ";").split(";") for cell in cells * 3]


@pytest.mark.parametrize(
    "cells", [["Billing, VAT", "Billing", "Post", "VAT", "Post, VAT"], ["1", "2", "3", "1,3", "2,3"]]
)
def test_no_multi_label_keeps_cells_whole(read, cells):
    data = read(cells * 2, multi_label=False)
    assert data.labels == cells * 2
    assert read(cells, remembered=data.columns, known=cells).labels == cells
    assert read(cells * 2).columns["multi_label"]
    with pytest.raises(TextCNNError, match="Leave out --no-multi-label"):
        read(LISTS, kind="jsonl", multi_label=False)


@pytest.mark.parametrize("joint", ["\n", "、", "/", " + ", " "])
def test_other_ways_to_join_labels(read, joint):
    lists = [row for row in LISTS if row]
    assert read(map(joint.join, lists), multi_label=True).labels == lists
    if joint not in "\n、":
        with pytest.raises(TextCNNError, match="--multi-label or --no-multi-label"):
            read(map(joint.join, lists))


def test_a_phrase_with_commas_is_one_label(read):
    cells = ["Loans, cards, or savings", "Loans", "Loans, fees, or debt"] * 2
    assert read(cells).labels == cells


def test_exact_labels_are_not_merged(read):
    cells = ["IT", "it", "1.0", "1", "?"] * 2
    assert read(cells, exact_labels=True).labels == cells


@pytest.mark.parametrize("listed", [False, True])
def test_hugging_faces_class_names(tmp_path, listed):
    feature = {"_type": "ClassLabel", "names": TEAMS}
    features = {"text": {"_type": "Value"}, "label": {"_type": "List", "feature": feature} if listed else feature}
    numbers = [[0, 1], [1, 0], [0, 1], []] if listed else [0, 1, 2, 0, -1]
    table = pa.table({"text": ["some words"] * len(numbers), "label": numbers})
    path = str(tmp_path / "a.parquet")
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    names = [TEAMS[:2], TEAMS[1::-1], TEAMS[:2], []] if listed else [*TEAMS, "billing"]
    assert read_labelled([path], ReadOptions()).labels == names
    numbered = [["0", "1"], ["1", "0"], ["0", "1"], []] if listed else ["0", "1", "2", "0"]
    assert read_labelled([path], ReadOptions(), None, ["0", "1", "2"]).labels == numbered


@pytest.mark.parametrize("joint", [",", ", ", " , "])
def test_commas_around_fasttext_tags(save, pairs, joint):
    lists = [row for row in LISTS if row]
    content = "".join(joint.join(f"__label__{team}" for team in row) + f" text {n}\n" for n, row in enumerate(lists))
    assert [label for _, label in pairs(save("a.txt", content))] == lists
    content = "".join(f"__label__{team},the text, {n}\n" for n, team in enumerate(TEAMS * 2))
    assert pairs(save("a.txt", content)) == [(f"the text, {n}", team) for n, team in enumerate(TEAMS * 2)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (['{"a": "x", "b": [1]}', '{"a": "y", "b": [2]}'] * 5, "pieces of JSON"),
        (['["billing"', '"account"]'] * 5, "pieces of JSON"),
        (["billing", "account", "-"] * 5, "only punctuation"),
        ([",", "["] * 5, "only punctuation"),
        ([f"{n / 7:.2f}" for n in range(40)] * 3, "different decimals"),
        ([f"{n // 10},{n % 10}" for n in range(50)] * 3, "different decimals"),
    ],
)
def test_classes_that_cannot_be_meant_are_refused(read, cells, message):
    with pytest.raises(TextCNNError, match=message + r".*--"):
        read(cells, ["score"])
    with pytest.raises(TextCNNError, match=f"^y .*{message}"):
        check_classes(dict.fromkeys(cells, 5), 5 * len(set(cells)))


def test_a_label_on_every_row_is_refused(read):
    with pytest.raises(TextCNNError, match="every row the label 'all'"):
        read([["all", team] for team in TEAMS * 4], kind="jsonl")


@pytest.mark.parametrize(
    "names",
    [
        [0.0, 1.0],
        [n / 2 for n in range(21)],
        ["+", "-", "neutral"],
        [":)", ":("],
        ["👍", "no"],
        ["*", "**"],
        ["[urgent]", "C++", "men's"],
    ],
)
def test_unusual_classes_that_are_meant_pass(read, names):
    check_classes(dict.fromkeys(names, 3), 3 * len(names))
    assert len(set(read(names * 3).labels)) == len(names)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["2,5", "", "-1", "3e0"], [2.5, -1, 3]),
        (["1,234.5", "1,000", ".5"], [1234.5, 1000, 0.5]),
        (["1.234,5", "0,125", "7"], [1234.5, 0.125, 7]),
    ],
)
def test_scores(read, cells, numbers):
    data = read(cells, ["rating"], regression=True)
    assert data.labels.dtype == np.float64 and data.labels.tolist() == numbers
    assert len(data.unlabelled) == cells.count("")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, 3, 4, 5, "high"], "row 6: 'high' is not a number"),
        ([1, "inf"], "row 2"),
        (["1,234", "2"], "or thousands"),
    ],
)
def test_a_score_is_a_number(read, cells, message):
    with pytest.raises(TextCNNError, match=message):
        read(cells, regression=True)


def test_the_column_of_scores_is_guessed_by_the_same_rule(read):
    cells = [[n, TEAMS[n % 3], n / 4, 1 - n / 9] for n in range(8)]
    assert read(cells, ["id", "category", "quality", "prediction"], regression=True).labels[1] == 0.25
    with pytest.raises(TextCNNError, match=r"'quality'.*'price'"):
        read(cells, ["id", "category", "quality", "price"], regression=True)


def test_soft_labels_are_used_only_when_named(read):
    rows = [[0.75, 0.25, 0.0], [0.0, 1.0, 0.0], [0.125, 0.125, 0.75]]
    objects = [dict(zip(TEAMS, row, strict=True)) for row in rows]
    data = read(rows, TEAMS, label=tuple(TEAMS))
    assert data.labels.to_pylist() == read([*objects, None], kind="jsonl", label="label").labels.to_pylist() == objects
    assert read(rows, TEAMS, remembered=data.columns, known=TEAMS).labels == data.labels
    for kind in ("csv", "jsonl"):
        assert read(rows, kind=kind, label="label").labels == data.labels.rename_columns(["0", "1", "2"])
        with pytest.raises(TextCNNError, match="soft labels, add --label label"):
            read(rows, kind=kind)


def test_a_list_of_class_names_is_data_on_request(save, pairs):
    names = ["card_arrival", "lost card", "refund", "top up"]
    for content in ("\n".join(names), "\n".join(["label", *names]), "\n".join(["name", *names])):
        for name in ("a.txt", "a.csv"):
            assert pairs(save(name, content), class_names_allowed=True) == [(name, name) for name in names]
    path = save("b.csv", "name,description\nrefund,asks for money back\nfraud,\nlost,the card has gone missing\n")
    assert pairs(path, class_names_allowed=True)[:2] == [("asks for money back", "refund"), ("fraud", "fraud")]


def test_the_rows_and_classes_are_shown(read, capsys):
    show_classes(read(["a", "b", "a", ""]))
    show_classes(read(LISTS, kind="jsonl"))
    show_classes(read([f"c{n}" for n in range(20) for _ in range(n + 1)]))
    show_classes(read([1, 2.5], regression=True))
    single, multiple, many, scores = capsys.readouterr().err.splitlines()[-4:]
    assert single == "Read 4 rows, 3 of them with a label. 2 classes: 'a' 2, 'b' 1."
    assert multiple.endswith("multi-label: 'delivery' 6, 'billing' 4, 'account' 4. Rows with none of them: 2.")
    assert "20 classes: 'c19' 20, " in many and "..., 'c4' 5" in many and many.endswith("'c0' 1.")
    assert scores == "Read 2 rows. Scores from 1 to 2.5, with a mean of 1.75."
