import math
import os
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
from sidecar.cli.trace_options import TraceFiles, TraceFlags, trace_command

if TYPE_CHECKING:
    import asyncio


@trace_command
def replay(
    files: TraceFiles,
    target: TargetOption = None,
    speed: Annotated[
        float, typer.Option(metavar="FACTOR", help="2 sends the same calls in half the time.")
    ] = 1.0,
    peak: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Send only the stretch of this length with the most work, such as 10m.",
        ),
    ] = None,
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
    """Send a trace to a server, with synthetic prompts, and measure how it copes."""
    from msgspec.structs import asdict

    from sidecar import words
    from sidecar.planning.pages.replay import replay_document, summarise_replay
    from sidecar.planning.replay.from_trace import schedule_of
    from sidecar.planning.replay.measuring import new_journal
    from sidecar.planning.replay.process import run_until_signalled
    from sidecar.planning.replay.result import RunResult
    from sidecar.planning.replay.run import show_progress
    from sidecar.planning.replay.session import Session, open_session
    from sidecar.planning.traces import peak_window, spread_grid

    if not 0 < speed < math.inf:
        fail("--speed must be a number above zero")
    lag_limit, span = seconds("--max-lag", max_lag), peak and seconds("--peak", peak)
    config = load_settings(config_file, target, api_key_env)
    file = journal or new_journal("replay", os.environ)
    check_html(html, [*files, config_file, file])

    async def send(interrupted: "asyncio.Event") -> tuple[Session, RunResult]:
        show("checking the target")
        async with open_session(
            config, journal=file, model=model, schedule=schedule, interrupted=interrupted
        ) as session:
            calls, over = len(list(schedule.calls())), words.duration(schedule.jobs[-1].at)
            show.say(f"sending {words.counted(calls, 'call')} over {over}; Ctrl-C ends it early")
            monitor = show_progress(show, calls)
            return session, await session.run(schedule, monitors=[monitor], max_lag=lag_limit)

    with progress("reading") as show:
        trace = reading.read(files)
        source = words.listed(trace.sources)
        if span:
            trace = peak_window(spread_grid(trace), span)
            source = f"the {words.duration(span)} with the most work in {source}"
        config = judged_as_recorded(trace, config, config_file)
        schedule = schedule_of(trace, config, speed)
        session, result = run_until_signalled(send)
        summary = summarise_replay(result, session.config, speed)
    conditions = session.conditions(schedule, result.warnings)
    document = replay_document(summary, conditions, result, source)
    present(asdict(summary) | asdict(conditions), document, as_json, html)
    if not summary.valid or summary.stopped_because or not summary.calls["completed"]:
        raise typer.Exit(FAILED)
