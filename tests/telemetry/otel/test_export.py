"""What a collector decodes, from records fed to the observer."""

import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from sidecar import __version__
from sidecar.record import Cause, Link, Objective, Outcome, Verdict, WaitSource
from sidecar.telemetry.otel.metric_export import MAX_ATTRIBUTE_SETS
from tests.telemetry.otel.collector import Collector, attributes
from tests.telemetry.otel.feed import (
    ARRIVED,
    CALLER_SPAN,
    SPANS_EACH,
    TRACE_ID,
    TRACEPARENT,
    feed,
    health,
)
from tests.wire import until

DURATION = "gen_ai.server.request.duration"
FIRST_TOKEN = "gen_ai.server.time_to_first_token"
ONLY_AT_CLOSE = {"OTEL_BSP_SCHEDULE_DELAY": 600_000}


async def test_one_trace_shows_every_phase(start, each_collector):
    otel = start(each_collector.environ())
    _, detail = feed(
        otel,
        TRACEPARENT,
        engine_wait_source=WaitSource.ESTIMATED,
        served_model="m-q8",
        finish_reason="stop",
        input_tokens=31,
        cached_tokens=0,
        output_tokens=9,
        verdicts={Objective.WAIT: Verdict.MISSED},
    )
    await otel.close()
    [span] = each_collector.requests()
    assert (span.name, span.trace_id, span.parent_id) == ("chat m", TRACE_ID, CALLER_SPAN)
    assert span.id == detail.trace.span_id
    times = (span.message.start_time_unix_nano, span.message.end_time_unix_nano)
    assert times == (ARRIVED * 1e9, (ARRIVED + 12) * 1e9)
    assert each_collector.phases(span) == {
        "upload": (0, 0.5),
        "queue": (0.5, 2),
        "engine_wait": (2, 5),
        "prefill": (5, 6),
        "reasoning": (6, 8),
        "generation": (8, 11),
    }
    guessed = {s.name for s in each_collector.spans() if s.attributes.get("llm_sidecar.estimated")}
    assert guessed == {"engine_wait", "prefill"}
    assert {k: v for k, v in span.attributes.items() if not k.startswith("llm_sidecar.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "m-q8",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 31,
        "gen_ai.usage.cache_read.input_tokens": 0,
        "gen_ai.usage.output_tokens": 9,
        "http.request.method": "POST",
        "http.route": "/v1/chat/completions",
        "http.response.status_code": 200,
        "url.path": "/v1/chat/completions",
        "url.scheme": "http",
    }
    own = [span.attributes[f"llm_sidecar.{n}"] for n in ("class", "outcome", "verdict.wait")]
    assert own == ["interactive", "completed", "missed"]
    assert span.resource["service.name"] == "llm-slo-sidecar"
    assert span.resource["service.version"] == __version__
    assert health(otel) == (1, SPANS_EACH, 0)


async def test_status_and_error_type_follow_the_outcome(start, collector):
    otel = start(collector.environ())
    for outcome in Outcome:
        feed(otel, outcome=outcome)
    await otel.close()
    spans = {span.attributes.get("error.type"): span for span in collector.requests()}
    assert spans.keys() == {None, *Outcome} - {"completed"}
    fine = {error for error, span in spans.items() if not span.is_error}
    assert fine == {None, "client_error", "cancelled"}


async def test_an_errors_text_gives_the_outcome_its_cause_and_a_bad_status(start, collector):
    otel = start(collector.environ())
    feed(otel, outcome=Outcome.ABANDONED, cause=Cause.QUEUED, status=None)
    feed(otel, outcome=Outcome.UPSTREAM_ERROR, cause=Cause.ERROR_EVENT)
    feed(otel, outcome=Outcome.REJECTED, cause=Cause.QUEUE_FULL, status=429)
    await otel.close()
    assert [span.message.status.message for span in collector.requests()] == [
        "abandoned: queued",
        "upstream_error: error_event",
        "rejected: queue_full (HTTP 429)",
    ]


WHOLE = {"stream": False, "first_token_s": None}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"prefill": (0, 6), "generation": (6, 11)}),
        (
            {"outcome": Outcome.TIMEOUT},
            {"prefill": (0, 6), "generation": (6, 11), "after_last_output": (11, 12)},
        ),
        (WHOLE | {"prefill_s": 2.0}, {"prefill": (0, 2), "generation": (2, 11)}),
        (WHOLE | {"engine_wait_s": 3.0}, {"engine_wait": (0, 3), "engine": (3, 12)}),
        (WHOLE | {"engine_wait_source": WaitSource.UNKNOWN}, {"engine": (0, 12)}),
        (WHOLE | {"upstream": None, "queue_s": 11.0}, {"queue": (0, 11)}),
    ],
)
async def test_phases_cover_the_time_and_none_is_empty(start, collector, changes, expected):
    otel = start(collector.environ())
    no_wait = {"upload_s": 0.0, "queue_s": 1e-7, "engine_wait_s": 0.0, "reasoning_seen": False}
    feed(otel, **no_wait | changes)
    await otel.close()
    assert collector.phases(*collector.requests()) == expected


