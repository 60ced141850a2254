"""OpenAI's Responses API."""

from typing import Any

import msgspec

from sidecar.record import Cause, short_text
from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Payload
from sidecar.stream.dialects.openai_chat import Function, OpenAIUsage, vllm_times
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder

# Items that the caller acts on, and whose content is not JSON text that could be followed.
_RESULT_ITEMS = frozenset(
    {"custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
    | {"image_generation_call", "mcp_approval_request"}
)
_WITHOUT_OUTPUT = (".created", ".queued", ".in_progress", ".added", ".done")
# The type of item that each of these events restates a part of.
_ITEM_OF_PART = {
    "output_text.done": "message",
    "refusal.done": "message",
    "reasoning_text.done": "reasoning",
    "reasoning_summary_text.done": "reasoning",
}


class ContentPart(Payload):
    text: str | None = None
    refusal: str | None = None


class OutputItem(Payload):
    type: str | None = None
    status: str | None = None
    content: list[ContentPart] | str | None = None
    summary: list[ContentPart] | None = None
    call_id: Any = None
    name: Any = None
    arguments: Any = None


class Response(Payload):
    id: Any = None
    status: str | None = None
    model: str | None = None
    output: list[OutputItem] | None = None
    output_text: Any = None
    usage: OpenAIUsage | None = None
    metrics: Any = None
    incomplete_details: Any = None
    error: Any = None


class ResponseEvent(Payload):
    type: str | None = None
    object: Any = None
    part: Any = None
    delta: Any = None
    output_index: int | None = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    item: OutputItem | None = None
    response: Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_EVENT: Decoder[ResponseEvent] = Decoder(ResponseEvent)
_RESPONSE: Decoder[Response] = Decoder(Response)


def _arguments_text(arguments: Any) -> str:
    return Function(arguments=arguments).arguments_text()


class OpenAIResponses(Dialect):
    name = "openai_responses"
    prompt_fields = ("instructions", "input", "tools")
    _answer_streamed: bool = False
    _calls_added: int = 0
    _awaiting_arguments: bool = False
    # Types of item that come in deltas, and those read from parts since an item was last done.
    _in_deltas: set[str | None] = msgspec.field(default_factory=set)
    _in_parts: set[str | None] = msgspec.field(default_factory=set)

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.wants_json = dig(request, "text", "format", "type") in ("json_object", "json_schema")
        ask.hides_reasoning = request.get("include_reasoning") is False

    def read_event(self, data: bytes) -> None:
        event = _EVENT.decode(data)
        kind = (event.type or "").removeprefix("response.")
        if event.item:
            self._note_call(event.item)
        elif event.response:
            self.reply.id = short_text(event.response.id) or self.reply.id
        if event.error or kind == "error":
            error = event.error or {"code": event.code, "message": event.message}
            self.reply.fail(failure_of_event(error))
        elif event.delta and isinstance(event.delta, str):
            self._read_delta(kind, event, event.delta)
        elif event.item and event.item.type == "function_call":
            self._read_call(kind, event, event.item)
        elif kind == "output_item.done" and event.item:
            self._read_done_item(event.item)
        elif kind == "output_item.added" and event.item and event.item.type == "reasoning":
            # The engine has begun, though it may show none of this item's text.
            self.reply.reasoning_hidden |= "reasoning" not in self._in_deltas
            if self.reply.opened_at is None:
                self.reply.open()
        elif kind in _ITEM_OF_PART:
            self._read_done_part(_ITEM_OF_PART[kind], event.text or event.refusal)
        elif kind == "content_part.done" and dig(event.part, "type") == "output_text":
            if "message" not in self._in_parts:
                self._read_done_part("message", event.part.get("text"))
        elif kind == "function_call_arguments.done":
            if self._awaiting_arguments and event.arguments:
                self._add_to_call(event, _arguments_text(event.arguments))
        elif kind in ("completed", "incomplete", "failed"):
            self._read_end(event.response or Response(), kind)
        elif kind == "done":  # OpenRouter's name for all three.
            self._read_end(event.response or Response(), "completed")
        elif event.object == "response" and not kind:
            self.read_body(data)
        elif event.response:
            self.reply.note_model(event.response.model)

    def has_no_output(self, event: dict[str, Any]) -> bool:
        kind = event.get("type")
        is_empty = "delta" in event and not event["delta"]
        return isinstance(kind, str) and (is_empty or kind.endswith(_WITHOUT_OUTPUT))

    def read_body(self, data: bytes) -> None:
        response = _RESPONSE.decode(data)
        if response.status in ("queued", "in_progress"):
            self.reply.no_generation = Cause.ACKNOWLEDGED
            self.reply.close()
        elif response.error or response.status or response.output is not None:
            self._read_end(response, "completed")

    def _read_delta(self, kind: str, event: ResponseEvent, delta: str) -> None:
        reply = self.reply
        match kind:
            case "output_text.delta" | "refusal.delta" | "content_part.delta":
                self._answer_streamed = True
                self._in_deltas.add("message")
                reply.text(0, delta)
            case "function_call_arguments.delta":
                self._add_to_call(event, delta)
            case "reasoning_text.delta" | "reasoning.delta":
                reply.reasoning_hidden = reply.ask.hides_reasoning
                self._in_deltas.add("reasoning")
                reply.reasoning(0, delta)
            case "reasoning_summary_text.delta":
                # Ollama sends the reasoning itself here, but OpenAI only a digest of it.
                reply.reasoning_hidden = True
                self._in_deltas.add("reasoning")
                reply.reasoning(0, delta)
            case "audio.delta" | "audio.transcript.delta":
                reply.result()
            case "custom_tool_call_input.delta" | "mcp_call_arguments.delta":
                reply.unusable_output()

    def _read_call(self, kind: str, event: ResponseEvent, item: OutputItem) -> None:
        if kind == "output_item.added":  # It holds the tool's name, which was generated.
            self._calls_added += 1
            self._add_to_call(event, "")
        elif kind == "output_item.done" and self._awaiting_arguments and item.arguments:
            self._add_to_call(event, _arguments_text(item.arguments))
        elif kind == "output_item.done" and "function_call" not in self._in_deltas:
            self._answer_streamed = True
            self._calls_added += 1
            self._read_item(-self._calls_added, item)

    def _note_call(self, item: OutputItem) -> None:
        # A tool that the server runs has no `call_id`.
        if item.type == "function_call" or (item.call_id and item.type in _RESULT_ITEMS):
            self.reply.call_named(item.call_id, item.name)

    def _read_done_part(self, item_type: str, text: Any) -> None:
        if text and isinstance(text, str) and item_type not in self._in_deltas:
            self._in_parts.add(item_type)
            self._add_text(item_type, text)

    def _read_done_item(self, item: OutputItem) -> None:
        """Some servers send no deltas, so that this is the first sight of the item's text."""
        if item.type not in self._in_deltas and item.type not in self._in_parts:
            self._read_item(0, item)
        self._in_parts.discard(item.type)

    def _add_text(self, item_type: str | None, text: str) -> None:
        if item_type == "message":
            self._answer_streamed = True
            self.reply.text(0, text)
        else:
            self.reply.reasoning(0, text)

    def _add_to_call(self, event: ResponseEvent, arguments: str) -> None:
        self._answer_streamed = True
        self._in_deltas.add("function_call")
        self._awaiting_arguments = not arguments
        # llama.cpp does not number its items, and sends one call after another.
        call = self._calls_added if event.output_index is None else event.output_index
        self.reply.tool_call(0, call, arguments)

    def _read_result(self, item: OutputItem) -> None:
        if item.type in _RESULT_ITEMS and item.status != "incomplete":
            self.reply.result()

    def _read_end(self, response: Response, default_status: str) -> None:
        reply = self.reply
        status = response.status or default_status
        reply.note_model(response.model)
        reply.id = short_text(response.id) or reply.id
        # vLLM gives the calls other ids here than in its events, and a client may use either.
        for item in response.output or ():
            self._note_call(item)
        if response.error or status == "failed":
            reply.fail(failure_of_event(response.error))
        # The last event repeats all the output, which is news only if none was streamed.
        if not self._answer_streamed and reply.first_usable_at is None:
            had_reasoning = reply.reasoning_seen
            for position, item in enumerate(response.output or ()):
                if not (had_reasoning and item.type == "reasoning"):
                    self._read_item(position, item)
            text = response.output_text
            if text and isinstance(text, str) and not response.output:
                self._add_text("message", text)
        if response.metrics:
            reply.report_times(vllm_times(response.metrics))
        if response.usage:
            reply.report(response.usage.usage())
        reason, limit = dig(response.incomplete_details, "reason"), reply.ask.max_output_tokens
        # llama.cpp and Ollama say `completed` even when the limit cut the reply.
        if status == "completed" and limit and (reply.usage.output or 0) >= limit:
            reason = reason or "max_output_tokens"
        reply.finish(0, reason if isinstance(reason, str) else status)
        reply.close()

    def _read_item(self, position: int, item: OutputItem) -> None:
        parts = item.content or item.summary or ()
        text = (
            parts if isinstance(parts, str) else "".join(p.text or p.refusal or "" for p in parts)
        )
        if item.type in ("message", "reasoning") and text:
            self._add_text(item.type, text)
        elif item.type == "function_call":
            self.reply.tool_call(0, position, _arguments_text(item.arguments))
        else:
            self._read_result(item)
