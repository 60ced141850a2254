"""Which paths are inference, in which dialect, and what a request to one asks for."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from sidecar.config import RouteMapping
from sidecar.config.schema import DialectName
from sidecar.steps import Steps, at_once
from sidecar.stream.ask import Ask
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.nesting import is_too_deep
from sidecar.stream.request_json import STEP_BYTES, decode_request


@dataclass(frozen=True)
class Route:
    # The path or pattern from the table, so that no text of a caller's is recorded.
    path: str
    dialect: type[Dialect]
    # Set where the route decides whether the reply streams, not the body.
    stream: bool | None = None


def _route(path: str, dialect: DialectName, stream: bool | None = None) -> Route:
    return Route(path, DIALECTS[dialect], stream)


_BUILT_IN = {
    route.path: route
    for route in (
        _route("/v1/chat/completions", "openai_chat"),
        _route("/chat/completions", "openai_chat"),
        _route("/v1/completions", "openai_completions"),
        _route("/v1/responses", "openai_responses"),
        _route("/responses", "openai_responses"),
        _route("/v1/embeddings", "openai_embeddings"),
        _route("/embeddings", "openai_embeddings"),
        _route("/embedding", "openai_embeddings"),
        _route("/v1/messages", "anthropic"),
        _route("/api/chat", "ollama"),
        _route("/api/generate", "ollama"),
        _route("/api/embed", "ollama", stream=False),
        _route("/api/embeddings", "ollama", stream=False),
        _route("/completion", "llamacpp"),
        _route("/completions", "llamacpp"),
        _route("/infill", "llamacpp"),
        _route("/generate_stream", "tgi", stream=True),
        _route("/generate", "sglang"),
    )
}
# TGI shares these paths with other servers. Its requests are the ones that have `inputs`.
_TGI_BY_BODY = {"/generate": _route("/generate", "tgi", stream=False), "/": _route("/", "tgi")}


def normalise_path(raw_path: str) -> str:
    """The path as a server would route it, so that no spelling of a route goes unmeasured."""
    return posixpath.normpath("/" + unquote(raw_path).lstrip("/"))


def dialect_beside(path: str) -> type[Dialect]:
    """Whose clients call a path that is not inference, so that they can read our errors."""
    if path.startswith("/api/"):
        return DIALECTS["ollama"]
    return DIALECTS["anthropic"] if path.startswith("/v1/messages/") else Dialect


def glob(pattern: str) -> re.Pattern[str]:
    """`*` matches any text, and every other character matches itself."""
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)))


@dataclass(slots=True)
class Inference:
    route: Route
    ask: Ask
    # Empty when the body is not a JSON object.
    document: dict[str, Any]
    too_deep: bool = False


class Routes:
    def __init__(
        self,
        mappings: Sequence[RouteMapping],
        base_path: str,
        max_bytes: int,
        max_depth: int | None = None,
    ) -> None:
        self._mapped = [
            (glob(m.path.rstrip("/") or "/"), _route(m.path, m.dialect, m.stream)) for m in mappings
        ]
        self._base_path = unquote(base_path)
        self._max_bytes = max_bytes
        self._max_depth = max_depth

    def recognise(
        self, method: str, path: str, body: bytes | None, content_encoding: str = ""
    ) -> Inference | None:
        """`path` is normalised. `body` is None if it was never received whole."""
        return at_once(self.recognise_in_steps(method, path, body, content_encoding))

    def recognise_in_steps(
        self, method: str, path: str, body: bytes | None, content_encoding: str
    ) -> Steps[Inference | None]:
        if method != "POST":
            return None
        route = next((route for pattern, route in self._mapped if pattern.match(path)), None)
        if route is not None:
            tgi = None
        else:
            route = _BUILT_IN.get(self._base_path + path) or _BUILT_IN.get(path)
            tgi = _TGI_BY_BODY.get(path)
        if route is None and tgi is None:
            return None
        decoded: dict[str, Any] | None = {}
        if body is not None:
            decoded = yield from decode_request(body, content_encoding, self._max_bytes)
        document = decoded or {}
        if tgi and "inputs" in document:
            route = tgi
        if route is None:
            return None
        ask = route.dialect.ask(document)
        if body and len(body) > STEP_BYTES:
            yield
        ask.malformed = decoded is None and not route.dialect.opaque
        if route.stream is not None:
            ask.stream = route.stream
        limit = None if route.dialect.opaque else self._max_depth
        too_deep = bool(
            limit
            and body
            and is_too_deep(body, document, limit, is_compressed=content_encoding != "")
        )
        return Inference(route, ask, document, too_deep)
