"""Incidents: the figure that says whether one is open, and their regions on every chart."""

from dashboards.source.panels import COUNT, DATASOURCE, Figure, Query, Words
from dashboards.source.promql import highest, series
from dashboards.source.shared import NOT_SCRAPED

_OPEN, _INFO = series("incident_open"), series("incident_info", every_team=True)

OPEN_NOW = Figure(
    title="Incident now",
    about="The cause of each open incident. Its red region on the charts says who suffers and "
    "what to do. A sidecar that is down reports none.",
    unit=COUNT,
    queries=[
        Query(
            f"{highest(_OPEN, 'cause')} == 1"
            f' or on () label_replace({highest(_OPEN)}, "cause", "incident", "", "")',
            "{{cause}}",
        )
    ],
    # Not green, since people can be late before an incident opens.
    words=[Words(0, 0, "None", "text"), Words(1, 1, "Open", "red")],
    empty=NOT_SCRAPED,
)

# Grafana joins a series' adjacent points into one region. The SDK has no builder for these keys.
ANNOTATION = {
    "name": "Incidents",
    "datasource": DATASOURCE,
    "enable": True,
    "iconColor": "red",
    # The second part finds an incident that falls between two points of a long range.
    "expr": highest(
        f"{_INFO} or max_over_time({_INFO}[$__interval])", "job, instance, cause, summary, action"
    ),
    "step": "15s",
    "titleFormat": "{{cause}}",
    "textFormat": "{{summary}} {{action}}",
    "tagKeys": "job,instance",
}
