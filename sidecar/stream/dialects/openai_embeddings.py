"""OpenAI embeddings, the bare lists of llama.cpp and TEI, and vLLM's raw bytes."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from sidecar.stream.ask import Ask
from sidecar.stream.dialects.base import Dialect, Payload
from sidecar.stream.dialects.openai_chat import OpenAIUsage
from sidecar.stream.dialects.tgi import number_in
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Usage


class Vector(Payload):
    """Only counted: building megabytes of floats would stall every other stream."""


class BareVector(msgspec.Struct, array_like=True, gc=False):
    """Likewise, for one that is only a list."""


class Embeddings(Payload):
    data: list[Vector] | None = None
    embeddings: list[BareVector] | None = None
    embedding: BareVector | None = None
    model: str | None = None
    usage: OpenAIUsage | None = None
    error: Any = None


_DECODER: Decoder[Embeddings | list[Vector]] = Decoder(Embeddings | list[Vector])
_BARE: Decoder[BareVector] = Decoder(BareVector)
_LIST_OF_NUMBERS_OR_LISTS = re.compile(rb"\s*\[\s*[-\d\[]")


class OpenAIEmbeddings(Dialect):
    name = "openai_embeddings"
    prompt_fields: ClassVar[tuple[str, ...]] = ("input", "inputs", "content", "messages")

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.stream = False
        ask.wants_bytes = request.get("encoding_format") in ("bytes", "bytes_only")

    def read_headers(self, headers: Mapping[str, str]) -> None:
        if tokens := number_in(headers, "x-compute-tokens"):  # TEI
            self.reply.report(Usage(input=tokens, output=0))
        is_binary = headers.get("content-type", "").startswith("application/octet-stream")
        if is_binary and (self.reply.ask.wants_bytes or "metadata" in headers):
            self.body_is_binary = True
            self.reply.report(Usage(output=0))
            with contextlib.suppress(ValueError):
                metadata = _DECODER.decode(headers.get("metadata", "").encode(errors="replace"))
                if isinstance(metadata, Embeddings):
                    self._read_counts(metadata)

    def read_body(self, data: bytes) -> None:
        if _LIST_OF_NUMBERS_OR_LISTS.match(data):
            self._read_vectors(Embeddings(embedding=_BARE.decode(data)))
        else:
            self._read_objects(data)

    def _read_objects(self, data: bytes) -> None:
        body = _DECODER.decode(data)
        self._read_vectors(Embeddings(data=body) if isinstance(body, list) else body)

    def _read_vectors(self, body: Embeddings) -> None:
        if body.error:
            self.reply.fail(failure_of_event(body.error))
        vectors = body.embedding or body.embeddings or body.data
        if vectors is None:
            return
        if vectors:
            self.reply.result()
        self._read_counts(body)
        self.reply.close()

    def _read_counts(self, body: Embeddings) -> None:
        self.reply.note_model(body.model)
        usage = body.usage or OpenAIUsage()
        self.reply.report(Usage(input=usage.usage().input or usage.total_tokens, output=0))
