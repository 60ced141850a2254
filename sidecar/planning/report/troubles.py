"""Puts each miss down to the incident or the outage that it fell in, if there was one."""

from typing import NamedTuple

import numpy as np
import polars as pl

from sidecar import words
from sidecar.planning.report.incidents import NONE, incident_of_each
from sidecar.planning.report.lineages import CUT_BY_ENGINE, CUT_BY_SIDECAR, Population
from sidecar.planning.report.outages import DOWN, NO_OUTPUT, Spans, outages
from sidecar.planning.report.remedies import remedy
from sidecar.planning.traces.columns import one_of
from sidecar.planning.traces.coverage import in_utc
from sidecar.record import epoch_seconds

SIDECAR_RESTART = "sidecar_restart"


class Trouble(NamedTuple):
    cause: str
    remedy: str


class Troubles:
    def __init__(self, everyone: Population, all_teams: Population) -> None:
        self._trace, self._outages = everyone.trace, outages(all_teams)
        self._causes = [*self._outages, SIDECAR_RESTART]
        # The incidents come first, in the trace's order.
        self.all = [Trouble(each.cause.value, each.action) for each in self._trace.incidents]
        self.all += (Trouble(cause, self._known(cause) + remedy(cause)) for cause in self._causes)
        # The latest first, each with the position of its incident.
        self._earlier = [
            (at, each)
            for at, incident in enumerate(self._trace.incidents)
            for each in reversed(incident.earlier_troubles)
        ]
        self._first_earlier = len(self.all)
        self.all += (Trouble(each.cause.value, each.action) for _, each in self._earlier)

    def incident_of(self, position: int) -> int:
        earlier = position - self._first_earlier
        return position if earlier < 0 else self._earlier[earlier][0]

    def of(self, misses: pl.DataFrame) -> pl.Series:
        """For each, a position in `all`, or null.

        It reads `submitted_at`, `ended_at`, `cut_by`, and `errored`, which no backlog explains.
        """
        origin, incidents = self._trace.start or 0.0, self._trace.incidents
        began, ended = (misses[name].to_numpy() + origin for name in ("submitted_at", "ended_at"))
        by_engine, by_sidecar, slow = misses.select(
            engine=one_of("cut_by", *CUT_BY_ENGINE),
            sidecar=one_of("cut_by", *CUT_BY_SIDECAR),
            slow=~pl.col("errored"),
        )
        unbroken = Spans.joining(began, ended)
        explained = [
            (SIDECAR_RESTART, by_sidecar.to_numpy()),
            (DOWN, by_engine.to_numpy()),
            *((cause, spans.overlap(began, ended)) for cause, spans in self._outages.items()),
            *(
                (cause, spans.aftermath(unbroken).overlap(began, began) & slow.to_numpy())
                for cause, spans in self._outages.items()
            ),
        ]
        found = incident_of_each(incidents, began, ended)
        of_incident = found.copy()
        for position, (at, earlier) in enumerate(self._earlier, self._first_earlier):
            found[(of_incident == at) & (ended <= epoch_seconds(earlier.until))] = position
        for cause, which in explained:
            found[which & (found == NONE)] = len(incidents) + self._causes.index(cause)
        return pl.Series("trouble", found).replace(NONE, None)

    def _known(self, cause: str) -> str:
        starts, ends = self._outages[NO_OUTPUT]
        if cause != NO_OUTPUT or not len(starts):
            return ""
        longest = int(np.argmax(ends - starts))
        others = f" That is the longest of {len(starts):,} such stretches." * (len(starts) > 1)
        return (
            f"For {words.duration(ends[longest] - starts[longest])} from {in_utc(starts[longest])},"
            f" requests waited and the engine finished nothing.{others} "
        )
