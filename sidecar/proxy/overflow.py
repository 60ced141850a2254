"""The remote service: what may leave for it, exactly what it is sent, and what that may cost."""

import re
from collections.abc import Mapping, Sequence

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError
from sidecar.config.schema import Overflow
from sidecar.ledger.timeline import Timeline
from sidecar.proxy.headers import Header, only
from sidecar.proxy.request import ClientRequest
from sidecar.proxy.upstream import Pool
from sidecar.record import Outcome, Record, TokenSource
from sidecar.scheduling.ticket import Ticket
from sidecar.stream.request_json import fields_of

# A list of what may go, because a credential can be in any header.
_FORWARDED = frozenset({b"accept", b"anthropic-version"})
# Of a response. The rest describe the operator's account: cookies, organisation, rate limits.
FROM_OVERFLOW = frozenset(
    {b"content-type", b"content-length", b"content-encoding", b"cache-control", b"date"}
    | {b"x-request-id", b"request-id", b"retry-after", b"x-should-retry"}
)
_OUTPUT_LIMITS = {
    "openai_chat": ("max_completion_tokens", "max_tokens"),
    "openai_completions": ("max_tokens",),
    "openai_responses": ("max_output_tokens",),
    "anthropic": ("max_tokens",),
}
_WHOLE_NUMBER = re.compile(rb"\s*([1-9]\d{0,17})\s*")
# A gateway gave up, and the model behind it may have gone on.
_TIMED_OUT_STATUSES = frozenset({504, 524})
# `n` can be a number too large for a float.
_MAX_CHOICES = 10**9


class OverflowRoute:
    def __init__(
        self, settings: Overflow, config: Config, clock: Clock, environ: Mapping[str, str]
    ) -> None:
        self.settings = settings
        self.pool = Pool(settings.upstream, clock, config.timeouts.upstream_idle)
        self._key = settings.upstream.api_key(environ)
        if settings.api_key_env and self._key is None:
            raise ConfigError(f"overflow.api_key_env: {settings.api_key_env} holds no key")

    def admits(self, timeline: Timeline, request: ClientRequest) -> bool:
        settings, hints, ask = self.settings, timeline.hints, timeline.reply.ask
        boundary = settings.data_boundary
        return (
            timeline.class_name in boundary.classes
            and (boundary.tenants == "any" or (hints.trusted and hints.tenant in boundary.tenants))
            and ask.model in settings.models
            and request.path in settings.routes
            and "content-encoding" not in request.headers
            and not ask.only_loads_model
        )

    def headers(self, received: Sequence[Header], dialect: str) -> list[Header]:
        url = self.pool.url
        headers = [(b"Host", url.authority.encode()), (b"Content-Type", b"application/json")]
        headers += only(received, _FORWARDED)
        if self._key and dialect == "anthropic":
            headers.append((b"X-Api-Key", self._key.encode()))
        elif authorization := (f"Bearer {self._key}" if self._key else url.authorization):
            headers.append((b"Authorization", authorization.encode()))
        return headers


def allow_overflow(ticket: Ticket, timeline: Timeline, body: bytes) -> None:
    """Gives the ticket the most that the overflow could bill it for."""
    ticket.may_overflow = True
    ticket.most_input_tokens = len(body)  # No token of text is shorter than a byte.
    ticket.most_output_tokens = output_limit(timeline.route.dialect.name, body)
    ticket.choices = min(timeline.reply.ask.choices, _MAX_CHOICES)


def output_limit(dialect: str, body: bytes) -> int | None:
    """The most tokens that a request allows each choice. Of two limits, either might be obeyed."""
    try:
        fields = fields_of(body)
    except ValueError:
        return None
    given = (
        _WHOLE_NUMBER.fullmatch(fields.get(key, b"")) for key in _OUTPUT_LIMITS.get(dialect, ())
    )
    return max((int(number[1]) for number in given if number), default=None)


def cost_of(timeline: Timeline, record: Record | None, reserved: float) -> float:
    """What an ended call counts toward the cap. There is no record while a tokenizer counts.

    A service may finish and bill a reply that nobody reads, and an estimate misses hidden
    reasoning. So only a refusal, or its own count of a whole reply, frees what was reserved.
    """
    if not timeline.served_by_engine and timeline.engine_status not in _TIMED_OUT_STATUSES:
        return 0.0
    if record is None or record.charge is None:
        return reserved
    whole = record.outcome in (Outcome.COMPLETED, Outcome.UNUSABLE)
    reported = record.token_source is TokenSource.REPORTED and record.output_tokens is not None
    return record.charge if whole and reported else max(record.charge, reserved)
