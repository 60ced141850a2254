"""OpenAI's legacy completions."""

from typing import Any

from sidecar.stream.ask import Ask, batch_size
from sidecar.stream.dialects.openai_choices import BaseChoice, ChoicesDialect, Chunk
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import SoleText


class TextChoice(BaseChoice):
    text: str | None = None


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
        if choice.text:
            self.reply.text(index, choice.text)

    def sole_text_of(self, index: int, choice: TextChoice) -> SoleText | None:
        return SoleText(index, choice.text) if choice.text else None
