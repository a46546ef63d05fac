"""From a request to a checked query, or to a 4xx that says why not."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from textcnn.deploy.messages import MAX_BODY_BYTES, MAX_BODY_SECONDS
from textcnn.errors import TextCNNError


class QueryRoute(APIRoute):
    """For an endpoint that takes one `query` and returns JSON as bytes.

    FastAPI describes it as usual. Its own handler would read the body before looking at the token, and echo the
    texts in errors; and its dependency solver takes longer than a prediction.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        parse = get_type_hints(self.endpoint)["query"].model_validate_json
        answer: Callable[[Any], Awaitable[bytes]] = self.endpoint

        async def handle(request: Request) -> Response:
            if token := request.app.state.token:
                _check_token(request, token)
            try:
                return Response(await answer(parse(await _body(request))), media_type="application/json")
            except ValidationError as error:
                first = error.errors(include_input=False)[0]
                place = ".".join(map(str, first["loc"])) or "body"
                raise HTTPException(422, f"{place:.60}: {first['msg']}.") from None
            except TextCNNError as error:
                raise HTTPException(422, str(error)) from None

        return handle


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
