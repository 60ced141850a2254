"""Which paths are inference, in which dialect, and what a request to one asks for."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgspec

from sidecar.config import RouteMapping
from sidecar.config.schema import DialectName
from sidecar.record import short_text
from sidecar.steps import Steps, at_once
from sidecar.stream.ask import Ask, Prompt, dig
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.dialects.base import Dialect
from sidecar.stream.dialects.cohere import Cohere
from sidecar.stream.dialects.media import AudioOrImage, form_fields
from sidecar.stream.dialects.pooling import Pooling
from sidecar.stream.dialects.vllm import ChatBatch, TokensIn
from sidecar.stream.json_text import ANY_JSON, NOT_STRICT
from sidecar.stream.media import MEDIA_FIELDS, parts_in
from sidecar.stream.nesting import is_too_deep
from sidecar.stream.request_json import decode_request, size_the_rest

# This much decodes in about a millisecond, whatever it holds.
SMALL_BYTES = 20_000


@dataclass(frozen=True)
class Route:
    # The path or pattern from the table, so that no text of a caller's is recorded.
    path: str
    dialect: type[Dialect]
    # Set where the route decides whether the reply streams, not the body.
    stream: bool | None = None


def _routes(
    dialect: DialectName | type[Dialect], *paths: str, stream: bool | None = None
) -> dict[str, Route]:
    reader = DIALECTS[dialect] if isinstance(dialect, str) else dialect
    return {path: Route(path, reader, stream) for path in paths}


_BUILT_IN = {
    **_routes("openai_chat", "/v1/chat/completions", "/chat/completions"),
    **_routes("openai_completions", "/v1/completions"),
    **_routes("openai_responses", "/v1/responses", "/responses"),
    **_routes("openai_embeddings", "/v1/embeddings", "/embeddings", "/embedding"),
    **_routes("anthropic", "/v1/messages"),
    **_routes("ollama", "/api/chat", "/api/generate"),
    **_routes("ollama", "/api/embed", "/api/embeddings", stream=False),
    **_routes("llamacpp", "/completion", "/completions", "/infill"),
    **_routes("tgi", "/generate_stream", stream=True),
    **_routes("sglang", "/generate"),
    **_routes(ChatBatch, "/v1/chat/completions/batch"),
    **_routes(Pooling, "/v1/rerank", "/v1/reranking", "/v1/score", "/v1/classify"),
    **_routes(Pooling, "/v1/decisions", "/v1/systemone"),
    **_routes(
        AudioOrImage, "/v1/audio/transcriptions", "/v1/audio/translations", "/v1/audio/speech"
    ),
    **_routes(AudioOrImage, "/v1/images/generations", "/v1/images/edits"),
}
# `allowed_paths` is what shuts these off, since vLLM's API key leaves many of them open.
_RESTRICTABLE = {
    **_routes(TokensIn, "/inference/v1/generate"),
    **_routes(Cohere, "/cohere/v2/chat"),
    **_routes(Pooling, "/rerank", "/reranking", "/v2/rerank", "/v2/embed", "/score", "/classify"),
    **_routes(Pooling, "/pooling", "/encode", "/generative_scoring"),
    **_routes(Pooling, "/embed", "/embed_all", "/embed_sparse", "/similarity", "/v1/moderations"),
    **_routes(AudioOrImage, "/audio/transcriptions", "/audio/translations", "/audio/speech"),
    **_routes(AudioOrImage, "/images/generations", "/images/edits", "/images/variations"),
    **_routes("opaque", "/responses/compact", stream=False),
    **_routes("opaque", "/invocations", "/predict", "/vertex", "/vertex_generate", stream=False),
    # Triton's, where the model is in the path.
    **_routes("opaque", "/v2/models/*/infer", "/v2/models/*/generate", stream=False),
    **_routes("opaque", "/v2/models/*/generate_stream", stream=True),
}
_BY_ENDING = _BUILT_IN | _RESTRICTABLE
_MAX_SEGMENTS = max(path.count("/") for path in _BY_ENDING)
_TRITON = re.compile(r"/v2/models/([^/]+)(?:/versions/[^/]+)?/(infer|generate|generate_stream)$")
# SGLang takes a PUT on these.
_ALSO_BY_PUT = frozenset({"/generate", "/encode", "/classify", "/v1/rerank"})
_POOLING_FIELDS = ("encoding_format", "input", "query", "queries", "text_1", "data_1", "questions")
# Paths that several APIs share. The first of these fields that a body has says which it is.
_BY_BODY = {
    "/": {"inputs": Route("/", DIALECTS["tgi"])},
    "/generate": {"inputs": Route("/generate", DIALECTS["tgi"], stream=False)},
    "/invocations": {
        **dict.fromkeys(_POOLING_FIELDS, Route("/invocations", Pooling)),
        "messages": Route("/invocations", DIALECTS["openai_chat"]),
        "prompt": Route("/invocations", DIALECTS["openai_completions"]),
        "inputs": Route("/invocations", DIALECTS["tgi"]),
    },
}
# Under a prefix this is more often OpenAI's route, as it is on Azure, than llama.cpp's own.
_PREFIXED_COMPLETIONS = {
    "n_predict": _BUILT_IN["/completions"],
    "prompt": Route("/completions", DIALECTS["openai_completions"]),
}


def _by_ending(path: str) -> Route | None:
    """The longest route that the path ends with."""
    segments = path.rsplit("/", _MAX_SEGMENTS)[1:]
    endings = ("/" + "/".join(segments[start:]) for start in range(len(segments)))
    return next(filter(None, map(_BY_ENDING.get, endings)), None)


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


class Inference(msgspec.Struct):
    route: Route
    ask: Ask
    # Empty when the body is not a JSON object. A large one has values that were left unbuilt.
    document: dict[str, Any]
    prompt: Prompt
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
            (glob(m.path.rstrip("/") or "/"), Route(m.path, DIALECTS[m.dialect], m.stream))
            for m in mappings
        ]
        self._base_path = unquote(base_path)
        self._max_bytes = max_bytes
        self._max_depth = max_depth
        found = {path: self._find(path) for path in _BUILT_IN}
        # The routes that their path alone decides.
        self._usual = {path: route for path, (route, by_body, _) in found.items() if not by_body}

    def is_always_allowed(self, path: str) -> bool:
        """Whether an inference request to this path passes whatever `allowed_paths` says."""
        is_built_in = path == "/" or path in _BUILT_IN or self._base_path + path in _BUILT_IN
        return is_built_in or self._mapped_route(path) is not None

    def recognise(
        self, method: str, path: str, body: bytes | None, content_encoding: str = ""
    ) -> Inference | None:
        """`path` is normalised. `body` is None if it was never received whole."""
        route = self._usual.get(path) if method == "POST" and not content_encoding else None
        if route and body and len(body) <= SMALL_BYTES:
            try:
                document = ANY_JSON.strict(body)
            except NOT_STRICT:
                document = None
            limit = self._max_depth or len(body)
            if type(document) is dict and body.count(b"[") + body.count(b"{") <= limit:
                return _read_request(route, document, None)
        return at_once(self.recognise_in_steps(method, path, body, content_encoding))

    def recognise_in_steps(
        self, method: str, path: str, body: bytes | None, content_encoding: str
    ) -> Steps[Inference | None]:
        if method not in ("POST", "PUT"):
            return None
        route, by_body, model = self._find(path)
        if not (route or by_body) or (
            method == "PUT" and not (route and route.path in _ALSO_BY_PUT)
        ):
            return None
        decoded: dict[str, Any] | None = {}
        if body and route and route.dialect is AudioOrImage and body.startswith(b"--"):
            decoded = form_fields(body)
        elif body is not None:
            decoded = yield from decode_request(body, content_encoding, self._max_bytes)
        document = decoded or {}
        if by_body:
            route = next((each for field, each in by_body.items() if field in document), route)
        if route is None:
            return None
        limit = None if route.dialect.opaque else self._max_depth
        too_deep = bool(limit and body and is_too_deep(body, document, limit))
        inference = _read_request(route, document, model)
        yield from size_the_rest(document, inference.prompt, inference.ask)
        inference.ask.malformed = decoded is None and not route.dialect.opaque
        inference.too_deep = too_deep
        return inference

    def _mapped_route(self, path: str) -> Route | None:
        return next((route for pattern, route in self._mapped if pattern.match(path)), None)

    def _find(self, path: str) -> tuple[Route | None, dict[str, Route] | None, str | None]:
        """The route, those that the body could choose instead, and the model if the path has it."""
        if self._mapped and (route := self._mapped_route(path)):
            return route, None, None
        whole = self._base_path + path
        route = _BY_ENDING.get(whole)
        if route is None and (triton := _TRITON.search(whole)):
            return _BY_ENDING[f"/v2/models/*/{triton[2]}"], None, triton[1]
        route = route or _by_ending(whole)
        if route and route.path == "/completions" != path:
            return route, _PREFIXED_COMPLETIONS, None
        return route, _BY_BODY.get(route.path if route else path), None


def _read_request(route: Route, document: dict[str, Any], model_in_path: str | None) -> Inference:
    dialect, get = route.dialect, document.get
    ask = Ask(
        short_text(model_in_path or get("model")),
        get("stream") is True,
        bool(get("tools") or get("functions")),
    )
    limit = get("max_tokens") or get("max_completion_tokens") or get("max_output_tokens")
    limit = limit or get("n_predict") or dig(document, "options", "num_predict")
    ask.max_output_tokens = limit if type(limit) is int and limit > 0 else None
    dialect.read_request(document, ask)
    if route.stream is not None:
        ask.stream = route.stream
    prompt = Prompt().add(map(get, dialect.prompt_fields))
    ask.input_estimate, ask.media = prompt.estimate(), prompt.media
    for name in MEDIA_FIELDS.intersection(document):
        ask.media += parts_in(document[name])
    return Inference(route, ask, document, prompt)
