"""Finds the stored incident that each miss fell in."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.incidents.incident import Incident

Times = NDArray[np.float64]
NONE = -1


class ReportedIncident(Incident, kw_only=True, frozen=True):
    # The report's lineages that missed, and are put down to it.
    misses: int

    @classmethod
    def of(cls, incident: Incident, **counts: Any) -> Self:
        return cls(**msgspec.structs.asdict(incident), **counts)


def incident_of_each(incidents: Sequence[Incident], began: Times, ended: Times) -> NDArray[np.intp]:
    """The position of the incident that each span overlaps, or `NONE`.

    Of several, it is the one in which most suffered, as in `sidecar explain`.
    """
    order = np.argsort(began)
    began, ended = began[order], ended[order]
    reach, found = np.maximum.accumulate(ended), np.full(len(order), NONE)
    for at, incident in sorted(enumerate(incidents), key=lambda it: it[1].late + it[1].failed):
        start, end = incident.span
        near = slice(np.searchsorted(reach, start), np.searchsorted(began, end))
        found[order[near][ended[near] >= start]] = at
    return found