async def test_a_retry_links_to_the_attempt_before(start, collector):
    otel = start(collector.environ())
    _, detail = feed(otel, outcome=Outcome.REJECTED)
    feed(otel, id="r2", attempt=2, link=Link.INFERRED, previous_attempt=detail.trace)
    await otel.close()
    first, second = collector.requests()
    assert (first.links, second.links) == ([], [(first.trace_id, first.id)])
    assert second.attributes["http.request.resend_count"] == 1
    assert second.attributes["llm_sidecar.root_id"] == first.attributes["llm_sidecar.id"]


async def test_a_callers_ids_and_state_are_not_exported(start, collector):
    otel = start(collector.environ())
    feed(otel, TRACEPARENT, "a=MARKER", task="MARKER", tenant="MARKER", prefix_hashes=["MARKER"])
    await otel.close()
    assert {export.signal for export in collector.exports} == {"traces", "metrics"}
    assert b"MARKER" not in collector.everything()


async def test_histograms_count_unsampled_requests_and_point_at_kept_ones(start, each_collector):
    environ = each_collector.environ(OTEL_TRACES_SAMPLER="always_off")
    otel = start(environ, tracing={"keep_failed_and_late": True})
    feed(otel)
    _, late = feed(otel, first_token_s=105.0, ended_s=850.0, late=True)
    _, failed = feed(otel, outcome=Outcome.TIMEOUT)
    feed(otel, cause=Cause.MODEL_LOAD)
    await otel.close()
    assert [s.id for s in each_collector.requests()] == [late.trace.span_id, failed.trace.span_id]
    histograms = each_collector.histograms()
    good, bad = histograms[DURATION].data_points
    assert (good.count, good.sum, bad.count, bad.sum) == (2, 852, 1, 12)
    assert attributes(good) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.model": "m",
        "llm_sidecar.class": "interactive",
    }
    assert attributes(bad) == attributes(good) | {"error.type": "timeout"}
    assert [(e.as_double, e.trace_id.hex()) for e in good.exemplars] == [(840, late.trace.trace_id)]
    [first_token] = histograms[FIRST_TOKEN].data_points
    [per_token] = histograms["gen_ai.server.time_per_output_token"].data_points
    assert (first_token.sum, per_token.sum) == (101, 0.1)
    assert good.bucket_counts[-1] == first_token.bucket_counts[-1] == 0
    assert health(otel, "otlp_metrics") == (1, 1, 0)


async def test_attribute_sets_are_bounded_and_nothing_goes_uncounted(start, collector):
    otel = start(collector.environ(OTEL_TRACES_EXPORTER="none"))
    assert otel.tracer is None
    for number in range(MAX_ATTRIBUTE_SETS + 20):
        feed(otel, model=f"m{number}", outcome=Outcome.TIMEOUT)
    await otel.close()
    *named, overflow = collector.histograms()[DURATION].data_points
    assert len(named) == MAX_ATTRIBUTE_SETS
    assert (attributes(overflow), overflow.count) == ({"otel.metric.overflow": True}, 20)


