"""The causes that show directly: an engine down, loading, stalled or failing, a hold, or us."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from sidecar import words
from sidecar.incidents.activity import Activity
from sidecar.incidents.incident import Diagnosis, IncidentCause
from sidecar.incidents.monitor import ANSWERED_WITH_ERROR
from sidecar.incidents.observation import EngineSeen, Observation, Size
from sidecar.record import NO_CONNECTION, Cause

_CUT = NO_CONNECTION | {Cause.CONNECTION_LOST, Cause.TRUNCATED, Cause.NOT_READY}
_OWN_FAILURES = (Cause.SIDECAR_FAULT, Cause.BUFFERS_FULL, Cause.TOO_MANY_CONNECTIONS)
_OWN_DELAY = 2.0

# A load is ordinary for this long, or for a few times the longest that the engine has taken.
_LONGEST_START, _LONGEST_ON_DEMAND, _SHORTEST_UNUSUAL, _TIMES_THE_LONGEST = 900.0, 600.0, 120.0, 3
_RESTARTS_OF_A_LOOP, _LOADS_OF_THRASHING, _THRASHING_WITHIN = 3, 5, 600.0
# A port that has never answered may be loading, but a busy service cannot wait to find out.
_FAILURES_OF_AN_OUTAGE = 100
# For the queue that a load leaves behind, from when that last shrank.
_AFTER_A_LOAD = 60.0

SHORTEST_SILENCE, _SILENCE_AFTER_LEAVING = 10.0, 45.0
# A reply that shows nothing until it ends is stuck at this many times the longest of the normal.
_TIMES_THE_USUAL = 3
# With a crowd, half that will do.
_FEWEST_STUCK, _A_CROWD = 3, 16


class _Silence(msgspec.Struct):
    """One engine's, since its last sign of work."""

    sent: int = 0
    abandoned: int = 0
    is_stall: bool = False
    # An engine may be at work, unseen, on the requests of callers who have left.
    follows_leaving: bool = False


