from pathlib import Path

from sidecar.cli import plan_options as options
from sidecar.cli.common import ConfigOption, JsonOption, TeamOption, fail, read_config
from sidecar.cli.load_options import judged_as_recorded
from sidecar.cli.model_options import ModelFlags
from sidecar.cli.own_journals import own_journals
from sidecar.cli.presenting import HtmlOption, check_html, present, progress
from sidecar.cli.trace_options import OwnOrTraceFiles, TraceFlags, trace_command
from sidecar.config import Config

_NO_MODEL = (
    "the trace does not say how fast the engine is; "
    "pass --calibrate JOURNAL, or a --service-rate such as 8/min"
)


@trace_command
def plan(
    files: OwnOrTraceFiles = None,
    replicas: options.Replicas = None,
    one_down: options.OneDown = False,
    demand: options.Demand = 1.0,
    team_demand: options.TeamDemand = None,
    policy: options.Policy = None,
    max_concurrency: options.MaxConcurrency = None,
    off_peak: options.OffPeak = None,
    input_scale: options.InputScale = 1.0,
    overflow_after: options.OverflowAfter = None,
    patience: options.Patience = None,
    scaling: options.Scaling = False,
    team: TeamOption = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    *,
    model_flags: ModelFlags,
    reading: TraceFlags,
) -> None:
    """Predict how a trace would be served, how many replicas it needs, and what would help."""
    engine = model_flags.spec()
    if engine.service_rate and input_scale != 1:
        fail("--input-scale needs a calibrated model: a stated rate takes no account of size")
    files = files or own_journals(read_config(config_file))
    check_html(html, [*files, *engine.calibrate, config_file])
    with progress("starting") as show:
        from sidecar.planning.comparisons import add_comparisons
        from sidecar.planning.plan import plots, result
        from sidecar.planning.plan.document import document
        from sidecar.planning.plan.question import PlanOptions, with_one_limit
        from sidecar.planning.plan.replay_command import Inputs
        from sidecar.planning.plan.study import Study

        question = PlanOptions(
            replicas=replicas,
            one_down=one_down,
            demand=options.factor("--demand", demand),
            input_scale=options.factor("--input-scale", input_scale),
            off_peak=tuple(off_peak or ()),
            overflow_after_s=options.time("--overflow-after", overflow_after),
            patience_s=options.time("--patience", patience, may_be_zero=False),
            teams=tuple(dict.fromkeys(team or ())),
            team_demand=options.team_factors(team_demand or []),
        )
        config = with_one_limit(_config(config_file, policy, max_concurrency))
        if policy and not config.admission.max_concurrency:
            fail("--policy orders the sidecar's queue, which needs --max-concurrency")
        trace = reading.read(files, show)
        config = judged_as_recorded(trace, config, config_file)
        today = question.demand_today(trace, config)
        calls = question.demand_asked(today)
        show("modelling the engine")
        # From every team's requests, because they all were in the engine together.
        model, calibration = engine.model(trace, config) or fail(_NO_MODEL)
        scenario = question.scenario(trace, calls, config, model)
        study = Study(trace=trace, demand=calls, model=model, scenario=scenario, show=show)
        inputs = Inputs(files, reading.as_arguments(), config_file)
        found, run = result.build(study, calibration, inputs)
        if question.team_demand:
            found.teams_before = result.teams_before(study, today)
        sections = add_comparisons(found, study, scaling=scaling)
        show("drawing")
        shown = document(found, plots.charts(run) if html else (), sections)
    present(found, shown, as_json, html)


def _config(file: Path | None, policy: str | None, limit: str | None) -> Config:
    from msgspec.structs import replace

    config = read_config(file, {"admission.policy": policy, "max_concurrency": limit})
    # A variable left over from `serve` must not put a server in production in a replay command.
    upstreams = config.upstreams if file else []
    return replace(
        config, upstreams=[replace(u, max_concurrency=None) if limit else u for u in upstreams]
    )
