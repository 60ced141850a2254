"""What OpenAI's chat and completions routes share: choices, usage and `[DONE]`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from sidecar.stream.ask import Ask, count, dig
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.dialects.llamacpp import LlamaCppTimings
from sidecar.stream.dialects.tgi import read_tgi_headers
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.json_text import Decoder
from sidecar.stream.keep_alives import names_keep_alive
from sidecar.stream.repeats import TextDelta
from sidecar.stream.usage import Usage, with_parts_included

# Where other servers put output in a choice.
_OUTPUT_OF_CHOICE = ("text", "content", "token_ids")


class TokenDetails(Payload):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


_NO_DETAILS = TokenDetails()


class OpenAIUsage(Payload):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    total_tokens: int | None = None
    # The names that the Responses API and other servers give to the same counts.
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    num_cached_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None

    def usage(self) -> Usage:
        prompt = self.prompt_tokens_details or self.input_tokens_details or _NO_DETAILS
        completion = self.completion_tokens_details or self.output_tokens_details or _NO_DETAILS
        cached = self.cached_tokens, self.prompt_cache_hit_tokens, self.num_cached_tokens
        read = self.input_tokens
        # Counts in Anthropic's shape, whose input leaves out the cache.
        if read is not None and self.total_tokens is None:
            read += (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        counts = Usage(
            _first_count(self.prompt_tokens, read),
            _first_count(prompt.cached_tokens, *cached, self.cache_read_input_tokens),
            _first_count(self.completion_tokens, self.output_tokens),
            _first_count(completion.reasoning_tokens, self.reasoning_tokens),
        )
        return with_parts_included(counts, self.total_tokens)


def _first_count(*counts: int | None) -> int | None:
    """Zero only if no other name has more."""
    return next(filter(None, counts), 0 if 0 in counts else None)


def vllm_times(metrics: Any) -> EngineTimes:
    """vLLM's time to first token starts when the request is scheduled, so it is the prefill."""
    return EngineTimes(
        queue=seconds(dig(metrics, "queue_time_ms"), 1e-3),
        prefill=seconds(dig(metrics, "time_to_first_token_ms"), 1e-3),
        decode=seconds(dig(metrics, "generation_time_ms"), 1e-3),
    )


class BaseChoice(Payload):
    index: int | None = None
    finish_reason: str | None = None
    usage: OpenAIUsage | None = None
    error: Any = None


class GroqExtras(Payload):
    usage: OpenAIUsage | None = None


C = TypeVar("C", bound=BaseChoice)


class Chunk(Payload, Generic[C]):
    id: Any = None
    choices: list[C] | None = None
    model: str | None = None
    usage: OpenAIUsage | None = None
    x_groq: GroqExtras | None = None
    timings: LlamaCppTimings | None = None
    metrics: Any = None
    prompt_progress: Any = None
    error: Any = None


