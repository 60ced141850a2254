"""Runs a ramp: one call on the idle server, then the ladder, then the search."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import msgspec

from sidecar.planning import stats
from sidecar.planning.ramp.ladder import Ladder
from sidecar.planning.ramp.mix import Mix
from sidecar.planning.ramp.search import Capacity, Search
from sidecar.planning.ramp.stage import By, Stage, judge
from sidecar.planning.replay.result import Peaks, RunResult
from sidecar.planning.replay.schedule import MAX_CALLS, Job
from sidecar.planning.replay.stopping_rule import BACKLOG
from sidecar.record import Outcome

OUT_OF_TIME = "it reached --max-time"
_SHORTEST_STAGE = 30.0
# In the times of one job: a backlog cannot be seen to grow in much less.
_JOBS_IN_A_ROW = 10
# A search takes about six stages, and the ladder as long as two.
_STAGES_IN_A_RAMP = 8
# For each call at once, so that most of a stage is neither run-up nor run-down.
_TURNS = 6
_SMALLEST_DECK = 16
# Given how long the stage has run, the jobs that are left.
Supply = Callable[[Callable[[], float]], Iterator[Job]]


class StageRunner(Protocol):
    async def at_rate(self, jobs: list[Job], label: str) -> RunResult: ...

    async def at_concurrency(self, supply: Supply, concurrency: int, label: str) -> RunResult: ...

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
    """The times of a typical call on an idle server: once cold, and once warm."""

    input_tokens: int
    output_tokens: int
    cold_first_token_s: float | None
    first_token_s: float | None
    # How much later the first call's first token was.
    cold_start_s: float | None
    completion_s: float | None
    tpot_s: float | None
    on_time: bool
    unmeasured: bool
    peaks: Peaks


class _RampStoppedError(Exception):
    pass


class Ramp:
    def __init__(
        self,
        runner: StageRunner,
        mix: Mix,
        plan: RampSettings,
        on_stage: Callable[[Stage], None] = lambda _: None,
    ) -> None:
        self.plan = plan
        self.alone: IdleBaseline | None = None
        self.stages: list[Stage] = []
        self.stopped: str | None = None
        self.invalid: str | None = None
        self.warnings: list[str] = []
        self._runner = runner
        self._mix = mix
        self._goals = {name: plan.goals[name] for name in mix.shares}
        self._on_stage = on_stage
        # What a stage of the search needs at least.
        self._samples = 0 if plan.stage_s else self._samples_needed()
        self._seconds = _SHORTEST_STAGE
        self._weight = mix.weights(None, None)

    @property
    def ladder(self) -> Ladder:
        return Ladder(self.stages, self.plan.max_in_flight)

    @property
    def capacity(self) -> Capacity:
        return self._search().capacity()

    async def run(self) -> None:
        try:
            self.alone = alone = await self._one_job_alone()
            shortest = max(_SHORTEST_STAGE, _JOBS_IN_A_ROW * (alone.completion_s or 0))
            self._seconds = self.plan.stage_s or min(shortest, self._longest_stage)
            self._weight = self._mix.weights(alone.first_token_s, alone.tpot_s)
            while concurrency := self.ladder.next_concurrency():
                await self._hold_concurrency("ladder", concurrency, self._seconds / 4, samples=0)
            if alone.unmeasured:
                raise _RampStoppedError("the wait of a typical call cannot be measured even alone")
            if not alone.on_time:
                raise _RampStoppedError("a typical call misses its targets even alone")
            while load := self._search().next_load():
                if self.plan.by == "rate":
                    await self._hold_rate(load)
                else:
                    await self._hold_concurrency("search", int(load), self._seconds, self._samples)
        except _RampStoppedError as error:
            self.stopped = str(error)

    @property
    def _longest_stage(self) -> float:
        return self.plan.stage_s or self.plan.max_time_s / _STAGES_IN_A_RAMP

    def _search(self) -> Search:
        ladder, plan = self.ladder, self.plan
        if plan.by == "concurrency":
            start = ladder.max_concurrency() or 1
            return Search(self.stages, plan.by, start, plan.max_in_flight)
        offline = ladder.best.throughput.calls_per_s if ladder.best else 0.0
        # At utilisation u, a queue takes some 1 / (1 - u)² arrivals to reach its usual length.
        # A stage without several times that would pass a load that fails in an hour.
        utilisation = max(0.5, 1 - math.sqrt(3 / self._count_at(offline)))
        # Arrivals beyond the most that it can finish must pile up.
        ceiling = offline if ladder.levelled_off else math.inf
        return Search(self.stages, plan.by, offline / 2, offline * utilisation, ceiling)

    def _count_at(self, rate: float) -> int:
        wanted = max(self._samples, round(rate * self._seconds))
        return max(1, min(wanted, round(rate * self._longest_stage), MAX_CALLS))

    def _samples_needed(self) -> int:
        """Enough for the rarest class to bear one miss."""
        return max(
            math.ceil((stats.samples_needed(goal, 1) or 0) / self._mix.shares[name]) + 1
            for name, goal in self._goals.items()
        )

    async def _one_job_alone(self) -> IdleBaseline:
        call = self._mix.typical()
        jobs = [Job(at=0.0, calls=(call,))]
        cold = self._checked(await self._runner.at_rate(jobs, "one job, cold"), timed=False)
        await self._runner.calibrate()
        warm = self._checked(await self._runner.at_rate(jobs, "one job alone"), timed=False)
        first, record = cold.calls[0].record, warm.calls[0].record
        if record is None or record.outcome is not Outcome.COMPLETED:
            ending = f"{record.outcome} ({record.cause})" if record else "nothing"
            raise _RampStoppedError(f"a typical call alone ended as {ending}")
        cold_s, warm_s = first.first_token_s if first else None, record.first_token_s
        return IdleBaseline(
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            cold_first_token_s=cold_s,
            first_token_s=warm_s,
            cold_start_s=None if cold_s is None or warm_s is None else max(0.0, cold_s - warm_s),
            completion_s=record.final_s,
            tpot_s=record.tpot_s,
            on_time=warm.calls[0].on_time,
            unmeasured=warm.calls[0].unmeasured,
            peaks=Peaks.highest([cold.peaks, warm.peaks]),
        )

    async def _hold_rate(self, rate: float) -> None:
        jobs = self._mix.arrivals(self._count_at(rate), rate)
        result = await self._runner.at_rate(jobs, self._label(f"{rate:.3g} calls/s"))
        self._add(result, "search", rate)

    async def _hold_concurrency(
        self, purpose: Literal["ladder", "search"], concurrency: int, seconds: float, samples: int
    ) -> None:
        size = max(_SMALLEST_DECK, _TURNS * concurrency)

        def supply(elapsed: Callable[[], float]) -> Iterator[Job]:
            decks = self._mix.decks(size, offline=purpose == "ladder")
            for sent in itertools.count(size, size):
                yield from itertools.islice(decks, size)
                if elapsed() >= (seconds if sent >= samples else self._longest_stage):
                    return

        label = self._label(f"{concurrency} at once")
        result = await self._runner.at_concurrency(supply, concurrency, label)
        self._add(result, purpose, concurrency)

    def _label(self, load: str) -> str:
        return f"stage {len(self.stages) + 1}, {load}"

    def _add(self, result: RunResult, purpose: Literal["ladder", "search"], load: float) -> None:
        by = self.plan.by if purpose == "search" else "concurrency"
        stage = judge(self._checked(result), purpose, by, load, self._goals, self._weight)
        self.stages.append(stage)
        self.warnings = result.warnings or self.warnings
        self._on_stage(stage)

    def _checked(self, result: RunResult, *, timed: bool = True) -> RunResult:
        """A stage that was stopped, or sent late, says nothing about its load."""
        if result.stopped and result.stopped != BACKLOG:
            raise _RampStoppedError(result.stopped)
        if timed and result.why_invalid:
            self.invalid = result.why_invalid
            raise _RampStoppedError(result.why_invalid)
        return result
