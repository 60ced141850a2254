import weakref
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


def test_a_failed_export_that_keeps_its_frames_does_not_keep_the_batch(monkeypatch):
    class Item:
        pass

    def export_and_keep_the_error(spans):
        try:
            raise ConnectionError
        except ConnectionError as error:
            errors.append(error)
        return SpanExportResult.FAILURE

    def new_item():
        alive.add(item := Item())
        return item

    monkeypatch.setattr(export, "expect_large_cycles", warned := Mock())
    errors, alive = [], weakref.WeakSet()
    maker = SimpleNamespace(spans=lambda *_: [new_item()])
    exporter = SimpleNamespace(export=export_and_keep_the_error)
    spans = SpanExport(exporter, maker, Batching(5, 2048, 512))
    for _ in range(3):
        spans.add(new_item(), [])
    spans._round()
    # The loop's variable still names the last request.
    assert (len(errors), len(alive)) == (1, 1)
    warned.assert_called_once()
