import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from sidecar.cli import plan_options as flags
from sidecar.cli.common import ConfigOption, JsonOption, TeamOption, fail, read_config
from sidecar.cli.load_options import judged_as_recorded
from sidecar.cli.model_options import ModelFlags
from sidecar.cli.own_journals import own_journals
from sidecar.cli.presenting import HtmlOption, check_html, present, progress
from sidecar.cli.trace_options import OwnOrTraceFiles, TraceFlags, trace_command
from sidecar.config import Config
from sidecar.planning.pages import Document

if TYPE_CHECKING:
    from sidecar.planning.plan.options import Option
    from sidecar.planning.plan.question import PlanOptions
    from sidecar.planning.plan.study import Study
    from sidecar.planning.traces import Trace


@trace_command
def plan(
    files: OwnOrTraceFiles = None,
    replicas: flags.Replicas = None,
    one_down: flags.OneDown = False,
    demand: flags.Demand = 1.0,
    team_demand: flags.TeamDemand = None,
    policy: flags.Policy = None,
    max_concurrency: flags.MaxConcurrency = None,
    off_peak: flags.OffPeak = None,
    input_scale: flags.InputScale = 1.0,
    overflow_after: flags.OverflowAfter = None,
    patience: flags.Patience = None,
    scaling: flags.Scaling = False,
    options_file: flags.OptionsFile = None,
    team: TeamOption = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    *,
    model_flags: ModelFlags,
    target_flags: flags.TargetFlags,
    reading: TraceFlags,
) -> None:
    """Predict how a trace would be served, how many replicas it needs, and what would help."""
    from sidecar.planning.plan.options import read_options
    from sidecar.planning.plan.question import PlanOptions

    engine, options = model_flags.spec(), read_options(options_file) if options_file else []
    alone = {"replicas": replicas, "overflow_after": overflow_after, "scaling": scaling}
    for flag, value in (alone | dataclasses.asdict(model_flags)).items():
        if value and options:
            fail(
                f"--{flag.replace('_', '-')} cannot go with --options, which sizes its own engines"
            )
    files = files or own_journals(read_config(config_file))
    measured = [file for each in (engine, *(o.engine for o in options)) for file in each.calibrate]
    check_html(html, [*files, *measured, config_file, options_file])
    with progress("starting") as show:
        question = PlanOptions(
            # Each option is sized, so any number that leaves one at work will do.
            replicas=2 if options else replicas,
            one_down=one_down,
            demand=flags.factor("--demand", demand),
            input_scale=flags.factor("--input-scale", input_scale),
            off_peak=tuple(off_peak or ()),
            overflow_after_s=flags.time("--overflow-after", overflow_after),
            patience_s=flags.time("--patience", patience, may_be_zero=False),
            teams=tuple(dict.fromkeys(team or ())),
            team_demand=flags.team_factors(team_demand or []),
            stated=target_flags.stated(),
            trace_arguments=[*map(_as_argument, files), *reading.as_arguments()],
            config_file=config_file,
            show=show,
        )
        config = _config(config_file, policy, max_concurrency)
        trace = reading.read(files, show)
        config = judged_as_recorded(trace, config, config_file)
        if options:
            found, shown = _compared(options, question, trace, config, charted=bool(html))
        else:
            study = question.study(trace, config, engine)
            found, shown = _planned(study, question, scaling=scaling, charted=bool(html))
    present(found, shown, as_json, html)


def _planned(
    study: "Study", question: "PlanOptions", *, scaling: bool, charted: bool
) -> tuple[object, Document]:
    from sidecar.planning.pages.plan import document
    from sidecar.planning.pages.plan_charts import charts
    from sidecar.planning.plan.prediction import predict
    from sidecar.planning.plan.result import build

    found, sections = build(study), []
    if question.team_demand:
        today = question.demand_today(study.trace, study.scenario.config)
        found.teams_before = predict(dataclasses.replace(study, demand=today)).teams
    if scaling:
        from sidecar.planning.forecast.scaling import compare_scaling
        from sidecar.planning.pages.scaling import scaling_section

        found.scaling = strategies = compare_scaling(study)
        sections.append(scaling_section(strategies))
    drawn = charts(study.on_whole(study.scenario).each[0]) if charted else ()
    return found, document(found, drawn, sections)


def _compared(
    options: "list[Option]",
    question: "PlanOptions",
    trace: "Trace",
    config: Config,
    *,
    charted: bool,
) -> tuple[object, Document]:
    from sidecar.planning.pages.plan_options import document
    from sidecar.planning.plan.options import compare, size_of, studies_of

    studies = list(studies_of(options, question, trace, config))
    found = compare(options, studies)
    sizes = {
        option.name: [
            size_of(option, study, replicas)
            for replicas in range(sized.fewest.replicas - 1, sized.fewest.replicas + 2)
            if replicas > study.scenario.down
        ]
        for option, study, sized in zip(options, studies, found.options, strict=True)
        if sized.fewest and charted
    }
    return found, document(found, sizes)


def _as_argument(file: Path) -> str:
    return f"./{file}" if str(file).startswith("-") else str(file)


def _config(file: Path | None, policy: str | None, limit: str | None) -> Config:
    from msgspec.structs import replace

    config = read_config(file, {"admission.policy": policy, "max_concurrency": limit})
    # A variable left over from `serve` must not put a server in production in a replay command.
    upstreams = config.upstreams if file else []
    config = replace(
        config, upstreams=[replace(u, max_concurrency=None) if limit else u for u in upstreams]
    )
    if policy and not config.concurrency_limits[0]:
        fail("--policy orders the sidecar's queue, which needs --max-concurrency")
    return config
