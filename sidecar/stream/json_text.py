"""JSON as engines and clients really write it."""

import json
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")
# What `Decoder.strict` raises.
NOT_STRICT = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class ShapeError(ValueError):
    """A JSON object that a client may well understand, with a field of a type that we do not."""


class Decoder(Generic[T]):
    """Decodes to a type. Raises ValueError if the text is not JSON, or not of that shape."""

    def __init__(self, shape: Any, float_hook: Callable[[str], float] | None = None) -> None:
        self._shape = shape
        # The first thing that `decode` tries, for a caller that runs for each request.
        self.strict: Callable[[bytes], T] = msgspec.json.Decoder(
            shape, float_hook=float_hook
        ).decode

    def decode(self, data: bytes) -> T:
        value: T
        try:
            try:
                value = self.strict(data)
            except (msgspec.DecodeError, UnicodeDecodeError):
                # Python engines write and accept -Infinity and half of a surrogate pair.
                loose = json.loads(data.decode("utf-8-sig", errors="replace"))
                value = msgspec.convert(loose, self._shape, strict=False)
        except msgspec.ValidationError as error:
            raise ShapeError if isinstance(loose, dict) else ValueError from error
        except RecursionError as error:
            raise ValueError("nested too deeply") from error
        return value


ANY_JSON: Decoder[Any] = Decoder(Any)
_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


def json_or_text(data: bytes) -> Any:
    try:
        return ANY_JSON.decode(data)
    except ValueError:
        return data.decode(errors="replace")


class JsonProgress:
    """Follows an object or array that arrives in fragments, only to see when it closes."""

    __slots__ = ("_depth", "_escaped", "_in_string", "closed", "opened")

    def __init__(self) -> None:
        self.opened = False
        self.closed = False
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def feed(self, fragment: str) -> None:
        if self.closed or not fragment:
            return
        start, self._escaped = int(self._escaped), False
        for match in _STRUCTURE.finditer(fragment, start):
            mark = match[0]
            if mark[0] == "\\":
                self._escaped = len(mark) == 1
            elif mark == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                continue
            elif mark in "{[":
                self.opened = True
                self._depth += 1
            elif self.opened:
                self._depth -= 1
                if not self._depth:
                    self.closed = True
                    return

    def is_cut(self, *, by_token_limit: bool) -> bool:
        """With no bracket seen (no arguments, or a bare value), only the limit can have cut it."""
        return not self.closed and (self.opened or by_token_limit)
