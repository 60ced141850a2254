"""A real sidecar in this process, in front of the target. It does all the measuring."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from sidecar.app import StartError
from sidecar.config import Config, ConfigError
from sidecar.planning.replay import measuring
from sidecar.planning.replay.client import Client
from sidecar.planning.replay.prompts import Calibration, Prompts
from sidecar.planning.replay.result import MAX_LAG, RunResult
from sidecar.planning.replay.run import Action, Run
from sidecar.planning.replay.schedule import ReplayError, Schedule, ScheduledCall
from sidecar.planning.replay.sender import Sender
from sidecar.planning.replay.target import Target, TargetError, calibrate, find_target, uncalibrated
from sidecar.planning.replay.tracker import Flight, ReplayTracker
from sidecar.planning.replay.watch import Watch
from sidecar.record import Record

INTERRUPTED = "it was interrupted"
_READY_PATIENCE = 30.0
_POLL = 0.02


class Conditions(msgspec.Struct, kw_only=True):
    """What any result of a session holds for. It is part of `--json`."""

    target: Target
    journal: str | None
    assumed: bool
    # The lengths were not counted by this model's tokenizer, or not known to have been.
    lengths_assumed: bool
    output_forced: bool
    peaks: dict[str, float | None]
    warnings: list[str]
    notes: list[str]


class Session:
    """One run at a time."""

    def __init__(
        self,
        sidecar: measuring.MeasuringSidecar,
        client: Client,
        target: Target,
        calibration: Calibration,
        interrupted: asyncio.Event,
    ) -> None:
        self.config = sidecar.config
        self.target = target
        self.calibration = calibration
        self.interrupted = interrupted
        self.environment = sidecar.environment
        self.watch = Watch(same_host=measuring.on_this_host(self.config))
        self._sidecar = sidecar
        self._sender = Sender(client, cast(ReplayTracker, sidecar.tracker), sidecar.clock)
        sidecar.observers.add(self.watch)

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
            notes.append("This engine cannot force output lengths, so they were only limited.")
        return notes

    def journal_problem(self) -> str | None:
        """It is known in full only once the session has closed."""
        health = {sample.name: sample.value for sample in self._sidecar.observers.samples()}
        if health.get("exporter_dropped_total") or not health.get("exporter_up", 1):
            return "The journal could not be written in full."
        return None

    def conditions(self, schedule: Schedule, warnings: Sequence[str]) -> Conditions:
        return Conditions(
            target=self.target,
            journal=self.config.journal and str(self.config.journal),
            assumed=schedule.assumed,
            lengths_assumed=schedule.lengths_assumed_for(self.target.model),
            output_forced=self.calibration.forces_length,
            peaks=self.watch.peaks,
            warnings=[*warnings, *filter(None, [self.journal_problem()])],
            notes=[*self.caveats(schedule), *schedule.notes],
        )

    async def run(
        self,
        schedule: Schedule,
        actions: Sequence[Action] = (),
        monitors: Sequence[Action] = (),
        max_lag: float = MAX_LAG,
    ) -> RunResult:
        """It lasts until every call and action has ended, or until it is stopped.

        Monitors are actions that it does not wait for.
        """
        watch, sender = self.watch, self._sender
        watch.events, watch.tasks = [], {}
        run = Run(schedule, sender, Prompts(self.target.model, self.calibration))
        await self._see_through(run, actions, monitors)
        calls = list(run.results())
        tasks = ((n, watch.tasks.get(run.task_name(n))) for n in range(len(schedule.jobs)))
        result = RunResult(
            duration_s=max((call.ended_s or 0.0 for call in calls), default=0.0),
            calls=calls,
            tasks={number: task for number, task in tasks if task},
            send_lag=run.lag(max_lag),
            peaks=dict(watch.peaks),
            events=watch.events,
            stopped=run.stopped,
        )
        result.warnings = list(result.length_warnings())
        if sender.class_refused:
            result.warnings.append(
                "The sidecar at the target ignored the class of some calls: give it the same "
                "classes, and add this machine to its trusted_proxies."
            )
        return result

    async def ask(
        self, body: Mapping[str, object], class_name: str | None = None
    ) -> tuple[str, Record]:
        """Sends a real chat request, streamed unless it says otherwise.

        It returns the answer without its reasoning, and stores no text.
        """
        document = {"model": self.target.model, "stream": True, **body}
        if document["stream"]:
            document.setdefault("stream_options", {"include_usage": True})
        name = class_name or self.config.default_class
        call = ScheduledCall(class_name=name, input_tokens=0, output_tokens=0)
        flight = Flight(due=self._sidecar.clock.now(), real=True)
        await self._sender.send(flight, call, msgspec.json.encode(document), {})
        if not flight.records:
            raise TargetError("the request did not reach the measuring sidecar")
        return flight.text, flight.records[-1]

    async def _see_through(
        self, run: Run, actions: Sequence[Action], monitors: Sequence[Action]
    ) -> None:
        async def monitor(watching: Action) -> None:
            await watching(run)
            await run.stopping.wait()

        work = [asyncio.ensure_future(act(run)) for act in (Run.send_all, *actions)]
        waits = (run.stopping.wait(), self.interrupted.wait(), *map(monitor, monitors))
        everything = asyncio.gather(*work)
        ends: list[asyncio.Future[Any]] = [everything, *map(asyncio.ensure_future, waits)]
        try:
            first, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for future in first:
                future.result()
            if self.interrupted.is_set() and not everything.done():
                run.stop(INTERRUPTED)
        finally:
            run.cut()
            for task in (*work, *ends[1:]):
                task.cancel()
            await asyncio.gather(*work, *ends, return_exceptions=True)
            await self._sender.settle()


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
    config = measuring.measuring_config(config, journal)
    if journal:
        measuring.check_journal(journal)
    target = await find_target(config, environ, model, schedule.counted_by if schedule else ())
    calibration = uncalibrated(target) if cold else await calibrate(config, environ, target)
    # Synthetic traffic has no place in anyone's traces or dashboards.
    private = {name: value for name, value in environ.items() if not name.startswith("OTEL_")}
    try:
        sidecar = measuring.MeasuringSidecar(config, private, tracker_type=ReplayTracker)
        sidecar.assumed = bool(schedule and schedule.assumed)
        await sidecar.start()
    except ConfigError as error:
        raise ReplayError(str(error)) from None
    except StartError as error:
        raise TargetError(str(error)) from None
    client = Client(sidecar.url, config.upstreams[0], environ, sidecar.clock)
    try:
        session = Session(sidecar, client, target, calibration, interrupted or asyncio.Event())
        deadline = sidecar.clock.now() + _READY_PATIENCE
        while unready := [upstream.name for upstream in sidecar.upstreams if not upstream.ready]:
            if sidecar.clock.now() > deadline:
                raise TargetError(f"{', '.join(unready)} fails its health check")
            await asyncio.sleep(_POLL)
        yield session
    finally:
        client.close()
        await sidecar.stop()
