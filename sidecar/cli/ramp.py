import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.common import FAILED, ConfigOption, JsonOption, fail, seconds
from sidecar.cli.load_options import (
    ApiKeyOption,
    JournalOption,
    MaxLagOption,
    ModelOption,
    TargetOption,
    judged_as_recorded,
    load_settings,
)
from sidecar.cli.presenting import HtmlOption, check_html, present, progress
from sidecar.cli.trace_options import TraceFlags, trace_command

if TYPE_CHECKING:
    import asyncio

_INPUT_TOKENS, _OUTPUT_TOKENS = 512, 128


class LoadKind(StrEnum):
    RATE = "rate"
    CONCURRENCY = "concurrency"


def _length(default: int) -> object:
    text = "Of every call, when there is no FILE."
    return typer.Option(metavar="N", min=1, max=10**7, help=text, show_default=str(default))


@trace_command
def ramp(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="A trace or workload to take the mix from."),
    ] = None,
    target: TargetOption = None,
    by: Annotated[
        LoadKind,
        typer.Option(help="Raise the rate of random arrivals, or the number of clients."),
    ] = LoadKind.RATE,
    input_tokens: Annotated[int | None, _length(_INPUT_TOKENS)] = None,
    output_tokens: Annotated[int | None, _length(_OUTPUT_TOKENS)] = None,
    stage: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="How long to hold each load that it confirms. A probe takes a fifth of this.",
            show_default="what the goals need, up to an eighth of --max-time",
        ),
    ] = None,
    max_time: Annotated[
        str, typer.Option(metavar="TIME", help="Stop after this long, and give what was found.")
    ] = "1h",
    max_in_flight: Annotated[
        int, typer.Option(metavar="N", min=1, help="Stop a stage that has more calls open.")
    ] = 512,
    model: ModelOption = None,
    api_key_env: ApiKeyOption = None,
    config_file: ConfigOption = None,
    journal: JournalOption = None,
    max_lag: MaxLagOption = "250ms",
    as_json: JsonOption = False,
    html: HtmlOption = None,
    *,
    reading: TraceFlags,
) -> None:
    """Find the highest load at which a server meets its targets."""
    from msgspec.structs import asdict

    from sidecar import words
    from sidecar.planning.pages.ramp import ramp_document, stage_line
    from sidecar.planning.ramp.live_runner import LiveStageRunner
    from sidecar.planning.ramp.mix import Mix
    from sidecar.planning.ramp.procedure import Ramp, RampSettings, RampSummary
    from sidecar.planning.replay.from_trace import schedule_of
    from sidecar.planning.replay.measuring import new_journal
    from sidecar.planning.replay.process import run_until_signalled
    from sidecar.planning.replay.schedule import Job, Schedule, ScheduledCall
    from sidecar.planning.replay.session import Conditions, open_session

    if files and (input_tokens or output_tokens):
        fail("the lengths come from FILE, so leave out --input-tokens and --output-tokens")
    lag_limit, max_time_s = seconds("--max-lag", max_lag), seconds("--max-time", max_time)
    stage_s = seconds("--stage", stage) if stage else None
    if stage_s and stage_s >= max_time_s:
        fail("--stage must be shorter than --max-time, which has to hold about eight of them")
    config = load_settings(config_file, target, api_key_env)
    file = journal or new_journal("ramp", os.environ)
    check_html(html, [*(files or ()), config_file, file])

    async def climb(interrupted: "asyncio.Event") -> tuple[RampSummary, Conditions]:
        show("checking the target")
        async with open_session(
            config, journal=file, model=model, schedule=schedule, cold=True, interrupted=interrupted
        ) as session:
            runner = LiveStageRunner(session, plan, lag_limit, show)
            procedure = Ramp(runner, mix, plan, lambda ended: show.say(stage_line(ended)))
            summary = await procedure.run(len(config.upstreams))
        return summary, session.conditions(schedule, procedure.warnings)

    with progress("reading") as show:
        if files:
            trace = reading.read(files)
            config = judged_as_recorded(trace, config, config_file)
            schedule, source = schedule_of(trace, config), words.listed(trace.sources)
        else:
            call = ScheduledCall(
                class_name=config.default_class,
                input_tokens=input_tokens or _INPUT_TOKENS,
                output_tokens=output_tokens or _OUTPUT_TOKENS,
            )
            notes = ("The mix is assumed. Name a trace or a workload to use your own.",)
            jobs = [Job(at=0, calls=(call,))]
            schedule = Schedule(jobs=jobs, assumed=True, notes=notes)
            source = f"{call.input_tokens:,} tokens in and {call.output_tokens:,} out"
        mix = Mix(schedule.calls())
        plan = RampSettings(
            by=by.value,
            goals={name: settings.goal for name, settings in config.classes.items()},
            stage_s=stage_s,
            max_time_s=max_time_s,
            max_in_flight=max_in_flight,
        )
        summary, conditions = run_until_signalled(climb)
    document = ramp_document(summary, conditions, source)
    present(asdict(summary) | asdict(conditions), document, as_json, html)
    if summary.stopped_because or summary.capacity.load is None:
        raise typer.Exit(FAILED)
