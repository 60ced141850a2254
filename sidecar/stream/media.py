"""Which parts of a prompt are images, audio, video or files. Their size says nothing of tokens."""

import re
from typing import Any

from sidecar.steps import Steps
from sidecar.stream.json_outline import STRETCH_BYTES, Scanner

# Each holds one part, or a list of parts.
MEDIA_FIELDS = frozenset(
    {"image_url", "video_url", "audio_url", "input_audio", "file_data", "file_url", "file_id"}
    | {"images", "multimodal_data", "image_data", "video_data", "audio_data"}
    | {"image_embeds", "video_embeds", "audio_embeds", "prompt_embeds"}
)
# Encoded, but not a part by themselves.
ENCODED_FIELDS = frozenset({"data", "signature", "encrypted_content"})
_MEDIA_TYPES = frozenset(
    {"image", "audio", "video", "file", "document", "input_image", "input_video", "input_file"}
    | {"image_generation_call"}
)
_DATA_URL = re.compile(r"data:[\w.+/;=-]{0,100};base64,")
_NAMES = "|".join(sorted(MEDIA_FIELDS | ENCODED_FIELDS | {"source", "image", "result"})).encode()
# A quote inside a string has a backslash before it, so this finds only real names.
_FIELD = re.compile(rb'"(%b)"\s{0,16}:\s{0,16}(?=["\[{])' % _NAMES)
_LONGEST_FIELD = 64
_TEXT_SOURCE = re.compile(rb'[^{}]{0,100}?"type"\s*:\s*"(?:text|content)"')
_BASE64 = re.compile(rb'"(?:data:[^,]{0,100},)?[\w+/\\]{64}')
_MAX_FIELDS = 10_000


def is_media_part(part: dict[str, Any]) -> bool:
    kind = part.get("type")
    return isinstance(kind, str) and kind in _MEDIA_TYPES and text_source(part) is None


def text_source(part: dict[str, Any]) -> Any:
    """What an Anthropic document holds, if that is text and not a file."""
    source = part.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):
        return source.get("data") or source.get("content")
    return None


def is_data_url(text: str) -> bool:
    return text.startswith("data:") and _DATA_URL.match(text) is not None


def find_media(text: memoryview) -> Steps[tuple[int, int]]:
    """How many parts are in JSON that is not decoded, and how many of its bytes are not text."""
    scanner = Scanner(text)
    at = parts = size = fields = 0
    while at < len(text) and fields < _MAX_FIELDS:
        field = _FIELD.search(text, at, at + STRETCH_BYTES + _LONGEST_FIELD)
        yield from scanner.spend((field.end() - at if field else STRETCH_BYTES) // 4)
        if field is None:
            at += STRETCH_BYTES
            continue
        name, start, fields = bytes(field[1]).decode(), field.end(), fields + 1
        at = start
        if name == "source":
            if text[start] != ord("{") or _TEXT_SOURCE.match(text, start + 1, start + 200):
                continue
        elif name not in MEDIA_FIELDS and not _BASE64.match(text, start):
            continue
        try:
            at = yield from scanner.next_separator(start)
            if text[start] == ord("["):
                parts += yield from _count_items(scanner, text, start, at)
            else:
                parts += name not in ENCODED_FIELDS
        except ValueError:
            break
        size += at - start
    return parts, size


def _count_items(scanner: Scanner, text: memoryview, at: int, end: int) -> Steps[int]:
    items = 0
    while items < _MAX_FIELDS and at < end and text[at] in b"[,":
        start, at = at + 1, (yield from scanner.next_separator(at + 1))
        items += at > start
    return items
