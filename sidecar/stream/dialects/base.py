"""What a dialect provides. The defaults are OpenAI's, which most servers follow."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import msgspec

from sidecar.stream.ask import Ask
from sidecar.stream.repeats import TextDelta
from sidecar.stream.reply import Reply

T = TypeVar("T")


class Payload(msgspec.Struct, gc=False):
    """The few fields that we read of an engine's JSON; the decoder skips the rest."""


def as_list(document: T | list[T]) -> list[T]:
    return document if isinstance(document, list) else [document]


class Dialect(msgspec.Struct, gc=False):
    """An instance reads one response. Its readers raise ValueError on what they cannot decode."""

    name: ClassVar[str]
    prompt_fields: ClassVar[tuple[str, ...]] = ()
    usage_is_opt_in: ClassVar[bool] = False
    opaque: ClassVar[bool] = False
    # An event with any of these is the dialect's own, so that all output in it has been read.
    event_fields: ClassVar[frozenset[str]] = frozenset()

    reply: Reply
    # `read_headers` may set this, to have the body timed and not read.
    body_is_binary: bool = False
    # A dialect may set this as it reads an event, to have the like of it read more cheaply.
    text_delta: TextDelta | None = None

    @classmethod
    def read_request(cls, request: dict[str, Any], ask: Ask) -> None:
        """Notes the options that are the dialect's own."""

    @staticmethod
    def error_body(status: int, code: str, message: str) -> dict[str, Any]:
        """One of the sidecar's own errors, in the shape that this dialect's clients show."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """The headers of a 2xx response."""

    def read_event(self, data: bytes) -> None:
        """One event of a stream."""
        self.read_body(data)

    def read_body(self, data: bytes) -> None:
        """A whole response that was not streamed."""

    def read_done(self) -> None:
        """`data: [DONE]`, which is the end marker of only some dialects."""

    def has_no_output(self, event: dict[str, Any]) -> bool:
        """Asked of an event in which none was found. False if it may be in a shape unknown here."""
        return not self.event_fields.isdisjoint(event)
