import gzip
import io
import json
import logging
import sys

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from textcnn.cli import app
from textcnn.data import ReadOptions, read_labelled, read_rows


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, compressed if its name says so, and give its path."""

    def save(name, content):
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = pa.compress(data, "zstd", asbytes=True) if name.endswith(".zst") else data
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return str(path)

    return save


@pytest.fixture
def pairs():
    """Read sources for training, as (text, label) pairs."""

    def pairs(*sources, remembered=None, known=None, **options):
        data = read_labelled(sources, ReadOptions(**options), remembered, known)
        return list(zip(data.texts.to_pylist(), data.labels, strict=True))

    return pairs


@pytest.fixture
def texts():
    """Read sources for prediction, as a list of texts."""

    def texts(*sources, remembered=None, known=None, **options):
        batches = read_rows(sources, ReadOptions(**options), remembered, known)
        return [text for rows in batches for text in rows.texts.to_pylist()]

    return texts


@pytest.fixture
def pipe(monkeypatch):
    """Make standard input deliver the pieces one read at a time. Gives the list of those still to come."""

    def pipe(*pieces):
        waiting = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]

        class Pipe(io.RawIOBase):
            def readable(self):
                return True

            def readinto(self, buffer):
                piece = waiting.pop(0) if waiting else b""
                buffer[: len(piece)] = piece
                return len(piece)

        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe())))
        return waiting

    return pipe


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("textcnn.data.streams.BLOCK_BYTES", 256)


@pytest.fixture
def jsonl(save):
    """Write records as JSON Lines."""
    return lambda records, name="a.jsonl": save(name, "".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def command(caplog):
    """Run the command line in this process."""
    caplog.set_level(logging.INFO, "textcnn")
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
