"""Charges each second of waiting, in equal parts, to the requests that held the engine then.

Whether a request inside the engine was waiting or at work is often known only when it ends. So the
starts and ends of waiting and holding are kept in order of time, and are swept only as far as every
request's state is known. The sweep keeps, for each upstream, what one request would have been
charged had it always held it. A request's charge is the rise in that, so no request visits another.
"""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from sidecar.config.schema import NOBODY, OTHER_TEAMS
from sidecar.engine_wait.estimator import EngineWaits
from sidecar.engine_wait.traffic import NOT_A_QUEUE
from sidecar.ledger.teams import EndedAttempt, Teams
from sidecar.ledger.timeline import Timeline
from sidecar.record import WAIT_WITH_WORK, Record, ServedBy

# A shorter wait inside an engine is the error of the estimate, and no queue.
_SHORTEST_WAIT = NOT_A_QUEUE
# A request that has run this long is taken as it stands, if it has shown when it began.
_EARLY_AFTER = 10.0
# And any request is, past either of these, so that one cannot hold back the totals or fill memory.
_LONGEST_DELAY, _MOST_PENDING = 300.0, 40_000
# Each is about 10 ms of work.
_CHANGES_PER_SWEEP, _MOST_UNNOTED = 4000, 2000
# In place of an upstream's name.
_QUEUE = ""


class _Activity(msgspec.Struct, frozen=True, gc=False):
    upstream: str
    holds: bool
    # It bears a share of the cost, but may only have been waiting, so it causes no waiting.
    only_pays: bool = False


_QUEUED = _Activity(_QUEUE, False)


class _Account(msgspec.Struct, eq=False, gc=False):
    """One request. What it did before `known_until` is among the changes."""

    # Empty until the first change is noted, and fixed from then on.
    team_id: str
    known_until: float
    # While it is in flight, and after.
    timeline: Timeline | None = None
    record: Record | None = None
    # What it is taken to be doing from `known_until` on.
    doing: _Activity | None = None
    is_noted: bool = False
    waited: float = 0.0
    charged_before: float = 0.0


class _Engine(msgspec.Struct, gc=False):
    waiting: int = 0
    holding: int = 0
    paying: int = 0
    # For a request that had always held it.
    charged: float = 0.0
    cost: float = 0.0


class _TeamCount(msgspec.Struct, gc=False):
    """How many of a team's requests do one thing, and the sums at its last update."""

    count: int = 0
    seconds: float = 0.0
    cost: float = 0.0


