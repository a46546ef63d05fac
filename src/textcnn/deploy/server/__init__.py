"""The HTTP server's routes, and running it."""

import logging
import os
import re
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from textcnn.errors import TextCNNError, needs_extra
from textcnn.model import Model, load_model

with needs_extra("serve"):
    import uvicorn
    from fastapi import FastAPI, Security
    from fastapi.responses import HTMLResponse
    from fastapi.security import HTTPBearer

    from textcnn.deploy.server import messages
    from textcnn.deploy.server.middleware import Endpoint, Intake
    from textcnn.deploy.server.service import Service

logger = logging.getLogger(__name__)

MODEL_VARIABLE, TOKEN_VARIABLE = "TEXTCNN_MODEL", "TEXTCNN_TOKEN"
_PAGE_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
)
_REFUSALS = {
    401: "The server has a token, and the request lacks it.",
    408: f"The body took more than {messages.MAX_BODY_SECONDS} seconds to arrive.",
    413: f"The body has more than {messages.MAX_BODY_BYTES:,} bytes.",
    422: "The body is not JSON of the right form, or names a label that the model lacks.",
}


def create_app(model: Model, token: str | None = None) -> FastAPI:
    """Returns once the model is warm. With a `token`, the routes that take texts ask for it."""
    service = Service(model)
    page = files(__package__).joinpath("page.html").read_text("utf-8")
    app = FastAPI(
        title="textcnn", version=version("textcnn"),
        docs_url=None, redoc_url=None,  # These pages load their scripts from other hosts.
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Nothing about a request leaves the process.
    )  # fmt: skip
    routes: dict[str, tuple[Endpoint, Any]] = {
        "/predict": (service.predict, messages.Predictions),
        "/explain": (service.explain, messages.Explained),
        "/embed": (service.embed, messages.Embeddings),
    }
    app.add_middleware(Intake, {path: endpoint for path, (endpoint, _) in routes.items()}, token)
    for path, (endpoint, reply) in routes.items():
        app.post(
            path,
            response_model=reply,
            responses={status: {"model": messages.Problem, "description": why} for status, why in _REFUSALS.items()},
            dependencies=[Security(HTTPBearer())] if token else [],
        )(endpoint)

    @app.get("/health")
    async def health() -> messages.Health:
        """A worker takes no connection until its model is warm, so any answer means ready."""
        return {"model": service.fingerprint, "status": "ready"}

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app


def app_from_environment() -> FastAPI:
    """What each worker process calls."""
    return create_app(load_model(os.environ[MODEL_VARIABLE]), os.environ.get(TOKEN_VARIABLE))


def run(host: str, port: int, workers: int) -> None:
    """Serve the model that MODEL_VARIABLE names, until a signal."""
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise TextCNNError(f"{TOKEN_VARIABLE} is empty, or not ASCII without spaces. Set it to a secret, or unset it.")
    if token is None and host not in ("127.0.0.1", "::1", "localhost"):
        logger.warning("Anyone who can reach %s can use the model. Set %s to ask for a token.", host, TOKEN_VARIABLE)
    if workers > 1:
        load_model(os.environ[MODEL_VARIABLE])  # Refuse a bad file once, rather than in every worker.
    uvicorn.run(
        f"{__name__}:{app_from_environment.__name__}", factory=True, host=host, port=port, workers=workers,
        access_log=False, ws="none",  # Both would log addresses, which may hold a user's text.
        timeout_graceful_shutdown=2 * messages.MAX_BODY_SECONDS,
        timeout_worker_healthcheck=60,  # Loading a large vocabulary holds the GIL for seconds.
    )  # fmt: skip
