"""The section of a plan that compares scaling strategies."""

from sidecar import words
from sidecar.planning.pages import Cell, Chart, ChartSeries, Note, Section, TableBlock
from sidecar.planning.scaling.comparison import Scaling


def scaling_section(found: Scaling) -> Section:
    strategies = {
        "fixed": found.fixed,
        "reactive": found.reactive,
        "forecast-led": found.forecast_led,
    }
    tried = {name: strategy for name, strategy in strategies.items() if strategy}
    rows: list[list[str | Cell]] = [
        [
            name,
            words.percent(strategy.attainment),
            Cell("yes", "good") if strategy.meets_targets else Cell("no", "bad"),
            words.number(strategy.gpu_hours),
            str(strategy.peak_replicas),
        ]
        for name, strategy in tried.items()
    ]
    series = [
        ChartSeries(
            name,
            [at / 3600 for at, _ in strategy.replicas],
            [n for _, n in strategy.replicas],
            "steps",
        )
        for name, strategy in tried.items()
    ]
    table = TableBlock(["Scaling", "On time", "Meets targets", "GPU-hours", "Most replicas"], rows)
    chart = Chart("Replicas paid for", series, "hours", wide=True)
    return Section("Scaling", [table, *_notes(found), chart])


def _notes(found: Scaling) -> list[Note]:
    notes = [
        Note(
            f"Scaled between {found.min_replicas} and {found.max_replicas} replicas of one GPU"
            f" each, with {words.percent(found.headroom)} headroom."
        )
    ]
    if found.cold_start_s is None:
        text = "No cold-start time is known, so replicas start at once here. Pass --cold-start."
        notes.append(Note(text, "warn"))
    if found.forecast_from_s is None:
        text = "Forecast-led scaling needs over a day of trace. With less, it is reactive scaling."
        notes.append(Note(text, "warn"))
    else:
        blind = words.duration(found.forecast_from_s)
        notes.append(Note(f"Forecasts use only the past, so for the first {blind} it only reacts."))
    return notes