async def test_a_model_without_a_label_names_no_span_or_series(start, collector):
    otel = start(collector.environ(), label=lambda record: "other")
    feed(otel, model="junk", dialect="ollama", route="/api/embed")
    await otel.close()
    [span], [point] = collector.requests(), collector.histograms()[DURATION].data_points
    assert (span.name, span.attributes["gen_ai.request.model"]) == ("embeddings", "junk")
    assert attributes(point)["gen_ai.request.model"] == "other"


async def test_the_sdks_variables_apply(start, each_collector):
    otel = start(
        each_collector.environ(
            OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20shared",
            OTEL_EXPORTER_OTLP_METRICS_HEADERS="authorization=Bearer own",
            OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
            OTEL_EXPORTER_OTLP_METRICS_COMPRESSION="none",
            OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="delta",
            OTEL_METRIC_EXPORT_INTERVAL=10,
            OTEL_SERVICE_NAME="front",
            OTEL_RESOURCE_ATTRIBUTES="service.name=overruled,zone=a%20b",
            OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT=3,
        )
    )
    feed(otel)
    await until(lambda: len({export.signal for export in each_collector.exports}) == 2)
    keys = {export.signal: export.headers["authorization"] for export in each_collector.exports}
    assert keys == {"traces": "Bearer shared", "metrics": "Bearer own"}
    [span] = each_collector.requests()
    assert (span.resource["service.name"], span.resource["zone"]) == ("front", "a b")
    assert span.attributes["gen_ai.operation.name"] == "cha"
    temporality = each_collector.histograms()[DURATION].aggregation_temporality
    assert temporality == AGGREGATION_TEMPORALITY_DELTA
    await otel.close()


async def test_histograms_can_be_exponential(start, collector):
    name = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
    otel = start(collector.environ(**{name: "base2_exponential_bucket_histogram"}))
    feed(otel)
    await otel.close()
    [export] = [each for each in collector.exports if each.signal == "metrics"]
    metrics = export.message.resource_metrics[0].scope_metrics[0].metrics
    assert {metric.WhichOneof("data") for metric in metrics} == {"exponential_histogram"}


async def test_each_signal_can_have_its_own_endpoint_and_protocol(start, collector):
    with Collector("grpc") as other:
        own = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": other.url}
        otel = start(collector.environ(**own, OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="grpc"))
        feed(otel)
        await otel.close()
    assert [export.signal for export in other.exports] == ["traces"]
    assert [export.path for export in collector.exports] == ["/v1/metrics"]


async def test_a_full_batch_goes_at_once_and_holds_whole_requests(start, collector):
    otel = start(collector.environ(**ONLY_AT_CLOSE, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=16))
    for _ in range(9):
        feed(otel)
    await until(lambda: collector.exports)
    await otel.close()
    batches = [e.message.resource_spans[0] for e in collector.exports if e.signal == "traces"]
    assert {len(batch.scope_spans[0].spans) for batch in batches} <= {SPANS_EACH, 2 * SPANS_EACH}
    assert len(collector.spans()) == 9 * SPANS_EACH


async def test_a_span_has_the_verdicts_of_the_moment_that_it_ended(start, collector):
    otel = start(collector.environ(**ONLY_AT_CLOSE))
    record, _ = feed(otel, verdicts={Objective.WAIT: Verdict.MET})
    record.verdicts[Objective.ON_TIME] = Verdict.MISSED
    await otel.close()
    [span] = collector.requests()
    assert [name for name in span.attributes if "verdict" in name] == ["llm_sidecar.verdict.wait"]


async def test_bad_values_of_the_timeouts_without_effect_are_ignored(start, collector):
    otel = start(collector.environ(OTEL_BSP_EXPORT_TIMEOUT=0, OTEL_METRIC_EXPORT_TIMEOUT=0))
    feed(otel)
    await otel.close()
    assert (health(otel), health(otel, "otlp_metrics")) == ((1, SPANS_EACH, 0), (1, 1, 0))


async def test_spans_of_a_request_that_ends_after_the_close_count_as_dropped(start, collector):
    otel = start(collector.environ())
    await otel.close()
    feed(otel)
    assert health(otel) == (1, 0, SPANS_EACH)
