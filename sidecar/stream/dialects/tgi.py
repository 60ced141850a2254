"""Text Generation Inference's own routes."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from sidecar.stream.ask import Ask, MediaParts, dig
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Reply, Usage

_MAX_IMAGES = 100
TGI_HEADERS = frozenset({"x-prompt-tokens", "x-generated-tokens", "x-queue-time"})


class Token(Payload):
    text: str = ""
    special: bool = False


class Details(Payload):
    finish_reason: str | None = None
    generated_tokens: int | None = None
    input_length: int | None = None


class TgiGeneration(Payload):
    token: Token | None = None
    generated_text: str | None = None
    details: Details | None = None
    error: Any = None
    error_type: str | None = None


_DECODER: Decoder[TgiGeneration | list[TgiGeneration]] = Decoder(
    TgiGeneration | list[TgiGeneration]
)


class Tgi(Dialect):
    name = "tgi"
    prompt_fields = ("inputs",)
    event_fields = frozenset({"token", "generated_text"})
    _tokens: int = 0

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.wants_json = dig(request, "parameters", "grammar", "type") in ("json", "json_schema")
        if isinstance(inputs := request.get("inputs"), msgspec.Raw):
            inputs = str(inputs, errors="replace")[1:-1]
        if isinstance(inputs, str):
            request["inputs"] = list(_without_images(inputs))

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": message, "error_type": code}

    def read_headers(self, headers: Mapping[str, str]) -> None:
        read_tgi_headers(self.reply, headers)

    def read_body(self, data: bytes) -> None:
        for generation in as_list(_DECODER.decode(data)):
            self._read(generation)

    def _read(self, generation: TgiGeneration) -> None:
        reply = self.reply
        if generation.error:
            error = {"message": generation.error, "error_type": generation.error_type}
            reply.fail(failure_of_event(error))
        if token := generation.token:
            # The one dialect in which an event is exactly a token.
            self._tokens += 1
            reply.report(Usage(output=self._tokens))
            if token.text and not token.special:
                reply.text(0, token.text)
            elif generation.generated_text is None:  # As elsewhere, the end token is not output.
                reply.unusable_output()
        elif generation.generated_text:
            reply.text(0, generation.generated_text)
        if generation.generated_text is not None:
            details = generation.details or Details()
            reply.report(Usage(details.input_length, output=details.generated_tokens))
            reply.finish(0, details.finish_reason)
            reply.close()


def read_tgi_headers(reply: Reply, headers: Mapping[str, str]) -> None:
    """TGI sends these with every whole reply, on its OpenAI routes too."""
    prompt, generated = (
        number_in(headers, "x-prompt-tokens"),
        number_in(headers, "x-generated-tokens"),
    )
    if prompt or generated:
        reply.report(Usage(prompt, output=generated))
    # For several prompts the times are sums.
    if reply.ask.choices == 1 and (queue := number_in(headers, "x-queue-time")) is not None:
        inference = seconds(number_in(headers, "x-inference-time"), 1e-3)
        reply.report_times(EngineTimes(queue=seconds(queue, 1e-3), inference=inference))


def _without_images(inputs: str) -> Iterator[str | MediaParts]:
    """TGI takes images as Markdown links in the prompt."""
    text, *links = inputs.split("![](", _MAX_IMAGES)
    yield text
    for link in links:
        yield MediaParts(1)
        yield link.partition(")")[2]


def number_in(headers: Mapping[str, str], name: str) -> int | None:
    try:
        return int(headers.get(name, ""))
    except ValueError:
        return None
