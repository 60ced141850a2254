"""Requests in flight, sorted by where they stand.

Every stream waits while they are counted, and an overload can queue thousands. So what is the
same for a whole cohort is worked out once.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sidecar.ledger.timeline import Timeline
from sidecar.record import Phase


class Cohort(NamedTuple):
    class_name: str
    upstream: str | None
    phase: Phase
    timelines: list[Timeline]

    @property
    def at_overflow(self) -> bool:
        return self.timelines[0].price is not None

    def waiting(self, now: float) -> list[tuple[float, Timeline]]:
        """Those that have a `live_wait`, each after its own."""
        if self.phase is Phase.STREAMING:
            return []
        if self.phase is Phase.QUEUED:
            # `live_wait` written out, to save its chain of calls for each of thousands.
            return [
                (each.arrived_at - each.submitted_at + now - each.uploaded_at, each)
                for each in self.timelines
                if not each.reply.ask.only_loads_model
            ]
        return [
            (wait, each) for each in self.timelines if (wait := each.live_wait(now)) is not None
        ]


def cohorts_of(timelines: Iterable[Timeline]) -> list[Cohort]:
    queued = defaultdict[str, list[Timeline]](list)
    sent = defaultdict[tuple[str, str | None, Phase], list[Timeline]](list)
    for each in timelines:
        if each.dispatched_at is None:
            queued[each.class_name].append(each)
        else:
            sent[each.class_name, each.upstream, each.phase].append(each)
    return [
        *(Cohort(name, None, Phase.QUEUED, members) for name, members in queued.items()),
        *(Cohort(*standing, members) for standing, members in sent.items()),
    ]
