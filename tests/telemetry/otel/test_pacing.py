from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from sidecar.telemetry.otel import export
from sidecar.telemetry.otel.settings import Batching
from sidecar.telemetry.otel.span_export import SpanExport


@pytest.mark.parametrize(
    ("batch", "requests", "first", "last"),
    [
        (8, 8, 0.002, 0.002),
        # While a whole batch waits, it hurries, or the queue would overflow.
        (8, 16, 0.0001, 0.002),
        (2000, 8, 0.0005, 0.0005),
    ],
)
def test_spans_are_built_slowly_unless_more_are_waiting(monkeypatch, batch, requests, first, last):
    pauses = []
    monkeypatch.setattr(export, "time", SimpleNamespace(sleep=pauses.append))
    exporter = Mock(export=lambda spans: SpanExportResult.SUCCESS)
    spans = SpanExport(exporter, Mock(spans=lambda *_: ["span"]), Batching(5, 2048, batch))
    for _ in range(requests):
        spans.add(Mock(), [])
    spans._round()
    assert (pauses[0], pauses[-1]) == (first, last)
