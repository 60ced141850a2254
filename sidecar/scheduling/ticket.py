"""A request as the scheduler sees it, and what may be decided about it."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import msgspec

from sidecar.record import Cause

# Reading this much of a prompt is taken to cost an engine as much as one whole short request.
_PROMPT_TOKENS_PER_REQUEST = 4000

# The names of some of the upstreams. None is all of them.
Upstreams = frozenset[str] | None


class Ticket(msgspec.Struct, eq=False, kw_only=True, gc=False):
    class_name: str
    # Its place in the order of arrival, which a retry by the sidecar keeps.
    arrived_at: float
    # Its time limit in the queue runs from here.
    queued_at: float
    size: int = 0
    input_tokens: int = 0
    # Whose share of the slots it counts toward. Only a name in `teams` has a weight or a cap.
    team: str | None = None
    # These two come only from a trusted peer.
    tenant: str | None = None
    deadline_at: float | None = None
    may_overflow: bool = False
    # What the overflow could bill it for. None: the request sets no limit.
    most_input_tokens: int = 0
    most_output_tokens: int | None = None
    choices: int = 1
    # The only upstreams that may serve it. They must not change while it waits or runs.
    upstreams: Upstreams = None
    # An upstream that has failed it, to be used again only if no other has room.
    avoid: str | None = None
    # How often the sidecar has sent it again.
    requeues: int = 0
    retries: int = 0

    # The rest is the scheduler's.
    serial: int = 0
    rank: float = 0.0
    queued: bool = False
    # The team and the tenant that it queues with. Without fair sharing, most queue together.
    team_share: str | None = None
    tenant_share: str | None = None
    upstream: str | None = None
    # Its replica's serial, since a reload may give the name to another.
    replica: int = 0
    overflowed: bool = False
    # Of the overflow's daily cap.
    reserved: float = 0.0
    started_at: float = 0.0
    first_token_at: float | None = None
    # How many were running on its upstream when it started, itself included.
    level: int = 0

    @property
    def work(self) -> int:
        return _PROMPT_TOKENS_PER_REQUEST + self.input_tokens

    def avoid_its_upstream(self) -> None:
        """After a failure there. The overflow gets no second try."""
        self.avoid = self.upstream
        self.may_overflow &= not self.overflowed


by_rank: Callable[[Ticket], tuple[float, int]] = attrgetter("rank", "serial")
by_age: Callable[[Ticket], tuple[float, int]] = attrgetter("queued_at", "serial")


class TicketDecision(NamedTuple):
    """With no refusal, the ticket names its upstream, and holds a slot until it is released."""

    ticket: Ticket
    refusal: Cause | None = None
    retry_after: int | None = None
