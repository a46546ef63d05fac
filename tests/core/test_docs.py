import doctest
import re
import shlex
import shutil

import pytest
from core.pretrained import word_piece, write_model
from support import ROOT
from typer.testing import CliRunner

from textcnn.cli.app import app
from textcnn.vectors import choice

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md"]  # MkDocs checks the manual's own links.


def test_the_walkthrough_runs_as_printed():
    result = doctest.testfile(str(ROOT / "docs" / "walkthrough.md"), module_relative=False, encoding="utf-8")
    assert result.attempted > 20
    assert not result.failed


@pytest.fixture
def _in_a_checkout(tmp_path, monkeypatch):
    """With the examples, and tiny vectors in place of the downloaded ones."""
    monkeypatch.setattr(choice, "ENGLISH", str(write_model(tmp_path / "vectors", word_piece())))
    monkeypatch.setattr(choice, "MULTILINGUAL", choice.ENGLISH)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def run_examples(page):
    """Returns the names that its Python defined."""
    names = {}
    for language, block in re.findall(
        r"```(python|sh)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(block, names)
        for line in block.replace("--tune 5", "--tune 1").splitlines() * (language == "sh"):
            assert CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).exit_code == 0, line
    return names


@pytest.mark.usefixtures("_in_a_checkout")
class TestExamples:
    def test_python(self):
        names = run_examples("python.md")
        assert names["warm"].predict(["forgot my password"]).tolist() == ["account"]
        assert names["served"].predict(names["tickets"][["body"]]).tolist() == names["labels"]

    def test_scores(self):
        names = run_examples("scores.md")
        assert names["regressor"].score(names["texts"], names["stars"]) > 0.5

    @pytest.mark.parametrize(
        ("page", "made"),
        [("index.md", "tickets.textcnn"), ("training.md", "tuned.textcnn"), ("korean.md", "결과.xlsx")],
    )
    def test_commands(self, page, made, tmp_path):
        run_examples(page)
        assert (tmp_path / made).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
