"""Runs a ramp: one call on the idle server, then the ladder, the probes and the search."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import msgspec
import numpy as np

from sidecar.planning import stats
from sidecar.planning.ramp.ladder import Ladder
from sidecar.planning.ramp.mix import Mix
from sidecar.planning.ramp.search import Capacity, Search
from sidecar.planning.ramp.stage import By, Purpose, Stage, judge
from sidecar.planning.replay.result import RunResult
from sidecar.planning.replay.schedule import MAX_CALLS, Job, Schedule
from sidecar.planning.replay.stopping_rule import BACKLOG, stated_rule
from sidecar.record import Outcome

_SHORTEST_STAGE = 30.0
# In the times of one job: a backlog cannot be seen to grow in much less.
_JOBS_IN_A_ROW = 10
_STAGES_IN_A_RAMP = 8
# Of a stage of the search: how long the others last.
_SHORT = 1 / 5
# The fewest calls for each client. Its first is run-up, and its last is run-down.
_TURNS = {"search": 6, "probe": 3, "ladder": 3}
_FEWEST_AT_ONCE = 12


class StageRunner(Protocol):
    async def run(self, schedule: Schedule, label: str) -> RunResult: ...

    async def calibrate(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class RampSettings:
    by: By = "rate"
    # By class.
    goals: Mapping[str, float]
    # None: as long as the goals need.
    stage_s: float | None = None
    max_time_s: float = 3600.0
    max_in_flight: int = 512


class IdleBaseline(msgspec.Struct, kw_only=True):
    """The times of a typical call on an idle server."""

    input_tokens: int
    output_tokens: int
    first_token_s: float | None
    # How much later the first token was the first time that the call was sent.
    cold_start_s: float | None
    completion_s: float | None
    tpot_s: float | None
    peaks: dict[str, float | None]


class RampSummary(msgspec.Struct, kw_only=True):
    """With the session's conditions, this is `--json`."""

    valid: bool
    stopped_because: str | None
    stopping_rule: str
    by: By
    capacity: Capacity
    # For each upstream.
    max_concurrency: int | None
    # The best rung's throughput and `concurrency`. Unless it `levelled_off`, more might give more.
    offline: dict[str, float] | None
    alone: IdleBaseline | None
    stages: list[Stage]


class _StoppedError(Exception):
    pass


