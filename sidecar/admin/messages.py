"""Reading the admin API's requests, and writing its responses."""

from collections.abc import Collection
from typing import TypeVar

import msgspec
from aiohttp import web

from sidecar.config.moments import parse_moment

T = TypeVar("T")
_DEFAULT_LIMIT = 100


def error(kind: type[web.HTTPError], message: str) -> web.HTTPError:
    body = msgspec.json.encode({"error": message}).decode()
    return kind(text=body, content_type="application/json")


def json_response(document: object) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(document),
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"},
    )


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode((await request.read()).strip() or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as problem:
        raise error(web.HTTPBadRequest, f"bad body: {problem}") from None


def read_limit(request: web.Request) -> int:
    limit = request.query.get("limit", str(_DEFAULT_LIMIT))
    if not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        raise error(web.HTTPBadRequest, "limit must be a whole number")
    return int(limit)


def read_choice(request: web.Request, name: str, choices: Collection[str]) -> str | None:
    value = request.query[name].lower() if name in request.query else None
    if value is not None and value not in choices:
        raise error(web.HTTPBadRequest, f"{name} must be one of: {', '.join(choices)}")
    return value


def read_moment(request: web.Request, name: str, now: float) -> float | None:
    try:
        return parse_moment(request.query[name], now) if name in request.query else None
    except ValueError as problem:
        raise error(web.HTTPBadRequest, f"{name}: {problem}") from None
