"""vLLM's own variants of OpenAI's routes: a batch of chats, and generation from token ids."""

from typing import Any

from sidecar.stream.ask import Ask, count, dig
from sidecar.stream.dialects.openai_chat import ChatChoice, Chunk, OpenAIChat
from sidecar.stream.json_text import Decoder
from sidecar.stream.repeats import TextDelta


class ChatBatch(OpenAIChat):
    usage_is_opt_in = False

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        super().read_request(request, ask)
        conversations = request.get("messages")
        ask.prompts = count(len(conversations) if isinstance(conversations, list) else None)


class TokenChoice(ChatChoice):
    text: str | None = None
    token_ids: list[int] | None = None


class TokensIn(OpenAIChat):
    """It answers with chat messages, text or bare token ids, as `output_mode` says."""

    prompt_fields = ("token_ids", "tools")
    decoder = Decoder(Chunk[TokenChoice] | list[Chunk[TokenChoice]])

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        super().read_request(request, ask)
        ask.choices_per_prompt = count(dig(request, "sampling_params", "n"))

    def read_choice(self, index: int, choice: ChatChoice) -> None:
        assert isinstance(choice, TokenChoice)
        if choice.delta or choice.message:
            super().read_choice(index, choice)
        elif choice.text:
            self.reply.text(index, choice.text)
        elif choice.token_ids and choice.text is None:
            self.reply.result(index)

    def text_delta_of(self, index: int, choice: ChatChoice) -> TextDelta | None:
        """No event repeats the one before, because each has its own ids."""
        return None
