import polars as pl
import pytest

from sidecar import words
from sidecar.ledger.percentiles import Percentile
from sidecar.planning.pages.report_charts import TimeAxis, probe_charts
from sidecar.planning.report.service import summarise
from sidecar.planning.traces import Gap, columns
from sidecar.record import Event, EventKind
from tests.journal.feed import at, record, task
from tests.planning.report.made import population, report_on, served, unmeasured, unserved

NEVER = Percentile(None, "never")
ONE, ANOTHER = '{"gpu":"0","uuid":"GPU-a"}', '{"gpu":"0","uuid":"GPU-b"}'
KINDS = (EventKind.OPERATOR_ACTION, EventKind.OPERATOR_ACTION, EventKind.UPSTREAM_DOWN)


def service(*given, **changes):
    return summarise(population(*given, **changes)).overall


def test_those_who_left_or_failed_rank_behind_everyone_who_was_served():
    records = [served(n, wait=n + 1, prefill=0, generation=1) for n in range(90)]
    records += [unserved(n, "abandoned", after=200) for n in range(90, 96)]
    records += [unserved(n, "rejected") for n in range(96, 100)]
    timings = service(records).timings
    for measure, p50 in (("wait", 50), ("first_token", 50), ("completion", 51)):
        timing = timings[measure]
        assert (timing.reached, timing.unfinished, timing.failed) == (90, 6, 4)
        assert timing.p50 == Percentile(p50, "exact")
        assert timing.p90 == Percentile(p50 + 40, "exact")
        assert (timing.p95, timing.p99) == (Percentile(200, "at_least"), NEVER)
    assert (timings["silence"].unfinished, timings["silence"].failed) == (0, 0)
    assert timings["execution"].p90 == Percentile(1, "exact")
    assert [words.percentile(p) for p in (timing.p50, timing.p95, timing.p99)] == [
        "51 s",
        "≥ 3.33 min",
        "never",
    ]


def test_leaving_at_once_does_not_look_like_quick_service():
    records = [served(0, wait=9), *(unserved(n, "abandoned", after=0.1) for n in (1, 2))]
    assert service(records).timings["wait"].p50 == Percentile(9, "at_least")


def test_a_journal_of_nothing_but_failures_says_never():
    result = service([unserved(n, "upstream_error", cause="connect_failed") for n in range(3)])
    assert result.timings["first_token"].p50 == result.timings["completion"].p50 == NEVER
    assert result.causes == {"upstream_error": {"connect_failed": 3}}
    assert (result.on_time.share, result.effective_completion_rate_per_s) == (0, 0)


def test_an_unknown_wait_is_neither_zero_nor_a_failure():
    unknown = {"wait_s": None, "engine_wait_s": None, "first_token_s": None, "stream": False}
    timings = service(
        [*(served(n, **unknown) for n in range(19)), unserved(19, "rejected")]
    ).timings
    wait = timings["wait"]
    assert (wait.unmeasured, wait.p50, wait.p99) == (19, Percentile(None, "unknown"), NEVER)
    assert (timings["first_token"].unmeasured, timings["first_token"].failed) == (0, 1)


def test_an_unknown_wait_may_have_been_as_long_as_its_request():
    records = [served(n, wait=0) for n in range(8)]
    records += [unmeasured(n, wait=0, prefill=0, generation=20) for n in (8, 9)]
    wait = service(records).timings["wait"]
    assert (wait.p50, wait.p95) == (Percentile(0, "exact"), Percentile(20, "at_most"))
    assert words.percentile(wait.p95) == "≤ 20 s"


def test_work_in_flight_stays_in_view():
    result = service([record(0, outcome=None), served(100, generation=1.7)])
    assert (result.requests, result.in_flight, result.outcomes["completed"]) == (2, 1, 1)
    assert result.timings["completion"].max == Percentile(102, "at_least")


def test_a_callers_mistakes_and_model_loads_are_counted_but_not_timed():
    load = record(2, cause="model_load", ended_s=30.0)
    result = service([served(0), unserved(1, "client_error", verdicts={}), load])
    timing = result.timings["completion"]
    assert (timing.reached, timing.unmeasured, timing.failed) == (1, 0, 0)
    assert (result.outcomes["client_error"], result.outcomes["completed"]) == (1, 2)


def test_a_retried_request_is_one_arrival_and_one_verdict():
    first = unserved(0, "rejected", verdicts={"wait": "missed", "on_time": "missed"})
    second = unserved(3, "rejected", root_id="r0", verdicts={})
    third = served(7, wait=7.5, before_s=7.0, root_id="r0", verdicts={"completion": "met"})
    report = report_on([first, second, third, served(8)])
    result = report.service.overall
    assert (report.arrivals.count, report.arrivals.peak_per_minute) == (2, 2)
    assert (result.requests, result.retries, result.lineages) == (4, 2, 2)
    assert (result.on_time.met, result.on_time.missed, result.verdicts["completion"].met) == (
        1,
        1,
        2,
    )
    assert result.timings["wait"].max == Percentile(7.5, "exact")
    assert result.outcomes["rejected"] == 2
    assert report.demand.output_tokens.count == 2


