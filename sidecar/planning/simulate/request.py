"""A call on its way through the simulation."""

from collections.abc import Callable

import msgspec

from sidecar.ledger.known_timeline import KnownTimeline
from sidecar.ledger.lineage import Lineage
from sidecar.planning.simulate.demand import Row
from sidecar.scheduling.ticket import Ticket


class Call(msgspec.Struct, eq=False):
    """What a client wants, over all its attempts."""

    row: Row
    submitted_at: float
    lineage: Lineage
    # Told whether it completed.
    on_end: Callable[[bool], None] | None = None
    attempts: int = 0
    leaves_at: float | None = None


class Request(Ticket, eq=False, kw_only=True, gc=False):
    """One attempt. Nothing refers back to it from its call, so it is in no cycle."""

    call: Call
    timeline: KnownTimeline
    ended: bool = False

    # The rest is the engine's.
    work_began_at: float | None = None
    output_began_at: float | None = None
    prefill_s: float = 0.0
    uncached_tokens: float = 0.0
    decoding_since: int | None = None
    longest_gap: float = 0.0

    def begin_work(self, now: float) -> None:
        self.work_began_at = now
        self.timeline.began_work(now)
