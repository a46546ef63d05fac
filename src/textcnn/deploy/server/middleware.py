"""From a request to a checked query, or to a 4xx that says why not."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from textcnn.deploy.server.messages import MAX_BODY_BYTES, MAX_BODY_SECONDS
from textcnn.errors import TextCNNError

Endpoint = Callable[[Any], Awaitable[bytes]]  # From its parameter `query` to JSON.


class Intake:
    """Middleware that answers a POST to one of `endpoints`, which FastAPI only describes.

    FastAPI's own handler would read the body before looking at the token, and echo the texts in errors. Its routing
    and its dependency solver also take as long as a prediction.
    """

    def __init__(self, app: ASGIApp, endpoints: dict[str, Endpoint], token: str | None) -> None:
        self._app, self._token = app, token
        self._routes = {path: (get_type_hints(endpoint)["query"], endpoint) for path, endpoint in endpoints.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", "")) if scope.get("method") == "POST" else None
        if path not in self._routes:
            return await self._app(scope, receive, send)
        try:
            answer = await self._answer(Request(scope, receive), *self._routes[path])
            response = Response(answer, media_type="application/json")
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        await response(scope, receive, send)

    async def _answer(self, request: Request, query_type: Any, endpoint: Endpoint) -> bytes:
        if self._token:
            _check_token(request, self._token)
        try:
            return await endpoint(query_type.model_validate_json(await _body(request)))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"])) or "body"
            raise HTTPException(422, f"{place:.60}: {first['msg']}.") from None
        except TextCNNError as error:
            raise HTTPException(422, str(error)) from None


def _check_token(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
        message = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _body(request: Request) -> bytearray:
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {MAX_BODY_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body's end.") from None
    return body


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body has more than {MAX_BODY_BYTES:,} bytes. Send fewer texts at a time.")
