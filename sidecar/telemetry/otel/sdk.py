"""Builds the SDK's resource and exporters, which read headers, TLS and timeouts for themselves."""

import logging
import sys
import time
from functools import cached_property
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.resources import Resource

from sidecar import __version__
from sidecar.config import Config
from sidecar.telemetry.otel import names
from sidecar.telemetry.otel.export import take_over_sdk_logs
from sidecar.telemetry.otel.metric_export import MetricExport
from sidecar.telemetry.otel.settings import Destination, Settings
from sidecar.telemetry.otel.span_export import SpanExport
from sidecar.telemetry.otel.spans import SpanMaker


class _HashedOnce(Resource):
    """The encoder hashes the resource for each span, and the SDK's writes it as JSON each time."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def start_signals(
    config: Config, settings: Settings
) -> tuple[SpanExport | None, MetricExport | None]:
    take_over_sdk_logs()
    resource = _resource()
    spans = metrics = None
    if settings.traces:
        exporter = _exporter(settings.traces.destination, "trace_exporter", "OTLPSpanExporter")
        maker = SpanMaker(resource, "https" if config.tls else "http")
        spans = SpanExport(exporter, maker, settings.traces.batching)
        spans.start()
    if settings.metrics:
        exporter = _exporter(settings.metrics.destination, "metric_exporter", "OTLPMetricExporter")
        metrics = MetricExport(exporter, resource, settings.metrics, config)
        metrics.start()
    return spans, metrics


def _resource() -> Resource:
    detected = Resource.create()
    defaults = {names.SERVICE_NAME: names.SERVICE, names.SERVICE_VERSION: __version__}
    attributes = {**defaults, **detected.attributes}
    if str(attributes[names.SERVICE_NAME]).startswith("unknown_service"):
        attributes[names.SERVICE_NAME] = names.SERVICE
    return _HashedOnce(attributes, detected.schema_url)


def _exporter(destination: Destination, module: str, name: str) -> Any:
    """Only the transport in use is imported, since each costs start-up time and memory."""
    package = f"opentelemetry.exporter.otlp.proto.{'grpc' if destination.grpc else 'http'}"
    kinds = import_module("grpc" if destination.grpc else package).Compression
    # The gRPC exporter would raise at `none`, which the specification allows.
    compression = {"none": kinds.NoCompression, "gzip": kinds.Gzip, "deflate": kinds.Deflate}
    exporter = getattr(import_module(f"{package}.{module}"), name)
    # Its filter of repeated lines would hide why an export failed. Those lines are never printed.
    logging.getLogger(f"{package}.exporter").filters.clear()
    _steady_deadlines()
    return exporter(destination.endpoint, compression=compression[destination.compression])


def _steady_deadlines() -> None:
    """Gives the exporters a wall clock that never jumps.

    They take each retry's time limit from it. Were it set back a day during an export, they would
    wait that day for a silent collector, and look healthy all the while.
    """
    offset = time.time() - time.monotonic()

    def steady() -> float:
        return time.monotonic() + offset

    for name, module in list(sys.modules.items()):
        if name.startswith("opentelemetry.exporter.otlp."):
            imported = vars(module).get("time")
            if imported is time.time:
                vars(module)["time"] = steady
            elif imported is time:
                vars(module)["time"] = SimpleNamespace(**vars(time) | {"time": steady})
