"""Runs a plan: the samples, then each load, then each drill, saving the package after each."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from sidecar.planning.evidence import layout
from sidecar.planning.evidence.decision import decide
from sidecar.planning.evidence.drill import Drill
from sidecar.planning.evidence.limits import Measured
from sidecar.planning.evidence.package import Package
from sidecar.planning.evidence.plan import PEAK_LOAD, FailureSpec
from sidecar.planning.evidence.prepare import PreparedPlan, in_plan_words, unless_assumed
from sidecar.planning.evidence.quality import SampleResult, mark_samples, quality_result
from sidecar.planning.evidence.results import QualityResult, Result, StageResult, TaskResult
from sidecar.planning.evidence.scope import blank_result, note_environment
from sidecar.planning.evidence.stages import fill_in, tasks_of
from sidecar.planning.replay import (
    Action,
    ReplayError,
    Run,
    Session,
    TargetError,
    open_session,
    schedule_of,
    show_progress,
)
from sidecar.planning.replay.result import MAX_LAG
from sidecar.planning.replay.session import INTERRUPTED
from sidecar.planning.replay.stopping_rule import stopping_monitor
from sidecar.planning.replay.target import calibrate, find_target
from sidecar.planning.report.service import summarise

_POLL_S = 0.5
# The most that a sidecar queues by default.
_MOST_IN_FLIGHT = 1000


class ProgressDisplay(Protocol):
    def __call__(self, message: str) -> None: ...
    def say(self, line: str) -> None: ...


class _HaltError(Exception):
    """The run can go no further."""


async def run_plan(
    prepared: PreparedPlan,
    folder: Path,
    show: ProgressDisplay,
    interrupted: asyncio.Event,
    *,
    store_samples: bool = False,
) -> tuple[Result, list[Measured]]:
    """It raises only before the folder is made, or when the folder cannot be written."""
    plan = prepared.plan
    target = await find_target(
        prepared.config, os.environ, plan.target.model, prepared.schedule.counted_by
    )
    for failure in plan.failures:
        drill = Drill(failure, prepared.home, plan.command_timeout, show.say)
        if not await asyncio.to_thread(drill.is_ready):
            raise TargetError(f"the ready command of {failure.name} fails before any stop")
    # A target that refuses the model or the key would leave a package with nothing in it.
    await calibrate(prepared.config, os.environ, target)
    package = Package(folder, prepared, target.model, store_samples)
    test = _AcceptanceTest(
        prepared, package, blank_result(prepared, target, store_samples), show, interrupted
    )
    try:
        await test.run()
    except (_HaltError, TargetError, ReplayError) as error:
        test.result.stopped = in_plan_words(str(error))
    except asyncio.CancelledError:
        test.result.stopped = INTERRUPTED
    finally:
        test.save()
    return test.result, test.stages


def interrupt_on_hangup(interrupted: asyncio.Event) -> None:
    """A closed terminal must not leave something stopped. Under nohup the run goes on."""
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, interrupted.set)


class _AcceptanceTest:
    def __init__(
        self,
        prepared: PreparedPlan,
        package: Package,
        result: Result,
        show: ProgressDisplay,
        interrupted: asyncio.Event,
    ) -> None:
        self.result = result
        self.stages: list[Measured] = []
        self._prepared = prepared
        self._plan = prepared.plan
        self._package = package
        self._show = show
        self._interrupted = interrupted
        self._quality: dict[str, QualityResult] = {}

    async def run(self) -> None:
        for name in self._prepared.samples:
            await self._check_quality(name)
            self._step_done()
        loads = self._plan.stage_loads
        for load in loads:
            stage = StageResult(load=load, records=f"{layout.RECORDS}/load-{load}")
            tasks = await self._replay(stage, f"{load:g}x the peak")
            self._step_done()
            overloaded = stage.problems or 2 * sum(task.on_time for task in tasks) < len(tasks)
            if overloaded and PEAK_LOAD <= load < loads[-1]:
                why = "it proved nothing" if stage.problems else "under half were on time"
                note = f"Loads above {load:g}x were not tried, since at that load {why}."
                self.result.scope.notes.append(note)
                break
        for number, failure in enumerate(self._plan.failures, 1):
            if number > 1:
                await self._until_target_answers()
            await self._drill(failure, f"{layout.RECORDS}/failure-{number}")
            self._step_done()
        self.result.stopped = None

    def save(self) -> None:
        result, peak_s = self.result, self._prepared.trace.duration
        result.stages = [stage for stage, _ in self.stages]
        result.task_types = {
            name: decide(self._plan, name, self._quality.get(name), self.stages, peak_s)
            for name in self._plan.task_types
        }
        required = (decision for decision in result.task_types.values() if decision.required)
        result.passed = not result.stopped and all(d.status == "committed" for d in required)
        self._package.save(result, self.stages)

    def _step_done(self) -> None:
        if self._interrupted.is_set():
            raise _HaltError(INTERRUPTED)
        self.save()

    @contextlib.asynccontextmanager
    async def _session(self, records: str, notes: list[str]) -> AsyncIterator[Session]:
        async with open_session(
            self._prepared.config,
            journal=self._package.folder / f"{records}.db",
            model=self.result.scope.model,
            schedule=self._prepared.schedule,
            interrupted=self._interrupted,
        ) as session:
            yield session
            note_environment(self.result, session)
        notes += filter(None, [session.journal_problem()])

    async def _check_quality(self, name: str) -> None:
        quality, samples = self._plan.task_types[name].quality, self._prepared.samples[name]
        assert quality is not None
        marks: list[SampleResult] = []
        try:
            if samples:
                records = f"{layout.RECORDS}/quality-{name}"
                async with self._session(records, self.result.scope.notes) as session:
                    await mark_samples(session, name, quality, samples, marks, self._show)
        finally:
            if not self.result.scope.samples_stored:
                marks = [replace(mark, output=None) for mark in marks]
            self._package.write_rows(layout.quality_file(name, "marks.jsonl"), marks)
            self._quality[name] = quality_result(quality, samples, marks)
        self._show.say(f"quality of {name}: {sum(m.passed for m in marks)} of {len(marks)} passed")

    async def _replay(
        self, stage: StageResult, label: str, actions: Sequence[Action] = ()
    ) -> list[TaskResult]:
        config = self._prepared.config
        schedule = schedule_of(self._prepared.trace, config, stage.load)
        monitors = [show_progress(self._show, self.result.scope.calls, label)]
        async with self._session(stage.records, stage.notes) as session:
            # Only load above the recorded peak is artificial, so only that is cut short.
            if stage.load > PEAK_LOAD:
                monitors.append(stopping_monitor(session, _MOST_IN_FLIGHT))
            run = await session.run(schedule, actions, monitors, self._plan.max_lag or MAX_LAG)
            stage.notes += unless_assumed(session.caveats(self._prepared.schedule), schedule)
        stage.service = summarise(run.trace(config), run.duration_s) if run.records else None
        tasks = tasks_of(run, schedule, config)
        stage.problems += stage.outage.problems if stage.outage else ()
        fill_in(stage, self._plan, run, tasks)
        self.stages.append((stage, tasks))
        self._package.write_rows(f"{stage.records}.tasks.jsonl", tasks)
        on_time = sum(task.on_time for task in tasks)
        void = f", which proves nothing: {'; '.join(stage.problems)}" if stage.problems else ""
        grew = ", with a growing backlog" if stage.backlog_grew else ""
        self._show.say(f"{label}: {on_time:,} of {len(tasks):,} tasks on time{grew}{void}")
        return tasks

    async def _drill(self, failure: FailureSpec, records: str) -> None:
        drill = Drill(failure, self._prepared.home, self._plan.command_timeout, self._show.say)
        stage = StageResult(load=PEAK_LOAD, outage=drill.outage, records=records)
        if not await asyncio.to_thread(drill.is_ready):
            raise _HaltError(f"{failure.name} was not ready before its stop")

        async def stop_and_restart(run: Run) -> None:
            await run.sleep_until(failure.stop_at(self._prepared.trace.duration))
            under_way = thread.submit(drill.run, run.elapsed)
            try:
                await asyncio.wrap_future(under_way)
            finally:
                drill.cut_short()
                # It blocks, so that no second Ctrl-C can come between the stop and the restart.
                thread.shutdown()

        try:
            with ThreadPoolExecutor(1) as thread:
                await self._replay(stage, f"the peak without {failure.name}", [stop_and_restart])
        finally:
            if drill.outage.left_down:
                self.result.scope.notes.append(f"{failure.name} may still be down.")
        if drill.outage.left_down:
            raise _HaltError(f"{failure.name} was not restarted, and may still be down")

    async def _until_target_answers(self) -> None:
        """With no ready command, an engine may still be loading from the drill before."""
        deadline = time.monotonic() + self._plan.command_timeout
        while time.monotonic() < deadline and not self._interrupted.is_set():
            with contextlib.suppress(TargetError):
                await find_target(self._prepared.config, os.environ, self.result.scope.model, ())
                return
            await asyncio.sleep(_POLL_S)
