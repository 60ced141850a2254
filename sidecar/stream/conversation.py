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
from sidecar.stream.request_json import Shortened, decode_value

DIALECTS_WITH_TOOLS = frozenset({"openai_chat", "openai_responses", "anthropic", "ollama"})
# Enough to find the reply by, however many calls it made.
MAX_CALLS = 16
_TEXT_TYPES = ("text", "input_text")
# Claude Code writes this before what the user typed while a tool ran.
_INTERRUPTED = "[Request interrupted by user"
_MAX_MESSAGES, _MAX_PARTS = 256, 64
# A longer value is never built, in any body.
_MAX_BUILT_BYTES = 256 * 1024
_TEXT_CHARACTERS, _TEXT_PARTS, _MAX_TEXT_DEPTH = 16 * 1024, 8, 5
# In bytes decoded, which makes a few milliseconds.
_MAX_WORK, _WORK_PER_VALUE = 512 * 1024, 128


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
    if not (history and isinstance(history, list)) or isinstance(document, Shortened):
        return None
    reader = _HistoryReader()
    if (found := reader.read(history, offers_tools=offers_tools)) is None:
        return None
    if found.answers and (response_id := short_text(document.get("previous_response_id"))):
        found.answers.ids = {response_id: None}
    start = map(reader.built, history[:4])
    first_user = next((message for message in start if dig(message, "role") == "user"), None)
    system = document.get("system") or document.get("instructions") or history[0]
    found.opening = reader.text_of(system) + reader.text_of(first_user)
    return found


class _HistoryReader:
    """Past `_MAX_WORK` it sees nothing more, as if the client had trimmed the history there."""

    def __init__(self) -> None:
        self._work = 0

    def read(self, history: list[Any], *, offers_tools: bool) -> Conversation | None:
        found, groups = Conversation(), groupby(self._newest_first(history), _is_from_model)
        for position, (is_from_model, newest_first) in enumerate(groups):
            group = list(newest_first)[::-1]
            if is_from_model:
                if found.answers is None:
                    break
                calls = [call for message in group for call in self._calls_in(message)]
                found.first_call_id = short_text(calls[0][0]) if calls else None
                for call in calls[:MAX_CALLS] if position == 1 else ():
                    _add_call(found.answers, *call)
                continue
            results = [call_id for message in group for call_id in self._results_in(message)]
            if results and self._is_users_turn(group[-1]):
                results = []
            if position == 0 and not (results or offers_tools):
                return None
            if position == 0:
                found.last = self.text_of(group[-1])
                for call_id in results:
                    found.answers = found.answers or ToolCalls()
                    found.answers.add(call_id, None)
            elif position == 2:
                found.previous = self.text_of(group[-1])
            if not results:
                found.turn = self.text_of(group[-1]) if self._work <= _MAX_WORK else None
                break
        return found

    def text_of(self, value: Any, depth: int = 0) -> str:
        """Its start and end. Clients move marks such as `cache_control` between calls."""
        if type(value) is Raw and len(value) > _MAX_BUILT_BYTES:
            return str(memoryview(value)[-_TEXT_CHARACTERS:], "latin-1")
        value = self.built(value)
        if isinstance(value, dict) and depth < _MAX_TEXT_DEPTH:
            inner = value.get("content") or value.get("output") or value.get("text")
            return self.text_of(inner, depth + 1)
        if isinstance(value, list) and depth < _MAX_TEXT_DEPTH:
            value = "".join(self.text_of(part, depth + 1) for part in value[-_TEXT_PARTS:])
        if not isinstance(value, str):
            return ""
        is_long = len(value) > 2 * _TEXT_CHARACTERS
        return value[:_TEXT_CHARACTERS] + value[-_TEXT_CHARACTERS:] if is_long else value

    def built(self, value: Any, only: bytes = b"") -> Any:
        """A large body leaves most of its values unbuilt. `only` is how the one wanted begins."""
        self._work += _WORK_PER_VALUE
        if self._work > _MAX_WORK:
            return None
        if type(value) is not Raw:
            return value
        if len(value) > _MAX_BUILT_BYTES or memoryview(value)[: len(only)] != only:
            return None
        self._work += len(value)
        try:
            return decode_value(bytes(value))
        except ValueError:
            return None

    def _newest_first(self, history: list[Any]) -> Iterator[dict[str, Any]]:
        for message in map(self.built, islice(reversed(history), _MAX_MESSAGES)):
            if isinstance(message, dict) and message.get("role") not in ("system", "developer"):
                yield message

    def _is_users_turn(self, message: dict[str, Any]) -> bool:
        """Whether a message after tool results is the user's, and not one that a client adds."""
        if message.get("role") != "user":
            return False
        parts = self._parts(message, "content")
        texts = [self.text_of(part) for part in parts if part.get("type") in _TEXT_TYPES]
        if any(text.startswith(_INTERRUPTED) for text in texts):
            return True
        # Clients add reminders inside tags, and the images that a tool returned.
        return len(texts) == len(parts) and not self.text_of(message).lstrip().startswith("<")

    def _results_in(self, message: dict[str, Any]) -> list[object]:
        """The ids of the calls that it answers. Ollama's results have none."""
        if message.get("role") in ("tool", "function"):
            return [message.get("tool_call_id")]
        if _is_result_item(message):
            return [message.get("call_id")]
        parts = self._parts(message, "content")
        return [part.get("tool_use_id") for part in parts if part.get("type") == "tool_result"]

    def _calls_in(self, message: dict[str, Any]) -> Iterator[tuple[object, object, object]]:
        if "call_id" in message:
            yield message["call_id"], message.get("name"), message.get("arguments")
        if isinstance(call := message.get("function_call"), dict):
            yield None, call.get("name"), call.get("arguments")
        for call in self._parts(message, "tool_calls"):
            yield call.get("id"), dig(call, "function", "name"), dig(call, "function", "arguments")
        for part in self._parts(message, "content"):
            if part.get("type") == "tool_use":
                yield part.get("id"), part.get("name"), part.get("input")

    def _parts(self, message: dict[str, Any], field: str) -> list[dict[str, Any]]:
        parts = self.built(message.get(field), only=b"[")
        built = map(self.built, parts[:_MAX_PARTS] if isinstance(parts, list) else ())
        return [part for part in built if isinstance(part, dict)]


def _is_from_model(message: dict[str, Any]) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    return not _is_result_item(message)


def _is_result_item(item: dict[str, Any]) -> bool:
    kind = item.get("type")
    return isinstance(kind, str) and kind.endswith("_output")


def _add_call(calls: ToolCalls, call_id: object, name: object, arguments: object) -> None:
    calls.add(call_id, name)
    if isinstance(arguments, dict):
        arguments = json.dumps(arguments, ensure_ascii=False, default=len)
    if isinstance(arguments, str):
        calls.add_arguments(arguments)
