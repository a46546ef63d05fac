"""`textcnn serve` against an empty FastAPI endpoint, with wrk on loopback; then a soak test. Needs Linux and wrk."""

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
import numpy as np
from corpora import load, unseen_english

from textcnn import TextCNNClassifier

EMPTY = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/predict")
async def empty():
    return {}
uvicorn.run(app, port=int(sys.argv[-1]), access_log=False, ws="none")
"""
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


@contextmanager
def running(*arguments):
    """Yields the process and the address of its /predict, once that answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/predict"
    with subprocess.Popen([sys.executable, *arguments, "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.post(url, json={"texts": []}, trust_env=False).raise_for_status()
                    break
                time.sleep(0.2)
            else:
                raise SystemExit("The server did not start.")
            yield process, url
        finally:
            process.terminate()


def usage(process):
    """Seconds on a CPU so far, and resident megabytes."""
    folder = Path(f"/proc/{process.pid}")
    resident = re.search(r"VmRSS:\s*(\d+)", (folder / "status").read_text())[1]
    return int((folder / "schedstat").read_text().split()[0]) / 1e9, int(resident) / 1024


def drive(server, folder, connections, seconds):
    """Requests a second, CPU microseconds a request, errors, and the server's megabytes over time."""
    process, url = server
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", folder / "wrk.lua", url, folder / "bodies"]
    began, memory = usage(process)[0], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        while wrk.poll() is None:
            time.sleep(0.25)
            memory.append(usage(process)[1])
        requests, microseconds, errors = map(int, wrk.stdout.read().split()[-3:])
    return 1e6 * requests / microseconds, 1e6 * (usage(process)[0] - began) / requests, errors, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model file (default: train one on banking77)")
    parser.add_argument("--short", action="store_true", help="runs of a second, and a soak of five")
    options = parser.parse_args()
    seconds, turns, soak, texts = (1, 1, 5, 2000) if options.short else (2, 3, 60, 20_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = options.model or str(folder / "bank.textcnn")
        if not options.model:
            TextCNNClassifier(random_state=0).fit(*load("banking77")[:2]).save(model)
        (folder / "wrk.lua").write_text(REQUESTS)
        (folder / "bodies").write_text("\n".join(json.dumps({"texts": [text]}) for text in unseen_english()[:texts]))
        with running("-m", "textcnn", "serve", model) as ours, running("-c", EMPTY) as empty:
            drive(ours, folder, 64, 2 * seconds)  # Fills the model's caches.
            print("| Connections | `/predict`, requests/s | Empty endpoint, requests/s | Ratio | CPU µs a request |")
            print("|---|---|---|---|---|")
            for connections in (1, 16, 64):
                runs = [[drive(each, folder, connections, seconds)[:3] for each in (ours, empty)] for _ in range(turns)]
                if np.array(runs)[..., 2].any():
                    raise SystemExit(f"Some requests failed: {runs}")
                (rate, cpu, _), (peer, peer_cpu, _) = np.median(runs, axis=0)
                print(f"| {connections} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.2f} | {cpu:.0f}, {peer_cpu:.0f} |")
            rate, _, errors, memory = drive(ours, folder, 64, soak)
    print(f"64 connections for {soak} s: {rate:,.0f} requests/s, {errors} errors")
    print(
        f"Memory: {memory[0]:.0f} MB at the start, {memory[len(memory) // 2]:.0f} halfway, {memory[-1]:.0f} at the end"
    )


if __name__ == "__main__":
    main()
