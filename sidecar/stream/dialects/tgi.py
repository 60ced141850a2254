"""Text Generation Inference's own routes."""

from collections.abc import Mapping
from typing import Any

from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Wire, as_list
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.usage import Usage


class Token(Wire):
    text: str = ""
    special: bool = False


class Details(Wire):
    finish_reason: str | None = None
    generated_tokens: int | None = None
    input_length: int | None = None


class Generation(Wire):
    token: Token | None = None
    generated_text: str | None = None
    details: Details | None = None
    error: Any = None
    error_type: str | None = None


_DECODER: Decoder[Generation | list[Generation]] = Decoder(Generation | list[Generation])


class Tgi(Dialect):
    name = "tgi"
    prompt_fields = ("inputs",)
    _tokens = 0

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.wants_json = dig(request, "parameters", "grammar", "type") in ("json", "json_schema")
        return ask

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": message, "error_type": code}

    def read_headers(self, headers: Mapping[str, str]) -> None:
        prompt = _number(headers, "x-prompt-tokens")
        self.reply.report(Usage(prompt, output=_number(headers, "x-generated-tokens")))
        self.reply.engine_times = EngineTimes(queue=seconds(_number(headers, "x-queue-time"), 1e-3))

    def read_body(self, data: bytes) -> None:
        for generation in as_list(_DECODER.decode(data)):
            self._read(generation)

    def _read(self, generation: Generation) -> None:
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


def _number(headers: Mapping[str, str], name: str) -> int | None:
    try:
        return int(headers.get(name, ""))
    except ValueError:
        return None
