"""Which parts of a prompt are images, audio, video or files. Their size says nothing of tokens."""

import re
from typing import Any

# Each holds one part, or a list of parts.
MEDIA_FIELDS = frozenset(
    {"image_url", "video_url", "audio_url", "input_audio", "file_data", "file_url", "file_id"}
    | {"images", "multimodal_data", "image_data", "video_data", "audio_data"}
    | {"image_embeds", "video_embeds", "audio_embeds", "prompt_embeds"}
)
# Encoded, but not a part by themselves.
ENCODED_FIELDS = frozenset({"data", "signature", "encrypted_content"})
DATA_URL = re.compile(r"data:[\w.+/;=-]{0,100};base64,")
_MEDIA_TYPES = frozenset(
    {"image", "audio", "video", "file", "document", "input_image", "input_video", "input_file"}
    | {"image_generation_call"}
)


def is_media_part(part: dict[str, Any]) -> bool:
    kind = part.get("type")
    return isinstance(kind, str) and kind in _MEDIA_TYPES and text_source(part) is None


def text_source(part: dict[str, Any]) -> Any:
    """What an Anthropic document holds, if that is text and not a file."""
    source = part.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):
        return source.get("data") or source.get("content")
    return None


def parts_in(field: Any) -> int:
    """For the value of one of `MEDIA_FIELDS`."""
    is_list = isinstance(field, list) and not (field and isinstance(field[0], int | float))
    return len(field) if is_list else int(bool(field))
