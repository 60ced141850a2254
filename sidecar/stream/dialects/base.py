"""What a dialect provides. The defaults are OpenAI's, which most servers follow."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import msgspec

from sidecar.record import short_text
from sidecar.stream.ask import Ask, measure_prompt, media_in
from sidecar.stream.keep_alives import names_keep_alive
from sidecar.stream.media import MEDIA_FIELDS
from sidecar.stream.repeats import TextDelta
from sidecar.stream.reply import Reply

T = TypeVar("T")


class Payload(msgspec.Struct, gc=False):
    """The few fields that we read of an engine's JSON; the decoder skips the rest."""


def as_list(document: T | list[T]) -> list[T]:
    return document if isinstance(document, list) else [document]


class Dialect:
    """An instance reads one response. Its readers raise ValueError on what they cannot decode."""

    name: ClassVar[str]
    prompt_fields: ClassVar[tuple[str, ...]] = ()
    usage_is_opt_in: ClassVar[bool] = False
    opaque: ClassVar[bool] = False
    # An event with any of these is the dialect's own, so that all output in it has been read.
    event_fields: ClassVar[frozenset[str]] = frozenset()
    # `read_headers` may set this, to have the body timed and not read.
    body_is_binary = False

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        # A dialect may set this as it reads an event, to have the like of it read more cheaply.
        self.text_delta: TextDelta | None = None

    @classmethod
    def ask(cls, request: dict[str, Any]) -> Ask:
        estimate, media = measure_prompt(cls.prompt(request))
        for name in MEDIA_FIELDS.intersection(request):
            media += media_in(request[name]).parts
        return Ask(
            model=short_text(request.get("model")),
            stream=request.get("stream") is True,
            input_estimate=estimate,
            media=media,
            offers_tools=bool(request.get("tools") or request.get("functions")),
        )

    @classmethod
    def prompt(cls, request: dict[str, Any]) -> list[Any]:
        return [request[field] for field in cls.prompt_fields if field in request]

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

    def note_model(self, model: str | None) -> None:
        """The name that comes with the first output stands. An earlier one may be a gateway's."""
        reply = self.reply
        if (reply.model and reply.pace.first_at is not None) or not model or model == reply.model:
            return
        if not names_keep_alive(model):
            if reply.model not in (None, short_text(model)):
                reply.opened_at = None
            reply.model = short_text(model)
