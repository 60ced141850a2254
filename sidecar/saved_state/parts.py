"""Lists what is saved."""

from sidecar.admin.teams_api import TeamsApi, TeamsSoFar
from sidecar.clock import Clock
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Observers
from sidecar.probes.runner import Probes
from sidecar.proxy.server import Proxy
from sidecar.saved_state.state import Part, Whole
from sidecar.telemetry.incidents import IncidentWatch
from sidecar.telemetry.notify import Notifier
from sidecar.telemetry.notify.alerts import Alert


def saved_parts(
    *,
    clock: Clock,
    observers: Observers,
    tracker: Tracker,
    proxy: Proxy,
    probes: Probes,
    incidents: IncidentWatch,
    notifier: Notifier,
    teams: TeamsApi,
) -> list[Part]:
    return [
        Whole("alerts", list[Alert], lambda: notifier.alerts, notifier.restore),
        Whole("teams", TeamsSoFar, teams.so_far, teams.restore, goes_on=True),
    ]
