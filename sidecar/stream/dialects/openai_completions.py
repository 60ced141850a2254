"""OpenAI's legacy completions. Mistral, and some gateways, answer them in the shape of a chat."""

from typing import Any

from sidecar.stream.ask import Ask, batch_size
from sidecar.stream.dialects.openai_chat import ChatChoice, Chunk, OpenAIChat
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import TextDelta


class TextChoice(ChatChoice):
    text: str | None = None


class OpenAICompletions(OpenAIChat):
    name = "openai_completions"
    prompt_fields = ("prompt", "suffix")
    decoder = Decoder(Chunk[TextChoice] | list[Chunk[TextChoice]])

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        super().read_request(request, ask)
        ask.prompts = batch_size(request.get("prompt"))

    def read_choice(self, index: int, choice: ChatChoice) -> None:
        if choice.text:
            self.reply.text(index, choice.text)
        else:
            super().read_choice(index, choice)

    def text_delta_of(self, index: int, choice: ChatChoice) -> TextDelta | None:
        return TextDelta(index, choice.text) if choice.text else None
