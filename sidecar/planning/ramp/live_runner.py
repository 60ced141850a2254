"""Runs stages on a real target, under the stopping rule."""

import asyncio
import time
from collections.abc import Callable

from sidecar.planning.ramp.procedure import OUT_OF_TIME, RampSettings, Supply
from sidecar.planning.replay import Action, Job, Run, RunResult, Schedule, Session, show_progress
from sidecar.planning.replay.stopping_rule import stopping_monitor

# After a stage is cut short, an engine takes a moment to drop the calls that were left.
_REST = 2.0


class LiveStageRunner:
    def __init__(
        self, session: Session, plan: RampSettings, max_lag: float, show: Callable[[str], None]
    ) -> None:
        self._session = session
        self._plan = plan
        self._max_lag = max_lag
        self._show = show
        self._ends_at = time.monotonic() + plan.max_time_s
        self._was_cut = False

    async def calibrate(self) -> None:
        await self._session.calibrate()

    async def at_rate(self, jobs: list[Job], label: str) -> RunResult:
        monitors = await self._prepare(label, len(jobs))
        run = self._session.run(Schedule(jobs=jobs), monitors=monitors, max_lag=self._max_lag)
        return self._noted(await run)

    async def at_concurrency(self, supply: Supply, concurrency: int, label: str) -> RunResult:
        monitors = await self._prepare(label, None)
        return self._noted(
            await self._session.run_closed(
                lambda run: supply(run.elapsed), concurrency, monitors, self._max_lag
            )
        )

    async def _prepare(self, label: str, total: int | None) -> list[Action]:
        if self._was_cut:
            await asyncio.sleep(_REST)
        rule = stopping_monitor(self._session, self._plan.max_in_flight)
        return [rule, self._keep_time, show_progress(self._show, total, label)]

    async def _keep_time(self, run: Run) -> None:
        await asyncio.sleep(self._ends_at - time.monotonic())
        run.stop(OUT_OF_TIME)

    def _noted(self, result: RunResult) -> RunResult:
        self._was_cut = result.stopped is not None
        return result
