"""Reads an OpenAI request body into the work that it asks for, or refuses it."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from sidecar.demo.engine_model import BLOCK_TOKENS
from sidecar.demo.engine_settings import EngineSettings, Reasoning
from sidecar.demo.engine_truth import Ending

Route = Literal["chat", "completions", "embeddings"]
Positive = Annotated[int, Meta(ge=1)]
CHARS_PER_TOKEN = 4
_MAX_INPUTS = 2048  # OpenAI's limit for one embeddings call


class RefusalError(Exception):
    """A request that is answered with an error status and never becomes a job."""

    def __init__(self, status: int, message: str, ending: Ending = "bad_request") -> None:
        super().__init__(message)
        self.status = status
        self.ending: Ending = ending


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    route: Route
    model: str
    input_tokens: int
    blocks: tuple[int, ...] = ()
    stream: bool = False
    include_usage: bool = False
    reasoning: Reasoning = "off"
    reasoning_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str | None = None
    # The tool that the reply ends by calling.
    tool: str | None = None
    inputs: tuple[str, ...] = ()
    base64: bool = False
    dimensions: int = 0


class _TextPart(msgspec.Struct):
    text: str = ""


class _PromptMessage(msgspec.Struct):
    role: str
    content: str | list[_TextPart] | None = None


class _Function(msgspec.Struct):
    name: str


class _Tool(msgspec.Struct):
    function: _Function | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _RequestBody(msgspec.Struct, kw_only=True):
    model: str | None = None


class _GenerationBody(_RequestBody, kw_only=True):
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    min_tokens: Annotated[int, Meta(ge=0)] | None = None
    ignore_eos: bool | None = None
    n: int | None = None


class _ChatBody(_GenerationBody, kw_only=True):
    messages: Annotated[list[_PromptMessage], Meta(min_length=1)]
    tools: list[_Tool] | None = None
    tool_choice: object = None


class _CompletionBody(_GenerationBody, kw_only=True):
    prompt: str | list[str | int | list[int]]


class _EmbeddingBody(_RequestBody, kw_only=True):
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1, le=4096)] | None = None


T = TypeVar("T")
B = TypeVar("B", bound=_RequestBody)


def read_work(route: Route, raw: bytes, settings: EngineSettings) -> Work:
    if route == "embeddings":
        return _embedding(_decode(raw, _EmbeddingBody, settings), settings)
    if route == "chat":
        chat = _decode(raw, _ChatBody, settings)
        return _generation(route, chat, "".join(map(_content, chat.messages)), settings)
    completion = _decode(raw, _CompletionBody, settings)
    prompts = _texts(completion.prompt)
    if len(prompts) != 1:
        raise RefusalError(400, "The simulated engine takes exactly one prompt per request.")
    return _generation(route, completion, prompts[0], settings)


def decode_body(raw: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RefusalError(400, f"Invalid request body: {error}") from None


def _decode(raw: bytes, shape: type[B], settings: EngineSettings) -> B:
    body = decode_body(raw, shape)
    if body.model and body.model != settings.model and not settings.any_model:
        raise RefusalError(
            404, f"The model `{body.model}` does not exist. This engine serves `{settings.model}`."
        )
    return body


def _content(message: _PromptMessage) -> str:
    if isinstance(message.content, list):
        return "".join(part.text for part in message.content)
    return message.content or ""


def _texts(prompt: str | list[str | int | list[int]]) -> list[str]:
    """Each prompt as text. Token ids become text that counts as the same number of tokens."""
    if isinstance(prompt, str):
        return [prompt]
    ids = [item for item in prompt if isinstance(item, int)]
    prompts = [item for item in prompt if not isinstance(item, int)]
    if ids and prompts:
        raise RefusalError(400, "A list holds either token ids or whole prompts, not both.")
    return [
        item if isinstance(item, str) else "".join(f"{token & 0xFFFF:04x}" for token in item)
        for item in ([ids] if ids else prompts)
    ]


def _count(text: str, settings: EngineSettings, output_tokens: int = 0) -> int:
    tokens = max(1, -(-len(text) // CHARS_PER_TOKEN))
    if tokens + output_tokens > settings.context_tokens:
        raise RefusalError(
            400,
            f"This model's maximum context length is {settings.context_tokens} tokens, but the "
            f"request needs {tokens} for its input and {output_tokens} for its output.",
        )
    return tokens


def _blocks(text: str) -> tuple[int, ...]:
    """A hash per block, each covering all before it. The last token is always computed."""
    size = BLOCK_TOKENS * CHARS_PER_TOKEN
    hashes = [0]
    for end in range(size, len(text), size):
        hashes.append(hash((hashes[-1], text[end - size : end])))
    return tuple(hashes[1:])


def _generation(route: Route, body: _GenerationBody, prompt: str, settings: EngineSettings) -> Work:
    if body.n not in (None, 1):
        raise RefusalError(400, "The simulated engine makes one choice per request: `n` must be 1.")
    if body.stream_options is not None and not body.stream:
        raise RefusalError(400, "`stream_options` needs `stream` to be true.")
    asked = body.max_completion_tokens or body.max_tokens
    input_tokens = _count(prompt, settings, asked or 1)
    limit = asked or settings.context_tokens - input_tokens

    reasoning = settings.reasoning
    if route == "completions" and reasoning in ("reasoning", "reasoning_content"):
        reasoning = "inline"  # this route has no reasoning field
    reasoning_tokens = 0 if reasoning == "off" else settings.reasoning_tokens
    natural = max(reasoning_tokens + settings.answer_tokens, body.min_tokens or 0)
    stops = natural <= limit and not body.ignore_eos
    tool = _required_tool(body) if stops else None
    return Work(
        route=route,
        model=body.model or settings.model,
        input_tokens=input_tokens,
        blocks=_blocks(prompt) if settings.prefix_cache_tokens else (),
        stream=bool(body.stream),
        include_usage=bool(body.stream_options and body.stream_options.include_usage),
        reasoning=reasoning,
        reasoning_tokens=reasoning_tokens,
        output_tokens=natural if stops else limit,
        finish_reason="tool_calls" if tool else "stop" if stops else "length",
        tool=tool,
    )


def _required_tool(body: _GenerationBody) -> str | None:
    if not isinstance(body, _ChatBody) or body.tool_choice != "required":
        return None
    return next((tool.function.name for tool in body.tools or () if tool.function), None)


def _embedding(body: _EmbeddingBody, settings: EngineSettings) -> Work:
    inputs = _texts(body.input)
    if not 1 <= len(inputs) <= _MAX_INPUTS:
        raise RefusalError(400, f"`input` must hold between 1 and {_MAX_INPUTS} texts.")
    return Work(
        route="embeddings",
        model=body.model or settings.model,
        input_tokens=sum(_count(text, settings) for text in inputs),
        inputs=tuple(inputs),
        base64=body.encoding_format == "base64",
        dimensions=body.dimensions or 16,
    )
