import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest
from support import ROOT, SMALL, tickets

from textcnn import TextCNNRegressor


@pytest.fixture(scope="session")
def regressor():
    texts, labels = tickets()
    return TextCNNRegressor(**SMALL).fit(
        texts, [{"billing": 4.5, "login": 2, "shipping": 0}[label] for label in labels]
    )


@pytest.fixture
def examples(model_path, tmp_path, monkeypatch):
    """Gives a docs page's code blocks in one language, and works in a folder that has the model that they name."""
    shutil.copy(model_path, tmp_path / "tickets.textcnn")
    monkeypatch.chdir(tmp_path)

    def of(page, language):
        return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)

    return of


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@dataclass
class Server:
    process: subprocess.Popen
    client: httpx.Client
    log: str  # Up to the start; the rest is in `process.stdout`.

    @property
    def address(self):
        return self.client.base_url.host, self.client.base_url.port


@contextmanager
def _serving(*arguments, workers=1, port=0, **options):
    command = [sys.executable, "-m", "textcnn", "serve", *map(str, arguments), f"--port={port}", f"--workers={workers}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as process:
        try:
            log = ""
            while not (url := re.search(r"running on (\S+)", log)) or log.count("startup complete") < workers:
                line = process.stdout.readline()
                assert line, log
                log += line
            transport = httpx.HTTPTransport(retries=3)  # Workers log that they have started just before they listen.
            with httpx.Client(base_url=url[1], timeout=60, transport=transport, trust_env=False) as client:
                client.get("/health").raise_for_status()
                yield Server(process, client, log)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serving():
    """Runs `textcnn serve` on a free port, in a `with` block."""
    return _serving


@pytest.fixture(scope="session")
def server(model_path):
    with _serving(model_path) as running:
        yield running
