"""The rate and memory of one `textcnn serve` worker, with wrk on loopback. Needs Linux and wrk."""

import argparse
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from corpora import load, unseen_english
from timing import row, run

from textcnn import TextCNNClassifier

REQUESTS = """
local requests, sent = {}, 0
function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end
function done(summary)
  local e = summary.errors
  print(summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def wait_for(process, url):
    while process.poll() is None:
        with suppress(httpx.ConnectError):
            httpx.post(url, json={"texts": []}, trust_env=False).raise_for_status()
            return
        time.sleep(0.2)
    raise SystemExit("The server did not start.")


@contextmanager
def serving(model):
    """A server of its own process, and its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", "textcnn", "serve", model, f"--port={port}"]) as server:
        try:
            wait_for(server, f"http://127.0.0.1:{port}/predict")
            yield server, f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def requests_per_second(url, folder, batch, connections, seconds):
    texts = list(unseen_english()[:20_000])
    bodies = (json.dumps({"texts": texts[start : start + batch]}) for start in range(0, len(texts), batch))
    (folder / "bodies").write_text("\n".join(bodies))
    wrk = run("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", folder / "wrk.lua", url, folder / "bodies")
    requests, microseconds, errors = map(int, wrk.stdout.split()[-3:])
    if errors:
        raise SystemExit(f"{errors} requests failed.")
    return 1e6 * requests / microseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model file (default: train one on banking77)")
    parser.add_argument("--seconds", type=int, default=5, help="for each row")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = options.model or str(folder / "bank.textcnn")
        if not options.model:
            TextCNNClassifier(random_state=0).fit(*load("banking77")[:2]).save(model)
        (folder / "wrk.lua").write_text(REQUESTS)
        with serving(model) as (server, address):
            url = f"{address}/predict"
            requests_per_second(url, folder, 100, 4, 1)  # Fills the model's caches.
            row("Texts a request", "Connections", "Requests/s", "Texts/s")
            row(*["--:"] * 4)
            for batch, connections in ((1, 1), (1, 64), (100, 16)):
                rate = requests_per_second(url, folder, batch, connections, options.seconds)
                row(batch, connections, f"{rate:,.0f}", f"{rate * batch:,.0f}")
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
            print(f"Peak memory: {int(peak) / 1024:.0f} MB")


if __name__ == "__main__":
    main()
