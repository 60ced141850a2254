"""Runs stages on a real target, under the stopping rule."""

import asyncio
import os
import time
from collections.abc import Callable

from sidecar.planning.ramp.procedure import RampSettings
from sidecar.planning.replay.result import RunResult
from sidecar.planning.replay.run import Run, show_progress
from sidecar.planning.replay.schedule import Schedule
from sidecar.planning.replay.session import Session
from sidecar.planning.replay.stopping_rule import stopping_monitor
from sidecar.planning.replay.target import calibrate

# After a stage is cut short, an engine takes a moment to drop the calls that were left.
_REST = 2.0


class LiveStageRunner:
    def __init__(
        self, session: Session, plan: RampSettings, max_lag: float, show: Callable[[str], None]
    ) -> None:
        self._session = session
        self._rule = stopping_monitor(session, plan.max_in_flight)
        self._max_lag = max_lag
        self._show = show
        self._ends_at = time.monotonic() + plan.max_time_s
        self._rest = 0.0

    async def calibrate(self) -> None:
        session = self._session
        session.calibration = await calibrate(session.config, os.environ, session.target)

    async def run(self, schedule: Schedule, label: str) -> RunResult:
        await asyncio.sleep(self._rest)
        progress = show_progress(self._show, len(schedule.jobs), label)
        monitors = [self._rule, self._keep_time, progress]
        result = await self._session.run(schedule, monitors=monitors, max_lag=self._max_lag)
        self._rest = _REST if result.stopped else 0.0
        return result

    async def _keep_time(self, run: Run) -> None:
        await asyncio.sleep(self._ends_at - time.monotonic())
        run.stop("it reached --max-time")
