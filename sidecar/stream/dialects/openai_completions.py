"""OpenAI's legacy completions."""

from typing import Any

from sidecar.stream.ask import Ask, batch_size, dig
from sidecar.stream.dialects.openai_choices import BaseChoice, ChoicesDialect, Chunk
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import TextDelta


class TextChoice(BaseChoice):
    text: str | None = None
    # Mistral's fill-in-the-middle route, and some gateways, answer in the shape of a chat.
    delta: Any = None
    message: Any = None


class OpenAICompletions(ChoicesDialect[TextChoice]):
    name = "openai_completions"
    prompt_fields = ("prompt", "suffix")
    decoder = Decoder(Chunk[TextChoice] | list[Chunk[TextChoice]])

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        ask = super().ask(request)
        ask.prompts = batch_size(request.get("prompt"))
        return ask

    def read_choice(self, index: int, choice: TextChoice) -> None:
        text = choice.text or dig(choice.delta or choice.message, "content")
        if text and isinstance(text, str):
            self.reply.text(index, text)

    def text_delta_of(self, index: int, choice: TextChoice) -> TextDelta | None:
        return TextDelta(index, choice.text) if choice.text else None
