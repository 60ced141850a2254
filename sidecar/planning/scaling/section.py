"""The comparison, as a part of the plan."""

from sidecar.planning.pages import Cell, Chart, Note, Section, Series, Table, words
from sidecar.planning.scaling.comparison import Scaling


def scaling_section(found: Scaling) -> Section:
    ways = {"fixed": found.fixed, "reactive": found.reactive, "forecast-led": found.forecast_led}
    tried = {name: way for name, way in ways.items() if way}
    rows: list[list[str | Cell]] = [
        [
            name,
            words.percent(way.attainment),
            Cell("yes", "good") if way.meets_targets else Cell("no", "bad"),
            words.number(way.gpu_hours),
            str(way.peak_replicas),
        ]
        for name, way in tried.items()
    ]
    series = [
        Series(name, [at / 3600 for at, _ in way.replicas], [n for _, n in way.replicas], "steps")
        for name, way in tried.items()
    ]
    table = Table(["Scaling", "On time", "Meets targets", "GPU-hours", "Most replicas"], rows)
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
