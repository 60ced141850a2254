"""What a request asks for, and the size and the hashes of its prompt."""

import hashlib
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, groupby
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.stream.media import (
    DATA_URL,
    ENCODED_FIELDS,
    MEDIA_FIELDS,
    is_media_part,
    parts_in,
    text_source,
)

# The usual rule of thumb for English. Counts made with it are always marked as estimates.
CHARACTERS_PER_TOKEN = 4
# In bytes, from 256 to 1 MiB in steps of √2, so that a shared length is known to within 30%.
PREFIX_LENGTHS = tuple(round(256 * 2 ** (step / 2)) for step in range(25))
_NOT_PROMPT_TEXT = ENCODED_FIELDS | {"type"}
# Names in a tool's schema are the caller's own, whatever they look like.
_SCHEMA_FIELDS = frozenset({"parameters", "input_schema"})
_has_only_text = (_NOT_PROMPT_TEXT | _SCHEMA_FIELDS | MEDIA_FIELDS).isdisjoint


class Ask(msgspec.Struct, gc=False):
    """It holds none of the request's content."""

    model: str | None = None
    stream: bool = False
    offers_tools: bool = False
    prompts: int = 1
    choices_per_prompt: int = 1
    wants_json: bool = False
    wants_bytes: bool = False
    max_output_tokens: int | None = None
    hides_reasoning: bool = False
    input_estimate: int | None = None
    # How many images, audio clips, videos and files the prompt has. The estimate leaves them out.
    media: int = 0
    malformed: bool = False
    only_loads_model: bool = False

    @property
    def choices(self) -> int:
        return self.prompts * self.choices_per_prompt


class MediaParts(msgspec.Struct):
    """Stands in a prompt for parts that are not text."""

    count: int


class TokenIds(msgspec.Struct):
    """Stands in a prompt for a list of token ids that was not built."""

    count: int


class _Schema(msgspec.Struct):
    schema: Any


class Prompt(msgspec.Struct):
    texts: list[str] = []
    # JSON that was too long to build, and how many of `texts` come before the first of it.
    unbuilt: list[Raw] = []
    texts_before_unbuilt: int | None = None
    # The `id` of each of those that is part of a tool's schema.
    unbuilt_in_schema: set[int] = set()
    token_ids: int = 0
    media: int = 0

    def add(self, values: Iterable[Any], *, in_schema: bool = False) -> "Prompt":
        """Finds the text in these fields of a request."""
        pending = [*values][::-1]
        while pending:
            value = pending.pop()
            kind = type(value)
            if kind is str:
                if DATA_URL.match(value):
                    self.media += 1
                else:
                    self.texts.append(value)
            elif kind is dict:
                if _has_only_text(value):
                    pending += reversed(value.values())
                elif in_schema:
                    pending += [v for k, v in reversed(value.items()) if k not in _NOT_PROMPT_TEXT]
                else:
                    pending += reversed(_contents(value))
            elif kind is Raw:
                self._add_unbuilt([value], in_schema)
            elif kind is list and value:
                if type(value[0]) is int:
                    self.token_ids += len(value)
                elif type(value[len(value) // 2]) is Raw:  # There may be thousands in a row.
                    for kind, run in groupby(value, type):
                        if kind is Raw:
                            self._add_unbuilt([*run], in_schema)
                        else:
                            self.add(run, in_schema=in_schema)
                else:
                    pending += reversed(value)
            elif kind is _Schema:
                self.add([value.schema], in_schema=True)
            elif kind is MediaParts:
                self.media += value.count
            elif kind is TokenIds:
                self.token_ids += value.count
        return self

    def _add_unbuilt(self, values: list[Raw], in_schema: bool) -> None:
        if not self.unbuilt:
            self.texts_before_unbuilt = len(self.texts)
        self.unbuilt += values
        if in_schema:
            self.unbuilt_in_schema.update(map(id, values))

    def estimate(self, unbuilt_bytes: int = 0) -> int | None:
        """Of its tokens. It goes by bytes, since other scripts take more tokens than English."""
        size = len("".join(self.texts).encode("utf-8", "replace")) + unbuilt_bytes
        return self.token_ids - (-size // CHARACTERS_PER_TOKEN) or None

    def prefix_hashes(self, state: "hashlib.blake2b", model: str | None) -> list[str]:
        """One for each of `PREFIX_LENGTHS` that it reaches. They show sharing, and no text."""
        text = "".join(self.texts[: self.texts_before_unbuilt]).encode("utf-8", "replace")
        rest = start_of(self.unbuilt, PREFIX_LENGTHS[-1]) if self.unbuilt else b""
        state.update(f"{model}\0".encode())
        hashes, start, size = [], 0, len(text)
        for end in PREFIX_LENGTHS:
            if end > size + len(rest):
                break
            state.update(text[start:end])
            if end > size:  # A checksum is five times as fast, and only its keyed hash is kept.
                stretch = rest[max(start - size, 0) : end - size]
                state.update(zlib.crc32(stretch).to_bytes(4))
            hashes.append(state.hexdigest()[:12])
            start = end
        return hashes


def start_of(values: list[Raw], size: int) -> memoryview:
    """The first bytes of their text, one after another."""
    if len(values[0]) >= size or len(values) == 1:
        return memoryview(values[0])[:size]
    ends = list(accumulate(map(len, values[:size])))
    whole = bisect_right(ends, size)
    cut = [memoryview(raw)[: size - ends[whole - 1]] for raw in values[whole : whole + 1]]
    return memoryview(b"".join([*values[:whole], *cut]))


def _contents(part: dict[str, Any]) -> list[Any]:
    if is_media_part(part):
        return [MediaParts(1)]
    if (text := text_source(part)) is not None:
        return [text]
    return [
        MediaParts(parts_in(value))
        if name in MEDIA_FIELDS
        else _Schema(value)
        if name in _SCHEMA_FIELDS
        else value
        for name, value in part.items()
        if name not in _NOT_PROMPT_TEXT
    ]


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
