"""OpenAI chat completions, with the reasoning fields and the counts that engines add."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from sidecar.record import short_text
from sidecar.stream.ask import Ask, Prompt, count, dig
from sidecar.stream.dialects.base import Dialect, Payload, as_list
from sidecar.stream.dialects.llamacpp import LlamaCppTimings
from sidecar.stream.dialects.tgi import TGI_HEADERS, read_tgi_headers
from sidecar.stream.engine_times import EngineTimes, seconds
from sidecar.stream.errors import failure_of_event
from sidecar.stream.inline_calls import MAX_TOOL_CALLS
from sidecar.stream.json_text import NOT_STRICT, Decoder
from sidecar.stream.keep_alives import LoadingNotice, names_keep_alive
from sidecar.stream.repeats import TextDelta
from sidecar.stream.reply import Usage

# Where other servers put output in a choice.
_OUTPUT_OF_CHOICE = ("text", "content", "token_ids")
_OPTIONS = frozenset(
    {"n", "include_reasoning", "reasoning", "reasoning_format", "response_format"}
    | {"structured_outputs", "guided_json", "json_schema"}
)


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
        of_prompt = self.prompt_tokens_details or self.input_tokens_details or _NO_DETAILS
        of_output = self.completion_tokens_details or self.output_tokens_details or _NO_DETAILS
        read, total = self.input_tokens, self.total_tokens
        # Counts in Anthropic's shape, whose input leaves out the cache.
        if read is not None and total is None:
            read += (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        prompt = self.prompt_tokens or _first_count(self.prompt_tokens, read)
        output = self.completion_tokens or _first_count(self.completion_tokens, self.output_tokens)
        reasoning = _first_count(of_output.reasoning_tokens, self.reasoning_tokens)
        cached = _first_count(
            of_prompt.cached_tokens,
            self.cached_tokens,
            self.prompt_cache_hit_tokens,
            self.num_cached_tokens,
            self.cache_read_input_tokens,
        )
        # Some servers count reasoning, cached tokens or one whole side only in the total.
        if prompt is None or output is None:
            if total and output and total > output:
                prompt = total - output
            elif total and prompt and total > prompt:
                output = total - prompt
            return Usage(prompt, cached, output, reasoning)
        uncounted = total - prompt - output if total and prompt else 0
        if cached and (cached > prompt or cached == uncounted != reasoning):
            prompt, uncounted = prompt + cached, uncounted - cached
        if reasoning and (reasoning > output or reasoning == uncounted):
            output += reasoning
        elif reasoning is None and uncounted > 0:  # Gemini shows its thinking only in the total.
            output, reasoning = output + uncounted, uncounted
        return Usage(prompt, cached, output, reasoning)


def _first_count(*counts: int | None) -> int | None:
    """Zero only if no other name has more."""
    if any(counts):
        return next(filter(None, counts))
    return 0 if 0 in counts else None


def vllm_times(metrics: Any) -> EngineTimes:
    """vLLM's time to first token starts when the request is scheduled, so it is the prefill."""
    return EngineTimes(
        queue=seconds(dig(metrics, "queue_time_ms"), 1e-3),
        prefill=seconds(dig(metrics, "time_to_first_token_ms"), 1e-3),
        decode=seconds(dig(metrics, "generation_time_ms"), 1e-3),
    )


class Function(Payload):
    name: str | None = None
    arguments: Any = None

    def arguments_text(self) -> str:
        """OpenAI sends fragments of JSON text; TGI and Ollama's own routes send the object."""
        if isinstance(self.arguments, str | None):
            return self.arguments or ""
        return json.dumps(self.arguments, ensure_ascii=False, separators=(",", ":"))


class ToolCall(Payload):
    index: int | None = None
    id: Any = None
    function: Function | None = None
    custom: Any = None


class ChatMessage(Payload):
    role: Any = None
    content: str | list[Any] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    thinking: Any = None
    thinking_blocks: Any = None
    thought: Any = None
    images: Any = None
    refusal: str | None = None
    audio: Any = None
    tool_calls: list[ToolCall] | ToolCall | None = None
    function_call: Function | None = None

    def has_rare_parts(self) -> bool:
        return bool(
            self.reasoning_details
            or self.reasoning_text
            or self.thinking
            or self.thinking_blocks
            or self.thought
            or self.images
            or self.audio
        )


