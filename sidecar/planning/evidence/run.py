"""Runs a plan: the samples, then each load, then each drill, saving the package after each."""

import asyncio
import contextlib
import hashlib
import os
import platform
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from sidecar import __version__, words
from sidecar.planning.errors import InputError, PlanningError
from sidecar.planning.evidence import package
from sidecar.planning.evidence.decision import decide
from sidecar.planning.evidence.drill import POLL_S, Drill
from sidecar.planning.evidence.plan import PEAK_LOAD
from sidecar.planning.evidence.prepare import PreparedPlan, in_plan_words
from sidecar.planning.evidence.rerun import quality_file, write_rerun
from sidecar.planning.evidence.results import (
    Mark,
    Measured,
    QualityResult,
    Result,
    RunScope,
    StageResult,
    Tally,
)
from sidecar.planning.evidence.samples import BROKEN, SampleSet
from sidecar.planning.evidence.stages import measure
from sidecar.planning.replay.from_trace import schedule_of
from sidecar.planning.replay.result import MAX_LAG
from sidecar.planning.replay.run import Action, Run, show_progress
from sidecar.planning.replay.session import INTERRUPTED, Session, open_session
from sidecar.planning.replay.stopping_rule import stopping_monitor
from sidecar.planning.replay.target import Target, TargetError, calibrate, find_target
from sidecar.planning.report.service import summarise
from sidecar.record import Outcome, rfc3339

# The most that a sidecar queues by default.
_MOST_IN_FLIGHT = 1000
_as_lines = msgspec.json.Encoder().encode_lines