class FaultWatch:
    def __init__(self) -> None:
        self._silences: dict[str, _Silence] = {}
        self._elapsed = 0.0
        self._restarts: deque[float] = deque(maxlen=_RESTARTS_OF_A_LOOP)
        self._loads: deque[float] = deque(maxlen=_LOADS_OF_THRASHING)
        self._seen_ready: set[str] = set()
        self._failed_unready = 0
        # Unlike an observation's own figure, these go on through a restart of the sidecar.
        self._unready_s: dict[str, float] = {}
        self._loaded_at = -_AFTER_A_LOAD
        self._was_loading = False
        self._least_backlog = math.inf
        # Of the last few steps: whether more callers gave up than were answered.
        self._gave_up: deque[bool] = deque(maxlen=12)
        # An engine in an ordinary load that people have to wait for.
        self.loading: str | None = None

    @property
    def follows_a_load(self) -> bool:
        return self._elapsed - self._loaded_at < _AFTER_A_LOAD

    @property
    def stuck(self) -> int:
        """The requests that stalled engines hold, or held until their callers gave up."""
        return sum(each.sent for each in self._silences.values() if each.is_stall)

    def note(self, seen: Observation, normal: Callable[[], Activity]) -> None:
        self._elapsed += seen.seconds
        ready = {name for name, engine in seen.engines.items() if engine.state == "ready"}
        self._seen_ready = (self._seen_ready & seen.engines.keys()) | ready
        self._silences = {n: each for n, each in self._silences.items() if n in seen.engines}
        self._failed_unready = 0 if ready else self._failed_unready + sum(seen.failures.values())
        self._was_loading, self.loading = self.loading is not None, None
        self._unready_s = {
            name: max(engine.unready_s, self._unready_s.get(name, -math.inf) + seen.seconds)
            for name, engine in seen.engines.items()
            if name not in ready
        }
        for name, engine in seen.engines.items():
            self._restarts.extend([self._elapsed] * engine.restarts)
            self._loads.extend([self._elapsed] * engine.loads)
            is_loading = self._is_loading(name, engine)
            if is_loading and self._is_ordinary(engine) and (name in ready or not ready):
                self.loading, self._loaded_at = name, self._elapsed
            elif is_loading and not self._is_ordinary(engine):
                self._loaded_at = -_AFTER_A_LOAD
            if is_loading or not engine.silent_s:
                self._silences.pop(name, None)
                continue
            silence = self._silences.setdefault(name, _Silence(follows_leaving=any(self._gave_up)))
            silence.abandoned += engine.abandoned
            if engine.silent_s >= SHORTEST_SILENCE and not silence.is_stall:
                silence.is_stall = _is_stall(engine, silence, normal(), name)
            silence.sent = max(silence.sent + engine.sent, engine.held + silence.abandoned)
        if not self._silences:
            self._gave_up.append(any(e.abandoned > e.completed + 1 for e in seen.engines.values()))
        if self.loading or not self.follows_a_load:
            self._least_backlog = math.inf
        elif seen.in_flight < self._least_backlog and any(c.overdue for c in seen.classes.values()):
            self._least_backlog, self._loaded_at = seen.in_flight, self._elapsed

    def fails_after_a_load(self, seen: Observation) -> bool:
        """With more than the queue that it left, and the refusals of its last seconds."""
        return not self._was_loading and not (_CUT | ANSWERED_WITH_ERROR).isdisjoint(seen.failures)

    def diagnose(self, latest: Sequence[Observation], normal: Activity) -> Diagnosis | None:
        """`latest` is the last few observations."""
        seen, lately = latest[-1], Activity(latest)
        return (
            _own_delay(latest)
            or _held(seen)
            or self._unready(seen, lately, normal)
            or self._stalled(seen)
            or _failing(seen, lately)
        )

    def _is_loading(self, name: str, engine: EngineSeen) -> bool:
        is_first_start = engine.state == "starting" and name not in self._seen_ready
        may_be_loading = is_first_start and self._failed_unready < _FAILURES_OF_AN_OUTAGE
        return engine.state == "loading" or may_be_loading or engine.loading_s >= 1

    def _is_ordinary(self, engine: EngineSeen) -> bool:
        longest = _LONGEST_ON_DEMAND if engine.loading_s else _LONGEST_START
        if engine.longest_load_s:
            usual = max(_SHORTEST_UNUSUAL, _TIMES_THE_LONGEST * engine.longest_load_s)
            # Another model may be much larger than those loaded on demand so far.
            longest = longest if engine.loading_s else min(longest, usual)
        repeats = self._is_thrashing if engine.loading_s else self._is_restart_loop
        return max(engine.loading_s, engine.unready_s) <= longest and not repeats

    @property
    def _is_thrashing(self) -> bool:
        loads = self._loads
        return len(loads) == loads.maxlen and self._elapsed - loads[0] <= _THRASHING_WITHIN

    @property
    def _is_restart_loop(self) -> bool:
        restarts = self._restarts
        return len(restarts) == restarts.maxlen and self._elapsed - restarts[0] <= 3600

    def _unready(self, seen: Observation, lately: Activity, normal: Activity) -> Diagnosis | None:
        any_ready = any(engine.state == "ready" for engine in seen.engines.values())
        errors = sum(lately.failures[cause] for cause in ANSWERED_WITH_ERROR)
        for name, engine in sorted(seen.engines.items(), key=lambda each: not each[1].is_needed):
            if engine.state == "ready":
                is_swapping = self._is_thrashing and lately.engines[name].held
                if is_swapping or engine.loading_s > _LONGEST_ON_DEMAND:
                    return _swapping(name, engine, len(self._loads) if is_swapping else 0)
            elif any_ready and name not in normal.ever_ready and not engine.is_needed:
                continue
            elif engine.state == "loading":
                return _loading(name, engine)
            elif errors <= sum(lately.failures[cause] for cause in _CUT):
                down_s = round(self._unready_s.get(name, engine.unready_s), 1)
                since = f"has not been ready for {words.duration(down_s)}"
                return _down(name, f"The engine at {name} {since}.", seen, down_s=down_s)
        return None

    def _stalled(self, seen: Observation) -> Diagnosis | None:
        name = next((name for name, each in self._silences.items() if each.is_stall), None)
        if name is None:
            return None
        engine, sent = seen.engines[name], words.counted(self._silences[name].sent, "request")
        return Diagnosis(
            IncidentCause.ENGINE_STALLED,
            f"The engine at {name} has been sent {sent}"
            f" and has produced nothing for {words.duration(engine.silent_s)}{gpu_clause(seen)}.",
            "Keep the engine's log and restart it. Its health check may still pass, and more"
            " capacity will not help.",
            {"silent_s": engine.silent_s, "held": engine.held},
            upstream=name,
        )


