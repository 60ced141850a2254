import dataclasses
import os
import sys
import time
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from sidecar.cli.common import (
    ConfigOption,
    JsonOption,
    TeamOption,
    fail,
    inert,
    read_config,
)
from sidecar.cli.own_journals import own_journals
from sidecar.cli.presenting import HtmlOption, check_html, present, progress, write_then_show
from sidecar.cli.trace_options import OwnOrTraceFiles, TraceFlags, trace_command
from sidecar.config import Config
from sidecar.planning.errors import require_teams

_OVERLAP = "The baseline is also part of this report. Leave it out with --since or --until."


@trace_command
def report(
    files: OwnOrTraceFiles = None,
    month: Annotated[
        str | None,
        typer.Option(
            "--month",
            metavar="MONTH",
            help="Attainment and error budget in 2026-12, 'Dec 2026', this or last.",
        ),
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|SINCE..UNTIL",
            help="Flag drift from other files, or from another period of these, such as 14d..7d.",
        ),
    ] = None,
    suggest_targets: Annotated[
        bool, typer.Option("--suggest-targets", help="Print a config from what was measured.")
    ] = False,
    team: TeamOption = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    *,
    reading: TraceFlags,
) -> None:
    """Show the demand in a trace, how it was served, why any of it was late, and its cost."""
    config = read_config(config_file)
    if month is not None:
        others = {"--since": reading.since, "--until": reading.until, "--against": against}
        for flag, given in (others | {"--suggest-targets": suggest_targets}).items():
            if given:
                fail(f"--month cannot be used with {flag}")
    files = files or own_journals(config)
    baseline_files, baseline = _baseline(against, files, reading) if against else ([], None)
    check_html(html, [*files, *baseline_files, config_file])
    if month is not None:
        _report_month(files, month, reading.timezone, config, team or [], as_json, html)
        return
    with progress("starting") as show:
        from sidecar.planning.pages.report import document
        from sidecar.planning.pages.report_charts import Charts
        from sidecar.planning.report import drift, result, suggestion
        from sidecar.planning.report.lineages import Population
        from sidecar.planning.traces import of_teams

        teams = team or []

        def profile(flags: TraceFlags) -> drift.Profile:
            earlier = flags.read(baseline_files, show, "baseline")
            require_teams("--team, in the baseline", teams, earlier.teams)
            return drift.profile(Population(of_teams(earlier, teams)))

        if baseline:
            try:
                before = profile(baseline)
            except typer.Exit:
                if baseline.since or baseline.until:
                    show.say("That is the baseline, whose period is --against SINCE..UNTIL.")
                raise
        whole = Population(reading.read(files, show))
        everyone = Population(of_teams(whole.trace, teams)) if teams else whole
        if suggest_targets and not everyone.trace.measured:
            fail(
                "--suggest-targets needs timings from a sidecar, and this trace has none;"
                " run `sidecar replay` on it, then report on that journal"
            )
        found = result.build(everyone, show, whole)
        show("pricing")
        result.add_shared(found, whole, config, teams)
        if baseline:
            show("comparing")
            found.drift = drift.compare(drift.profile(everyone), before)
            found.missing += (missing := [f"In the baseline: {text}" for text in before.missing])
            found.notes += missing
            if baseline_files == files and not (reading.since or reading.until):
                found.notes.append(_OVERLAP)
        if suggest_targets and found.service:
            found.suggested_config = suggestion.suggest(everyone, found.service)
        show("drawing")
        shown = document(found, Charts.of(everyone, found) if html else Charts())
    if found.suggested_config and not as_json:
        said, suggested = (shown.headline, *found.notes), found.suggested_config
        write_then_show(shown, html, lambda: _print_config(said, suggested))
    else:
        present(found, shown, as_json, html)


def _report_month(
    files: list[Path],
    text: str,
    zone: str | None,
    config: Config,
    teams: list[str],
    as_json: bool,
    html: Path | None,
) -> None:
    with progress("starting") as show:
        from sidecar.planning.month.calendar import parse_month
        from sidecar.planning.month.result import build
        from sidecar.planning.pages.month import document
        from sidecar.planning.traces.load import zone_name

        now = time.time()
        month = parse_month(text, now, ZoneInfo(zone_name(zone) if zone else "UTC"))
        found = build(files, month, config, teams, now, show)
    present(found, document(found, month), as_json, html)


def _print_config(said: tuple[str, ...], config: str) -> None:
    """Only the config goes to standard output, so that it can be saved as it is."""
    for line in said:
        print(inert(line), file=sys.stderr)
    print(config, end="")


def _baseline(
    against: list[str], files: list[Path], flags: TraceFlags
) -> tuple[list[Path], TraceFlags]:
    """The files that `--against` selects, and the flags to read them with."""
    others = [Path(text) for text in against if os.path.exists(text)]  # noqa: PTH110
    periods = [text for text in against if Path(text) not in others]
    for text in periods:
        if text.count("..") != 1 or "/" in text or not text.strip(". "):
            fail(f"--against {text}: no such file, nor a period such as 14d..7d")
    if len(periods) > 1:
        fail("--against takes only one period")
    since, until = periods[0].split("..") if periods else ("", "")
    period = dataclasses.replace(flags, since=since.strip() or None, until=until.strip() or None)
    return others or files, period
