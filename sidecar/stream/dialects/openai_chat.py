"""OpenAI chat completions, with the reasoning fields that engines add."""

import json
from typing import Any

from sidecar.record import short_text
from sidecar.stream.ask import dig, prompt_parts
from sidecar.stream.dialects.base import Payload, as_list
from sidecar.stream.dialects.openai_choices import BaseChoice, ChoicesDialect, Chunk
from sidecar.stream.engine_times import EngineTimes
from sidecar.stream.inline_calls import MAX_TOOL_CALLS
from sidecar.stream.json_text import Decoder
from sidecar.stream.keep_alives import LoadingNotice
from sidecar.stream.repeats import TextDelta
from sidecar.stream.reply import Reply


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


class ChatChoice(BaseChoice):
    delta: ChatMessage | None = None
    message: ChatMessage | None = None
    text: Any = None


class OpenAIChat(ChoicesDialect[ChatChoice]):
    name = "openai_chat"
    prompt_fields = ("messages", "tools")
    decoder = Decoder(Chunk[ChatChoice] | list[Chunk[ChatChoice]])
    delta_fields = frozenset(ChatMessage.__struct_fields__)
    _notice: LoadingNotice | None = None

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply)
        # By choice and index: the id of the latest call, as some servers give them all one index.
        self._call_ids: dict[tuple[int, int], str] = {}
        self._known_ids: set[str] = set()

    def read_choice(self, index: int, choice: ChatChoice) -> None:
        message = choice.delta or choice.message
        # A message beside an empty delta restates the text, unless none has been streamed.
        if choice.message and message == _EMPTY and not self.reply.choice(index).characters:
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

    def is_delta(self, choice: ChatChoice) -> bool:
        return choice.delta is not None and choice.message is None

    def is_notice(self, chunk: Chunk[ChatChoice]) -> bool:
        if chunk.id or chunk.model or not chunk.choices or chunk.choices[0].index is not None:
            return False
        delta, reply = chunk.choices[0].delta, self.reply
        if delta is None or delta.content or not delta.reasoning_content:
            return False
        self._notice = notice = self._notice or LoadingNotice()
        if not notice.continues_with(delta.reasoning_content, reply.now):
            return False
        reply.report_times(EngineTimes(load=notice.seconds))
        return True

    def opens(self, choice: ChatChoice) -> bool:
        return bool(choice.delta and choice.delta.role)

    def text_delta_of(self, index: int, choice: ChatChoice) -> TextDelta | None:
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
                texts = (text for text in prompt_parts([thinking]) if isinstance(text, str))
                self.reply.reasoning(index, "".join(texts))

    def _read_calls(self, index: int, message: ChatMessage) -> None:
        calls = message.tool_calls or ToolCall(function=message.function_call)
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            function = call.function or Function()
            if function.name or function.arguments or call.custom:
                place = index, position if call.index is None else call.index
                arguments = function.arguments_text()
                # Others make up a new id for every fragment, so an id alone begins nothing.
                begins = bool(function.name) and arguments.lstrip()[:1] in ("", "{")
                call_id = short_text(call.id)
                has_room = len(self._known_ids) + len(self._call_ids) < 2 * MAX_TOOL_CALLS
                if call_id and has_room and (begins or call_id in self._known_ids):
                    self._known_ids.add(call_id)
                    self._call_ids[place] = call_id
                call_id = self._call_ids.get(place)
                key = call_id if call_id and call.index is None else (place, call_id)
                self.reply.tool_call(index, key, arguments)
