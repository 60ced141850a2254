"""Saves what was learned of each engine, a row for each URL."""

from collections.abc import Iterator, Sequence

import msgspec

from sidecar.clock import Clock
from sidecar.engine_wait.estimator import SavedSpeed
from sidecar.incidents.monitor import Monitor
from sidecar.ledger.tracker import Tracker
from sidecar.observers import ABSENT, ModelList, UpstreamStatus
from sidecar.proxy.server import Proxy
from sidecar.saved_state.part import Part, Row
from sidecar.scheduling.hold_times import SavedHolds

# An engine may be ready a moment before it has said what it is and serves.
_IDENTIFIED_WITHIN = 10.0
# The engine, its version and its models.
_Identity = tuple[str | None, str | None, list[str]]


class _Learned(msgspec.Struct):
    identity: _Identity
    speeds: list[SavedSpeed]
    slots: int | None
    auto_limit: int | None
    # By route, in seconds since the epoch.
    refused_usage_at: dict[str, int]
    longest_load_s: float
    # Hold times are of all the upstreams together.
    upstreams: list[str]
    holds: SavedHolds
    model_list: ModelList | None = None


class EnginesPart(Part):
    name = "engines"

    def __init__(
        self,
        upstreams: Sequence[UpstreamStatus],
        tracker: Tracker,
        proxy: Proxy,
        monitor: Monitor,
        clock: Clock,
    ) -> None:
        self._upstreams, self._waits, self._usage = upstreams, tracker.engine_waits, proxy.usage
        self._admission, self._scheduler = proxy.admission, proxy.admission.scheduler
        self._monitor, self._clock = monitor, clock
        # All by URL. What was restored waits until the engine is seen to be the same.
        self._unconfirmed: dict[str, _Learned] = {}
        self._differs_since: dict[str, float] = {}
        self._rows: dict[str, bytes] = {}
        self._given: dict[str, bytes] = {}

    def changes(self) -> Iterator[Row]:
        statuses = self._statuses()
        for url in self._rows.keys() - statuses.keys():
            for table in (self._rows, self._given, self._unconfirmed, self._differs_since):
                table.pop(url, None)
            yield url, None
        for url, status in statuses.items():
            self._confirm(url, status)
            if status.ready and url not in self._unconfirmed:
                self._rows[url] = msgspec.msgpack.encode(self._learned(status))
            if (row := self._rows.get(url)) and row != self._given.get(url):
                self._given[url] = row
                yield url, row

    def begin_again(self) -> None:
        self._given.clear()

    def restore(self, key: str, body: bytes) -> None:
        if status := self._statuses().get(key):
            self._unconfirmed[key] = learned = msgspec.msgpack.decode(body, type=_Learned)
            self._rows[key] = body
            # It is needed while the engine loads, and so before that can say what it is.
            self._monitor.set_longest_load(status.name, learned.longest_load_s)
            # Likewise, so that its models' requests wait for it, and no others do.
            if status.model_list is None or status.model_list is ABSENT:
                status.model_list = learned.model_list or status.model_list
            self._confirm(key, status)

    def _statuses(self) -> dict[str, UpstreamStatus]:
        urls = self._scheduler.config.urls_by_name
        return {urls[each.name]: each for each in self._upstreams if each.name in urls}

    def _confirm(self, url: str, status: UpstreamStatus) -> None:
        learned, now = self._unconfirmed.get(url), self._clock.now()
        if learned is None or not status.ready:
            return
        if learned.identity == _identity(status):
            self._use(status.name, self._unconfirmed.pop(url))
        elif now - self._differs_since.setdefault(url, now) >= _IDENTIFIED_WITHIN:
            del self._unconfirmed[url]
            if self._monitor.longest_load(status.name) == learned.longest_load_s:
                self._monitor.set_longest_load(status.name, 0.0)

    def _learned(self, status: UpstreamStatus) -> _Learned:
        name, to_wall = status.name, self._clock.wall() - self._clock.now()
        waits, replica = self._waits[name], self._scheduler.replicas.by_name[name]
        return _Learned(
            identity=_identity(status),
            speeds=waits.saved_speeds(),
            slots=waits.traffic.slots,
            auto_limit=replica.auto.proven if replica.setting == "auto" else None,
            refused_usage_at={p: int(at + to_wall) for p, at in self._usage.refusals(name).items()},
            longest_load_s=self._monitor.longest_load(name),
            upstreams=sorted(self._statuses()),
            holds=self._scheduler.hold_times.saved(),
            model_list=status.model_list,
        )

    def _use(self, name: str, learned: _Learned) -> None:
        scheduler, waits, now = self._scheduler, self._waits[name], self._clock.now()
        waits.restore_speeds(learned.speeds)
        waits.traffic.slots = waits.traffic.slots or learned.slots
        for path, at in learned.refused_usage_at.items():
            self._usage.restore_refusal(name, path, now - max(0.0, self._clock.wall() - at))
        if learned.upstreams == sorted(self._statuses()):
            scheduler.hold_times.restore(learned.holds, scheduler.config.classes)
        auto = scheduler.replicas.by_name[name].auto
        # One that never moved has still to be found, in the large steps of a start.
        if learned.auto_limit and learned.auto_limit != auto.limit:
            auto.restore(learned.auto_limit, now)
            self._admission.decide()


def _identity(status: UpstreamStatus) -> _Identity:
    return status.engine, status.version, sorted(status.listed_models)
