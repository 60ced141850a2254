"""OpenAI chat completions, with the reasoning fields that engines add."""

import json
from typing import Any

from sidecar.stream.ask import dig, prompt_parts
from sidecar.stream.dialects.base import Wire
from sidecar.stream.dialects.openai_choices import BaseChoice, ChoicesDialect, Chunk
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import SoleText


class Function(Wire):
    name: str | None = None
    arguments: Any = None

    def arguments_text(self) -> str:
        """OpenAI sends fragments of JSON text; TGI and Ollama's own routes send the object."""
        if isinstance(self.arguments, str | None):
            return self.arguments or ""
        return json.dumps(self.arguments, ensure_ascii=False, separators=(",", ":"))


class ToolCall(Wire):
    index: int | None = None
    function: Function | None = None
    custom: Any = None


class Message(Wire):
    role: Any = None
    content: str | list[Any] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    audio: Any = None
    tool_calls: list[ToolCall] | ToolCall | None = None
    function_call: Function | None = None


class ChatChoice(BaseChoice):
    delta: Message | None = None
    message: Message | None = None


class OpenAIChat(ChoicesDialect[ChatChoice]):
    name = "openai_chat"
    prompt_fields = ("messages", "tools")
    decoder = Decoder(Chunk[ChatChoice] | list[Chunk[ChatChoice]])

    def read_choice(self, index: int, choice: ChatChoice) -> None:
        message = choice.delta or choice.message
        if message is None:
            return
        # An engine that fills both fields puts the same text in each.
        if reasoning := message.reasoning or message.reasoning_content:
            self.reply.reasoning(index, reasoning)
        if content := message.content or message.refusal:
            if isinstance(content, str):
                self.reply.text(index, content)
            else:
                self._read_parts(index, content)
        if message.tool_calls or message.function_call:
            self._read_calls(index, message)
        if message.audio and (dig(message.audio, "data") or dig(message.audio, "transcript")):
            self.reply.result(index)

    def opens(self, choice: ChatChoice) -> bool:
        return bool(choice.delta and choice.delta.role)

    def sole_text_of(self, index: int, choice: ChatChoice) -> SoleText | None:
        message = choice.delta
        if message is None or message.tool_calls or message.function_call or message.audio:
            return None
        reasoning, content = message.reasoning or message.reasoning_content, message.content
        if reasoning and not (content or message.refusal):
            return SoleText(index, reasoning, is_reasoning=True)
        if content and isinstance(content, str) and not reasoning:
            return SoleText(index, content)
        return None

    def _read_parts(self, index: int, parts: list[Any]) -> None:
        for part in parts:
            if (text := dig(part, "text")) and isinstance(text, str):
                self.reply.text(index, text)
            elif thinking := dig(part, "thinking"):
                texts = (text for text in prompt_parts([thinking]) if isinstance(text, str))
                self.reply.reasoning(index, "".join(texts))

    def _read_calls(self, index: int, message: Message) -> None:
        calls = message.tool_calls or ToolCall(function=message.function_call)
        for position, call in enumerate(calls if isinstance(calls, list) else [calls]):
            function = call.function or Function()
            if function.name or function.arguments or call.custom:
                key = position if call.index is None else call.index
                self.reply.tool_call(index, key, function.arguments_text())
