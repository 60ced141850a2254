"""Lists what is saved."""

from collections.abc import Sequence

from sidecar.admin.teams_api import TeamsApi, TeamsSoFar
from sidecar.clock import Clock
from sidecar.journal.journal import Journal
from sidecar.ledger.teams import Teams
from sidecar.ledger.tracker import Tracker
from sidecar.observers import UpstreamStatus
from sidecar.proxy.server import Proxy
from sidecar.saved_state.engines import EnginesPart
from sidecar.saved_state.holds import HoldsPart
from sidecar.saved_state.observations import ObservationsPart
from sidecar.saved_state.part import Part, Sharing, Whole
from sidecar.saved_state.service import ServicePart
from sidecar.saved_state.tasks import TasksPart
from sidecar.telemetry.incidents import IncidentWatch
from sidecar.telemetry.notify import Notifier
from sidecar.telemetry.notify.alerts import Alert

_HOUR = 3600


def saved_parts(
    *,
    clock: Clock,
    upstreams: Sequence[UpstreamStatus],
    tracker: Tracker,
    proxy: Proxy,
    journal: Journal | None,
    incidents: IncidentWatch,
    notifier: Notifier,
    teams: TeamsApi,
) -> list[Part]:
    scheduler = proxy.admission.scheduler
    parts: list[Part] = [
        ServicePart(lambda: scheduler.config, journal),
        HoldsPart(proxy.admission, clock),
        EnginesPart(upstreams, tracker, proxy, incidents.monitor, clock),
        _alerts(notifier),
        _labels(tracker.teams, clock),
        Whole("teams", TeamsSoFar, teams.so_far, teams.restore, Sharing.FOLLOWED, goes_on=True),
    ]
    if journal is None:
        parts.append(ObservationsPart(incidents))
    if tracker.tasks.can_be_saved:
        parts.append(TasksPart(tracker, journal, clock, lambda: scheduler.config.default_class))
    return parts


def _alerts(notifier: Notifier) -> Part:
    def add(alerts: list[Alert]) -> None:
        own = {alert.incident.id for alert in notifier.alerts}
        notifier.restore([*notifier.alerts, *(a for a in alerts if a.incident.id not in own)])

    return Whole("alerts", list[Alert], lambda: notifier.alerts, add, Sharing.EXCLUSIVE)


def _labels(teams: Teams, clock: Clock) -> Part:
    """With the hour since the epoch of each one's last use."""

    def get() -> dict[str, int]:
        to_wall = clock.wall() - clock.now()
        return {label: int((at + to_wall) // _HOUR) for label, at in teams.labels.items()}

    def put(labels: dict[str, int]) -> None:
        for label, hour in labels.items():
            teams.restore_label(label, clock.now() - max(0, clock.wall() - (hour + 0.5) * _HOUR))

    return Whole("labels", dict[str, int], get, put)
