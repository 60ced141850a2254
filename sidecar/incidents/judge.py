"""Opens, explains and closes incidents."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import islice
from statistics import median_low

import msgspec

from sidecar import words
from sidecar.incidents import overload
from sidecar.incidents.activity import Activity
from sidecar.incidents.faults import FaultWatch, is_unusually_silent
from sidecar.incidents.incident import (
    Diagnosis,
    EarlierTrouble,
    Incident,
    IncidentCause,
    ServiceState,
)
from sidecar.incidents.observation import STEP_SECONDS, GroupSeen, Observation
from sidecar.incidents.own_errors import OwnErrors
from sidecar.incidents.state import state_of
from sidecar.record import Cause, rfc3339

# All that the judge remembers, but for an open incident.
HISTORY_SECONDS = 3600.0
_NORMAL_STEPS, _FEWEST_NORMAL_STEPS = 180, 4
# Suffering is counted over the window, and a fault is looked for in the latest steps.
_WINDOW_STEPS, _LATEST_STEPS = 6, 3
# Lateness is an incident once it has lasted this long, for so many, and for this share of a class.
_LASTING, _FEWEST_LATE, _LEAST_SHARE = 20.0, 3, 0.1
_FEWEST_FAILED = 5
# With no request to show it, an engine is given this long to be started again.
_UNUSED_OUTAGE = 600.0
# Service is good again after a whole window with so many served, or a longer one with any.
_FEWEST_SERVED, _QUIET_RECOVERY = 3, 120.0
# With no observation for longer, the judge starts afresh.
_LONGEST_GAP = 600.0
# For a backlog that a fault has left, before it is put down to anything else.
AFTERMATH_SECONDS = 60.0
# A cause that has stood this long was no mistake, if a fault then comes or goes.
_SETTLED, _MOST_EARLIER = 30.0, 8
# Retries follow from any other trouble.
_NO_CORRECTION = (IncidentCause.UNKNOWN, IncidentCause.RETRY_STORM)
_SHED = frozenset(
    {Cause.QUEUE_FULL, Cause.QUEUE_TIMEOUT, Cause.TOO_LATE, Cause.ENGINE_QUEUE_FULL}
    | {Cause.TOO_MANY_REQUESTS}
)
_UNREADY = (IncidentCause.ENGINE_DOWN, IncidentCause.MODEL_LOADING)


class _Step(msgspec.Struct, gc=False):
    seen: Observation
    # Somebody was late or failed, and no ordinary load or single caller explains it.
    has_suffering: bool
    is_calm: bool


class _Trouble:
    """An open incident, and what the judge keeps about it."""

    def __init__(self, started_at: float, opened_at: float, normal: Activity) -> None:
        self.started_at, self.opened_at, self.normal = started_at, opened_at, normal
        # Since the work began to pile up, or since the last fault ended.
        self.recent = Activity()
        self.suffered = Activity()
        self.stuck_classes, self.stuck_teams = Counter[str](), Counter[str]()
        self.diagnosis: Diagnosis | None = None
        self.diagnosed_at = started_at
        self.earlier_causes: list[IncidentCause] = []
        self.earlier_troubles: list[EarlierTrouble] = []
        # How long each fault has shown, and the overload that was found in the last step.
        self.fault_seconds = Counter[IncidentCause]()
        self.proposed: tuple[IncidentCause, str | None] | None = None
        self.most_in_flight = 0
        # An engine has done work while retries were the cause.
        self.has_worked_in_a_storm = False
        self.suffered_until = opened_at
        # Since then.
        self.good_seconds, self.served = 0.0, 0


class IncidentJudge:
    def __init__(self) -> None:
        self.open: Incident | None = None
        self.state = ServiceState("idle", "Nothing has been observed yet.")
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._steps: deque[_Step] = deque(maxlen=int(HISTORY_SECONDS / STEP_SECONDS))
        self._unfiltered: deque[Observation] = deque(maxlen=_WINDOW_STEPS)
        self._faults, self._own_errors = FaultWatch(), OwnErrors()
        self._trouble: _Trouble | None = None
        self._silent_steps = 0

    @property
    def excuses_a_load(self) -> bool:
        return self._faults.follows_a_load

    def observe(self, seen: Observation) -> list[Incident]:
        """Returns the incidents that this has opened, brought up to date or closed."""
        changed = []
        if seen.is_first and self._steps and seen.at - self._steps[-1].seen.at > _LONGEST_GAP:
            changed += [self.open.unwatched()] if self.open else []
            self.open = None
            self._start_afresh()
        self._unfiltered.append(seen)
        self._own_errors.note(seen)
        seen = self._own_errors.left_out_of(seen)
        self._faults.note(seen, self._normal)
        suffering = self._has_suffering(seen)
        is_silent = any(engine.silent_s for engine in seen.engines.values())
        is_calm = not (suffering or self._trouble or self._faults.follows_a_load)
        self._steps.append(_Step(seen, suffering, is_calm))
        self._silent_steps = self._silent_steps + 1 if is_silent else 0
        if self._trouble:
            self._trouble.recent.add(seen)
            self._trouble.suffered.add(seen)
        elif self._should_open():
            self._trouble = self._begin()
        if trouble := self._trouble:
            changed.append(incident := self._follow(trouble))
            self.open, self._trouble = (None, None) if incident.ended_at else (incident, trouble)
        self.state = state_of(self.open, self._unfiltered, self._faults.loading)
        return changed

    def _last(self, count: int) -> list[_Step]:
        return [*islice(reversed(self._steps), count)][::-1]

    def _normal(self, without: int = 0) -> Activity:
        """Leaves out the latest steps, and a silence that has not ended."""
        if self._trouble:
            return self._trouble.normal
        earlier = islice(reversed(self._steps), max(without, self._silent_steps), None)
        return Activity(islice((step.seen for step in earlier if step.is_calm), _NORMAL_STEPS))

    # Whether there is trouble.

    def _has_suffering(self, seen: Observation) -> bool:
        faults = self._faults
        if faults.loading or faults.stuck:
            return not faults.loading
        if faults.follows_a_load:
            return faults.fails_after_a_load(seen)
        return any(team.failed or team.overdue or team.became_late for team in seen.teams.values())

    def _window(self) -> list[Observation]:
        """The latest steps, from the first in which anyone suffered."""
        steps = self._last(_WINDOW_STEPS)
        first = next((at for at, step in enumerate(steps) if step.has_suffering), len(steps))
        return [self._own_errors.left_out_of(step.seen) for step in steps[first:]]

    def _should_open(self) -> bool:
        seen, faults = self._steps[-1].seen, self._faults
        if faults.loading:
            return False
        engines = seen.engines.values()
        if engines and all(engine.unready_s > _UNUSED_OUTAGE for engine in engines):
            return True
        if any(engine.is_needed and engine.unready_s > _UNUSED_OUTAGE for engine in engines):
            return True
        if len(window := self._window()) < 2:
            return faults.stuck >= _FEWEST_LATE and seen.own_delay_s < STEP_SECONDS
        steps, total = self._last(len(window)), Activity(window)
        if faults.stuck > 1 or (total.all_teams.failed and seen.has_outage):
            return True
        lasted = sum(step.seen.seconds for step in steps if step.has_suffering)
        # However small a share of its class the model has.
        if lasted >= _LASTING - 1 and any(engine.awaited_by for engine in engines):
            return True
        for name, each in total.classes.items():
            at_first = window[0].classes.get(name)
            late = each.became_late + (
                max(0, at_first.overdue - at_first.became_late) if at_first else 0
            )
            failed = each.failed
            least_share = max(_LEAST_SHARE, min(2 * (1 - each.goal), 1 - each.goal / 2))
            if late + failed < least_share * (late + failed + each.served):
                continue
            is_lasting = lasted >= _LASTING - 1 and steps[-1].has_suffering
            has_failed_all = failed >= _FEWEST_LATE and not each.served
            if (
                failed >= _FEWEST_FAILED
                or has_failed_all
                or (is_lasting and late + failed >= _FEWEST_LATE)
            ):
                return True
        return False

    def _begin(self) -> _Trouble:
        window, steps = self._window() or [self._steps[-1].seen], list(self._steps)
        first = max(0, len(steps) - max(len(window), self._silent_steps))
        started_at = steps[first].seen.at - steps[first].seen.seconds
        # The work began to pile up before anyone was late.
        calm = [step.seen.in_flight for step in steps[:first] if step.is_calm][-_NORMAL_STEPS:]
        usual = 1.25 * median_low(calm or [0]) + 1
        onset = first - 1 if first > _FEWEST_NORMAL_STEPS else first
        while onset > _FEWEST_NORMAL_STEPS and steps[onset - 1].seen.in_flight > usual:
            onset -= 1
        for step in steps[onset:]:
            step.is_calm = False
        trouble = _Trouble(started_at, steps[-1].seen.at, self._normal())
        trouble.recent = Activity(step.seen for step in steps[onset:])
        trouble.suffered = Activity(window)
        return trouble

    # What it is, and whether it is over.

    def _follow(self, trouble: _Trouble) -> Incident:
        seen = self._steps[-1].seen
        is_new = trouble.diagnosis is None
        latest = self._window() if is_new else []
        latest = latest or [step.seen for step in self._last(_LATEST_STEPS)]
        fault = self._faults.diagnose(latest, trouble.normal)
        if self._faults.stuck:
            trouble.stuck_classes |= {name: each.in_flight for name, each in seen.classes.items()}
            trouble.stuck_teams |= {name: each.in_flight for name, each in seen.teams.items()}
        if is_new or seen.has_outage or self._still_suffers(trouble):
            trouble.suffered_until, trouble.good_seconds, trouble.served = seen.at, 0.0, 0
            self._diagnose(trouble, seen, fault)
        else:
            trouble.good_seconds += seen.seconds
            trouble.served += sum(each.served for each in seen.classes.values())
        return self._incident(trouble, seen, is_over=self._is_over(trouble, seen))

    def _still_suffers(self, trouble: _Trouble) -> bool:
        step = self._steps[-1]
        if self._faults.stuck:
            return True
        if not (step.has_suffering or self._faults.follows_a_load):
            return False
        # A few late among many that are served, as at any time, keep nothing open.
        window = Activity(each.seen for each in self._last(_LATEST_STEPS))
        for name, now in step.seen.classes.items():
            each = window.classes[name]
            count = max(each.became_late + each.failed, now.overdue)
            is_few = count <= max(each.served * _LEAST_SHARE / 2, each.served > 0)
            if (now.overdue or now.became_late or now.failed) and not is_few:
                return True
        return False

    def _is_over(self, trouble: _Trouble, seen: Observation) -> bool:
        """Only what was served shows it, or an engine that was down being ready."""
        assert trouble.diagnosis
        if trouble.good_seconds < _WINDOW_STEPS * STEP_SECONDS - 1 or self._is_unusually_silent(
            seen
        ):
            return False
        if trouble.diagnosis.cause is IncidentCause.HELD_BY_OPERATOR and any(
            name in seen.held for name in _sufferers(trouble.suffered.classes)
        ):
            return False
        if trouble.good_seconds < _QUIET_RECOVERY:
            return trouble.served >= _FEWEST_SERVED
        return trouble.served > 0 or trouble.diagnosis.cause in _UNREADY

    def _is_unusually_silent(self, seen: Observation) -> bool:
        usual = self._normal().engines
        return any(is_unusually_silent(each, usual[name]) for name, each in seen.engines.items())

    def _diagnose(self, trouble: _Trouble, seen: Observation, fault: Diagnosis | None) -> None:
        current, seconds = trouble.diagnosis, trouble.fault_seconds
        is_growing = seen.in_flight >= 0.9 * trouble.most_in_flight or not _SHED.isdisjoint(
            seen.failures
        )
        trouble.most_in_flight = max(trouble.most_in_flight, seen.in_flight)
        is_storm = current is not None and current.cause is IncidentCause.RETRY_STORM
        engines = seen.engines.values()
        trouble.has_worked_in_a_storm |= is_storm and any(each.output for each in engines)
        # The work that callers left behind in it can look like a stall, or like other callers.
        has_leftovers = is_storm and trouble.has_worked_in_a_storm
        looks_stalled = fault is not None and fault.cause is IncidentCause.ENGINE_STALLED
        if has_leftovers and looks_stalled and not any(each.probed_stalled for each in engines):
            return
        if fault:
            seconds[fault.cause] += round(seen.seconds)
            trouble.recent = Activity()
            # The restart that ends a freeze is not the cause, unless it is the longer trouble.
            is_longest = current is None or seconds[fault.cause] >= seconds[current.cause]
            is_restart = current and current.cause is _UNREADY[0] and fault.cause is _UNREADY[1]
            if is_longest and not (is_restart and self._faults.loading):
                _correct(trouble, fault, seen.at - seconds[fault.cause] - STEP_SECONDS, seen.at)
            return
        if current and (not is_growing or (seconds and trouble.recent.seconds < AFTERMATH_SECONDS)):
            return
        found = overload.diagnose(seen, trouble.recent, trouble.normal)
        if has_leftovers and "other_requests" in found.figures:
            return
        began = seen.at - trouble.recent.seconds if current and current.cause in seconds else None
        proposed, trouble.proposed = trouble.proposed, (found.cause, found.team)
        if current is None or current.cause is IncidentCause.UNKNOWN:
            _correct(trouble, found, began, seen.at)
        elif found.cause is current.cause and found.team == current.team:
            trouble.diagnosis = found
        elif proposed == trouble.proposed and found.cause not in _NO_CORRECTION:
            _correct(trouble, found, began, seen.at)

    def _incident(self, trouble: _Trouble, seen: Observation, *, is_over: bool) -> Incident:
        diagnosis, suffered = trouble.diagnosis, trouble.suffered
        assert diagnosis
        classes = _sufferers(suffered.classes) | trouble.stuck_classes
        teams = _sufferers(suffered.teams) | trouble.stuck_teams
        failed = suffered.all_teams.failed
        late = max(suffered.all_teams.became_late, trouble.stuck_classes.total())
        return Incident(
            id=hashlib.blake2b(repr(trouble.started_at).encode(), digest_size=6).hexdigest(),
            started_at=rfc3339(trouble.started_at),
            opened_at=rfc3339(trouble.opened_at),
            ended_at=rfc3339(trouble.suffered_until) if is_over else None,
            updated_at=rfc3339(seen.at),
            recovered=is_over or None,
            cause=diagnosis.cause,
            team=diagnosis.team,
            upstream=diagnosis.upstream,
            summary=f"{diagnosis.evidence} {_who(late, failed, classes, teams)}",
            action=diagnosis.action,
            late=late,
            failed=failed,
            classes=dict(classes.most_common()),
            teams=dict(teams.most_common()),
            figures=diagnosis.figures,
            earlier_causes=trouble.earlier_causes.copy(),
            earlier_troubles=trouble.earlier_troubles.copy(),
        )


def incidents_in(observations: Iterable[Observation]) -> list[Incident]:
    """Oldest first."""
    judge = IncidentJudge()
    return list({each.id: each for seen in observations for each in judge.observe(seen)}.values())


def _correct(trouble: _Trouble, diagnosis: Diagnosis, began: float | None, now: float) -> None:
    """`began` is when the new cause first showed, if it may be a trouble of its own."""
    earlier, trouble.diagnosis = trouble.diagnosis, diagnosis
    if earlier is None or earlier.cause is diagnosis.cause:
        return
    if earlier.cause not in trouble.earlier_causes:
        trouble.earlier_causes.append(earlier.cause)
    was_settled = began is not None and began - trouble.diagnosed_at >= _SETTLED
    if began and was_settled and earlier.cause is not IncidentCause.UNKNOWN:
        told = earlier.cause, earlier.team, earlier.evidence, earlier.action
        trouble.earlier_troubles.append(EarlierTrouble(rfc3339(began), *told))
        del trouble.earlier_troubles[_MOST_EARLIER:]
    trouble.diagnosed_at = now


def _sufferers(groups: Mapping[str, GroupSeen]) -> Counter[str]:
    """One that was late and then failed is one."""
    return +Counter({name: max(each.became_late, each.failed) for name, each in groups.items()})


def _who(late: int, failed: int, classes: Counter[str], teams: Counter[str]) -> str:
    if not (late or failed):
        return "No request has come meanwhile."
    what = [f"{words.were(late, 'request')} kept waiting"] * bool(late)
    what += [f"{words.counted(failed, 'request') if not late else f'{failed:,}'} failed"] * bool(
        failed
    )
    whose = [
        f"{noun if len(names) == 1 else plural} {words.listed([n for n, _ in names.most_common()])}"
        for names, noun, plural in ((classes, "class", "classes"), (teams, "team", "teams"))
    ]
    return f"{' and '.join(what)} ({'; '.join(whose)})."
