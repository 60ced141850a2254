"""llama.cpp's own completion routes, and the `timings` that it also adds to OpenAI's."""

from typing import Any

from sidecar.stream.ask import Ask, batch_size, count
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.reply import Reply, Usage


class LlamaCppTimings(Payload):
    prompt_n: int | None = None
    cache_n: int | None = None
    predicted_n: int | None = None
    prompt_ms: Any = None
    predicted_ms: Any = None

    def report_to(self, reply: Reply, index: int | None) -> None:
        # `prompt_n` leaves out cached tokens, so it is the whole prompt only beside `cache_n`.
        prompt = None
        if self.prompt_n is not None and self.cache_n is not None:
            prompt = self.prompt_n + self.cache_n
        reply.report(Usage(prompt, self.cache_n, self.predicted_n), index)
        prefill, decode = seconds(self.prompt_ms, 1e-3), seconds(self.predicted_ms, 1e-3)
        reply.report_times(EngineTimes(prefill=prefill, decode=decode))


class Completion(Payload):
    index: int = 0
    model: str | None = None
    content: str | None = None
    stop: bool | None = None
    stop_type: str | None = None
    tokens_predicted: int | None = None
    tokens_evaluated: int | None = None
    timings: LlamaCppTimings | None = None
    prompt_progress: Any = None
    error: Any = None


_DECODER: Decoder[Completion | list[Completion]] = Decoder(Completion | list[Completion])


class LlamaCpp(Dialect):
    name = "llamacpp"
    prompt_fields = ("prompt", "input_prefix", "input_suffix", "input_extra")
    event_fields = frozenset({"stop", "content", "prompt_progress"})

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        ask.prompts = batch_size(request.get("prompt"))
        ask.choices_per_prompt = count(request.get("n_cmpl") or request.get("n"))
        ask.wants_json = request.get("json_schema") is not None

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": {"code": status, "message": message, "type": code}}

    def read_event(self, data: bytes) -> None:
        for completion in as_list(_DECODER.decode(data)):
            self._read(completion)
            if completion.stop and self.reply.every_choice_finished:
                self.reply.close()

    def read_body(self, data: bytes) -> None:
        completions = as_list(_DECODER.decode(data))
        for completion in completions:
            self._read(completion)
        # `response_fields` can remove `stop`, and a whole body needs no marker.
        if any(c.stop or c.content is not None for c in completions):
            self.reply.close()

    def _read(self, completion: Completion) -> None:
        reply, index = self.reply, completion.index
        if completion.error:
            reply.fail(failure_of_event(completion.error))
        if completion.prompt_progress:
            return
        if completion.content:
            reply.text(index, completion.content)
        reply.report(Usage(completion.tokens_evaluated, output=completion.tokens_predicted), index)
        if completion.timings:
            completion.timings.report_to(reply, index)
        if completion.stop:
            self.reply.note_model(completion.model)
            reply.finish(index, completion.stop_type)
