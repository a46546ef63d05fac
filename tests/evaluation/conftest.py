import csv

import pytest
from typer.testing import CliRunner

from textcnn.cli import app


@pytest.fixture(scope="session")
def textcnn():
    """Runs a command in this process, with one thread, and returns its standard output."""
    return lambda *arguments: (
        CliRunner().invoke(app, [*map(str, arguments), "--threads", "1"], catch_exceptions=False).stdout
    )


@pytest.fixture(scope="session")
def sheet():
    """Writes columns as a CSV file."""

    def written(path, **columns):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return path

    return written
