"""OpenAI embeddings, and llama.cpp's bare list of them."""

from typing import Any

from sidecar.stream.ask import Ask
from sidecar.stream.dialects.base import Dialect, Wire
from sidecar.stream.dialects.openai_choices import OpenAIUsage
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.usage import Usage


class Vector(Wire):
    """Only counted: building megabytes of floats would stall every other stream."""


class Embeddings(Wire):
    data: list[Vector] | None = None
    model: str | None = None
    usage: OpenAIUsage | None = None
    error: Any = None


_DECODER: Decoder[Embeddings | list[Vector]] = Decoder(Embeddings | list[Vector])


class OpenAIEmbeddings(Dialect):
    name = "openai_embeddings"
    prompt_fields = ("input", "content", "messages")

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.stream = False
        return ask

    def read_body(self, data: bytes) -> None:
        body = _DECODER.decode(data)
        if isinstance(body, list):
            body = Embeddings(data=body)
        self.note_model(body.model)
        if body.error:
            self.reply.fail(failure_of_event(body.error))
        if body.data is None:
            return
        if body.data:
            self.reply.result()
        self.reply.report(Usage(input=(body.usage or OpenAIUsage()).prompt_tokens, output=0))
        self.reply.close()
