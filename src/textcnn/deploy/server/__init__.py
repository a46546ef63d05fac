"""The HTTP server's routes, and running it."""

import ipaddress
import logging
import os
import re
import socket
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from textcnn.errors import TextCNNError, needs_extra
from textcnn.model import Model, load_model

with needs_extra("serve"):
    import uvicorn
    from fastapi import Depends, FastAPI, Request, Response
    from fastapi.responses import HTMLResponse, JSONResponse

    from textcnn.deploy.server import messages
    from textcnn.deploy.server.middleware import HostCheck, MemoryBudget, read_query, reserve, token_check
    from textcnn.deploy.server.protocol import BoundedProtocol
    from textcnn.deploy.server.service import Service, answer_bytes

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "TEXTCNN_TOKEN"
_MODEL_VARIABLE, _HOSTS_VARIABLE = "TEXTCNN_MODEL", "TEXTCNN_ALLOWED_HOSTS"  # From `run` to its workers.
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
)
_REFUSALS = {
    401: "The server has a token, and the request lacks it.",
    408: f"The body took more than {messages.MAX_BODY_SECONDS} seconds to arrive.",
    413: f"The body has more than {messages.MAX_BODY_BYTES:,} bytes.",
    422: "The body is not JSON of the right form, or does not suit the model.",
    503: "The worker has all the work that it can hold. Retry-After says when to try again.",
}


def create_app(model: Model, token: str | None = None, name: str | None = None) -> FastAPI:
    """The routes and the page for a model, as an application that is warm when this returns.

    With a `token`, the routes that reveal anything of the model ask for it. The page calls the model by its `name`.
    """
    service, page = Service(model), _page()
    app = FastAPI(
        title="textcnn", version=version("textcnn"),
        docs_url=None, redoc_url=None,  # These pages load their scripts from other hosts.
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Nothing about a request leaves the process.
    )  # fmt: skip
    app.add_middleware(MemoryBudget)
    guards = [Depends(token_check(token))] if token else []

    def post(path: str, query: type[messages.Query], answer: Any) -> Any:
        body = {"required": True, "content": {"application/json": {"schema": query.model_json_schema()}}}
        return app.post(
            path, response_model=answer, responses=_refusals(*_REFUSALS), dependencies=guards,
            openapi_extra={"requestBody": body},
        )  # fmt: skip

    @post("/predict", messages.PredictQuery, messages.Predictions)
    async def predict(request: Request) -> Response:
        """Each text's label and confidence."""
        query = await read_query(request, messages.PredictQuery)
        reserve(request, answer_bytes(query))
        return await service.predict(query)

    @post("/explain", messages.ExplainQuery, messages.Explained)
    async def explain(request: Request) -> Response:
        """The phrases behind one label of one text."""
        query = await read_query(request, messages.ExplainQuery)
        reserve(request, answer_bytes(query))
        return await service.explain(query)

    @post("/embed", messages.Texts, messages.Embeddings)
    async def embed(request: Request) -> Response:
        """Each text's sentence vector."""
        query = await read_query(request, messages.Texts)
        reserve(request, answer_bytes(query))
        return await service.embed(query)

    @app.get("/model", responses=_refusals(401), dependencies=guards)
    async def describe() -> messages.Description:
        """What the model predicts, and how much of a text it reads."""
        return service.description(name)

    @app.get("/health")
    async def health() -> messages.Health:
        """A worker takes no connection until its model is warm, so any answer means ready."""
        return {"model": service.fingerprint, "status": "ready"}

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.exception_handler(TextCNNError)
    async def refuse(_: Request, error: TextCNNError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    return app


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": messages.Problem, "description": _REFUSALS[status]} for status in statuses}


def _page() -> str:
    """One document, so that it works under any path of a proxy."""
    html, style, script = (
        files(__package__).joinpath(f"page.{end}").read_text("utf-8") for end in ("html", "css", "js")
    )
    return html.replace("/* page.css */", style).replace("/* page.js */", script)


def app_from_environment() -> FastAPI:
    """What each worker process calls."""
    path = os.environ[_MODEL_VARIABLE]
    app = create_app(load_model(path), os.environ.get(TOKEN_VARIABLE), Path(path).name)
    if hosts := os.environ.get(_HOSTS_VARIABLE):
        app.add_middleware(HostCheck, hosts.split(","))
    return app


def run(model_path: str, host: str, port: int, workers: int, allowed_hosts: Sequence[str] = ()) -> None:
    """Serve a model file until a signal."""
    token, loopback = os.environ.get(TOKEN_VARIABLE), _is_loopback(host)
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise TextCNNError(f"{TOKEN_VARIABLE} is empty, or not ASCII without spaces. Set it to a secret, or unset it.")
    if token is None and not loopback:
        logger.warning("Anyone who can reach %s can use the model. Set %s to ask for a token.", host, TOKEN_VARIABLE)
    if workers > 1:
        load_model(model_path)  # Refuse a bad file once, rather than in every worker.
    checked = allowed_hosts or (loopback and token is None)  # A page from elsewhere does not have the token.
    os.environ |= {_MODEL_VARIABLE: model_path, _HOSTS_VARIABLE: ",".join([host, *allowed_hosts]) if checked else ""}
    uvicorn.run(
        f"{__name__}:{app_from_environment.__name__}", factory=True, host=host, port=port, workers=workers,
        http=BoundedProtocol,
        access_log=False, ws="none",  # Both would log addresses, which may hold a user's text.
        timeout_graceful_shutdown=2 * messages.MAX_BODY_SECONDS,
        timeout_worker_healthcheck=60,  # Loading a large vocabulary holds the GIL for seconds.
    )  # fmt: skip


def _is_loopback(host: str) -> bool:
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in socket.getaddrinfo(host or "0", None))