_EMPTY = ChatMessage()
_DELTA_FIELDS = frozenset(ChatMessage.__struct_fields__)


class ChatChoice(Payload):
    index: int | None = None
    delta: ChatMessage | None = None
    message: ChatMessage | None = None
    text: Any = None
    finish_reason: str | None = None
    usage: OpenAIUsage | None = None
    error: Any = None


class GroqExtras(Payload):
    usage: OpenAIUsage | None = None


C = TypeVar("C", bound=ChatChoice)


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


class OpenAIChat(Dialect):
    name = "openai_chat"
    prompt_fields: ClassVar[tuple[str, ...]] = ("messages", "tools")
    usage_is_opt_in = True
    event_fields = frozenset({"choices", "usage", "timings", "metrics", "prompt_progress"})
    decoder: ClassVar[Decoder[Any]] = Decoder(Chunk[ChatChoice] | list[Chunk[ChatChoice]])

    _last_index: int = 0
    _notice: LoadingNotice | None = None
    # By choice and index: the id of the latest call, as some servers give them all one index.
    _call_ids: dict[tuple[int, int], str] = msgspec.field(default_factory=dict)
    _known_ids: dict[str, None] = msgspec.field(default_factory=dict)

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        if _OPTIONS.isdisjoint(request):
            return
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

    def read_headers(self, headers: Mapping[str, str]) -> None:
        if not TGI_HEADERS.isdisjoint(headers):
            read_tgi_headers(self.reply, headers)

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
        try:
            document = self.decoder.strict(data)
        except NOT_STRICT:
            document = self.decoder.decode(data)
        chunks: list[Chunk[ChatChoice]] = document if type(document) is list else [document]
        choices = None
        for chunk in chunks:
            self._read(chunk, len(chunks) == 1)
            choices = chunk.choices if choices is None else choices
        is_piece_of_a_stream = choices and choices[0].message is None and choices[0].delta
        if choices is not None and not is_piece_of_a_stream:
            self.reply.close()

    def read_done(self) -> None:
        self.reply.close()

    def has_no_output(self, event: dict[str, Any]) -> bool:
        choices = event.get("choices")
        for choice in choices if isinstance(choices, list) else ():
            delta = dig(choice, "delta")
            unread = delta.keys() - _DELTA_FIELDS if isinstance(delta, dict) else ()
            if any(delta[n] for n in unread) or any(dig(choice, n) for n in _OUTPUT_OF_CHOICE):
                return False
        return super().has_no_output(event)

    def read_choice(self, index: int, choice: ChatChoice) -> None:
        message = choice.delta or choice.message
        # A message beside an empty delta restates the text, unless none has been streamed.
        if choice.delta == _EMPTY and choice.message and not self.reply.choice(index).characters:
            message = choice.message
        if message is None:
            if choice.text and isinstance(choice.text, str):
                self.reply.text(index, choice.text)
            return
        # An engine that fills both fields puts the same text in each.
        if reasoning := message.reasoning or message.reasoning_content:
            self.reply.reasoning(index, reasoning)
        if message.has_rare_parts():
            self._read_rare_parts(index, message, has_reasoning=bool(reasoning))
        if content := message.content or message.refusal:
            if isinstance(content, str):
                self.reply.text(index, content)
            else:
                self._read_parts(index, content)
        if message.tool_calls or message.function_call:
            self._read_calls(index, message)

    def text_delta_of(self, index: int, choice: ChatChoice) -> TextDelta | None:
        """If the choice holds one piece of text, and nothing else."""
        message = choice.delta
        if (
            message is None
            or message.tool_calls
            or message.function_call
            or message.has_rare_parts()
        ):
            return None
        reasoning, content = message.reasoning or message.reasoning_content, message.content
        if reasoning and not (content or message.refusal):
            return TextDelta(index, reasoning, is_reasoning=True)
        if content and isinstance(content, str) and not reasoning:
            return TextDelta(index, content)
        return None

    def _read(self, chunk: Chunk[ChatChoice], is_whole: bool = False) -> None:
        reply = self.reply
        if chunk.error:
            reply.fail(failure_of_event(chunk.error))
        is_opening = reply.pace.first_at is None
        if is_opening and not (chunk.id or chunk.model) and self._is_notice(chunk):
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
        if is_opening or reply.model is None:
            self._read_opening(chunk)
        if chunk.metrics:
            reply.report_times(vllm_times(chunk.metrics))
        if chunk.x_groq and not chunk.usage:
            chunk.usage = chunk.x_groq.usage
        if chunk.usage or chunk.timings:
            reply.understood |= not chunk.choices
            self._read_usage(chunk, is_whole)

    def _is_notice(self, chunk: Chunk[ChatChoice]) -> bool:
        """Whether a chunk that comes before any output is a gateway's own, with text in it."""
        if not chunk.choices or chunk.choices[0].index is not None:
            return False
        delta, reply = chunk.choices[0].delta, self.reply
        if delta is None or delta.content or not delta.reasoning_content:
            return False
        self._notice = notice = self._notice or LoadingNotice()
        if not notice.continues_with(delta.reasoning_content, reply.now):
            return False
        reply.report_times(EngineTimes(load=notice.seconds))
        return True

    def _read_opening(self, chunk: Chunk[ChatChoice]) -> None:
        reply = self.reply
        if not reply.produced and (names_keep_alive(chunk.id) or names_keep_alive(chunk.model)):
            return
        reply.note_model(chunk.model)
        reply.id = reply.id or short_text(chunk.id)
        # llama.cpp names the role on every progress event too, while it is still in prefill.
        if reply.produced or chunk.prompt_progress:
            return
        for choice in chunk.choices or ():
            if choice.delta and choice.delta.role and not (choice.index or choice.finish_reason):
                reply.open()

    def _read_usage(self, chunk: Chunk[ChatChoice], is_whole: bool) -> None:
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

    def _count_other_choices(self, choices: list[ChatChoice], of_first: int | None) -> None:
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

    def _read_rare_parts(self, index: int, message: ChatMessage, *, has_reasoning: bool) -> None:
        reply = self.reply
        if message.images or dig(message.audio, "data") or dig(message.audio, "transcript"):
            reply.result(index)
        texts = [message.reasoning_text, message.thinking, message.thought]
        texts += (dig(block, "thinking") for block in as_list(message.thinking_blocks))
        for detail in as_list(message.reasoning_details):
            if dig(detail, "summary") or dig(detail, "data"):  # A digest, or encrypted.
                reply.reasoning_hidden = True
                reply.unusable_output()
            texts.append(dig(detail, "text") or dig(detail, "summary"))
        if not has_reasoning and (text := "".join(t for t in texts if isinstance(t, str))):
            reply.reasoning(index, text)

    def _read_parts(self, index: int, parts: list[Any]) -> None:
        for part in parts:
            if (text := dig(part, "text")) and isinstance(text, str):
                is_reasoning = part.get("type") in ("reasoning", "reasoning_text", "thinking")
                (self.reply.reasoning if is_reasoning else self.reply.text)(index, text)
            elif thinking := dig(part, "thinking"):
                self.reply.reasoning(index, "".join(Prompt().add([thinking]).texts))

    def _read_calls(self, index: int, message: ChatMessage) -> None:
        calls = message.tool_calls or ToolCall(function=message.function_call)
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            function = call.function or Function()
            if function.name or call.id or call.custom:
                self.reply.call_named(call.id, function.name or dig(call.custom, "name"))
            if function.name or function.arguments or call.custom:
                place = index, position if call.index is None else call.index
                arguments = function.arguments_text()
                # Others make up a new id for every fragment, so an id alone begins nothing.
                begins = bool(function.name) and arguments.lstrip()[:1] in ("", "{")
                call_id = short_text(call.id)
                has_room = len(self._known_ids) + len(self._call_ids) < 2 * MAX_TOOL_CALLS
                if call_id and has_room and (begins or call_id in self._known_ids):
                    self._known_ids[call_id] = None
                    self._call_ids[place] = call_id
                call_id = self._call_ids.get(place)
                key = call_id if call_id and call.index is None else (place, call_id)
                self.reply.tool_call(index, key, arguments)
