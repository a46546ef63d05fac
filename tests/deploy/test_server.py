import asyncio
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from dataclasses import replace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient
from support import textcnn, tickets

from textcnn.deploy.server import create_app, middleware, protocol
from textcnn.deploy.server.messages import MAX_BODY_BYTES, MAX_TEXT_CHARACTERS, MAX_TEXTS
from textcnn.explain.explanation import explain
from textcnn.model import Model
from textcnn.model.file import fingerprint
from textcnn.targets import Labels

TEXTS = tickets(300, seed=1)[0]
SECRET = "confidential"


def in_process(model, scenario):
    """The result of `await scenario(client)`, with no socket between the client and the application."""

    async def run():
        transport = httpx.ASGITransport(create_app(model), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.wait_for(scenario(client), 60)

    return asyncio.run(run())


def begun(server, *headers):
    """A connection on which the head of a request to /predict has been sent."""
    connection = socket.create_connection(server.address, timeout=60)
    connection.sendall("\r\n".join(["POST /predict HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]).encode())
    return connection


@pytest.mark.parametrize("count", [0, 1, 5, 300])
def test_answers_are_those_of_python(server, classifier, count):
    texts = TEXTS[:count]
    reply = server.client.post("/predict", json={"texts": texts}).json()
    pairs = zip(classifier.predict(texts), classifier.predict_proba(texts).max(axis=1), strict=True)
    expected = [{"label": label, "confidence": pytest.approx(confidence)} for label, confidence in pairs]
    assert reply == {"model": fingerprint(classifier.model_), "predictions": expected}
    reply = server.client.post("/embed", json={"texts": texts}).json()
    assert reply == {"model": fingerprint(classifier.model_), "embeddings": classifier.transform(texts).tolist()}


def test_top_k_and_the_threshold(server, classifier):
    texts = ["refund", "refund my parcel password", ""]
    probabilities = classifier.predict_proba(texts)
    threshold = float(probabilities[:2].max(axis=1).mean())
    reply = server.client.post("/predict", json={"texts": texts, "top_k": 50, "min_confidence": threshold}).json()
    assert [each["label"] for each in reply["predictions"]] == ["billing", None, None]
    for each, row in zip(reply["predictions"], probabilities, strict=True):
        ranked = sorted(zip(classifier.classes_, row, strict=True), key=lambda pair: -pair[1])
        assert each["top"] == [{"label": label, "confidence": pytest.approx(share)} for label, share in ranked]


@pytest.mark.parametrize(("text", "label"), [("😀 my refund, 환불", None), ("a parcel", "login"), ("", None)])
def test_explanations_are_those_of_python(server, classifier, text, label):
    reply = server.client.post("/explain", json={"text": text, "label": label}).json()
    assert "".join(piece["text"] for piece in reply.pop("pieces")) == text
    assert reply.pop("truncated_at") is None
    assert reply == {"model": fingerprint(classifier.model_), **explain(classifier.model_, text, label).to_json()}


def test_multi_label_and_numeric_labels(multi_label_classifier):
    model = replace(multi_label_classifier.model_, labels=Labels((0, 7, 9), "lists"))
    texts = [*tickets(10, seed=3, multi_label=True)[0], ""]
    reply = in_process(model, lambda client: client.post("/predict", json={"texts": texts})).json()
    assert [each["label"] for each in reply["predictions"]] == model.predict(texts)
    assert max(map(len, model.predict(texts))) == 2


@pytest.mark.parametrize("count", [5, 300])
def test_a_labels_score_and_whether_it_reaches_a_minimum(server, classifier, count):
    query = {"texts": ["", *TEXTS[:count]], "score": "login", "min_score": 0.5}
    empty, *others = server.client.post("/predict", json=query).json()["predictions"]
    expected = classifier.predict_proba(TEXTS[:count])[:, 1]
    assert (empty["score"], empty["keep"]) == (None, False)
    assert [(each["score"], each["keep"]) for each in others] == [(pytest.approx(p), p >= 0.5) for p in expected]


def test_a_regression_model(regressor):
    async def scenario(client):
        queries = [{"texts": ["refund", "parcel", ""], "min_score": 3}, {"texts": ["a"], "top_k": 2}]
        return [await client.get("/model"), *[await client.post("/predict", json=query) for query in queries]]

    description, reply, refused = in_process(regressor.model_, scenario)
    high, low = map(pytest.approx, regressor.predict(["refund", "parcel"]))
    assert reply.json()["predictions"] == [
        {"label": value, "score": value, "keep": value is high} for value in (high, low, None)
    ]
    assert (description.json()["kind"], description.json()["labels"], refused.status_code) == ("regression", [], 422)


def test_mounted_in_another_application_it_still_checks_the_token(classifier):
    outer = FastAPI()
    outer.mount("/tickets", create_app(classifier.model_, "sesame"))
    with TestClient(outer) as client:
        for token, status in (("wrong", 401), ("sesame", 200)):
            reply = client.post("/tickets/predict", json={"texts": ["a"]}, headers={"Authorization": f"Bearer {token}"})
            assert reply.status_code == status


def test_requests_that_share_a_call_get_their_own_answers(classifier, monkeypatch):
    queries = [{"texts": TEXTS[3 * index : 3 * index + index % 4], "top_k": 1 + index % 2} for index in range(40)]
    calls, decide = [], Model.decide

    async def scenario(client):
        alone = [await client.post("/predict", json=query) for query in queries]
        monkeypatch.setattr(Model, "decide", lambda *given, **named: calls.append(1) or decide(*given, **named))
        return alone, await asyncio.gather(*(client.post("/predict", json=query) for query in queries))

    alone, together = in_process(classifier.model_, scenario)
    assert [reply.json() for reply in together] == [reply.json() for reply in alone]
    assert len(calls) < 20  # Ten are for the queries with no texts.


def test_a_failure_of_the_model_leaves_no_request_waiting(classifier, monkeypatch):
    async def scenario(client):
        monkeypatch.setattr(Model, "decide", lambda *_, **__: 1 / 0)
        return await asyncio.gather(*(client.post("/predict", json={"texts": ["a"]}) for _ in range(3)))

    assert [reply.status_code for reply in in_process(classifier.model_, scenario)] == [500] * 3


def test_health_and_small_requests_pass_a_large_batch(classifier, monkeypatch):
    entered, released, decide = threading.Event(), threading.Event(), Model.decide

    def held(model, texts, *given, **named):
        if len(texts) > 100:
            entered.set()
            released.wait(20)
        return decide(model, texts, *given, **named)

    async def scenario(client):
        large = asyncio.create_task(client.post("/predict", json={"texts": TEXTS[:120]}))
        await asyncio.to_thread(entered.wait, 20)
        replies = [await client.get("/health"), await client.post("/predict", json={"texts": ["a"]})]
        assert not large.done()
        released.set()
        return [*replies, await large]

    monkeypatch.setattr(Model, "decide", held)
    assert [reply.status_code for reply in in_process(classifier.model_, scenario)] == [200] * 3


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/predict", b"", "Invalid JSON"),
        ("/predict", b'{"texts": ["confidential', "Invalid JSON"),
        ("/predict", b'{"texts": ["\xff"]}', "Invalid JSON"),
        ("/predict", b'{"texts": ["\\ud83d"]}', "Invalid JSON"),
        ("/predict", b"[" * 5000, "recursion limit"),
        ("/predict", b'{"texts": [], "min_confidence": NaN}', "min_confidence"),
        ("/predict", [SECRET], "body: Input should be an object"),
        ("/predict", {}, "texts: Field required"),
        ("/predict", {"texts": SECRET}, "texts: Input should be a valid array"),
        ("/predict", {"texts": [SECRET, None]}, "texts.1: Input should be a valid string"),
        ("/predict", {"texts": [SECRET], "topk": 2}, "topk: Extra inputs"),
        ("/predict", {"texts": [SECRET], "top_k": 0}, "top_k"),
        ("/predict", {"texts": [SECRET] * (MAX_TEXTS + 1)}, f"at most {MAX_TEXTS} items"),
        ("/predict", {"texts": [SECRET], "score": "sales"}, "no label 'sales'"),
        ("/predict", {"texts": [SECRET] * 300, "min_score": 0.5}, "needs a label"),
        ("/embed", {"texts": [SECRET * MAX_TEXT_CHARACTERS]}, f"at most {MAX_TEXT_CHARACTERS} characters"),
        ("/explain", {"text": SECRET, "label": "sales"}, "no label 'sales'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_its_cause(server, path, body, cause):
    reply = server.client.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert reply.status_code == 422
    assert cause in reply.json()["detail"] and SECRET not in reply.text


def test_the_limits_themselves_are_allowed(server):
    body = json.dumps({"texts": ["a " * (MAX_TEXT_CHARACTERS // 2)] + ["refund"] * (MAX_TEXTS - 1)})
    assert len(server.client.post("/predict", content=body.ljust(MAX_BODY_BYTES)).json()["predictions"]) == MAX_TEXTS


def test_a_large_body_is_refused_before_its_end(server):
    with begun(server, f"Content-Length: {MAX_BODY_BYTES + 1}") as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    with begun(server, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"%x\r\n%s\r\n" % (MAX_BODY_BYTES + 1, b" " * (MAX_BODY_BYTES + 1)))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_stalled_body_times_out(classifier, monkeypatch):
    async def stalled():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(middleware, "MAX_BODY_SECONDS", 0.01)
    assert in_process(classifier.model_, lambda client: client.post("/predict", content=stalled())).status_code == 408


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:8000", "LOCALHOST.", "app.localhost", "127.0.0.1", "[::1]:80")],
        *[(host, 400) for host in ("example.com:8000", "localhost.example.com", "127.0.0.1.example.com")],
    ],
)
def test_on_loopback_a_name_that_could_be_rebound_is_refused(server, host, status):
    headers = {"Host": host, "X-Forwarded-For": "127.0.0.1", "X-Forwarded-Host": "localhost"}  # A page can set these.
    assert server.client.post("/predict", json={"texts": ["a"]}, headers=headers).status_code == status
    assert server.client.get("/", headers=headers).status_code == status


def test_beyond_its_memory_budget_a_worker_answers_503_until_work_ends(classifier):
    async def scenario(client):
        burst = await asyncio.gather(*(client.post("/embed", json={"texts": TEXTS}) for _ in range(100)))
        return burst, await client.post("/embed", json={"texts": TEXTS})

    burst, later = in_process(classifier.model_, scenario)
    refused = [reply for reply in burst if reply.status_code != 200]
    assert 0 < len(refused) < 50 and {(each.status_code, each.headers["Retry-After"]) for each in refused} == {
        (503, "1")
    }
    assert later.status_code == 200


@pytest.fixture(scope="module")
def impatient(classifier):
    """The address of a server in this process that waits only briefly for a client, and its open connections."""
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setattr(protocol, "MAX_HEADER_SECONDS", 0.5)
        patch.setattr(protocol, "MAX_UNREAD_SECONDS", 0.5)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        config = uvicorn.Config(create_app(classifier.model_), http=protocol.BoundedProtocol, log_config=None)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname(), server.server_state.connections
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("sent", [b"", b"POST /pre", b"GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nA: "])
def test_a_connection_that_never_finishes_its_headers_is_closed(impatient, sent):
    with socket.create_connection(impatient[0]) as connection, pytest.raises(ConnectionError):
        connection.sendall(sent)
        for _ in range(200):  # Blank lines may precede a request, and the other two can go on with letters.
            time.sleep(0.05)
            connection.sendall(b"a" if sent else b"\r\n")


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(server.address, timeout=5) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET / HTTP/1.1\r\nA: " + b"a" * 30_000_000)


def test_a_slow_body_is_not_taken_for_slow_headers(impatient):
    def body():
        time.sleep(0.8)
        yield b'{"texts": []}'

    assert httpx.post("http://{}:{}/predict".format(*impatient[0]), content=body(), trust_env=False).status_code == 200


def test_an_answer_that_nobody_reads_is_never_built_whole_and_its_connection_is_closed(impatient):
    (address, connections), body = impatient, json.dumps({"texts": ["my refund"] * MAX_TEXTS}).encode()
    whole = len(httpx.post("http://{}:{}/embed".format(*address), content=body, trust_env=False).content)
    with socket.create_connection(address, timeout=60) as connection:
        tracemalloc.start()
        try:
            connection.sendall(b"POST /embed HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            assert connection.recv(12) == b"HTTP/1.1 200"
            for _ in range(600):
                time.sleep(0.05 * bool(connections))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert not connections
    assert peak < whole / 2


def test_workers_with_a_token_log_no_text_and_finish_requests_after_sigterm(serving, model_path):
    with serving(model_path, workers=2, env=os.environ | {"TEXTCNN_TOKEN": "sesame"}) as server:
        client, right = server.client, "Authorization: Bearer sesame"
        assert server.address[0] == "127.0.0.1"
        for path in ("/predict", "/explain", "/embed"):
            for given in (b"", b"Bearer sesam", b"Basic sesame", b"Bearer \xe9"):
                assert client.post(f"{path}?{SECRET}", headers={"Authorization": given}).status_code == 401
            assert client.get("/openapi.json").json()["paths"][path]["post"]["security"]
        assert client.get("/model").status_code == 401
        client.headers["Host"] = "tickets.example.com"  # As a reverse proxy passes it on.
        client.headers["Authorization"] = "bearer sesame"
        assert client.post("/predict", json={"texts": [SECRET]}).status_code == 200
        assert client.post("/predict", json={"texts": SECRET}).status_code == 422
        with begun(server, right, "Content-Length: 99") as abandoned:
            abandoned.sendall(SECRET.encode())

        body, log = b'{"texts": ["refund"]}', server.log
        with begun(server, right, f"Content-Length: {len(body)}", "Expect: 100-continue") as connection:
            assert b"100 Continue" in connection.recv(4096)
            server.process.terminate()
            while "Waiting for connections to close" not in log:
                line = server.process.stdout.readline()
                assert line, log
                log += line
            connection.sendall(body)
            assert b'"label":"billing"' in connection.makefile("rb").read()
        log += server.process.stdout.read()
    assert log.count("Finished server process") == 2
    assert SECRET not in log and "sesame" not in log and "Traceback" not in log


def test_what_cannot_start_says_why(server, model_path, tmp_path):
    attempts = {
        "Cannot read the model": ([tmp_path / "missing", "--workers", 2], {}),
        "TEXTCNN_TOKEN is empty": ([model_path], {"TEXTCNN_TOKEN": ""}),
        "already in use": ([model_path, "--port", server.address[1]], {}),
    }
    for cause, (arguments, variables) in attempts.items():
        assert cause in textcnn("serve", *arguments, ok=False, env=os.environ | variables).stderr


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_docs_examples(server, classifier, examples):
    start, requests = examples("server.md", "sh")
    assert start.endswith("textcnn serve tickets.textcnn\n")
    for line in requests.replace("127.0.0.1:8000", "{}:{}".format(*server.address)).splitlines():
        reply = subprocess.check_output([*shlex.split(line), "--fail", "--silent", "--noproxy", "*"])
        assert json.loads(reply)["model"] == fingerprint(classifier.model_)


def test_schemathesis_finds_no_departure_from_the_description(server, tmp_path):
    # No schema can say which labels a model has without publishing them, so a well-formed one may be refused.
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path = ["/explain", "/predict"]\n'
        "checks.positive_data_acceptance.expected-statuses = [200, 422]\n"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(server.client.base_url.join("/openapi.json"))]
    result = subprocess.run(
        [*command, "--checks=all", "--max-examples=20", "--seed=0"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0 and "Tested: 5" in result.stdout, result.stdout + result.stderr
