"""Finds in a request's history what shows which reply it follows.

It reads Chat Completions, Responses, Messages and Ollama's chat, whose shapes do not clash. It goes
back from the end, and no further than the user's turn.
"""

import json
import zlib
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import msgspec
from msgspec import Raw

from sidecar.record import short_text
from sidecar.stream.ask import dig
from sidecar.stream.json_text import ANY_JSON
from sidecar.stream.request_json import Shortened

DIALECTS_WITH_TOOLS = frozenset({"openai_chat", "openai_responses", "anthropic", "ollama"})
# Enough to find the reply by, however many calls it made.
MAX_CALLS = 16
_MAX_MESSAGES, _MAX_PARTS = 256, 64
_MAX_BUILT_BYTES, _TEXT_CHARACTERS = 256 * 1024, 16 * 1024


class ToolCalls(msgspec.Struct, gc=False):
    """Those of one reply, as the engine sent them or as a later request repeats them."""

    ids: dict[str, None] = {}
    names: dict[str, None] = {}
    # Of their arguments, without the spaces that a client may change.
    checksum: int = 0

    def add(self, call_id: object, name: object) -> None:
        for kept, value in ((self.ids, call_id), (self.names, name)):
            if len(kept) < MAX_CALLS and (text := short_text(value)):
                kept[text] = None

    def add_arguments(self, text: str) -> None:
        self.checksum = zlib.crc32("".join(text.split()).encode(errors="replace"), self.checksum)


class Conversation(msgspec.Struct):
    """Its texts are content, so keep only their hashes. None is one that the history lacks."""

    # The calls whose results it brings, if it brings any.
    answers: ToolCalls | None = None
    opening: str = ""
    # The user's message that the work began with, and the first call that followed it.
    turn: str | None = None
    first_call_id: str | None = None
    # The last message of the request that made those calls, and of this one.
    previous: str | None = None
    last: str = ""


def read_conversation(document: dict[str, Any], *, offers_tools: bool) -> Conversation | None:
    """None if it has nothing to do with tools, or if its end was not read."""
    history = document.get("messages") or document.get("input")
    if isinstance(history, str | Raw):
        history = [{"role": "user", "content": history}]
    if not isinstance(history, list) or isinstance(document, Shortened):
        return None
    found, groups = Conversation(), groupby(_newest_first(history), _is_from_model)
    for position, (is_from_model, newest_first) in enumerate(groups):
        group = list(newest_first)[::-1]
        if is_from_model:
            if found.answers is None:
                break
            calls = found.answers if position == 1 else ToolCalls()
            found.first_call_id = _add_calls(calls, group, with_arguments=position == 1)
            continue
        results = [call_id for message in group for call_id in _results_in(message)]
        if position == 0 and not (results or offers_tools):
            return None
        if position == 0:
            found.last = _text_of(group[-1])
            for call_id in results:
                found.answers = found.answers or ToolCalls()
                found.answers.add(call_id, None)
        elif position == 2:
            found.previous = _text_of(group[-1])
        if not results:
            found.turn = _text_of(group[-1])
            break
    if found.answers and (response_id := short_text(document.get("previous_response_id"))):
        found.answers.ids = {response_id: None}
    start = (_built(message) for message in history[:4])
    first_user = next((message for message in start if dig(message, "role") == "user"), None)
    system = document.get("system") or document.get("instructions") or history[0]
    found.opening = _text_of(system) + _text_of(first_user)
    return found


def _newest_first(history: list[Any]) -> Iterator[dict[str, Any]]:
    for message in map(_built, islice(reversed(history), _MAX_MESSAGES)):
        if isinstance(message, dict) and message.get("role") not in ("system", "developer"):
            yield message


def _is_from_model(message: dict[str, Any]) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    return not _is_result_item(message)


def _is_result_item(item: dict[str, Any]) -> bool:
    kind = item.get("type")
    return isinstance(kind, str) and kind.endswith("_output")


def _results_in(message: dict[str, Any]) -> list[object]:
    """The ids of the calls that it answers. Ollama's results have none."""
    if message.get("role") in ("tool", "function"):
        return [message.get("tool_call_id")]
    if _is_result_item(message):
        return [message.get("call_id")]
    return [p.get("tool_use_id") for p in _parts(message, "content") if p["type"] == "tool_result"]


def _add_calls(
    calls: ToolCalls, group: list[dict[str, Any]], *, with_arguments: bool
) -> str | None:
    """Returns the id of the first."""
    made = [call for message in group for call in _calls_in(message)]
    for call_id, name, arguments in made[:MAX_CALLS]:
        calls.add(call_id, name)
        if with_arguments and isinstance(arguments, str):
            calls.add_arguments(arguments)
        elif with_arguments and isinstance(arguments, dict):
            calls.add_arguments(json.dumps(arguments, ensure_ascii=False, default=len))
    return short_text(made[0][0]) if made else None


def _calls_in(message: dict[str, Any]) -> Iterator[tuple[object, object, object]]:
    if "call_id" in message:
        yield message["call_id"], message.get("name"), message.get("arguments")
    if isinstance(call := message.get("function_call"), dict):
        yield None, call.get("name"), call.get("arguments")
    for call in _parts(message, "tool_calls"):
        yield call.get("id"), dig(call, "function", "name"), dig(call, "function", "arguments")
    for part in _parts(message, "content"):
        if part["type"] == "tool_use":
            yield part.get("id"), part.get("name"), part.get("input")


def _parts(message: dict[str, Any], field: str) -> list[dict[str, Any]]:
    parts = _built(message.get(field), only=b"[")
    built = map(_built, parts[:_MAX_PARTS] if isinstance(parts, list) else ())
    return [{"type": None} | part for part in built if isinstance(part, dict)]


def _text_of(value: Any, depth: int = 0) -> str:
    """The start and end of its text. Clients move marks such as `cache_control` between calls."""
    value = _built(value)
    if isinstance(value, dict):
        return _text_of(value.get("content") or value.get("output") or value.get("text"), depth)
    if isinstance(value, list) and depth < 2:
        value = "".join(_text_of(part, depth + 1) for part in value[-_MAX_PARTS:])
    if not isinstance(value, str):
        return ""
    is_long = len(value) > 2 * _TEXT_CHARACTERS
    return value[:_TEXT_CHARACTERS] + value[-_TEXT_CHARACTERS:] if is_long else value


def _built(value: Any, only: bytes = b"") -> Any:
    """A large body leaves most of its values unbuilt. `only` is how the one wanted begins."""
    if type(value) is not Raw:
        return value
    if len(value) > _MAX_BUILT_BYTES or memoryview(value)[: len(only)] != only:
        return None
    try:
        return ANY_JSON.decode(bytes(value))
    except ValueError:
        return None
