"""What the export thread does with a batch, with a stand-in for the OTLP exporter."""

import threading
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from sidecar.telemetry.otel import export, span_export
from tests.telemetry.otel.feed import SPANS_EACH, feed, health
from tests.wire import until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, pauses=[], monotonic=lambda: clock.now)
    clock.sleep = clock.pauses.append
    monkeypatch.setattr(export, "time", clock)
    return clock


@pytest.fixture
def exporting(start, collector, clock, monkeypatch):
    def exporting(export_spans, **variables):
        monkeypatch.setattr(span_export, "otlp_exporter", lambda *_: Mock(export=export_spans))
        defaults = {"OTEL_BSP_SCHEDULE_DELAY": 600_000, "OTEL_METRICS_EXPORTER": "none"}
        return start(collector.environ(**defaults | variables))

    return exporting


def read_all(spans):
    assert len(list(spans)) == len(spans)
    return SpanExportResult.SUCCESS


@pytest.mark.parametrize(
    ("queue", "seconds", "pause"),
    [
        (10**9, 10, 0.003),
        # As the queue fills it hurries, or the queue would overflow.
        (32 * SPANS_EACH, 10, 0.0015),
        (16 * SPANS_EACH, 10, 0.0001),
        (10**9, 0.08, 0.001),
    ],
)
async def test_it_pauses_after_each_requests_spans(exporting, clock, queue, seconds, pause):
    otel = exporting(read_all, OTEL_BSP_MAX_QUEUE_SIZE=queue, OTEL_EXPORTER_OTLP_TIMEOUT=seconds)
    for _ in range(8):
        feed(otel)
    await otel.close()
    assert clock.pauses == pytest.approx([pause] * 8)
    assert health(otel) == (1, 8 * SPANS_EACH, 0)


async def test_a_retried_export_repeats_the_same_spans(exporting):
    def read_twice(spans):
        readings.extend([span.context.span_id for span in spans] for _ in range(2))
        return SpanExportResult.SUCCESS

    readings = []
    otel = exporting(read_twice)
    feed(otel)
    await otel.close()
    assert readings[0] == readings[1]
    assert len(set(readings[0])) == SPANS_EACH


async def test_a_failed_export_that_keeps_its_frames_does_not_keep_the_spans(
    exporting, monkeypatch
):
    def fail_and_keep_the_error(spans):
        alive.update(spans)
        try:
            raise ConnectionError
        except ConnectionError as error:
            errors.append(error)
        return SpanExportResult.FAILURE

    monkeypatch.setattr(export, "expect_large_cycles", warned := Mock())
    errors, alive = [], weakref.WeakSet()
    otel = exporting(fail_and_keep_the_error)
    for _ in range(3):
        feed(otel)
    await otel.close()
    assert (len(errors), len(alive)) == (1, 0)
    warned.assert_called_once()


async def test_an_exporter_that_raises_loses_nothing_uncounted(exporting):
    otel = exporting(Mock(side_effect=ValueError))
    feed(otel)
    await otel.close()
    assert health(otel) == (0, 0, SPANS_EACH)


async def test_an_export_that_outlasts_its_timeout_shows_as_down(exporting, clock):
    def held(spans):
        began.set()
        release.wait()
        return SpanExportResult.SUCCESS

    began, release = threading.Event(), threading.Event()
    otel = exporting(held, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1, OTEL_EXPORTER_OTLP_TIMEOUT=10)
    feed(otel)
    await until(began.is_set)
    clock.now = 19
    assert health(otel) == (1, 0, 0)
    clock.now = 21
    assert health(otel) == (0, 0, 0)
    release.set()
    await until(lambda: health(otel) == (1, SPANS_EACH, 0))
