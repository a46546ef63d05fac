import json
import re

import numpy as np
import pytest
from scipy.stats import sem
from support import textcnn
from typer.testing import CliRunner

from textcnn.cli import app
from textcnn.paper.downloads import DATA_FILES
from textcnn.paper.tables import Table


@pytest.fixture
def paper(data, vector_file):
    def run(*arguments):
        sources = ["--data", str(data), "--vectors", str(vector_file)]
        return CliRunner().invoke(app, ["paper", *sources, "--epochs", "1", *arguments], catch_exceptions=False).stdout

    return run


def test_json_has_all_28_cells_each_with_a_spread(paper):
    cells = {(cell["dataset"], cell["variant"]): cell for cell in json.loads(paper("--json"))}
    assert len(cells) == 28
    assert (cells["MR", "non-static"]["paper"], cells["SST-2", "multichannel"]["paper"]) == (0.815, 0.881)
    for (name, variant), cell in cells.items():
        assert len(cell["accuracies"]) == (3 if name in ("SST-1", "SST-2", "TREC") else 10)
        assert cell["accuracy"] == pytest.approx(np.mean(cell["accuracies"]))
        assert cell["spread"] == pytest.approx(np.std(cell["accuracies"], ddof=1))
        assert cell["difference"] == pytest.approx(cell["accuracy"] - cell["paper"])
        assert cell["vectors"] == (None if variant == "rand" else "vectors.gz")


@pytest.mark.parametrize("form", ["terminal", "markdown", "latex"])
def test_tables_show_the_figures_and_name_the_stand_in(paper, form):
    choice = ["--dataset", "trec", "--dataset", "sst1", "--variant", "static"]
    cells, text = json.loads(paper(*choice, "--json")), paper(*choice, "--format", form)
    mean = 50 * (cells[0]["accuracy"] + cells[1]["accuracy"])
    row = re.search(r"Mean(.*)", text)[1].replace("$", "")
    assert list(map(float, re.findall(r"[-+\d.]+", row))) == pytest.approx([mean, 69.15, mean - 69.15], abs=0.051)
    assert re.search(r"TREC.*here.* 360 .*\n.*paper.* 5,952 ", text)
    assert "The files of SST-1, TREC are not the paper's" in text
    assert text.count("vectors.gz stand in for the paper's GoogleNews") == 2


def test_regularization_compares_paired_runs(paper):
    choice = ["--dataset", "TREC", "--experiment", "regularization"]
    (cell,) = json.loads(paper(*choice, "--json"))
    without = cell["without"]["dropout"]
    losses = np.subtract(cell["accuracies"], without["accuracies"])
    assert losses.any() and (without["loss"], without["standard_error"]) == pytest.approx((losses.mean(), sem(losses)))
    assert f"{-100 * losses.mean():+z.1f} ±{100 * sem(losses):.1f}" in paper(*choice)
    assert "±" not in re.search(r"TREC.*", paper(*choice, "--seeds", "1"))[0]


def test_by_default_the_data_and_google_news_are_downloaded(requested):
    result = CliRunner().invoke(app, ["paper", "--dataset", "TREC", "--epochs", "1", "--seeds", "1"])
    assert "GoogleNews, as in the paper" in result.stdout and "stand in" not in result.stdout
    assert len(requested) == 10


def test_every_data_file_is_pinned_to_a_commit():
    assert all(re.search("/[0-9a-f]{40}/", remote.url) for remote in DATA_FILES.values())


def test_names_stay_text_in_markdown_and_latex():
    table = Table("Title", ["Name", "Change"], [["SST-1", "-1.0 ±2"]], ["<b> 5% of en_core_web\\lg"], left=1)
    assert re.search(r"-:\|\n\| SST-1 +\| +-1.0 ±2 \|", table.markdown())
    assert r"\<b> 5% of en_core_web\\lg" in table.markdown()
    assert r"$-$1.0 $\pm$2 \\" in table.latex() and r"5\% of en\_core\_web\textbackslash{}lg" in table.latex()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "imdb"], "no data set 'imdb'. Choose from MR, SST-1"),
        (["--dataset", "CR"], "CR needs custrev.all"),
        (["--dataset", "MR", "--epochs", "0"], "epochs must be"),
        (["--dataset", "MR"], "missing.bin do not exist"),
    ],
)
def test_a_mistake_gets_one_message(data, arguments, message):
    (data / "custrev.all").unlink()
    result = textcnn("paper", "--data", data, "--vectors", data / "missing.bin", *arguments, ok=False)
    assert message in result.stderr and not result.stdout
