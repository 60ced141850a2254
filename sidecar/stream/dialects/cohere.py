"""Cohere's Chat v2, which vLLM serves."""

from typing import Any

from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.dialects.openai_chat import Function, ToolCall
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Usage


class CohereBlock(Payload):
    text: str | None = None
    thinking: str | None = None


class CohereMessage(Payload):
    content: list[CohereBlock] | CohereBlock | None = None
    tool_plan: str | None = None
    tool_calls: list[ToolCall] | ToolCall | None = None


class CohereReply(Payload):
    """A whole reply, or the `delta` of an event."""

    message: CohereMessage | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


class CohereEvent(Payload):
    index: int | None = None
    delta: CohereReply | None = None


_EVENT: Decoder[CohereEvent] = Decoder(CohereEvent)
_WHOLE: Decoder[CohereReply] = Decoder(CohereReply)


class Cohere(Dialect):
    name = "cohere"
    prompt_fields = ("messages", "tools", "documents")
    event_fields = frozenset({"type"})

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.wants_json = dig(request, "response_format", "type") == "json_object"

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"message": message}

    def read_event(self, data: bytes) -> None:
        event = _EVENT.decode(data)
        if event.delta:
            self._read(event.delta, event.index or 0)

    def read_body(self, data: bytes) -> None:
        self._read(_WHOLE.decode(data), 0)

    def _read(self, part: CohereReply, first_call: int) -> None:
        reply, message = self.reply, part.message or CohereMessage()
        if part.error:
            reply.fail(failure_of_event(part.error))
        if message.tool_plan:
            reply.reasoning(0, message.tool_plan)
        blocks: list[CohereBlock] = as_list(message.content or [])
        for block in blocks:
            if block.thinking:
                reply.reasoning(0, block.thinking)
            if block.text:
                reply.text(0, block.text)
        calls: list[ToolCall] = as_list(message.tool_calls or [])
        for position, call in enumerate(calls, first_call):
            reply.tool_call(0, position, (call.function or Function()).arguments_text())
        if part.usage:
            tokens = dig(part.usage, "tokens") or dig(part.usage, "billed_units")
            read, written = dig(tokens, "input_tokens"), dig(tokens, "output_tokens")
            reply.report(Usage(*map(_whole, (read, dig(part.usage, "cached_tokens"), written))))
        if part.finish_reason:
            reply.finish(0, part.finish_reason.lower())
            reply.close()


def _whole(count: Any) -> int | None:
    """Cohere's counts are floats."""
    return int(count) if type(count) in (int, float) and 0 <= count < 2**53 else None