def test_the_attempt_that_completed_speaks_for_its_lineage_though_it_was_not_the_last():
    later = unserved(1, "abandoned", root_id="r0", verdicts={})
    assert service([served(0), later]).timings["completion"].max.kind == "exact"


def test_rates_are_apart_and_leave_out_the_time_that_nobody_watched():
    records = [served(0), served(1, missed=["wait"]), unserved(2, "rejected")]
    records += [unserved(3, "timeout", upstream="engine"), served(1008, generation=1.7)]
    summary = summarise(population(records, gaps=(Gap(4, 1004, "a"),)))
    result = summary.overall
    assert summary.observed_s == pytest.approx(10)
    assert result.throughput.accepted_per_s == pytest.approx(0.4)
    assert result.throughput.completed_per_s == pytest.approx(0.3)
    assert result.throughput.output_tokens_per_s == pytest.approx(3)
    assert result.effective_completion_rate_per_s == pytest.approx(0.2)


def test_only_what_a_server_took_was_accepted():
    causes = ("connect_failed", "connect_timeout", "tls_failed", "model_loading", "truncated")
    records = [unserved(n, "upstream_error", upstream="a", cause=c) for n, c in enumerate(causes)]
    records += [unserved(5, "abandoned", upstream=None), served(6)]
    assert summarise(population(records), 1).overall.throughput.accepted_per_s == 2


def test_each_class_has_its_own_figures():
    summary = summarise(population([served(0), served(1, wait=50, class_name="batch"), served(2)]))
    waits = {name: each.timings["wait"].max.seconds for name, each in summary.classes.items()}
    assert waits == {"interactive": 0.1, "batch": 50}
    assert summary.overall.lineages == 3


def test_quality_marks_are_apart_from_timeliness():
    marks = [("met", False), ("met", None), ("missed", True), (None, True)]
    tasks = [task(class_name="interactive", verdict=v, accepted=a) for v, a in marks]
    result = service([served(0)], tasks).tasks
    assert (result.count, result.on_time.met, result.on_time.missed) == (4, 2, 1)
    quality = result.quality
    assert (quality.accepted, quality.not_accepted, quality.unmarked) == (2, 1, 1)


def test_the_share_of_estimates():
    guessed = served(1, engine_wait_source="estimated", token_source="estimated")
    estimates = service([served(0), guessed, served(2), unserved(3, "rejected")]).estimates
    assert (estimates.wait_share, estimates.token_share) == (1 / 4, 1 / 3)


def test_peaks_between_readings_and_operator_actions():
    rows = [
        ("gpu_memory_used_bytes", "0", None, ONE, 3.0, 7.0),
        ("gpu_memory_used_bytes", "0", None, ONE, 5.0, 5.0),
        ("gpu_memory_total_bytes", "0", None, ONE, 8.0, 8.0),
        ("gpu_memory_used_bytes", "0", None, ANOTHER, 1.0, 1.0),
        ("engine_kv_cache_usage_ratio", None, "engine", "c", 0.2, 0.9),
    ]
    frame = pl.DataFrame(rows, ["name", "gpu", "upstream", "labels", "value", "peak"], orient="row")
    events = [Event(at=at(0), kind=kind, detail={"action": "pause"}) for kind in KINDS]
    readings = columns.conform(frame, columns.READINGS)
    operation = report_on([served(0)], (), events, readings=readings).operation
    assert [(p.used_bytes, p.total_bytes) for p in operation.peaks.gpu_memory] == [
        (7, 8),
        (1, None),
    ]
    assert operation.peaks.kv_cache_ratio == {"engine": 0.9}
    assert (operation.operator_actions, operation.events) == ({"pause": 2}, {"upstream_down": 1})


def test_the_probe_charts_show_the_room_left_and_keep_two_machines_apart():
    rows = [
        (0.0, "gpu_memory_used_bytes", "0", None, ONE, 3 * 2.0**30),
        (2.0, "gpu_memory_used_bytes", "0", None, ONE, 5 * 2.0**30),
        (0.0, "gpu_memory_total_bytes", "0", None, ONE, 80 * 2.0**30),
        (0.0, "gpu_memory_used_bytes", "0", None, ANOTHER, 2.0**30),
        (0.0, "engine_kv_cache_usage_ratio", None, "engine", "{}", 0.25),
    ]
    frame = pl.DataFrame(rows, ["at", "name", "gpu", "upstream", "labels", "value"], orient="row")
    readings = columns.conform(frame, columns.READINGS)
    everyone = population([served(0), served(3)], readings=readings)
    memory, cache = probe_charts(everyone, TimeAxis(everyone, []))
    assert {s.name: s.y for s in memory.series} == {"GPU 0 (GPU-a)": [3, 5], "GPU 0 (GPU-b)": [1]}
    assert [mark.y for mark in memory.marks] == [80]
    assert memory.y_range[1] > 80
    assert [(s.name, s.y) for s in cache.series] == [("engine", [25])]
    assert cache.y_range[1] >= 100
