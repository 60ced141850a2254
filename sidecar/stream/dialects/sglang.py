"""SGLang's own `/generate`."""

from typing import Any

import msgspec

from sidecar.record import Cause
from sidecar.stream.ask import Ask, batch_size, count, dig
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Usage

# Enough of the text so far to tell whether the next event starts with it.
_REMEMBERED_CHARACTERS = 32


class MetaInfo(Payload):
    finish_reason: dict[str, Any] | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    queue_time: Any = None
    forward_entry_time: Any = None
    prefill_finished_time: Any = None
    request_finished_ts: Any = None

    def times(self) -> EngineTimes:
        return EngineTimes(
            queue=seconds(self.queue_time),
            prefill=_between(self.forward_entry_time, self.prefill_finished_time),
            decode=_between(self.prefill_finished_time, self.request_finished_ts),
        )


def _between(start: object, end: object) -> float | None:
    began, ended = seconds(start), seconds(end)
    return seconds(ended - began) if began and ended else None


class SGLangGeneration(Payload):
    index: int | None = None
    text: str | None = None
    meta_info: MetaInfo | None = None
    error: Any = None


class _TextSoFar:
    """Events restate all the text so far, unless the server was started with incremental output."""

    def __init__(self) -> None:
        self.tokens = 0
        self._opening = ""
        self._length = 0
        self._incremental = False

    def new_text(self, text: str, *, is_last: bool) -> str:
        if is_last and self._opening.startswith(text):  # A stop string was trimmed off.
            return text if self._incremental else ""
        self._incremental = self._incremental or not text.startswith(self._opening)
        if self._incremental:
            return text
        new = text[self._length :]
        self._opening, self._length = text[:_REMEMBERED_CHARACTERS], len(text)
        return new


_DECODER: Decoder[SGLangGeneration | list[SGLangGeneration]] = Decoder(
    SGLangGeneration | list[SGLangGeneration]
)


class SGLang(Dialect):
    name = "sglang"
    prompt_fields = ("text", "input_ids")
    event_fields = frozenset({"meta_info", "text"})

    _progress: dict[object, _TextSoFar] = msgspec.field(default_factory=dict)
    _timed: int | None = None

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.prompts = batch_size(request.get("text") or request.get("input_ids"))
        ask.choices_per_prompt = count(dig(request, "sampling_params", "n"))
        ask.wants_json = bool(dig(request, "sampling_params", "json_schema"))

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": {"message": message, "type": code, "code": status}}

    def read_event(self, data: bytes) -> None:
        for position, generation in enumerate(as_list(_DECODER.decode(data))):
            self._read(position if generation.index is None else generation.index, generation)

    def read_body(self, data: bytes) -> None:
        self.read_event(data)
        if self.reply.choices:
            self.reply.close()

    def read_done(self) -> None:
        self.reply.close()

    def _read(self, index: int, generation: SGLangGeneration) -> None:
        reply = self.reply
        if generation.error:
            reply.fail(failure_of_event(generation.error))
            return
        if generation.text is None and generation.meta_info is None:
            return
        meta = generation.meta_info or MetaInfo()
        progress = self._progress.setdefault(reply.choice(index), _TextSoFar())
        advanced = (meta.completion_tokens or 0) > progress.tokens
        progress.tokens = meta.completion_tokens or 0
        if text := progress.new_text(generation.text or "", is_last=bool(meta.finish_reason)):
            reply.text(index, text)
        elif advanced and generation.text is None:  # Started without a tokenizer: ids only.
            reply.result(index)
        elif advanced and not meta.finish_reason:  # As elsewhere, the end token is not output.
            reply.unusable_output()
        counts = meta.prompt_tokens, meta.cached_tokens, meta.completion_tokens
        reply.report(Usage(*counts, meta.reasoning_tokens), index)
        # Of several generations, the first to be timed speaks for the request.
        if meta.queue_time is not None and self._timed in (None, index):
            self._timed = index
            reply.report_times(meta.times())
        if finish := meta.finish_reason:
            if finish.get("type") == "abort":
                reply.fail(failure_of_event(finish, otherwise=Cause.ENGINE_ABORT))
            reply.finish(index, str(finish.get("type")))
