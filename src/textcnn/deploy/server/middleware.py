"""The guards before the model: the Host header, the token, the body, and the memory that requests hold."""

import asyncio
import ipaddress
import re
import secrets
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated

from fastapi import HTTPException, Request, Security
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from textcnn.deploy.server.messages import MAX_BODY_BYTES, MAX_BODY_SECONDS, MAX_BYTES_IN_FLIGHT, Query

_BYTES_PER_REQUEST = 16_000  # About what the objects of an open request take.
_RESERVE = "textcnn.reserve"


class HostCheck:
    """Refuses names that a web page could have pointed at this machine (DNS rebinding). Addresses cannot be."""

    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app, self._allowed = app, {"localhost", *map(_without_port, allowed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not self._accepts(_without_port(Headers(scope=scope).get("host", "localhost"))):
            detail = "This host name is not allowed. Start the server with --allow-host NAME, or with a token."
            app = JSONResponse({"detail": detail}, 400)
        await app(scope, receive, send)

    def _accepts(self, name: str) -> bool:
        try:
            return name in self._allowed or name.endswith(".localhost") or bool(ipaddress.ip_address(name.strip("[]")))
        except ValueError:
            return False


def _without_port(host: str) -> str:
    return re.sub(r"\.?(:\d+)?$", "", host.strip().lower())


class MemoryBudget:
    """Counts the bytes that requests `reserve`, until their answers are sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._in_flight = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own = 0

        def take(size: int) -> None:
            nonlocal own
            if self._in_flight + size > MAX_BYTES_IN_FLIGHT:
                raise HTTPException(503, "The server is busy. Try again in a second.", {"Retry-After": "1"})
            own += size
            self._in_flight += size

        scope[_RESERVE] = take
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_flight -= own


def reserve(request: Request, size: int) -> None:
    """Refuse the request with 503 if the worker cannot spare so many more bytes."""
    request.scope[_RESERVE](size)


def token_check(token: str) -> Callable[..., Awaitable[None]]:
    """A dependency that refuses a request without the bearer token."""

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Security(HTTPBearer(auto_error=False))],
    ) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode("latin-1"), token.encode())):
            message = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    return check


async def read_query[AnyQuery: Query](request: Request, kind: type[AnyQuery]) -> AnyQuery:
    """A body parameter would not do: FastAPI reads it before it checks the token, and repeats the texts in errors."""
    try:
        return kind.model_validate_json(await _body(request))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise HTTPException(422, f"{place:.60}: {first['msg']}.") from None


async def _body(request: Request) -> bytearray:
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    reserve(request, _BYTES_PER_REQUEST)
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for chunk in request.stream():
                _check_size(len(body) + len(chunk))
                reserve(request, len(chunk))
                body += chunk
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {MAX_BODY_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body's end.") from None
    return body


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body has more than {MAX_BODY_BYTES:,} bytes. Send fewer texts at a time.")
