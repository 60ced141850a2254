"""What a request asks for, without its content."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from sidecar.stream.json_pieces import LongText
from sidecar.stream.media import (
    ENCODED_FIELDS,
    MEDIA_FIELDS,
    is_data_url,
    is_media_part,
    text_source,
)
from sidecar.stream.request_json import Bulky, slices

# The usual rule of thumb for English. Counts made with it are always marked as estimates.
CHARACTERS_PER_TOKEN = 4
_NOT_PROMPT_TEXT = ENCODED_FIELDS | {"type"}
# Names in a tool's schema are the caller's own, whatever they look like.
_SCHEMA_FIELDS = frozenset({"parameters", "input_schema"})
_SPECIAL_FIELDS = _NOT_PROMPT_TEXT | _SCHEMA_FIELDS | MEDIA_FIELDS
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
    # How many images, audio clips, videos and files the prompt has. The estimate leaves them out.
    media: int = 0
    malformed: bool = False
    only_loads_model: bool = False

    @property
    def choices(self) -> int:
        return self.prompts * self.choices_per_prompt


class Media(NamedTuple):
    """Stands in a prompt for parts that are not text."""

    parts: int


def media_in(field: Any) -> Media:
    """The value of one of `MEDIA_FIELDS`."""
    is_list = isinstance(field, list) and not (field and isinstance(field[0], int | float))
    return Media(len(field) if is_list else int(bool(field)))


def prompt_parts(prompt: list[Any]) -> Iterator[str | int]:
    """The text in these request fields, and a count for each list of token ids or bulky field."""
    return (part for part in _parts(prompt) if not isinstance(part, Media))


def _parts(prompt: list[Any], *, in_schema: bool = False) -> Iterator[str | int | Media]:
    pending = prompt[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield Media(1) if is_data_url(value) else value
        elif isinstance(value, dict):
            if _SPECIAL_FIELDS.isdisjoint(value):
                pending += reversed(value.values())
            elif in_schema:
                pending += [v for k, v in reversed(value.items()) if k not in _NOT_PROMPT_TEXT]
            else:
                pending += reversed(_contents(value))
        elif isinstance(value, list) and value:
            if type(value[0]) is int:
                yield len(value)
            else:
                pending += reversed(value)
        elif isinstance(value, _Schema):
            yield from _parts([value.schema], in_schema=True)
        elif isinstance(value, Media):
            yield value
        elif isinstance(value, LongText):
            yield from [Media(1)] if is_data_url(value.parts[0]) else value.parts
        elif isinstance(value, Bulky):
            yield Media(value.media)
            yield _bulky_tokens(value)


class _Schema(NamedTuple):
    schema: Any


def _contents(part: dict[str, Any]) -> list[Any]:
    if is_media_part(part):
        return [Media(1)]
    if (text := text_source(part)) is not None:
        return [text]
    return [
        media_in(value)
        if name in MEDIA_FIELDS
        else _Schema(value)
        if name in _SCHEMA_FIELDS
        else value
        for name, value in part.items()
        if name not in _NOT_PROMPT_TEXT
    ]


def _bulky_tokens(field: Bulky) -> int:
    if _TOKEN_IDS.match(field.text):
        return sum(part.count(b",") for part in slices(field.text)) + 1
    return (len(field.text) - field.media_bytes) // CHARACTERS_PER_TOKEN


def measure_prompt(prompt: list[Any]) -> tuple[int | None, int]:
    """An estimate of the tokens in its text, and the number of its parts that are media."""
    token_ids = size = media = 0
    for part in _parts(prompt):
        if isinstance(part, str):
            # In bytes, since other scripts take more tokens a character than English does.
            size += len(part) if part.isascii() else _encoded_size(part)
        elif isinstance(part, int):
            token_ids += part
        else:
            media += part.parts
    return token_ids + -(-size // CHARACTERS_PER_TOKEN) or None, media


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