def is_unusually_silent(engine: EngineSeen, usual: EngineSeen) -> bool:
    if engine.silent_s < SHORTEST_SILENCE or not engine.held:
        return False
    if (oldest := engine.oldest) is None:
        return engine.silent_s > max(engine.prefill_s, 2 * usual.silent_s)
    times = _TIMES_THE_USUAL if engine.held < _A_CROWD else _TIMES_THE_USUAL / 2
    return oldest.seconds > times * _usual_seconds(oldest, usual.largest or Size())


def _usual_seconds(request: Size, largest: Size) -> float:
    """More for one that has a longer prompt, or allows more output, than any in the normal."""
    by_input = request.input_tokens / (largest.input_tokens or 1)
    # Where none set a limit, this is what a typical reply comes to.
    by_output = request.allowed_tokens / (largest.allowed_tokens or 256)
    if not (request.allowed_tokens or largest.has_no_limit):
        by_output = _TIMES_THE_USUAL
    return largest.seconds * max(1.0, by_input, by_output)


def _is_stall(engine: EngineSeen, silence: _Silence, normal: Activity, name: str) -> bool:
    usual = normal.engines[name]
    if engine.probed_stalled:
        return True
    is_too_soon = silence.follows_leaving and engine.silent_s < _SILENCE_AFTER_LEAVING
    if is_too_soon or not is_unusually_silent(engine, usual):
        return False
    if engine.oldest is None:
        return True
    # Only the normal tells a frozen engine from long replies. So the usual traffic must be going
    # unanswered: more requests keep coming, or the same few callers as ever are all waiting.
    stuck = engine.held + silence.abandoned
    keeps_coming = engine.sent > 0 and engine.silent_s > SHORTEST_SILENCE
    same_callers = usual.held >= 0.6 * engine.held * normal.steps
    would_have_ended = usual.completed / (normal.seconds or 1) * engine.silent_s
    return min(stuck, would_have_ended) >= _FEWEST_STUCK and (keeps_coming or same_callers)


def gpu_clause(seen: Observation) -> str:
    return {"fault": ", and a GPU has a fault", "throttled": ", and a GPU is throttled"}.get(
        seen.gpu or "", ""
    )


def _own_delay(latest: Sequence[Observation]) -> Diagnosis | None:
    delayed = sum(each.seconds for each in latest if each.own_delay_s >= _OWN_DELAY)
    if delayed < sum(each.seconds for each in latest) / 2:
        return None
    longest = max(each.own_delay_s for each in latest)
    return Diagnosis(
        IncidentCause.SIDECAR_OVERLOADED,
        f"The sidecar itself has kept requests waiting for up to {words.duration(longest)}.",
        "Give the sidecar a core of its own, with no CPU limit, or spread the load over more"
        " sidecars.",
        {"own_delay_s": longest},
    )


