"""The series of teams, copied from the ledger's totals at each scrape."""

from collections.abc import Mapping

from sidecar.config.schema import NOBODY
from sidecar.record import TeamTotals, Verdict
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.series import Series


def add_teams(series: Series, teams: Mapping[str, TeamTotals], currency: str | None) -> None:
    for name, totals in teams.items():
        series.set(m.TEAM_CAUSED_WAIT, (name,), totals.caused_wait_s)
        if name == NOBODY:
            continue
        series.set(m.TEAM_REQUESTS, (name,), totals.requests)
        series.set(m.TEAM_TOKENS, (name, "input"), totals.input_tokens)
        series.set(m.TEAM_TOKENS, (name, "output"), totals.output_tokens)
        series.set(m.TEAM_SLOT_SECONDS, (name,), totals.slot_s)
        series.set(m.TEAM_WAIT, (name,), totals.wait_s)
        for verdict in Verdict:
            series.set(m.TEAM_VERDICTS, (name, verdict), getattr(totals, verdict))
        if currency and totals.cost is not None:
            series.set(m.TEAM_COST, (name, currency), totals.cost)
