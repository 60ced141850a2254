"""Which model names have a label, and what a long list of models costs a scrape."""

import pytest

from sidecar.config import parse_config
from sidecar.observers import UpstreamStatus
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.request_metrics import RequestMetrics
from sidecar.telemetry.series import Series
from tests.journal.feed import DETAIL, record

OLD = [f"old-{number}" for number in range(32)]


class Labelled:
    def __init__(self, listed=()):
        self.series = Series()
        status = UpstreamStatus("e", listed_models=frozenset(listed))
        self._metrics = RequestMetrics(parse_config({}), self.series, [status])

    def serve(self, names):
        for name in names:
            ended = record(0, model=name, output_tokens=5, final_s=1.0)
            self._metrics.request_arrived(ended.class_name, None, ended.model)
            self._metrics.request_ended(ended, DETAIL)

    @property
    def labels(self):
        return {labels[1] for labels in self.series.numbers[m.REQUESTS]} - {"other"}

    def total(self, metric, model=None):
        numbers = self.series.numbers[metric]
        return sum(value for labels, value in numbers.items() if model in (None, labels[1]))


async def test_a_long_list_of_models_adds_series_only_as_they_are_used(rig):
    listed = {"data": [{"id": f"model-{number}"} for number in range(41)]}
    rig.upstream.probe_replies = {"/v1/models": (listed, 200)}
    await rig.start()
    await rig.ready()
    scrape = await rig.scrape()
    assert scrape.text.count("\nllm_sidecar_") < 1600
    assert len(scrape.text) < 170_000
    assert scrape("outcomes_total", outcome="upstream_error") == 0
    await rig.chat(model="model-40")
    scrape = await rig.scrape()
    assert {s.labels["model"] for s in scrape.select("requests_total")} == {"model-40", "other"}
    assert scrape("requests_total", model="model-40") == 0


@pytest.mark.parametrize("listed", [[], ["new"], [*OLD, "new"]])
@pytest.mark.parametrize("uses", [1, 12])
def test_a_name_that_takes_all_the_traffic_gets_a_label(listed, uses):
    seen = Labelled(listed)
    seen.serve(OLD * uses + ["new"] * 40)
    assert ("new" in seen.labels, len(seen.labels)) == (True, 32)
    assert seen.total(m.REQUESTS, "new") >= 9
    assert seen.total(m.REQUESTS) == 32 * uses + 40


def test_listed_names_give_way_to_an_unlisted_one_only_after_long_disuse():
    seen = Labelled(OLD)
    seen.serve(OLD + ["new"] * 900)
    assert seen.labels == set(OLD)
    seen.serve(["new"] * 100)
    assert "new" in seen.labels


def test_several_new_names_that_share_the_traffic_all_get_labels():
    seen, new = Labelled(), ["a", "b", "c"]
    seen.serve(OLD * 12 + new * 40)
    assert (seen.labels >= set(new), len(seen.labels)) == (True, 32)


def test_junk_takes_no_label_from_names_that_are_idle_or_in_use():
    seen = Labelled()
    seen.serve(OLD * 12 + [f"junk-{number}" for number in range(3000)] * 2)
    assert seen.labels == set(OLD)
    seen.serve([*OLD, *["junk"] * 20] * 20)
    assert seen.labels == set(OLD)


def test_runs_of_junk_take_each_others_labels_before_a_well_used_one():
    seen = Labelled()
    seen.serve(["real"] * 200 + [f"junk-{number}" for number in range(100) for _ in range(40)])
    assert ("real" in seen.labels, len(seen.labels)) == (True, 32)


def test_a_long_history_does_not_show_as_a_burst_of_tokens_or_times():
    seen = Labelled()
    seen.serve(OLD * 101 + ["new"] * 32)
    assert (seen.total(m.TOKENS, "other"), seen.total(m.REQUESTS)) == (31 * 5, 32 * 102)
    finals = seen.series.histograms[m.TIME_TO_FINAL]
    assert {labels[1] for labels in finals} == seen.labels | {"other"}
    assert sum(finals["interactive", "other", "true"].counts) == 31
