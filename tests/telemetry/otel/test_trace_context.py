import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from sidecar.record import Outcome
from sidecar.telemetry.otel.settings import read_settings
from sidecar.telemetry.otel.trace_context import TraceContext
from tests.telemetry.otel.feed import CALLER_SPAN, TRACE_ID, TRACEPARENT, ended


def tracer(keep=False, **variables):
    environ = {f"OTEL_{name}": value for name, value in variables.items()}
    settings = read_settings(environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"})
    return TraceContext(settings.traces, keep)


@pytest.mark.parametrize(
    ("version", "flags", "passed_on"),
    [("00", "01", "01"), ("00", "03", "03"), ("00", "02", "02"), ("cc", "f1-more", "01")],
)
def test_it_joins_the_caller_and_becomes_the_parent(version, flags, passed_on):
    trace = tracer().begin(f"{version}-{TRACE_ID}-{CALLER_SPAN}-{flags}", "a=b")
    assert (trace.trace_id, trace.parent_span_id, trace.tracestate) == (
        TRACE_ID,
        CALLER_SPAN,
        "a=b",
    )
    assert trace.span_id != CALLER_SPAN
    assert trace.traceparent == f"00-{TRACE_ID}-{trace.span_id}-{passed_on}"
    assert trace.sampled == (passed_on != "02")


@pytest.mark.parametrize(
    "header",
    [
        None,
        TRACEPARENT.upper(),
        TRACEPARENT + "-more",
        TRACEPARENT + "\n",
        "ff" + TRACEPARENT[2:],
        TRACEPARENT.replace(TRACE_ID, "0" * 32),
        TRACEPARENT.replace(CALLER_SPAN, "0" * 16),
    ],
)
def test_without_a_valid_parent_it_starts_a_trace_and_drops_the_state(header):
    trace = tracer().begin(header, "a=b")
    assert (trace.parent_span_id, trace.tracestate) == (None, None)
    assert trace.trace_id not in (TRACE_ID, "0" * 32)
    assert trace.traceparent == f"00-{trace.trace_id}-{trace.span_id}-01"


@pytest.mark.parametrize("propagators", ["none", "baggage,b3"])
def test_without_the_propagator_headers_pass_as_they_came(propagators):
    trace = tracer(PROPAGATORS=propagators).begin(TRACEPARENT, "a=b")
    assert (trace.traceparent, trace.tracestate, trace.parent_span_id) == (TRACEPARENT, "a=b", None)
    assert trace.trace_id != TRACE_ID
    assert not tracer(PROPAGATORS=propagators).begin(None, None).traceparent


@pytest.mark.parametrize(
    ("sampler", "decisions"),
    [
        ("always_on", [True, True, True]),
        ("always_off", [False, False, False]),
        ("traceidratio", [False, False, False]),
        ("parentbased_always_on", [True, False, True]),
        ("parentbased_always_off", [False, False, True]),
        ("parentbased_traceidratio", [False, False, True]),
    ],
)
def test_each_sampler_with_no_parent_an_unsampled_one_and_a_sampled_one(sampler, decisions):
    begin = tracer(TRACES_SAMPLER=sampler, TRACES_SAMPLER_ARG="0").begin
    parents = (None, TRACEPARENT[:-1] + "0", TRACEPARENT)
    assert [begin(parent, None).sampled for parent in parents] == decisions


def test_a_ratio_picks_the_same_traces_as_the_sdk():
    begin = tracer(TRACES_SAMPLER="traceidratio", TRACES_SAMPLER_ARG="0.3").begin
    traces = [begin(None, None) for _ in range(500)]
    theirs = [TraceIdRatioBased(0.3).should_sample(None, int(t.trace_id, 16), "") for t in traces]
    assert [t.sampled for t in traces] == [result.decision.is_sampled() for result in theirs]


@pytest.mark.parametrize("keep", [True, False])
def test_the_option_keeps_every_failed_or_late_request(keep):
    context = tracer(keep, TRACES_SAMPLER="always_off")
    trace = context.begin(None, None)
    kept = {o for o in Outcome if context.keeps(*ended(trace=trace, outcome=o))}
    assert kept == (set(Outcome) - {Outcome.COMPLETED} if keep else set())
    assert context.keeps(*ended(trace=trace, late=True)) == keep
