"""Seven tiny data sets in the public files' layout, vectors for them, and a local server."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from support import FILLER

from textcnn.paper import downloads

CUES = ["awful", "poor", "plain", "good", "superb", "Who"]


def _lines(rng, rows, classes):
    labels = np.arange(rows) % classes
    return "".join(f"{label} {' '.join(rng.choice(FILLER, 2))} {CUES[label]}\n" for label in labels)


def _trees(rng, rows):
    labels = np.arange(rows) % 5
    return "".join(f"({label} (2 {rng.choice(FILLER)}) ({label} {CUES[label]}))\n" for label in labels)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTCNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "paper"


@pytest.fixture
def data(tmp_path):
    folder, rng = tmp_path / "data", np.random.default_rng(0)
    (folder / "sst-trees").mkdir(parents=True)
    for name in ("rt-polarity.all", "subj.all", "custrev.all", "mpqa.all"):
        (folder / name).write_text(_lines(rng, 100, 2))
    for part, rows in (("train", 300), ("test", 60)):
        (folder / f"TREC.{part}.all").write_text(_lines(rng, rows, 6))
    for part, rows in (("train", 100), ("dev", 20), ("test", 30)):
        (folder / "sst-trees" / f"{part}.txt").write_text(_trees(rng, rows))
    return folder


@pytest.fixture
def vectors():
    """Like GoogleNews, they have cased words and phrases, and lack some of the commonest words."""
    words = ["</s>", "Good", *CUES, "who", "New_York", *FILLER[3:]]
    return dict(zip(words, np.random.default_rng(1).normal(0, 0.2, (len(words), 24)).astype("<f4"), strict=True))


@pytest.fixture
def vector_file(data, vectors):
    entries = b"".join(word.encode() + b" " + vector.tobytes() for word, vector in vectors.items())
    path = data / "vectors.gz"
    path.write_bytes(gzip.compress(f"{len(vectors)} 24\n".encode() + entries))
    return path


@pytest.fixture
def requested(data, vector_file, monkeypatch):
    """Puts a local server in the place of every public home. The list fills with the paths that it serves."""
    paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=data)) as server:

        def remote(name, algorithm):
            checksum = hashlib.new(algorithm, (data / name).read_bytes()).hexdigest()
            return downloads.Remote(f"http://127.0.0.1:{server.server_port}/{name}", f"{algorithm}:{checksum}")

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "DATA_FILES", {name: remote(name, "sha256") for name in downloads.DATA_FILES})
        monkeypatch.setattr(downloads, "GOOGLE_NEWS", remote(vector_file.name, "md5"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield paths
        server.shutdown()
