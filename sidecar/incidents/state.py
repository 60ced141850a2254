"""The state of the service, which says something even when there is no incident."""

from collections.abc import Sequence

from sidecar import words
from sidecar.incidents.activity import Activity
from sidecar.incidents.faults import SHORTEST_SILENCE
from sidecar.incidents.incident import Incident, ServiceState
from sidecar.incidents.observation import Observation

# Some callers always leave, as those of autocompletion do.
_USUAL_LEAVING = 0.1


def state_of(
    incident: Incident | None, latest: Sequence[Observation], loading: str | None
) -> ServiceState:
    """`loading` is an engine in an ordinary load."""
    if incident:
        return ServiceState("incident", incident.summary)
    seen, lately = latest[-1], Activity(latest)
    period = f"in the last {words.duration(round(lately.seconds))}"
    if reason := _unready(seen, loading) or _suffering(seen, lately, period):
        return ServiceState("degraded", reason)
    if reason := _doubt(seen, lately, period):
        return ServiceState("unknown", reason)
    if served := lately.all_teams.served:
        return ServiceState(
            "ok", f"{words.were(served, 'request')} served {period}, and none late."
        )
    if seen.in_flight and lately.all_engines.output:
        return ServiceState("ok", "Replies are streaming, and none is late.")
    if seen.in_flight:
        return ServiceState("unknown", f"No request has been answered {period}.")
    return ServiceState("idle", f"No request has been served {period}.")


def _unready(seen: Observation, loading: str | None) -> str | None:
    if loading and seen.engines[loading].state != "starting":
        return f"The engine at {loading} is loading a model."
    down = [name for name, engine in seen.engines.items() if engine.state != "ready"]
    return f"The engine at {words.listed(down)} is not ready." if down else None


def _suffering(seen: Observation, lately: Activity, period: str) -> str | None:
    total, overdue = lately.all_teams, sum(each.overdue for each in seen.classes.values())
    if total.failed:
        return f"{words.counted(total.failed, 'request')} failed {period}."
    if late := max(total.became_late, overdue):
        return f"{words.were(late, 'request')} late {period}."
    if (left := lately.all_engines.abandoned) > total.served * _USUAL_LEAVING:
        return f"{words.were(left, 'request')} given up with no answer {period}."
    return None


def _doubt(seen: Observation, lately: Activity, period: str) -> str | None:
    for name, engine in seen.engines.items():
        if engine.held and engine.silent_s >= SHORTEST_SILENCE:
            return (
                f"The engine at {name} holds {words.counted(engine.held, 'request')}, and has shown"
                f" no work for {words.duration(engine.silent_s)}."
            )
    if doubtful := sum(each.in_doubt for each in lately.classes.values()):
        return f"{words.were(doubtful, 'request')} not known to be served in time {period}."
    return None
