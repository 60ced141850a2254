"""Anthropic Messages."""

from typing import Any

from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Wire
from sidecar.stream.dialects.openai_chat import Function
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Reply
from sidecar.stream.usage import Usage

_ERROR_TYPES = {403: "permission_error", 413: "request_too_large", 504: "timeout_error"}


class OutputDetails(Wire):
    thinking_tokens: int | None = None


class MessageUsage(Wire):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: OutputDetails | None = None


class Block(Wire):
    """A content block, a delta to one, or a delta to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    input: Any = None
    stop_reason: str | None = None


class Message(Wire):
    model: str | None = None
    content: list[Block] | None = None
    stop_reason: str | None = None
    usage: MessageUsage | None = None
    error: Any = None


class Event(Wire):
    type: str | None = None
    index: int = 0
    delta: Block | None = None
    content_block: Block | None = None
    message: Message | None = None
    usage: MessageUsage | None = None
    error: Any = None


_EVENT: Decoder[Event] = Decoder(Event)
_MESSAGE: Decoder[Message] = Decoder(Message)


class Anthropic(Dialect):
    name = "anthropic"
    prompt_fields = ("system", "messages", "tools")

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        self._input = MessageUsage()
        self._server_tool_block: int | None = None

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.wants_json = bool(
            dig(request, "output_config", "format") or request.get("output_format")
        )
        ask.hides_reasoning = dig(request, "thinking", "display") in ("omitted", "summarized")
        return ask

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def read_event(self, data: bytes) -> None:
        event = _EVENT.decode(data)
        if event.error:
            self.reply.fail(failure_of_event(event.error))
        elif block := event.delta or event.content_block:
            self._read_block(event.index, block)
        elif event.message:
            self.reply.open()
            self.note_model(event.message.model)
            # The output count here is a placeholder, which would flatter a stream that is cut.
            self._read_input(event.message.usage)
        elif event.type == "message_stop":
            self.reply.close()
        if event.usage:
            self._read_usage(event.usage)

    def read_body(self, data: bytes) -> None:
        message = _MESSAGE.decode(data)
        if message.error:
            self.reply.fail(failure_of_event(message.error))
        if message.content is None:
            return
        self.note_model(message.model)
        for index, block in enumerate(message.content):
            # The API closes the input of a call that it cut off, so only the reason shows it.
            if index == len(message.content) - 1 and message.stop_reason == "max_tokens":
                block.input = None
            self._read_block(index, block)
        if message.usage:
            self._read_usage(message.usage)
        self.reply.finish(0, message.stop_reason)
        self.reply.close()

    def _read_block(self, index: int, block: Block) -> None:
        reply = self.reply
        if block.text:
            reply.text(0, block.text)
        elif block.thinking:
            reply.reasoning(0, block.thinking)
        elif block.partial_json and index == self._server_tool_block:
            reply.unusable_output()
        elif block.partial_json:
            reply.tool_call(0, index, block.partial_json)
        elif block.type == "tool_use":
            reply.tool_call(0, index, Function(arguments=block.input or None).arguments_text())
        elif block.type in ("server_tool_use", "mcp_tool_use"):
            self._server_tool_block = index
        elif block.type == "redacted_thinking":
            reply.reasoning_hidden = True
            reply.unusable_output()
        elif block.stop_reason:
            reply.finish(0, block.stop_reason)

    def _read_usage(self, usage: MessageUsage) -> None:
        self._read_input(usage)
        thinking = (usage.output_tokens_details or OutputDetails()).thinking_tokens
        self.reply.report(Usage(output=usage.output_tokens, reasoning=thinking))

    def _read_input(self, usage: MessageUsage | None) -> None:
        """`input_tokens` leaves out cached ones, and a later event may restate any part."""
        known = self._input
        for part in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
            if (value := getattr(usage, part, None)) is not None:
                setattr(known, part, value)
        cached = known.cache_read_input_tokens
        total = (known.input_tokens or 0) + (cached or 0) + (known.cache_creation_input_tokens or 0)
        if total:
            self.reply.report(Usage(input=total, cached=cached))
