import logging

import pytest

from sidecar.logs import JsonFormatter
from sidecar.telemetry.otel import observer
from tests.telemetry.otel.collector import PROTOCOLS, Collector
from tests.telemetry.otel.feed import SPANS_EACH, feed, health
from tests.wire import until

SECRET_HEADER = {"OTEL_EXPORTER_OTLP_HEADERS": "authorization=SECRET"}


def logged(caplog):
    return [JsonFormatter().format(record) for record in caplog.records]


async def test_a_silent_collector_costs_only_counted_drops(start, each_collector, monkeypatch):
    monkeypatch.setattr(observer, "FLUSH_SECONDS", 0.1)
    each_collector.mode = "silent"
    otel = start(each_collector.environ(OTEL_EXPORTER_OTLP_TIMEOUT=600))
    for _ in range(3000):
        feed(otel)
    await until(lambda: each_collector.attempts)
    # The limit includes the batch that is being sent.
    assert 0 < 3000 * SPANS_EACH - health(otel)[2] <= 2048
    await otel.close()
    assert health(otel)[1:] == (0, 3000 * SPANS_EACH)
    await until(lambda: each_collector.attempts == 2)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_refusing_collector_is_logged_seldom_and_without_secrets(start, protocol, caplog):
    with Collector(protocol, "refusing") as collector:
        environ = collector.environ(
            **SECRET_HEADER, OTEL_EXPORTER_OTLP_TIMEOUT=0.5, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1
        )
        if protocol != "grpc":
            url = collector.url.replace("//", "//user:SECRET@") + "/v1/traces?key=SECRET"
            environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = url
        otel = start(environ)
        for _ in range(20):
            feed(otel)
        await until(lambda: health(otel) == (0, 0, 20 * SPANS_EACH))
        lines = logged(caplog)
        await otel.close()
    assert len(lines) == 5
    assert health(otel, "otlp_metrics") == (0, 0, 1)
    assert "SECRET" not in "".join(logged(caplog))


async def test_export_recovers_and_the_log_says_why_it_failed(start, each_collector, caplog):
    caplog.set_level(logging.INFO, "sidecar")
    each_collector.mode = "denying"
    otel = start(each_collector.environ(**SECRET_HEADER))
    feed(otel)
    await until(lambda: health(otel) == (0, 0, SPANS_EACH))
    each_collector.mode = "working"
    feed(otel)
    await until(lambda: health(otel) == (1, SPANS_EACH, SPANS_EACH))
    await otel.close()
    failed, recovered, _ = logged(caplog)
    assert ("UNAUTHENTICATED" if each_collector.protocol == "grpc" else "HTTP 401") in failed
    assert "SECRET" not in failed
    assert "works again" in recovered
