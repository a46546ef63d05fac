import doctest
import re

import pytest
from core.pretrained import word_piece, write_model
from support import ROOT

from textcnn.vectors import choice

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_walkthrough_runs_as_printed():
    result = doctest.testfile(str(ROOT / "docs" / "walkthrough.md"), module_relative=False, encoding="utf-8")
    assert result.attempted > 20
    assert not result.failed


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "ENGLISH", str(write_model(tmp_path / "vectors", word_piece())))
    monkeypatch.setattr(choice, "MULTILINGUAL", choice.ENGLISH)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL):
        exec(block, names)
    assert names["warm"].predict(["forgot my password"]).tolist() == ["account"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
