"""Ollama's own routes: chat, generate and embed."""

from typing import Any

import msgspec

from sidecar.record import Cause
from sidecar.stream.ask import Ask
from sidecar.stream.dialects.base import Dialect, Payload
from sidecar.stream.dialects.openai_chat import ToolCall
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Usage

_NO_GENERATION = {"load": Cause.MODEL_LOAD, "unload": Cause.MODEL_UNLOAD}


class OllamaMessage(Payload):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[ToolCall] | None = None


class OllamaLine(OllamaMessage):
    model: str | None = None
    message: OllamaMessage | None = None
    response: str | None = None
    image: str | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    total_duration: Any = None
    load_duration: Any = None
    prompt_eval_duration: Any = None
    eval_duration: Any = None
    # Left unparsed: building megabytes of floats would stall every other stream.
    embeddings: msgspec.Raw = msgspec.Raw()
    embedding: msgspec.Raw = msgspec.Raw()
    error: Any = None


_LINE: Decoder[OllamaLine] = Decoder(OllamaLine)


class Ollama(Dialect):
    name = "ollama"
    prompt_fields = ("system", "messages", "tools", "prompt", "suffix", "input")
    event_fields = frozenset({"done", "message", "response"})
    _calls: int = 0

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.stream = request.get("stream") is not False
        ask.wants_json = bool(request.get("format"))
        # Known at arrival, or a slow load would miss its targets before the reply could say so.
        wanted = (*cls.prompt_fields, "images")
        ask.only_loads_model = bool(ask.model) and not any(map(request.get, wanted))

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": message}

    def read_body(self, data: bytes) -> None:
        line = _LINE.decode(data)
        reply = self.reply
        self.reply.note_model(line.model)
        if line.error:
            reply.fail(failure_of_event(line.error))
        message = line.message or line
        if message.thinking:
            reply.reasoning(0, message.thinking)
        if text := message.content or line.response:
            reply.text(0, text)
        for call in message.tool_calls or ():
            self._calls += 1
            reply.call_named(call.id, call.function and call.function.name)
            arguments = call.function.arguments_text() if call.function else ""
            reply.tool_call(0, self._calls, arguments or "{}")
        if line.total_duration:
            self._read_durations(line)
        if line.done:
            self._read_end(line)
        elif vectors := line.embeddings or line.embedding:
            if len(vectors) > len("null"):
                reply.result()
            reply.report(Usage(input=line.prompt_eval_count, output=0))
            reply.close()

    def _read_durations(self, line: OllamaLine) -> None:
        # The wait for a slot is in no part, only in the total. A part that is zero is left out.
        timed = line.prompt_eval_duration or line.eval_duration
        times = EngineTimes(
            load=seconds(line.load_duration, 1e-9),
            prefill=seconds(line.prompt_eval_duration or 0, 1e-9) if timed else None,
            decode=seconds(line.eval_duration or 0, 1e-9) if timed else None,
            total=seconds(line.total_duration, 1e-9),
        )
        self.reply.report_times(times)

    def _read_end(self, line: OllamaLine) -> None:
        reply = self.reply
        if line.image:
            reply.result()
        reply.no_generation = _NO_GENERATION.get(line.done_reason or "")
        # Ollama leaves out a count of zero.
        silent = line.prompt_eval_count and not (reply.produced or reply.pace.events)
        reply.report(
            Usage(line.prompt_eval_count, output=line.eval_count or (0 if silent else None))
        )
        reply.finish(0, line.done_reason)
        reply.close()
