"""Anthropic Messages."""

from typing import Any

import msgspec

from sidecar.record import short_text
from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Payload
from sidecar.stream.dialects.openai_chat import Function
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.keep_alives import names_keep_alive
from sidecar.stream.reply import Usage

_ERROR_TYPES = {
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    504: "timeout_error",
}
_DELTAS = ("text_delta", "thinking_delta", "input_json_delta", "signature_delta", "citations_delta")
_FRAMES = ("message_start", "message_delta", "content_block_start", "content_block_stop")


class OutputDetails(Payload):
    thinking_tokens: int | None = None


class MessageUsage(Payload):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: OutputDetails | None = None
    # A gateway may leave OpenAI's names.
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class AnthropicBlock(Payload):
    """A content block, a delta to one, or a delta to the message."""

    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    id: Any = None
    name: Any = None
    input: Any = None
    stop_reason: str | None = None


class AnthropicMessage(Payload):
    id: Any = None
    model: str | None = None
    content: list[AnthropicBlock] | None = None
    stop_reason: str | None = None
    usage: MessageUsage | None = None
    error: Any = None


class AnthropicEvent(Payload):
    type: str | None = None
    index: int = 0
    delta: AnthropicBlock | None = None
    content_block: AnthropicBlock | None = None
    message: AnthropicMessage | None = None
    usage: MessageUsage | None = None
    error: Any = None


_EVENT: Decoder[AnthropicEvent] = Decoder(AnthropicEvent)
_MESSAGE: Decoder[AnthropicMessage] = Decoder(AnthropicMessage)


class Anthropic(Dialect):
    name = "anthropic"
    prompt_fields = ("system", "messages", "tools")

    _input: MessageUsage = msgspec.field(default_factory=MessageUsage)
    _server_tool_block: int | None = None

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.wants_json = bool(
            dig(request, "output_config", "format") or request.get("output_format")
        )
        ask.hides_reasoning = dig(request, "thinking", "display") in ("omitted", "summarized")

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
            self.reply.note_model(event.message.model)
            if not names_keep_alive(event.message.model):
                self.reply.id = short_text(event.message.id)
                self.reply.open()
            # The output count here is a placeholder, which would flatter a stream that is cut.
            self._read_input(event.message.usage)
            if event.message.content:  # A gateway has put a whole reply here.
                self._read_message(event.message)
                if event.message.stop_reason:
                    self.reply.finish(0, event.message.stop_reason)
        elif event.type == "message":
            self.read_body(data)
        elif event.type == "message_stop":
            self.reply.close()
        if event.usage:
            self._read_usage(event.usage)

    def has_no_output(self, event: dict[str, Any]) -> bool:
        return event.get("type") in _FRAMES or dig(event, "delta", "type") in _DELTAS

    def read_body(self, data: bytes) -> None:
        message = _MESSAGE.decode(data)
        if message.error:
            self.reply.fail(failure_of_event(message.error))
        if message.content is None:
            return
        self._read_message(message)
        self.reply.finish(0, message.stop_reason)
        self.reply.close()

    def _read_message(self, message: AnthropicMessage) -> None:
        self.reply.note_model(message.model)
        self.reply.id = short_text(message.id)
        blocks = message.content or []
        for index, block in enumerate(blocks):
            # The API closes the input of a call that it cut off, so only the reason shows it.
            if index == len(blocks) - 1 and message.stop_reason == "max_tokens":
                block.input = None
            self._read_block(index, block)
        if message.usage:
            self._read_usage(message.usage)

    def _read_block(self, index: int, block: AnthropicBlock) -> None:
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
            reply.call_named(block.id, block.name)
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
        if usage.input_tokens is None and usage.output_tokens is None:
            self.reply.report(Usage(usage.prompt_tokens, output=usage.completion_tokens))

    def _read_input(self, usage: MessageUsage | None) -> None:
        """`input_tokens` leaves out cached ones, and a later event may restate any part."""
        known = self._input
        restated = usage and (usage.input_tokens or usage.cache_read_input_tokens)
        for part in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
            value = getattr(usage, part, None)
            # A zero is filler, unless the whole prompt turned out to be cached.
            if value is not None and (value or restated or getattr(known, part) is None):
                setattr(known, part, value)
        cached = known.cache_read_input_tokens
        total = (known.input_tokens or 0) + (cached or 0) + (known.cache_creation_input_tokens or 0)
        if total:
            self.reply.report(Usage(input=total, cached=cached))