class ChoicesDialect(Dialect, Generic[C]):
    usage_is_opt_in = True
    event_fields = frozenset({"choices", "usage", "timings", "metrics", "prompt_progress"})
    decoder: ClassVar[Decoder[Any]]
    delta_fields: ClassVar[frozenset[str]] = frozenset()
    _last_index = 0

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.choices_per_prompt = count(request.get("n"))
        ask.hides_reasoning = (
            request.get("include_reasoning") is False
            or dig(request, "reasoning", "exclude") is True
            or request.get("reasoning_format") == "hidden"
        )
        ask.wants_json = bool(
            dig(request, "response_format", "type") in ("json_object", "json_schema")
            or dig(request, "structured_outputs", "json")
            or request.get("guided_json")
            or request.get("json_schema")
        )
        return ask

    def read_choice(self, index: int, choice: C) -> None:
        """Pass on whatever output the choice holds."""

    def opens(self, choice: C) -> bool:
        """Whether the choice names the speaker's role."""
        return False

    def is_delta(self, choice: C) -> bool:
        """Whether the choice is plainly a piece of a stream."""
        return False

    def is_notice(self, chunk: Chunk[C]) -> bool:
        """Whether a chunk that comes before any output is a gateway's own, with text in it."""
        return False

    def has_no_output(self, event: dict[str, Any]) -> bool:
        choices = event.get("choices")
        for choice in choices if isinstance(choices, list) else ():
            delta = dig(choice, "delta")
            unread = delta.keys() - self.delta_fields if isinstance(delta, dict) else ()
            if any(delta[n] for n in unread) or any(dig(choice, n) for n in _OUTPUT_OF_CHOICE):
                return False
        return super().has_no_output(event)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        read_tgi_headers(self.reply, headers)

    def text_delta_of(self, index: int, choice: C) -> TextDelta | None:
        """If the choice holds one piece of text, and nothing else."""

    def read_event(self, data: bytes) -> None:
        document = self.decoder.decode(data)
        if type(document) is list:
            for chunk in document:
                self._read(chunk)
            return
        self._read(document)
        choices = document.choices or []
        more = document.error or document.metrics or document.usage or document.timings
        if len(choices) == 1 and self.reply.produced and not (more or document.x_groq):
            choice = choices[0]
            if not (choice.finish_reason or choice.usage or choice.error):
                self.text_delta = self.text_delta_of(self._last_index, choice)

    def read_body(self, data: bytes) -> None:
        chunks: list[Chunk[C]] = as_list(self.decoder.decode(data))
        for chunk in chunks:
            self._read(chunk, is_whole=len(chunks) == 1)
        choices = next((chunk.choices for chunk in chunks if chunk.choices is not None), None)
        if choices is not None and not (choices and self.is_delta(choices[0])):
            self.reply.close()

    def read_done(self) -> None:
        self.reply.close()

    def _read(self, chunk: Chunk[C], is_whole: bool = False) -> None:
        reply = self.reply
        if chunk.error:
            reply.fail(failure_of_event(chunk.error))
        if reply.pace.first_at is None and self.is_notice(chunk):
            return
        for choice in chunk.choices or ():
            self._last_index = index = choice.index or 0
            self.read_choice(index, choice)
            if choice.error:
                reply.fail(failure_of_event(choice.error))
            if choice.finish_reason:
                reply.finish(index, choice.finish_reason)
            if choice.usage and not chunk.usage:
                self._report(choice.usage, index)
        if reply.pace.first_at is None or reply.model is None:
            self._read_opening(chunk)
        if chunk.metrics:
            reply.report_times(vllm_times(chunk.metrics))
        if chunk.x_groq and not chunk.usage:
            chunk.usage = chunk.x_groq.usage
        if chunk.usage or chunk.timings:
            reply.understood |= not chunk.choices
            self._read_usage(chunk, is_whole)

    def _read_opening(self, chunk: Chunk[C]) -> None:
        reply = self.reply
        if not reply.produced and (names_keep_alive(chunk.id) or names_keep_alive(chunk.model)):
            return
        self.note_model(chunk.model)
        # llama.cpp names the role on every progress event too, while it is still in prefill.
        if reply.produced or chunk.prompt_progress:
            return
        if any(self.opens(c) and not (c.index or c.finish_reason) for c in chunk.choices or ()):
            reply.open()

    def _read_usage(self, chunk: Chunk[C], is_whole: bool) -> None:
        # Counts beside a choice are that choice's, and counts alone are the total. The exception
        # is llama.cpp, known by its timings, which sends counts alone after each choice.
        per_choice = not is_whole and (chunk.choices or chunk.timings)
        index = self._last_index if per_choice else None
        # The timings on a progress event are left over from the slot's previous request.
        if chunk.timings and not chunk.prompt_progress:
            chunk.timings.report_to(self.reply, index)
        if chunk.usage:
            self._report(chunk.usage, index)
        if is_whole and chunk.timings and chunk.choices and len(chunk.choices) > 1:
            self._count_other_choices(chunk.choices, chunk.timings.predicted_n)

    def _report(self, reported: OpenAIUsage, index: int | None) -> None:
        usage = reported.usage()
        # Ollama sends all zeros until the last event.
        if usage.input or usage.output:
            self.reply.report(usage, index)

    def _count_other_choices(self, choices: list[C], of_first: int | None) -> None:
        """llama.cpp's whole reply counts only its first choice, so the rest go by their length."""
        reply = self.reply
        if not of_first or reply.usage.output != of_first:
            return
        first = reply.choice(choices[0].index or 0).characters
        if first and any(choice.finish_reason != "length" for choice in choices):
            output = round(of_first * reply.characters / first)
        else:
            output = of_first * len(choices)
        reply.report(Usage(output=output))
        reply.usage_is_estimated = True
