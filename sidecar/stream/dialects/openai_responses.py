"""OpenAI's Responses API."""

from typing import Any

from sidecar.record import Cause
from sidecar.stream.ask import Ask, dig
from sidecar.stream.dialects.base import Dialect, Wire
from sidecar.stream.dialects.openai_choices import TokenDetails, vllm_times
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.usage import Usage

# Items that the caller acts on, and whose content is not JSON text that could be followed.
_RESULT_ITEMS = frozenset(
    {"custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call"}
    | {"image_generation_call", "mcp_approval_request"}
)


class ResponseUsage(Wire):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class Part(Wire):
    text: str | None = None
    refusal: str | None = None


class Item(Wire):
    type: str | None = None
    status: str | None = None
    content: list[Part] | None = None
    summary: list[Part] | None = None
    arguments: Any = None


class Response(Wire):
    status: str | None = None
    model: str | None = None
    output: list[Item] | None = None
    usage: ResponseUsage | None = None
    metrics: Any = None
    incomplete_details: Any = None
    error: Any = None


class Event(Wire):
    type: str | None = None
    delta: Any = None
    output_index: int | None = None
    item: Item | None = None
    response: Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_EVENT: Decoder[Event] = Decoder(Event)
_RESPONSE: Decoder[Response] = Decoder(Response)


class OpenAIResponses(Dialect):
    name = "openai_responses"
    prompt_fields = ("instructions", "input", "tools")
    _answer_streamed = False
    _calls_added = 0
    _awaiting_arguments = False

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.wants_json = dig(request, "text", "format", "type") in ("json_object", "json_schema")
        return ask

    def read_event(self, data: bytes) -> None:
        event = _EVENT.decode(data)
        kind = (event.type or "").removeprefix("response.")
        if event.error or kind == "error":
            error = event.error or {"code": event.code, "message": event.message}
            self.reply.fail(failure_of_event(error))
        elif event.delta and isinstance(event.delta, str):
            self._read_delta(kind, event, event.delta)
        elif event.item and event.item.type == "function_call":
            self._read_call(kind, event, event.item)
        elif kind == "output_item.done" and event.item:
            self._read_result(event.item)
        elif kind in ("completed", "incomplete", "failed"):
            self._read_end(event.response or Response(), kind)
        elif event.response:
            self.note_model(event.response.model)

    def read_body(self, data: bytes) -> None:
        response = _RESPONSE.decode(data)
        if response.status in ("queued", "in_progress"):
            self.reply.no_generation = Cause.ACKNOWLEDGED
            self.reply.close()
        elif response.error or response.status or response.output is not None:
            self._read_end(response, "completed")

    def _read_delta(self, kind: str, event: Event, delta: str) -> None:
        reply = self.reply
        match kind:
            case "output_text.delta" | "refusal.delta":
                self._answer_streamed = True
                reply.text(0, delta)
            case "function_call_arguments.delta":
                self._add_to_call(event, delta)
            case "reasoning_text.delta" | "reasoning.delta":
                reply.reasoning(0, delta)
            case "reasoning_summary_text.delta":
                # Ollama sends the reasoning itself here, but OpenAI only a digest of it.
                reply.reasoning_hidden = True
                reply.reasoning(0, delta)
            case "audio.delta" | "audio.transcript.delta":
                reply.result()
            case "custom_tool_call_input.delta" | "mcp_call_arguments.delta":
                reply.unusable_output()

    def _read_call(self, kind: str, event: Event, item: Item) -> None:
        if kind == "output_item.added":  # It holds the tool's name, which was generated.
            self._calls_added += 1
            self._add_to_call(event, "")
        elif kind == "output_item.done" and self._awaiting_arguments and item.arguments:
            self._add_to_call(event, str(item.arguments))

    def _add_to_call(self, event: Event, arguments: str) -> None:
        self._answer_streamed = True
        self._awaiting_arguments = not arguments
        # llama.cpp does not number its items, and sends one call after another.
        call = self._calls_added if event.output_index is None else event.output_index
        self.reply.tool_call(0, call, arguments)

    def _read_result(self, item: Item) -> None:
        if item.type in _RESULT_ITEMS and item.status != "incomplete":
            self.reply.result()

    def _read_end(self, response: Response, default_status: str) -> None:
        reply = self.reply
        status = response.status or default_status
        self.note_model(response.model)
        if response.error or status == "failed":
            reply.fail(failure_of_event(response.error))
        # The last event repeats all the output, which is news only if none was streamed.
        if not self._answer_streamed and reply.first_usable_at is None:
            for position, item in enumerate(response.output or ()):
                self._read_item(position, item)
        if response.metrics:
            reply.report_times(vllm_times(response.metrics))
        if usage := response.usage:
            cached = (usage.input_tokens_details or TokenDetails()).cached_tokens
            reasoning = (usage.output_tokens_details or TokenDetails()).reasoning_tokens
            reply.report(Usage(usage.input_tokens, cached, usage.output_tokens, reasoning))
        reason = dig(response.incomplete_details, "reason")
        reply.finish(0, reason if isinstance(reason, str) else status)
        reply.close()

    def _read_item(self, position: int, item: Item) -> None:
        parts = item.content or item.summary or ()
        text = "".join(part.text or part.refusal or "" for part in parts)
        if item.type == "message" and text:
            self.reply.text(0, text)
        elif item.type == "reasoning" and text and not self.reply.reasoning_seen:
            self.reply.reasoning(0, text)
        elif item.type == "function_call":
            self.reply.tool_call(0, position, str(item.arguments or ""))
        else:
            self._read_result(item)
