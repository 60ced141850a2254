"""Saves what the judge of incidents has seen, for a sidecar with no journal to read it from."""

from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from sidecar.incidents.incident import Incident
from sidecar.incidents.judge import HISTORY_SECONDS
from sidecar.incidents.observation import STEP_SECONDS, Observation
from sidecar.saved_state.part import Part, Row, Sharing
from sidecar.telemetry.incidents import IncidentWatch

# The judge's history, and an incident of three hours.
_MOST = int(4 * HISTORY_SECONDS / STEP_SECONDS)


class ObservationsPart(Part):
    name = "observations"
    sharing = Sharing.EXCLUSIVE

    def __init__(self, incidents: IncidentWatch) -> None:
        self._incidents = incidents
        self._kept: deque[tuple[float, str, bytes]] = deque()
        self._changes: dict[str, bytes | None] = {}
        self._has_judged = False
        incidents.listeners.append(self._judged)

    def changes(self) -> Iterator[Row]:
        for key in [*self._changes]:
            if key in self._changes:
                yield key, self._changes.pop(key)

    def begin_again(self) -> None:
        self._changes = {key: body for _, key, body in self._kept}

    def restore(self, key: str, body: bytes) -> None:
        if not self._has_judged:
            seen = msgspec.json.decode(body, type=Observation)
            self._incidents.judge.observe(seen)
            self._kept.append((seen.at, key, body))

    def _judged(self, seen: Observation, changed: Sequence[Incident]) -> None:
        self._has_judged, kept, incident = True, self._kept, self._incidents.judge.open
        key = str(int(kept[-1][1]) + 1 if kept else 0)
        self._changes[key] = body = msgspec.json.encode(seen)
        kept.append((seen.at, key, body))
        since = (incident.span[0] if incident else seen.at) - HISTORY_SECONDS
        while len(kept) > _MOST or kept[0][0] < since:
            self._changes[kept.popleft()[1]] = None
