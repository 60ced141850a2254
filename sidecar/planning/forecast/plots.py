"""Charts the history and the forecast on one axis."""

import itertools
from datetime import datetime

from sidecar import words
from sidecar.planning.forecast.history import PeakHistory
from sidecar.planning.forecast.hours import WEEK
from sidecar.planning.forecast.result import Forecast
from sidecar.planning.pages import Chart, ChartSeries, Mark

_PAST_SHOWN = 2 * WEEK
_TITLES = {
    "requests": "Requests a minute, at each hour's peak",
    "input_tokens": "Input tokens a minute",
    "output_tokens": "Output tokens a minute",
}


def charts(found: Forecast, history: PeakHistory) -> list[Chart]:
    first, now = max(history.length - _PAST_SHOWN, 0), history.length

    def local(hour: int) -> datetime:
        # Without its zone, or the chart would turn it into UTC.
        return history.hours.local(hour).replace(tzinfo=None)

    past = [local(hour) for hour in range(first, now)]
    future = [local(now + at) for at in range(len(found.hours))]
    events = []
    for names, group in itertools.groupby(enumerate(found.hours), lambda pair: pair[1].events):
        if names:
            span = [now + at for at, _ in group]
            events.append(Mark(words.listed(names), local(span[0]), until=local(span[-1] + 1)))
    made = []
    for measure, title in _TITLES.items():
        if measure in found.fits:
            coming = [hour.estimate(measure) for hour in found.hours]
            series = [
                ChartSeries("observed", past, history.peaks[measure][first:].tolist()),
                ChartSeries(
                    f"forecast, with its {words.percent(found.interval)} interval",
                    future,
                    [estimate.expected for estimate in coming],
                    low=[estimate.low for estimate in coming],
                    high=[estimate.high for estimate in coming],
                ),
            ]
            made.append(Chart(title, series, found.timezone, marks=events, wide=True))
    if found.capacity:
        series = [
            ChartSeries("needed", future, [hour.replicas for hour in found.hours], "steps"),
            ChartSeries(
                "kept busy", future, [h.estimate("busy_replicas").expected for h in found.hours]
            ),
        ]
        have = Mark("available", y=found.capacity.replicas, tone="bad")
        top = 1.2 * max(found.capacity.replicas, *(hour.replicas or 0 for hour in found.hours))
        marks = [have, *events]
        made.insert(
            1, Chart("Replicas", series, found.timezone, marks=marks, y_range=(0, top), wide=True)
        )
    return made
