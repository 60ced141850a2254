import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli import model_options, plan_options
from sidecar.cli.common import ConfigOption, JsonOption, fail, parse_flag, read_config, seconds
from sidecar.cli.load_options import judged_as_recorded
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
from sidecar.config.values import Duration

if TYPE_CHECKING:
    from sidecar.planning.forecast.result import Forecast
    from sidecar.planning.traces import Trace

_SHORTEST_HORIZON_S, _LONGEST_HORIZON_S = 3600, 182 * 86_400
_ENGINE_FLAGS = "--calibrate, --prefill-rate and --token-time, or --service-rate"
_KEDA_MARK = "# Made by `sidecar forecast`"


@trace_command
def forecast(
    files: OwnOrTraceFiles = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holidays, launches and outages, in YAML.")
    ] = None,
    horizon: Annotated[
        str, typer.Option(metavar="TIME", help="How far ahead to give each hour, up to 182d.")
    ] = "7d",
    keda: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write KEDA cron triggers, or exit 1.")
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
    target_flags: plan_options.TargetFlags,
    reading: TraceFlags,
) -> None:
    """Predict each hour's peak demand, the replicas that it needs, and when capacity runs out."""
    hours, config = _horizon(horizon), read_config(config_file)
    engine, stated = model_flags.spec(), target_flags.stated()
    files = files or own_journals(config)
    check_html(html, [*files, *engine.calibrate, config_file, events, keda])
    # Only its own earlier output is replaced, so no manifest or input is lost.
    check_output("--keda", keda, "from `forecast`", _is_keda_output)
    with progress("starting") as show:
        from sidecar.planning.errors import InputError
        from sidecar.planning.forecast.build import build
        from sidecar.planning.forecast.events import read_events
        from sidecar.planning.pages.forecast import document
        from sidecar.planning.plan.question import PlanOptions

        trace = _dated(reading.read(files, show), start)
        known = read_events(events, trace.timezone) if events else ()
        config, study = judged_as_recorded(trace, config, config_file), None
        is_named = engine.calibrate or engine.service_rate or engine.prefill_rate
        try:
            if is_named or trace.timed:
                study = PlanOptions(stated=stated, show=show).study(trace, config, engine)
                count = replicas or max(study.scenario.replicas, config.autoscaling.min_replicas)
                study = dataclasses.replace(study, scenario=study.scenario.but(replicas=count))
        except InputError as error:
            if is_named:
                raise
            # A trace that cannot calibrate a model still has a demand.
            note = f"The engine could not be modelled from this trace: {error}"
            trace = dataclasses.replace(trace, notes=(*trace.notes, note))
        sized: dict[str, object] = {"keda": keda, "replicas": replicas, "slots": engine.slots}
        sized |= {"cold_start": engine.cold_start, **dataclasses.asdict(target_flags)}
        for flag, value in sized.items():
            if value is not None and study is None:
                fail(f"--{flag.replace('_', '-')} needs {_ENGINE_FLAGS}")
        show("forecasting")
        found, history = build(trace, hours, known, study)
        show("drawing")
        shown = document(found, history)
    triggers = [_write_keda(keda, found)] if keda else []
    present(found, shown, as_json, html, *triggers)


def _horizon(text: str) -> int:
    horizon_s = seconds("--horizon", text)
    if not _SHORTEST_HORIZON_S <= horizon_s <= _LONGEST_HORIZON_S:
        fail(f"--horizon must be from 1h to {Duration(_LONGEST_HORIZON_S)}")
    return math.ceil(horizon_s / 3600)


def _dated(trace: "Trace", start: str | None) -> "Trace":
    from sidecar.planning.forecast.events import parse_span

    if start is None:
        return trace
    if trace.start is not None:
        fail("--start is for a trace with no dates, and this one has them; did you mean --since?")
    began = parse_flag("--start", lambda text: parse_span(text, trace.zone)[0], start)
    return dataclasses.replace(trace, start=began)


def _is_keda_output(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_KEDA_MARK)) in (b"", _KEDA_MARK.encode())


def _write_keda(file: Path, found: "Forecast") -> WriteResult:
    import yaml

    if not found.keda_triggers:
        return WriteResult(f"{file} was not written, because no hour has replicas", failed=True)
    text = (
        f"{_KEDA_MARK}, for the {len(found.hours)} hours from {found.hours[0].start}.\n"
        "# Add them to a ScaledObject's own. Renew them: cron repeats weekdays, and dates too.\n"
    ) + yaml.safe_dump({"triggers": found.keda_triggers}, sort_keys=False)
    return write_file(file, text.encode())
