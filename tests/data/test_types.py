"""The user's columns come back as they went in."""

import csv
import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from textcnn import TextCNNError
from textcnn.data import ReadOptions, open_output, read_rows


def copy(source, target):
    with open_output(str(target), []) as output:
        for rows in read_rows([str(source)], ReadOptions(), records=output.takes_records):
            output.write(rows.table, {"prediction": rows.texts}, rows.steady)
    return target


def cells(path):
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    return [
        [f"error {cell.value}" if hasattr(cell, "value") else cell for cell in row]
        for row in sheet.to_python(preserve_errors=True)
    ]


def strict_json(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


@pytest.fixture
def workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["opened", "waited", "at", "due", "ratio", "text"])
        for column, (shape, values) in enumerate(
            {
                "yyyy-mm-dd hh:mm": [datetime(2026, 7, 1, 9, 30), datetime(2026, 7, 2)],
                "[h]:mm:ss": [timedelta(hours=30, minutes=5), timedelta(minutes=40)],
                "hh:mm": [time(9, 30), time(17, 5)],
                "dd.mm.yyyy": [date(2026, 8, 1), "soon"],
            }.items()
        ):
            sheet.write_column(1, column, values, book.add_format({"num_format": shape}))
        sheet.write("E2", 0.5)
        sheet.write_formula("E3", "=NA()", None, "#N/A")
        sheet.write_column("F2", ["my card", "#N/A"])
    return tmp_path / "in.xlsx"


def test_dates_durations_and_errors_from_a_workbook(workbook, tmp_path):
    assert [row[:-1] for row in cells(copy(workbook, tmp_path / "a.xlsx"))] == cells(workbook)
    assert cells(workbook)[2][4:] == ["error #N/A", "#N/A"]
    spelled = [
        ["2026-07-01 09:30:00", "30:05:00", "09:30:00", "2026-08-01", "0.5"],
        ["2026-07-02 00:00:00", "0:40:00", "17:05:00", "soon", "#N/A"],
    ]
    assert [row[:5] for row in csv.reader(copy(workbook, tmp_path / "a.csv").read_text().splitlines()[1:])] == spelled
    assert [list(map(str, row.values()))[:5] for row in strict_json(copy(workbook, tmp_path / "a.jsonl"))] == spelled
    first, second = pq.read_table(copy(workbook, tmp_path / "a.parquet")).to_pylist()
    assert list(first.values())[:4] == [
        datetime(2026, 7, 1, 9, 30),
        timedelta(hours=30, minutes=5),
        time(9, 30),
        "2026-08-01",
    ]
    assert (second["opened"], second["ratio"]) == (datetime(2026, 7, 2), "#N/A")


def test_nanoseconds_and_time_zones_need_no_pandas(tmp_path):
    moment = int(datetime(2026, 7, 1, tzinfo=UTC).timestamp()) * 10**9
    fine = pa.array([moment + 1], pa.timestamp("ns"))
    table = pa.table(
        {
            "fine": fine,
            "seoul": pa.array([moment], pa.timestamp("ns", "Asia/Seoul")),
            "late": pa.array([-90 * 10**9 - 5], pa.duration("ns")),
            "inner": pa.StructArray.from_arrays([fine], ["at"]),
            "text": ["my card"],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    script = """import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from textcnn.data import ReadOptions, open_output, read_rows
for kind in ("csv", "jsonl", "xlsx", "parquet"):
    with open_output(f"out.{kind}", []) as output:
        for rows in read_rows(["in.parquet"], ReadOptions()):
            output.write(rows.table, {"prediction": rows.texts})
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("prediction") == table
    [record], [_, row] = (
        strict_json(tmp_path / "out.jsonl"),
        csv.reader((tmp_path / "out.csv").read_text().splitlines()),
    )
    for fine, seoul, late, inner, *_ in (record.values(), row, cells(tmp_path / "out.xlsx")[1]):
        assert (fine, late) == ("2026-07-01 00:00:00.000000001", "-0:01:30.000000005")
        assert datetime.fromisoformat(seoul).isoformat() == "2026-07-01T09:00:00+09:00"
        assert "00:00:00.000000001" in str(inner)


def test_json_output_is_valid(tmp_path, save, small_blocks):
    numbers = [float("nan"), float("inf"), -float("inf"), 1.5]
    table = pa.table({"text": ["NaN, Infinity]"] * 4, "x": numbers, "y": [[number] for number in numbers]})
    pq.write_table(table, tmp_path / "in.parquet")
    expected = [
        {"text": "NaN, Infinity]", "x": x, "y": [x], "prediction": "NaN, Infinity]"} for x in (None, None, None, 1.5)
    ]
    assert strict_json(copy(tmp_path / "in.parquet", tmp_path / "a.jsonl")) == expected
    source = save("in.jsonl", "".join(json.dumps(record) + "\n" for record in table.to_pylist() * 5))
    assert strict_json(copy(source, tmp_path / "a.jsonl")) == expected * 5


def test_json_lines_keep_their_own_bytes(tmp_path, save, small_blocks):
    lines = [
        '{"text":"caf\\u00e9","n":1.50,"big":12345678901234567890123,"up":{"prediction":1}}',
        '{ "text": "한 줄" }',
        "{}",
    ]
    for late, name in (("", "prediction"), ('{"text": "x", "prediction": null}', "prediction_2")):
        given = [*lines[:2] * 20, *lines, *filter(None, [late])]
        written = copy(save("in.jsonl", "\r\n".join(given)), tmp_path / "a.jsonl").read_text().splitlines()
        assert all(new.startswith(old[:-1]) for old, new in zip(given, written, strict=True))
        assert list(map(json.loads, written)) == [{**row, name: row.get("text", "")} for row in map(json.loads, given)]


@pytest.mark.parametrize("result", [0, ""], ids=["zero", "none"])
@pytest.mark.parametrize("name", ["text", "joined"])
def test_formulas_without_results_are_not_texts(tmp_path, texts, result, name):
    def book(result):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row("B2", ["id", name])
            for row in range(2, 6):
                sheet.write(row, 1, row)
                sheet.write_formula(row, 2, '="order "&B3', None, result)
        return str(tmp_path / "a.xlsx")

    with pytest.raises(TextCNNError, match="holds formulas whose results were not saved"):
        texts(book(result))
    assert texts(book("order 2")) == ["order 2"] * 4


def test_apostrophes_are_reported_once(tmp_path, save, small_blocks, caplog):
    copy(save("in.csv", "text\n" + "plain words\n" * 100), tmp_path / "a.csv")
    assert "apostrophe" not in caplog.text
    copy(save("in.csv", "text\n" + "=some words\n" * 100), tmp_path / "a.csv")
    assert caplog.text.count("apostrophe") == 1


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.zst", "a.json.gz"])
def test_the_output_may_be_compressed(tmp_path, save, texts, small_blocks, name):
    source = save("in.json", json.dumps([{"text": "a b"}] * 50 + [{"text": "c d", "late": 1}]))
    with pa.input_stream(copy(source, tmp_path / name)) as file:
        assert file.read() == copy(source, tmp_path / name.rpartition(".")[0]).read_bytes()
