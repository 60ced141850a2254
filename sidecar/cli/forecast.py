import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli import model_options, plan_options
from sidecar.cli.common import ConfigOption, JsonOption, fail, parse_flag, read_config, seconds
from sidecar.cli.own_journals import own_journals
from sidecar.cli.presenting import (
    HtmlOption,
    WriteResult,
    check_html,
    check_output,
    present,
    progress,
    write_file,
)
from sidecar.cli.trace_options import OwnOrTraceFiles, TraceFlags, trace_command
from sidecar.config import Config
from sidecar.config.values import Duration

if TYPE_CHECKING:
    from sidecar.planning.calibrate.spec import EngineSpec, Modelled
    from sidecar.planning.forecast.result import Forecast
    from sidecar.planning.traces import Trace

_SHORTEST_HORIZON_S, _LONGEST_HORIZON_S = 3600, 182 * 86_400
_KEDA_MARK = "# Made by `sidecar forecast`"


@trace_command
def forecast(
    files: OwnOrTraceFiles = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holidays, launches and outages, in YAML.")
    ] = None,
    horizon: Annotated[
        str, typer.Option(metavar="TIME", help="How far ahead to give each hour.")
    ] = "7d",
    keda: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write KEDA cron triggers.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="When a trace with no dates began.")
    ] = None,
    replicas: plan_options.Replicas = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    *,
    model_flags: model_options.ModelFlags,
    reading: TraceFlags,
) -> None:
    """Predict each hour's peak demand, the replicas that it needs, and when capacity runs out."""
    horizon_s, config = _horizon(horizon), read_config(config_file)
    engine = model_flags.spec()
    files = files or own_journals(config)
    check_html(html, [*files, *engine.calibrate, config_file, events, keda])
    # Only its own earlier output is replaced, so no manifest or input is lost.
    check_output("--keda", keda, "from `forecast`", _is_keda_output)
    with progress("starting") as show:
        from sidecar.planning.forecast import build
        from sidecar.planning.forecast.document import document
        from sidecar.planning.forecast.events import read_events
        from sidecar.planning.forecast.sizing import Sizing

        trace = _dated(reading.read(files, show), start)
        known = read_events(events, trace.timezone) if events else ()
        show("modelling the engine")
        trace, modelled = _model(engine, trace, config)
        sizing = modelled and Sizing.asked(*modelled, replicas, trace, config)
        sized: dict[str, object] = {"keda": keda, "replicas": replicas}
        sized |= {"slots": engine.slots, "cold-start": engine.cold_start}
        for flag, value in sized.items():
            if value is not None and sizing is None:
                fail(f"--{flag} needs --calibrate JOURNAL, or a --service-rate such as 8/min")
        question = build.ForecastOptions(horizon_s=horizon_s, events=known, sizing=sizing)
        found, history = build.build(trace, question, show)
        show("drawing")
        shown = document(found, history)
    triggers = [_write_keda(keda, found)] if keda else []
    present(found, shown, as_json, html, *triggers)


def _horizon(text: str) -> float:
    horizon_s = seconds("--horizon", text)
    if not _SHORTEST_HORIZON_S <= horizon_s <= _LONGEST_HORIZON_S:
        fail(f"--horizon must be from 1h to {Duration(_LONGEST_HORIZON_S)}")
    return horizon_s


def _dated(trace: "Trace", start: str | None) -> "Trace":
    from zoneinfo import ZoneInfo

    from sidecar.planning.forecast.events import Moment

    if start is None:
        return trace
    if trace.start is not None:
        fail("--start is for a trace with no dates, and this one has them; did you mean --since?")
    zone = ZoneInfo(trace.timezone)
    began = parse_flag("--start", lambda text: Moment.parse(text).first(zone), start)
    return dataclasses.replace(trace, start=began)


def _model(engine: "EngineSpec", trace: "Trace", config: Config) -> "tuple[Trace, Modelled | None]":
    """A journal that cannot calibrate a model still has a demand."""
    from sidecar.planning.simulate import PlanError

    try:
        return trace, engine.model(trace, config)
    except PlanError as error:
        if engine.calibrate:
            raise
        note = f"The engine could not be modelled from this journal: {error}"
        return dataclasses.replace(trace, notes=(*trace.notes, note)), None


def _is_keda_output(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_KEDA_MARK)) in (b"", _KEDA_MARK.encode())


def _write_keda(file: Path, found: "Forecast") -> WriteResult:
    import yaml

    if not found.keda_triggers:
        return WriteResult(f"{file} was not written, because there is no forecast", failed=True)
    text = (
        f"{_KEDA_MARK}, for the {len(found.hours)} hours from {found.hours[0].start}.\n"
        "# Add them to a ScaledObject's own. Renew them: cron repeats weekdays, and dates too.\n"
    ) + yaml.safe_dump({"triggers": found.keda_triggers}, sort_keys=False)
    return write_file(file, text.encode())
