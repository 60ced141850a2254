"""What a request asks for, without its content."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from sidecar.stream.json_pieces import LongText
from sidecar.stream.request_json import Bulky, slices

# The usual rule of thumb for English. Counts made with it are always marked as estimates.
CHARACTERS_PER_TOKEN = 4
# Base64 media is huge, and says nothing of its length in tokens.
_NOT_PROMPT_TEXT = frozenset(
    {"image_url", "video_url", "audio_url", "images", "input_audio", "file_data", "data"}
    | {"multimodal_data", "signature", "encrypted_content", "type"}
)
_TOKEN_IDS = re.compile(rb"[\[\s]{1,64}\d")
# Megabytes of text are measured about three times as fast in slices, which reuse their memory.
_ENCODED_AT_ONCE = 64 * 1024


class Ask(msgspec.Struct, gc=False):
    model: str | None = None
    stream: bool = False
    prompts: int = 1
    choices_per_prompt: int = 1
    wants_json: bool = False
    hides_reasoning: bool = False
    input_estimate: int | None = None
    malformed: bool = False
    only_loads_model: bool = False

    @property
    def choices(self) -> int:
        return self.prompts * self.choices_per_prompt


def prompt_parts(prompt: list[Any]) -> Iterator[str | int]:
    """The text in these request fields, and a count for each list of token ids or bulky field."""
    pending = prompt[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += [v for k, v in reversed(value.items()) if k not in _NOT_PROMPT_TEXT]
        elif isinstance(value, list) and value:
            if type(value[0]) is int:
                yield len(value)
            else:
                pending += reversed(value)
        elif isinstance(value, LongText):
            yield from value.parts
        elif isinstance(value, Bulky):
            yield _bulky_tokens(value.text)


def _bulky_tokens(text: memoryview) -> int:
    if _TOKEN_IDS.match(text):
        return sum(part.count(b",") for part in slices(text)) + 1
    return len(text) // CHARACTERS_PER_TOKEN


def estimate_tokens(prompt: list[Any]) -> int | None:
    token_ids = size = 0
    for part in prompt_parts(prompt):
        if isinstance(part, int):
            token_ids += part
        else:
            # In bytes, since other scripts take more tokens a character than English does.
            size += len(part) if part.isascii() else _encoded_size(part)
    return token_ids + -(-size // CHARACTERS_PER_TOKEN) or None


def _encoded_size(text: str) -> int:
    if len(text) <= _ENCODED_AT_ONCE:
        return len(text.encode(errors="replace"))
    starts = range(0, len(text), _ENCODED_AT_ONCE)
    return sum(_encoded_size(text[start : start + _ENCODED_AT_ONCE]) for start in starts)


def count(value: Any) -> int:
    return value if type(value) is int and value > 0 else 1


def batch_size(prompt: Any) -> int:
    """A list of texts or of token lists is a batch; a list of token ids is one prompt."""
    is_batch = isinstance(prompt, list) and prompt and not any(type(p) is int for p in prompt)
    return len(prompt) if is_batch else 1


def dig(document: Any, *keys: str) -> Any:
    """The value at `keys`, or None if a caller's document has some other shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