class CausedWaits:
    def __init__(
        self,
        teams: Teams,
        engine_waits: Mapping[str, EngineWaits],
        revised: Callable[[Record], None],
    ) -> None:
        # Of one upstream. The same sweep divides it among those that hold the upstream.
        self.price_per_second = 0.0
        self.watched: dict[str, _Account] = {}
        self._teams, self._engine_waits, self._revised = teams, engine_waits, revised
        self._serials = itertools.count()
        self._changes: list[tuple[float, int, _Account, _Activity, int]] = []
        # By the time since which their state is not known.
        self._unknown: list[tuple[float, int, _Account]] = []
        # Those that ended after the sweep, with no wait. They are noted if another's wait appears.
        self._unwaited: deque[EndedAttempt] = deque()
        self._swept_until = 0.0
        # Those that have been noted, and whose end has not been swept.
        self._open_waits = 0
        self._engines = defaultdict[str, _Engine](_Engine)
        self._counts = defaultdict[tuple[str, _Activity], _TeamCount](_TeamCount)

    def watch(self, timeline: Timeline) -> None:
        """For a request that is still in flight at the first sweep after it arrived."""
        account = _Account("", timeline.uploaded_at, timeline)
        self.watched[timeline.id] = account
        is_queued = timeline.was_queued and timeline.dispatched_at is None
        if not is_queued or not self._note_state(account, 0.0, must=False):
            self._await_state(account)

    def dispatched(self, timeline: Timeline, now: float) -> None:
        account = self.watched[timeline.id]
        if account.doing:
            self._stop(account, now)
            self._await_state(account)

    def advance(self, ended: Sequence[EndedAttempt], now: float) -> bool:
        """Takes in the requests that have ended, and charges what it can. False if more is due."""
        watched, unwaited = self.watched, self._unwaited
        too_short = defaultdict[str | None, float](float)
        for entry in ended:
            record, _, was_queued = entry
            account = watched.get(record.id)
            if (
                was_queued
                or (record.engine_wait_s or 0.0) >= _SHORTEST_WAIT
                or (account and account.is_noted)
            ):
                self._note_end(*entry)
                continue
            unwaited.append(entry)
            too_short[record.team] += record.own_wait_s or 0.0
            if account:
                watched.pop(record.id).timeline = None
        for team_id, seconds in too_short.items():
            self._charge_nobody(team_id, seconds)
        until = self._known_until(now)
        # While nobody waits, it does not matter who held the engine.
        matters = self._open_waits or self.price_per_second
        while unwaited and (matters or unwaited[0][1] <= until or len(unwaited) > _MOST_UNNOTED):
            record, ended_at, _ = unwaited.popleft()
            if matters or ended_at > until:
                self._note_hold(_Account(record.team or OTHER_TEAMS, 0.0), record, ended_at)
        return self._sweep(until)

    # Noting what requests did.

    def _await_state(self, account: _Account) -> None:
        heapq.heappush(self._unknown, (account.known_until, next(self._serials), account))

    def _known_until(self, now: float) -> float:
        unknown = self._unknown
        while unknown:
            since, _, account = unknown[0]
            pending = len(self._changes) + len(unknown)
            must = now - since > _LONGEST_DELAY or pending > _MOST_PENDING
            if account.timeline and (since >= now or not self._note_state(account, now, must=must)):
                return since
            heapq.heappop(unknown)
            if account.timeline and not account.doing:
                self._await_state(account)
        return now

    def _note_state(self, account: _Account, now: float, *, must: bool) -> bool:
        """For a request in flight. False if that has to wait until more is known."""
        timeline = account.timeline
        assert timeline
        if not (account.team_id or must or timeline.team_id in timeline.team_labels):
            return False
        account.team_id = timeline.team_id = account.team_id or timeline.team_name
        sent_at, request = timeline.dispatched_at, timeline.engine_request
        if sent_at is None:
            if not (timeline.was_queued or must):
                return False
            self._start(account, _QUEUED, account.known_until)
            return True
        wait = request.likely_wait() if request else 0.0
        if not must and (wait is None or now - sent_at - wait < _EARLY_AFTER):
            return False
        if timeline.was_queued:
            self._note(account, _QUEUED, account.known_until, sent_at)
        upstream = timeline.upstream or ""
        if request is None:  # At the overflow, where it holds no engine of ours.
            account.doing, account.is_noted = _Activity(_QUEUE, holds=True), True
        elif wait is None and request.is_waiting():
            self._note(
                account, _Activity(upstream, False), sent_at, sent_at + request.sure_wait(now)
            )
            account.known_until = now
        else:
            began_at = sent_at + (request.sure_wait(now) if wait is None else wait)
            self._note(account, _Activity(upstream, False), sent_at, began_at)
            self._start(account, _Activity(upstream, True), began_at)
        return True

    def _note_end(self, record: Record, ended_at: float, was_queued: bool) -> None:
        account = self.watched.pop(record.id, None) or _Account("", 0.0)
        account.team_id, account.timeline = account.team_id or record.team or OTHER_TEAMS, None
        uploaded_at = _uploaded_at(record, ended_at)
        sent_at = uploaded_at + (record.queue_s or 0.0)
        if account.doing and account.doing.holds:
            account.record = record
            self._stop(account, ended_at)
        else:
            self._stop(account, sent_at)
            if was_queued:
                self._note(account, _QUEUED, uploaded_at, sent_at)
            if record.served_by is ServedBy.LOCAL:
                waiting = _Activity(record.upstream or "", False)
                self._note(account, waiting, sent_at, sent_at + (record.engine_wait_s or 0.0))
            self._note_hold(account, record, ended_at)
        # The rest was before it arrived, was the sidecar's own delay, or was learned too late.
        rest = (record.own_wait_s or 0.0) - account.waited
        if rest > 0:
            self._charge_nobody(record.team, rest)
        elif rest < -1e-6:
            record.own_wait_s = account.waited
            self._revised(record)

    def _note_hold(self, account: _Account, record: Record, ended_at: float) -> None:
        if record.served_by is not ServedBy.LOCAL or not record.is_taken_on():
            return
        waited = (record.queue_s or 0.0) + (record.engine_wait_s or 0.0)
        upstream, held_at = record.upstream or "", _uploaded_at(record, ended_at) + waited
        account.record = record
        self._note(account, _Activity(upstream, True), held_at, ended_at)
        # Cost follows `work_seconds`, which can begin before the wait has ended.
        if self.price_per_second and record.engine_wait_source is WAIT_WITH_WORK:
            paying = _Activity(upstream, True, only_pays=True)
            since = ended_at - record.work_seconds()
            self._note(_Account(account.team_id, 0.0), paying, since, held_at)

    def _note(self, account: _Account, doing: _Activity, start: float, end: float) -> None:
        start = max(start, account.known_until, self._swept_until)
        if end - start >= (1e-9 if doing.holds or doing is _QUEUED else _SHORTEST_WAIT):
            self._start(account, doing, start)
            self._stop(account, end)

    def _start(self, account: _Account, doing: _Activity, at: float) -> None:
        account.doing, account.known_until = doing, max(at, account.known_until, self._swept_until)
        account.is_noted = True
        self._open_waits += not doing.holds
        heapq.heappush(self._changes, (account.known_until, next(self._serials), account, doing, 1))

    def _stop(self, account: _Account, at: float) -> None:
        doing, account.doing = account.doing, None
        if doing is None or (doing.holds and doing.upstream == _QUEUE):
            return
        at = max(at, account.known_until, self._swept_until)
        account.waited += 0.0 if doing.holds else at - account.known_until
        account.known_until = at
        heapq.heappush(self._changes, (at, next(self._serials), account, doing, -1))

    # Charging it.

    def _sweep(self, until: float) -> bool:
        changes, left = self._changes, _CHANGES_PER_SWEEP
        while changes and changes[0][0] <= until and left:
            at, _, account, doing, step = heapq.heappop(changes)
            self._pass_time(at)
            self._apply(account, doing, step)
            left -= 1
        if left:
            self._pass_time(until)
        for (team_id, doing), count in [*self._counts.items()]:
            self._update(team_id, doing, count)
            if not count.count:
                del self._counts[team_id, doing]
        return left > 0

    def _pass_time(self, until: float) -> None:
        since, seconds = self._swept_until, until - self._swept_until
        if seconds <= 0:
            return
        self._swept_until = until
        queued, unexplained = self._engines[_QUEUE].waiting, 0.0
        holding = sum(engine.holding for engine in self._engines.values())
        for name, engine, waiting in self._waiting_for_each(queued, holding):
            if engine.paying:
                engine.cost += self.price_per_second * seconds / engine.paying
            if not engine.holding:
                unexplained += waiting * seconds
                continue
            if waiting:
                # Those in a frozen engine are waiting too, and cause nothing.
                stalled = self._engine_waits[name].traffic.stalls.between(since, until)
                engine.charged += waiting * max(0.0, seconds - stalled) / engine.holding
                unexplained += waiting * min(stalled, seconds)
        self._teams.totals[NOBODY].caused_wait_s += unexplained

    def _waiting_for_each(self, queued: int, holding: int) -> Iterator[tuple[str, _Engine, float]]:
        """Those in the sidecar's queue wait for all upstreams, by how many hold each."""
        for name, engine in self._engines.items():
            if name != _QUEUE:
                yield name, engine, engine.waiting + queued * engine.holding / (holding or 1)
            elif not holding:
                yield name, engine, queued

    def _apply(self, account: _Account, doing: _Activity, step: int) -> None:
        engine, count = self._engines[doing.upstream], self._counts[account.team_id, doing]
        self._update(account.team_id, doing, count)
        count.count += step
        if not doing.holds:
            engine.waiting += step
            self._open_waits -= step < 0
            return
        engine.paying += step
        if doing.only_pays:
            return
        engine.holding += step
        if step > 0:
            account.charged_before = engine.charged
        elif account.record and engine.charged > account.charged_before:
            account.record.caused_wait_s = engine.charged - account.charged_before
            self._revised(account.record)

    def _update(self, team_id: str, doing: _Activity, count: _TeamCount) -> None:
        """Adds to a team's totals what these requests have come to since the last time."""
        totals, engine = self._teams.of(team_id), self._engines[doing.upstream]
        if doing.holds:
            if not doing.only_pays:
                totals.caused_wait_s += count.count * (engine.charged - count.seconds)
            if engine.cost > count.cost:
                totals.cost = (totals.cost or 0.0) + count.count * (engine.cost - count.cost)
            count.seconds, count.cost = engine.charged, engine.cost
        else:
            totals.wait_s += count.count * (self._swept_until - count.seconds)
            count.seconds = self._swept_until

    def _charge_nobody(self, team_id: str | None, seconds: float) -> None:
        self._teams.of(team_id).wait_s += seconds
        self._teams.totals[NOBODY].caused_wait_s += seconds


def _uploaded_at(record: Record, ended_at: float) -> float:
    return ended_at - (record.ended_s or 0.0) + (record.before_s or 0.0) + (record.upload_s or 0.0)
