"""A tracker for a sidecar with a shared key: its records can be linked with those of others."""

from collections.abc import Sequence

from sidecar.config import Config
from sidecar.ledger.lineage import Lineage
from sidecar.ledger.link_keys import SEPARATOR, LinkKeys, request_key, task_key
from sidecar.ledger.rules import rules_of
from sidecar.ledger.task import Task
from sidecar.ledger.tasks import Tasks
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Faults, Observer
from sidecar.record import Hasher


class KeyedTasks(Tasks):
    def __init__(self, config: Config, observer: Observer, hasher: Hasher) -> None:
        super().__init__(rules_of(config), config.limits, observer)
        self._hasher = hasher

    def _begin(self, caller: str, name: str, timeline: Timeline) -> Task:
        task = super()._begin(caller, name, timeline)
        task.link_keys = task_key(self._hasher, caller, name)
        return task


class KeyedTracker(Tracker):
    def __init__(
        self,
        config: Config,
        observer: Observer,
        gap_edges: Sequence[float],
        hasher: Hasher,
        faults: Faults,
    ) -> None:
        super().__init__(config, observer, gap_edges, hasher, faults)
        self.tasks = KeyedTasks(config, observer, hasher)
        self.chains.names_by_first_call = True

    def _join_task(self, timeline: Timeline, lineage: Lineage) -> None:
        super()._join_task(timeline, lineage)
        if timeline.link_keys and (task := self._groups[timeline][1]):
            keys = LinkKeys(*timeline.link_keys.split(SEPARATOR))
            timeline.link_keys = keys._replace(task=task.link_keys or "").text()

    def _arrived(self, timeline: Timeline, lineage: Lineage) -> None:
        hasher, caller, signals = self._hasher, lineage.caller, lineage.signals
        timeline.link_keys = LinkKeys(
            request=request_key(hasher, caller, timeline.id),
            fingerprint=signals.fingerprint,
            idempotency=signals.idempotency_key or "",
            retry_of=request_key(hasher, caller, signals.retry_of) if signals.retry_of else "",
            task="",
            position=str(signals.rank),
            trusted=str(int(lineage.deadline_is_trusted)),
        ).text()
        super()._arrived(timeline, lineage)
