"""A real sidecar in this process, in front of the target. It does all the measuring."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from sidecar.app import Sidecar, StartError
from sidecar.config import Config, ConfigError
from sidecar.planning.replay.client import Client
from sidecar.planning.replay.measuring import check_journal, measuring_config, on_this_host
from sidecar.planning.replay.prompts import Calibration, Prompts
from sidecar.planning.replay.result import MAX_LAG, RunResult
from sidecar.planning.replay.run import Action, Run
from sidecar.planning.replay.schedule import Job, ReplayError, Schedule, ScheduledCall
from sidecar.planning.replay.sender import Sender
from sidecar.planning.replay.target import Target, TargetError, calibrate, find_target, uncalibrated
from sidecar.planning.replay.tracker import Flight, ReplayTracker
from sidecar.planning.replay.watch import Watch
from sidecar.record import Outcome, Record

INTERRUPTED = "it was interrupted"
_READY_PATIENCE = 30.0
_POLL = 0.02


class GeneratedText(NamedTuple):
    # Without its reasoning.
    text: str
    record: Record


class _Measuring(Sidecar):
    """Its journal says that the traffic was synthetic, and whether it was assumed too."""

    assumed = False

    def environment(self) -> dict[str, Any]:
        return super()._environment() | {"replay": True, "assumed": self.assumed}

    _environment = environment


class Session:
    """One run at a time."""

    def __init__(
        self,
        sidecar: _Measuring,
        client: Client,
        target: Target,
        calibration: Calibration,
        interrupted: asyncio.Event,
        environ: Mapping[str, str],
    ) -> None:
        self.config = config = sidecar.config
        self.target = target
        self.calibration = calibration
        self.interrupted = interrupted
        self.watch = Watch(same_host=on_this_host(config))
        self._sidecar = sidecar
        self._environ = environ
        self._tracker = cast(ReplayTracker, sidecar.tracker)
        self._sender = Sender(client, self._tracker, sidecar.clock)
        sidecar.observers.add(self.watch)

    def environment(self) -> dict[str, Any]:
        """The engine, its version, its models and the GPUs, as the journal has them."""
        return self._sidecar.environment()

    async def calibrate(self) -> None:
        """For a session that began cold."""
        self.calibration = await calibrate(self.config, self._environ, self.target)

    def caveats(self, schedule: Schedule) -> list[str]:
        """What is assumed in any result that comes from this schedule and this target."""
        notes = []
        # An assumed schedule's own notes say so.
        if schedule.lengths_assumed_for(self.target.model) and not schedule.assumed:
            notes.append(
                "Lengths are assumed: the trace's counts are not known to come from the tokenizer "
                f"of {self.target.model}, which may count the same text differently."
            )
        if not self.calibration.forces_length:
            notes.append(
                "This engine cannot force output lengths, so they were only limited."
            )
        return notes

    def journal_problem(self) -> str | None:
        """It is known in full only once the session has closed."""
        health = {sample.name: sample.value for sample in self._sidecar.observers.samples()}
        if health.get("exporter_dropped_total") or not health.get("exporter_up", 1):
            return "The journal could not be written in full."
        return None

    async def run(
        self,
        schedule: Schedule,
        actions: Sequence[Action] = (),
        monitors: Sequence[Action] = (),
        max_lag: float = MAX_LAG,
    ) -> RunResult:
        """Open loop. It lasts until every call and action has ended, or until it is stopped.

        Monitors are actions that it does not wait for.
        """
        run = self._new_run()
        work = [run.open_loop(schedule.jobs), *(act(run) for act in actions)]
        result = await self._finish(run, work, monitors, schedule.jobs, max_lag)
        result.lengths_assumed = schedule.lengths_assumed_for(self.target.model)
        return result

    async def run_closed(
        self,
        jobs: Callable[[Run], Iterator[Job]],
        concurrency: int,
        monitors: Sequence[Action] = (),
        max_lag: float = MAX_LAG,
    ) -> RunResult:
        """Keeps this many jobs going for as long as `jobs` yields them."""
        run = self._new_run()
        work = run.closed_loop(jobs(run), concurrency)
        return await self._finish(run, [work], monitors, (), max_lag)

    async def ask(self, body: Mapping[str, object], class_name: str | None = None) -> GeneratedText:
        """Sends a real chat request, streamed unless it says otherwise. No text is stored."""
        document = {"model": self.target.model, "stream": True, **body}
        if document["stream"]:
            document.setdefault("stream_options", {"include_usage": True})
        name = class_name or self.config.default_class
        call = ScheduledCall(class_name=name, input_tokens=0, output_tokens=0)
        flight = Flight(due=self._sidecar.clock.now(), real=True)
        await self._sender.send(flight, call, msgspec.json.encode(document), {})
        if not flight.records:
            raise TargetError("the request did not reach the measuring sidecar")
        return GeneratedText(flight.text, flight.records[-1])

    def _new_run(self) -> Run:
        self.watch.begin_run()
        prompts = Prompts(self.calibration)
        return Run(self._sender, self._tracker, self._sidecar.clock, prompts, self.target.model)

    async def _finish(
        self,
        run: Run,
        work: Sequence[Awaitable[None]],
        monitors: Sequence[Action],
        scheduled: Sequence[Job],
        max_lag: float,
    ) -> RunResult:
        async def monitor(watching: Action) -> None:
            await watching(run)
            await run.stopping.wait()

        tasks = [asyncio.ensure_future(each) for each in work]
        waits = (run.stopping.wait(), self.interrupted.wait(), *map(monitor, monitors))
        stops: list[asyncio.Future[Any]] = [asyncio.ensure_future(each) for each in waits]
        everything = asyncio.gather(*tasks)
        try:
            first, _ = await asyncio.wait([everything, *stops], return_when=asyncio.FIRST_COMPLETED)
            for future in first:
                future.result()
            if self.interrupted.is_set() and not everything.done():
                run.stop(INTERRUPTED)
        finally:
            run.cut()
            for task in (*tasks, *stops):
                task.cancel()
            await asyncio.gather(everything, *tasks, *stops, return_exceptions=True)
            await self._settle()
        calls = run.results(scheduled)
        ended = ((c.job, self.watch.tasks.get(run.task_name(c.job))) for c in calls if c.task)
        result = RunResult(
            started_at=self._sender.wall_time(run.started_at),
            duration_s=max((call.ended_s or 0.0 for call in calls), default=0.0),
            calls=calls,
            tasks={number: task for number, task in ended if task},
            send_lag=run.lag(max_lag),
            peaks=self.watch.peaks,
            events=self.watch.events,
            stopped=run.stopped,
        )
        result.warnings = self._warnings(result)
        return result

    async def _settle(self) -> None:
        """Closes every record, and gives the verdicts that were waiting for a retry."""
        tracker, clock = self._tracker, self._sidecar.clock
        await asyncio.sleep(_POLL)
        for flight in [flight for flight in tracker.expected.values() if flight.cut]:
            await flight.landed()
        tracker.expected = {key: f for key, f in tracker.expected.items() if not f.cut}
        for task in list(tracker.tasks.open):
            tracker.tasks.end(task, clock.now(), "api", has_result=False)
        tracker.shut_down(clock.now())

    def _warnings(self, result: RunResult) -> list[str]:
        fidelity = result.fidelity
        warnings = fidelity.warnings()
        completed = any(call.outcome is Outcome.COMPLETED for call in result.calls)
        if fidelity.output_ratio is None and completed:
            warnings.append("The target reports no token counts, so the lengths are unchecked.")
        if self._sender.class_refused:
            warnings.append(
                "The sidecar at the target ignored the class of some calls: give it the same "
                "classes, and add this machine to its trusted_proxies."
            )
        return warnings


@contextlib.asynccontextmanager
async def open_session(
    config: Config,
    *,
    journal: Path | None,
    model: str | None = None,
    schedule: Schedule | None = None,
    cold: bool = False,
    interrupted: asyncio.Event | None = None,
    environ: Mapping[str, str] = os.environ,
) -> AsyncIterator[Session]:
    """In front of the config's upstreams, with its limits and retries, as `serve` would be.

    `schedule` suggests a model, and says whether the journal's traffic is assumed. A `cold`
    session sends nothing of its own accord, and so starts uncalibrated.
    """
    config = measuring_config(config, journal)
    if journal:
        check_journal(journal)
    target = await find_target(config, environ, model, schedule.counted_by if schedule else ())
    calibration = uncalibrated(target) if cold else await calibrate(config, environ, target)
    # Synthetic traffic has no place in anyone's traces or dashboards.
    private = {name: value for name, value in environ.items() if not name.startswith("OTEL_")}
    try:
        sidecar = _Measuring(config, private, tracker_type=ReplayTracker)
        sidecar.assumed = bool(schedule and schedule.assumed)
        await sidecar.start()
    except ConfigError as error:
        raise ReplayError(str(error)) from None
    except StartError as error:
        raise TargetError(str(error)) from None
    first = config.upstreams[0]
    path = "/chat/completions" if first.url.base_path.endswith("/v1") else "/v1/chat/completions"
    client = Client(sidecar.url, path, first.api_key(environ), sidecar.clock)
    try:
        interrupted = interrupted or asyncio.Event()
        session = Session(sidecar, client, target, calibration, interrupted, environ)
        await _until_ready(sidecar)
        yield session
    finally:
        client.close()
        await sidecar.stop()


async def _until_ready(sidecar: Sidecar) -> None:
    deadline = sidecar.clock.now() + _READY_PATIENCE
    while unready := [upstream.name for upstream in sidecar.upstreams if not upstream.ready]:
        if sidecar.clock.now() > deadline:
            raise TargetError(f"{', '.join(unready)} fails its health check")
        await asyncio.sleep(_POLL)