def _held(seen: Observation) -> Diagnosis | None:
    suffering = {n: c for n, c in seen.classes.items() if c.overdue or c.became_late or c.failed}
    # A hold on one class does not explain another's trouble, which it may be meant to relieve.
    if not suffering or not suffering.keys() <= seen.held.keys():
        return None
    name, worst = max(suffering.items(), key=lambda item: item[1].queued)
    if upstreams := seen.drained.get(name):
        return Diagnosis(
            IncidentCause.HELD_BY_OPERATOR,
            f"An operator has drained {words.listed(upstreams)}, and the class {name} has"
            f" {words.counted(worst.queued, 'request')} queued.",
            f"If that is no longer meant, run `sidecar queue undrain {upstreams[0]}`.",
            {"queued": worst.queued},
            upstream=upstreams[0],
        )
    by = "paused by an operator" if seen.held[name] == "pause" else "stopped by a stopping rule"
    return Diagnosis(
        IncidentCause.HELD_BY_OPERATOR,
        f"The class {name} is {by}, with {words.counted(worst.queued, 'request')} queued.",
        f"If that is no longer meant, run `sidecar queue resume {name}`.",
        {"queued": worst.queued},
    )


def _loading(name: str, engine: EngineSeen) -> Diagnosis:
    usual = f", and took {words.duration(engine.longest_load_s)} before" * bool(
        engine.longest_load_s
    )
    return Diagnosis(
        IncidentCause.MODEL_LOADING,
        f"The engine at {name} is loading a model. It has not been ready for"
        f" {words.duration(engine.unready_s)}{usual}.",
        "Read the engine's log for a stuck download, a slow disk or too little memory.",
        {"loading_s": engine.unready_s},
        upstream=name,
    )


def _swapping(name: str, engine: EngineSeen, loads: int) -> Diagnosis:
    what = f"has been loading a model for {words.duration(engine.loading_s)}"
    if loads:
        what = f"has loaded models {loads} times in {words.duration(_THRASHING_WITHIN)}"
    return Diagnosis(
        IncidentCause.MODEL_LOADING,
        f"The engine at {name} {what}.",
        "Use fewer models, or give the engine the memory to hold them all.",
        {"loading_s": engine.loading_s, "loads": loads},
        upstream=name,
    )


def _down(name: str | None, evidence: str, seen: Observation, **figures: float) -> Diagnosis:
    return Diagnosis(
        IncidentCause.ENGINE_DOWN,
        evidence.removesuffix(".") + gpu_clause(seen) + ".",
        "Read why the engine exited in its log, and start it again. If it ran out of memory, lower"
        " its context length or batch size.",
        figures,
        upstream=name,
    )


def _failing(seen: Observation, lately: Activity) -> Diagnosis | None:
    """If one kind of failure is most of the suffering."""
    totals, failures = lately.all_teams, lately.failures
    cut, errors, own = (
        sum(failures[cause] for cause in causes)
        for causes in (_CUT, ANSWERED_WITH_ERROR, _OWN_FAILURES)
    )
    count = max(cut, errors, own)
    if not count or 2 * count < totals.failed + totals.became_late:
        return None
    name = next(iter(seen.engines)) if len(seen.engines) == 1 else None
    engine = f"The engine at {name}" if name else "An engine"
    ended = max(count, totals.failed + lately.all_engines.completed)
    share = f"{count:,} of the last {words.counted(ended, 'request')}"
    if count == cut:
        evidence = f"{engine} refused or cut the connections of {share}."
        return _down(name, evidence, seen, failed=count, ended=ended)
    if count == errors:
        return Diagnosis(
            IncidentCause.ENGINE_ERRORS,
            f"{engine} answered {share} with an error{gpu_clause(seen)}.",
            "Read the errors in the engine's log, and undo its last change or restart it.",
            {"failed": count, "ended": ended},
            upstream=name,
        )
    commonest = max(_OWN_FAILURES, key=failures.__getitem__)
    return Diagnosis(
        IncidentCause.SIDECAR_OVERLOADED,
        f"The sidecar itself failed {share}, most with the cause `{commonest}`.",
        "Read the sidecar's log. Raise the limit that its errors name, or add sidecars.",
        {"failed": count, "ended": ended},
    )
