"""The judge's state, made worse by whatever has gone wrong since the judge last spoke."""

from collections.abc import Sequence

from sidecar import words
from sidecar.admin.live.census import Census
from sidecar.admin.live.step import Tally
from sidecar.incidents.incident import ServiceState
from sidecar.observers import UpstreamStatus
from sidecar.record import Outcome


def headline(
    judged: ServiceState,
    census: Census,
    upstreams: Sequence[UpstreamStatus],
    unjudged: Tally,
    shown: Tally,
) -> ServiceState:
    if judged.name in ("incident", "degraded"):
        return judged
    errors = f"outcome.{Outcome.UPSTREAM_ERROR}"
    if overdue := sum(each.overdue for each in census.classes.values()):
        reason = f"{words.counted(overdue, 'request')} waiting past the target."
    elif not any(upstream.ready for upstream in upstreams):
        reason = "No upstream is ready."
    elif failed := sum(each.get(errors, 0) for each in unjudged.counts.values()):
        reason = f"{words.counted(failed, 'request')} failed just now."
    else:
        return _doubted(judged, shown)
    return ServiceState("degraded", reason)


def _doubted(judged: ServiceState, shown: Tally) -> ServiceState:
    """The judge leaves client errors out, so its "ok" may rest on a few of the requests."""
    for name in shown.counts if judged.name == "ok" else ():
        if errors := shown.client_errors(name):
            return ServiceState("unknown", f"For {name}, {errors.phrase}.")
    return judged