@dataclass
class AcceptanceTest:
    prepared: PreparedPlan
    folder: Path
    store_samples: bool
    # Makes the package's page.
    report: Callable[[Result, Sequence[Measured]], bytes]
    # A passing message of progress, and a line that stays.
    show: Callable[[str], None]
    say: Callable[[str], None]
    stages: list[Measured] = field(default_factory=list)
    _quality: dict[str, QualityResult] = field(default_factory=dict)

    async def run(self, interrupted: asyncio.Event) -> Result:
        """It raises only before the folder is made, or when the folder cannot be written."""
        prepared, self._interrupted = self.prepared, interrupted
        # A closed terminal must not leave something stopped. Under nohup the run goes on.
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, interrupted.set)
        plan, config = prepared.plan, prepared.config
        drills = [Drill(failure, prepared.shell, self.say) for failure in plan.failures]
        target = await find_target(
            config, os.environ, plan.target.model, prepared.schedule.counted_by
        )
        for drill in drills:
            await _require_ready(drill)
        # A target that refuses the model or the key would leave a package with nothing in it.
        await calibrate(config, os.environ, target)
        self._result = self._begin(target)
        try:
            for name, samples in prepared.samples.items():
                await self._check_quality(name, samples)
            await self._try_loads()
            for number, drill in enumerate(drills, 1):
                await self._drill(drill, f"{package.RECORDS}/failure-{number}")
            self._result.stopped = None
        except PlanningError as error:
            self._result.stopped = in_plan_words(error)
        except asyncio.CancelledError:
            self._result.stopped = INTERRUPTED
        finally:
            self._save()
        return self._result

    def _begin(self, target: Target) -> Result:
        prepared, plan = self.prepared, self.prepared.plan
        try:
            self.folder.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {self.folder}: {error.strerror}") from None
        package.write(self.folder / package.TRACE, prepared.trace_file)
        with_model = replace(plan, target=replace(plan.target, model=target.model))
        write_rerun(self.folder, with_model, prepared.shell.home, prepared.copies, prepared.samples)
        stored = {
            n: s.content for n, s in prepared.samples.items() if self.store_samples and s.content
        }
        for name, content in stored.items():
            package.write(self.folder / quality_file(name, "samples.jsonl"), content)
        sender = {
            "sidecar_version": __version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "memory_bytes": psutil.virtual_memory().total,
        }
        return Result(
            name=plan.name,
            started_at=rfc3339(time.time()),
            stopped="it had not reached its end",
            assumed=prepared.trace.assumed,
            scope=RunScope(
                statement=plan.scope,
                target=target.urls[0],
                model=target.model,
                peak_s=prepared.trace.duration,
                calls=sum(1 for _ in prepared.schedule.calls()),
                trace_sha256=hashlib.sha256(prepared.trace_file).hexdigest(),
                samples_stored=bool(stored),
                notes=list(prepared.notes),
            ),
            versions=plan.versions,
            environment={
                "engine": target.engine,
                "engine_version": target.engine_version,
                "sender": sender,
            },
        )

    def _save(self) -> None:
        result, plan = self._result, self.prepared.plan
        result.stages = [stage for stage, _ in self.stages]
        result.task_types = {
            name: decide(plan, name, self._quality.get(name), self.stages, result.scope.peak_s)
            for name in plan.task_types
        }
        required = (decision for decision in result.task_types.values() if decision.required)
        result.passed = not result.stopped and all(d.status == "committed" for d in required)
        package.save(self.folder, result, self.report(result, self.stages))

    def _step_done(self, summary: str) -> None:
        self.say(summary)
        if self._interrupted.is_set():
            raise PlanningError(INTERRUPTED)
        self._save()

    @contextlib.asynccontextmanager
    async def _session(self, records: str) -> AsyncIterator[Session]:
        environment, notes = self._result.environment, self._result.scope.notes
        async with open_session(
            self.prepared.config,
            journal=self.folder / f"{records}.db",
            model=self._result.scope.model,
            schedule=self.prepared.schedule,
            interrupted=self._interrupted,
        ) as session:
            yield session
            seen = {key: session.environment().get(key) for key in ("models", "gpus")}
        first = environment.setdefault("observed", seen)
        versions = (environment["engine_version"], session.target.engine_version)
        # An engine that is down, or still loading, lists nothing.
        if any(a and b and a != b for a, b in (versions, (first["models"], seen["models"]))):
            notes.append("The engine's version or models changed during the run.")
        notes += filter(None, [session.journal_problem()])

    async def _check_quality(self, name: str, found: SampleSet) -> None:
        marks: list[Mark] = []
        try:
            async with self._session(f"{package.RECORDS}/quality-{name}") as session:
                for number in found.samples:
                    if self._interrupted.is_set():
                        break
                    self.show(f"quality of {name}: {len(marks)} of {len(found.samples)} samples")
                    marks.append(await self._mark(session, name, found, number))
        finally:
            package.write(self.folder / quality_file(name, "marks.jsonl"), _as_lines(marks))
            self._quality[name] = _quality_result(found, marks)
        self._step_done(f"quality of {name}: {sum(m.passed for m in marks)} of {len(marks)} passed")

    async def _mark(self, session: Session, name: str, found: SampleSet, number: int) -> Mark:
        lines = found.samples[number]
        settings = {"max_tokens": found.spec.max_tokens, "temperature": found.spec.temperature}
        text, record = await session.ask({"messages": lines[0].messages, **settings}, name)
        failure: str | None = str(record.outcome)
        if record.outcome is Outcome.COMPLETED:
            failure = await asyncio.to_thread(found.failure, lines, text)
        return Mark(
            line=number,
            request_id=record.id,
            served_model=record.served_model or record.model,
            passed=failure is None,
            failure=failure,
            output=text if self.store_samples else None,
        )

    async def _try_loads(self) -> None:
        loads = self.prepared.plan.stage_loads
        for load in loads:
            stage = StageResult(load=load, records=f"{package.RECORDS}/load-{load}")
            share_on_time = await self._replay(stage)
            if (stage.problems or share_on_time < 0.5) and PEAK_LOAD <= load < loads[-1]:
                why = "it proved nothing" if stage.problems else "under half were on time"
                self._result.scope.notes.append(f"No load above {load:g}x was tried, since {why}.")
                break

    async def _replay(self, stage: StageResult, *actions: Action) -> float:
        """Returns the share of its tasks that were on time."""
        plan, config = self.prepared.plan, self.prepared.config
        schedule = schedule_of(self.prepared.trace, config, stage.load)
        monitors = [show_progress(self.show, self._result.scope.calls, stage.name)]
        async with self._session(stage.records) as session:
            # Only load above the recorded peak is artificial, so only that is cut short.
            if stage.load > PEAK_LOAD:
                monitors.append(stopping_monitor(session, _MOST_IN_FLIGHT))
            run = await session.run(schedule, actions, monitors, plan.max_lag or MAX_LAG)
        stage.notes += session.caveats(schedule)
        stage.service = summarise(run.trace(config), run.duration_s) if run.records else None
        tasks = measure(stage, plan, run, schedule, config)
        self.stages.append((stage, tasks))
        package.write(self.folder / f"{stage.records}.tasks.jsonl", _as_lines(tasks))
        on_time = sum(task.on_time for task in tasks)
        counts = f"{stage.name}: {on_time:,} of {len(tasks):,} tasks on time"
        self._step_done("; ".join(filter(None, (counts, stage.flaw))))
        return on_time / len(tasks)

    async def _drill(self, drill: Drill, records: str) -> None:
        async def stop_and_restart(run: Run) -> None:
            await run.sleep_until(drill.failure.stop_at(self._result.scope.peak_s))
            try:
                await asyncio.wrap_future(thread.submit(drill.run, run.elapsed))
            finally:
                drill.cut_short.set()
                # It blocks, so that no second Ctrl-C can come between the stop and the restart.
                thread.shutdown()

        await self._until_target_answers()
        await _require_ready(drill)
        try:
            with ThreadPoolExecutor(1) as thread:
                stage = StageResult(load=PEAK_LOAD, outage=drill.outage, records=records)
                await self._replay(stage, stop_and_restart)
        finally:
            # Whatever else ended the run, this is what the user must hear.
            if drill.outage.left_down:
                raise TargetError(f"{drill.outage.name} was not restarted, and may still be down")

    async def _until_target_answers(self) -> None:
        """With no ready command, an engine may still be loading from the drill before."""
        self.show("waiting for the target to answer")
        deadline = time.monotonic() + self.prepared.shell.timeout
        while time.monotonic() < deadline and not self._interrupted.is_set():
            with contextlib.suppress(TargetError):
                await find_target(self.prepared.config, os.environ, self._result.scope.model, ())
                return
            await asyncio.sleep(POLL_S)


async def _require_ready(drill: Drill) -> None:
    if not await asyncio.to_thread(drill.is_ready):
        raise TargetError(f"the ready command of {drill.outage.name} fails before its stop")


def _quality_result(found: SampleSet, marks: list[Mark]) -> QualityResult:
    failures = Counter(mark.failure for mark in marks if mark.failure)
    problems = []
    if not found.samples:
        problems.append(f"its samples were not stored; put them in {found.spec.samples}")
    elif len(marks) < len(found.samples):
        problems.append(f"only {len(marks):,} of {len(found.samples):,} samples were run")
    if broken := failures[BROKEN]:
        problems.append(f"a check gave no answer for {words.counted(broken, 'sample')}")
    return QualityResult(
        tally=Tally.of((mark.passed for mark in marks), found.spec.floor, valid=not problems),
        sha256=found.sha256,
        checks_sha256=found.checks_sha256,
        repeats=sum(len(lines) - 1 for lines in found.samples.values()),
        failures=dict(failures.most_common()),
        served_models=sorted({mark.served_model for mark in marks if mark.served_model}),
        problems=problems,
    )
