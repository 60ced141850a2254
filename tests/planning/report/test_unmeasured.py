"""An unmeasured request is shown. It is not on time, and it hides no miss."""

import pytest

from sidecar.planning.pages import Note
from sidecar.planning.pages.report import document
from sidecar.planning.pages.report_charts import Charts
from sidecar.planning.report.result import build
from sidecar.planning.traces import ClassTargets
from tests.planning.report.made import population, served, unmeasured


def reported(met, missed, unknown):
    records = [served(n) for n in range(met)]
    records += [served(100 + n, missed=["wait"]) for n in range(missed)]
    records += [unmeasured(200 + n) for n in range(unknown)]
    everyone = population(records, targets={records[0].class_name: ClassTargets(goal=0.9)})
    report = build(everyone)
    charts = Charts.of(everyone, report)
    return report, charts, document(report, charts)


@pytest.mark.parametrize(
    ("met", "missed", "unknown", "tone"),
    [
        (20, 0, 0, "good"),
        (19, 0, 1, None),
        (3, 0, 17, "warn"),
        (0, 0, 20, "warn"),
        (1, 1, 18, "bad"),
    ],
)
def test_the_share_and_its_colour(met, missed, unknown, tone):
    report, _, page = reported(met, missed, unknown)
    on_time = report.service.overall.on_time
    assert (on_time.share, on_time.unmeasured, page.tone) == (met / 20, unknown, tone)
    assert (f"{unknown} could not be measured" in page.headline) == bool(unknown)
    assert ("short of the goal" in page.headline) == (tone == "bad")


def test_they_are_named_by_class_and_charted():
    _, charts, page = reported(3, 0, 17)
    notes = [b.text for section in page.sections for b in section.blocks if isinstance(b, Note)]
    assert any("neither on time nor late: 17 of interactive" in note for note in notes)
    drawn = {series.name: sum(series.y) for series in charts.service[0].series}
    assert drawn == {"On time": 3, "Unmeasured": 17}
