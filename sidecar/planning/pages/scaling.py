"""The section of a plan that compares ways to scale."""

from sidecar import words
from sidecar.planning.forecast.scaling import Scaling
from sidecar.planning.pages import Cell, Chart, ChartSeries, Note, Section, TableBlock
from sidecar.planning.pages.plan_words import VERDICTS


def scaling_section(found: Scaling) -> Section:
    ways = {"fixed": found.fixed, "reactive": found.reactive, "forecast-led": found.forecast_led}
    rows: list[list[str | Cell]] = []
    series = []
    for name, way in ways.items():
        if way:
            meets = VERDICTS[way.meets_targets]
            used = words.number(way.gpu_hours), str(way.peak_replicas)
            rows.append([name, words.percent(way.attainment), meets, *used])
            seconds, paid = zip(*way.replicas, strict=True)
            series.append(ChartSeries(name, [at / 3600 for at in seconds], paid, "steps"))
    limits = (
        f"Scaled between {found.min_replicas} and {found.max_replicas} replicas of one GPU each."
        f" The rule adds {words.percent(found.headroom)} headroom."
    )
    blind = "Forecast-led scaling needs over a day of trace."
    if found.forecast_from_s:
        blind = f"With no past to forecast from, the first {words.duration(found.forecast_from_s)}"
        blind += " are only reactive."
    notes = [Note(limits), Note(blind)]
    if found.cold_start_s is None:
        notes.append(Note("Replicas start at once here, unless you pass --cold-start.", "warn"))
    table = TableBlock(["Scaling", "On time", "Targets", "GPU-hours", "Most replicas"], rows)
    chart = Chart("Replicas paid for", series, "hours", wide=True)
    return Section("Scaling", [table, *notes, chart])