class Ramp:
    def __init__(
        self, runner: StageRunner, mix: Mix, plan: RampSettings, on_stage: Callable[[Stage], None]
    ) -> None:
        self.warnings: list[str] = []
        self._runner = runner
        self._mix = mix
        self._plan = plan
        self._on_stage = on_stage
        self._goals = {name: plan.goals[name] for name in mix.shares}
        # Enough for the rarest class to bear one miss.
        self._samples = 1 + max(
            (stats.samples_needed(goal, 1) or 0) / mix.shares[name]
            for name, goal in self._goals.items()
        )
        self._stages: list[Stage] = []
        self._ladder = Ladder([], plan.max_in_flight)
        self._alone: IdleBaseline | None = None
        self._valid = True

    async def run(self, upstreams: int = 1) -> RampSummary:
        """However it ends, it gives what the stages so far have shown."""
        stopped = None
        try:
            await self._run_stages()
        except _StoppedError as error:
            stopped = str(error)
        ladder, offline = self._ladder, None
        if best := ladder.best:
            rung = {"concurrency": int(best.load), "levelled_off": ladder.levelled_off}
            offline = msgspec.structs.asdict(best.throughput) | rung
        limit = ladder.max_concurrency()
        return RampSummary(
            valid=self._valid,
            stopped_because=stopped,
            stopping_rule=stated_rule(self._plan.max_in_flight, self._plan.max_time_s),
            by=self._plan.by,
            capacity=self._search().capacity(),
            max_concurrency=limit and math.ceil(limit / upstreams),
            offline=offline,
            alone=self._alone,
            stages=self._stages,
        )

    async def _run_stages(self) -> None:
        call = self._mix.typical
        alone = Schedule(jobs=[Job(at=0.0, calls=(call,))])
        cold = (await self._send(alone, "one job, cold")).calls[0].record
        await self._runner.calibrate()
        result = await self._send(alone, "one job alone")
        [warm] = result.calls
        if (record := warm.record) is None or record.outcome is not Outcome.COMPLETED:
            ending = f"{record.outcome} ({record.cause})" if record else "nothing"
            raise _StoppedError(f"a typical call alone ended as {ending}")
        cold_s, warm_s = cold.first_token_s if cold else None, record.first_token_s
        self._alone = IdleBaseline(
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            first_token_s=warm_s,
            cold_start_s=None if cold_s is None or warm_s is None else max(0.0, cold_s - warm_s),
            completion_s=record.final_s,
            tpot_s=record.tpot_s,
            peaks=result.peaks,
        )
        self._mix.weigh_by(warm_s, record.tpot_s)
        while clients := self._ladder.next_concurrency():
            await self._hold("ladder", "concurrency", clients, result.duration_s)
        if warm.unmeasured:
            raise _StoppedError("the wait of a typical call cannot be measured even alone")
        if not warm.on_time:
            raise _StoppedError("a typical call misses its targets even alone")
        while step := self._search().next_stage():
            await self._hold(step[0], self._plan.by, step[1], result.duration_s)

    def _search(self) -> Search:
        ladder = self._ladder
        if self._plan.by == "concurrency":
            return Search(self._stages, "concurrency", self._plan.max_in_flight)
        # At utilisation u, a queue takes some 1 / (1 - u)² arrivals to reach its usual length.
        # A stage without several times that would pass a load that fails in an hour.
        utilisation = max(0.5, 1 - math.sqrt(3 / self._count("search", ladder.offline)))
        # Arrivals beyond the most that it can finish must pile up.
        ceiling = ladder.offline if ladder.levelled_off else math.inf
        return Search(self._stages, "rate", ladder.offline * utilisation, ceiling)

    def _count(self, purpose: Purpose, rate: float) -> int:
        """The calls of a stage that gets through this many a second."""
        plan, best = self._plan, self._ladder.best
        longest = rate * (plan.stage_s or plan.max_time_s / _STAGES_IN_A_RAMP)
        if purpose == "ladder":
            count = min(rate * _SHORTEST_STAGE, longest)
        elif plan.stage_s or not best:
            count = longest
        else:
            # By Little's law, this is how long a job takes on the busy server.
            job_s = best.throughput.being_served / (self._ladder.offline or math.inf)
            seconds = max(_SHORTEST_STAGE, _JOBS_IN_A_ROW * job_s)
            count = min(max(self._samples, rate * seconds), longest)
        return min(max(1, math.ceil(count if purpose == "search" else count * _SHORT)), MAX_CALLS)

    async def _hold(self, purpose: Purpose, by: By, load: float, alone_s: float) -> None:
        if by == "rate":
            schedule = self._mix.arrivals(self._count(purpose, load), load)
        else:
            # The rungs so far say about how fast this many clients will get through their calls.
            known = {0.0: 0.0} | {s.load: s.throughput.calls_per_s for s in self._ladder.rungs}
            rate = float(np.interp(load, list(known), list(known.values()))) or load / alone_s
            count = max(self._count(purpose, rate), _TURNS[purpose] * int(load), _FEWEST_AT_ONCE)
            schedule = self._mix.at_once(count, int(load), patient=purpose == "ladder")
        result = await self._send(schedule, f"stage {len(self._stages) + 1}")
        if result.why_invalid:
            self._valid = False
            raise _StoppedError(result.why_invalid)
        stage = judge(result, purpose, by, load, self._goals, self._mix.weight)
        self._stages.append(stage)
        self._ladder = Ladder(self._stages, self._plan.max_in_flight)
        self.warnings = result.warnings or self.warnings
        self._on_stage(stage)

    async def _send(self, schedule: Schedule, label: str) -> RunResult:
        """A stage that was stopped says nothing about its load, unless its backlog stopped it."""
        result = await self._runner.run(schedule, label)
        if result.stopped and result.stopped != BACKLOG:
            raise _StoppedError(result.stopped)
        return result
