"""Reads and checks the `OTEL_*` variables.

The SDK meets a bad value by guessing, or by logging it. Here it stops the start, and no message
quotes a value, since endpoints and headers hold credentials.
"""

import math
import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sidecar.config import ConfigError

_SAMPLERS = ("always_on", "always_off", "traceidratio")
# Headers of every format but `tracecontext` pass through the proxy untouched.
_PROPAGATORS = ("tracecontext", "baggage", "b3", "b3multi", "jaeger", "xray", "ottrace", "none")
_HEADER = re.compile(r"[\w.-]+[ \t]*=[ \t]*[ !#-+\--:<-\[\]-~]*", re.ASCII)
_SPAN_LIMITS = (
    "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_SPAN_EVENT_COUNT_LIMIT",
    "OTEL_SPAN_LINK_COUNT_LIMIT",
    "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
)
_TEMPORALITIES = ("cumulative", "delta", "lowmemory")
_AGGREGATIONS = ("explicit_bucket_histogram", "base2_exponential_bucket_histogram")


@dataclass(frozen=True, repr=False)
class OtlpDestination:
    endpoint: str
    grpc: bool
    compression: str
    timeout: float


@dataclass(frozen=True)
class TraceSettings:
    destination: OtlpDestination
    ratio: float
    follows_parent: bool
    propagates: bool
    delay_ms: float
    max_queued_spans: int
    max_batch_spans: int


@dataclass(frozen=True)
class MetricExportSettings:
    destination: OtlpDestination
    interval_ms: float
    exemplar_filter: str
    cumulative: bool
    exponential: bool


@dataclass(frozen=True)
class OtelSettings:
    traces: TraceSettings | None
    metrics: MetricExportSettings | None


def read_settings(environ: Mapping[str, str]) -> OtelSettings | None:
    variables = _OtelVariables(environ)
    if variables.text("OTEL_SDK_DISABLED").lower() == "true":
        return None
    traces, metrics = _traces(variables), _metrics(variables)
    if traces is None and metrics is None:
        return None
    variables.choice("OTEL_SDK_DISABLED", ("false", "true"))
    if not all("=" in pair for pair in variables.items("OTEL_RESOURCE_ATTRIBUTES")):
        raise ConfigError("OTEL_RESOURCE_ATTRIBUTES: write it like key=value,key=value")
    for name in _SPAN_LIMITS:
        variables.count(name, default=0, least=0)
    return OtelSettings(traces, metrics)


class _OtelVariables:
    """An empty variable counts as unset."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def text(self, name: str) -> str:
        return self._environ.get(name, "").strip()

    def items(self, name: str) -> list[str]:
        return [item.strip() for item in self.text(name).split(",") if item.strip()]

    def for_signal(self, signal: str, setting: str) -> str:
        """The name of the variable that decides this exporter setting."""
        own = f"OTEL_EXPORTER_OTLP_{signal}_{setting}"
        return own if self.text(own) else f"OTEL_EXPORTER_OTLP_{setting}"

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        value = self.text(name).lower() or choices[0]
        if value not in choices:
            raise ConfigError(f"{name}: must be one of {', '.join(choices)}")
        return value

    def number(self, name: str, default: float) -> float:
        try:
            return float(self.text(name) or default)
        except ValueError:
            raise ConfigError(f"{name}: must be a number") from None

    def duration(self, name: str, default: float) -> float:
        value = self.number(name, default)
        if not 0 < value < math.inf:
            raise ConfigError(f"{name}: must be a number above 0")
        # A thread cannot wait for longer.
        return min(value, threading.TIMEOUT_MAX)

    def count(self, name: str, default: int, least: int = 1) -> int:
        text = self.text(name) or str(default)
        if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < least:
            raise ConfigError(f"{name}: must be a whole number, at least {least}")
        return int(text)


def _traces(variables: _OtelVariables) -> TraceSettings | None:
    destination = _destination(variables, "TRACES")
    if destination is None:
        return None
    samplers = (*(f"parentbased_{name}" for name in _SAMPLERS), *_SAMPLERS)
    sampler = variables.choice("OTEL_TRACES_SAMPLER", samplers)
    ratio = 0.0 if sampler.endswith("always_off") else 1.0
    if sampler.endswith("traceidratio"):
        ratio = variables.number("OTEL_TRACES_SAMPLER_ARG", 1)
        if not 0 <= ratio <= 1:
            raise ConfigError("OTEL_TRACES_SAMPLER_ARG: must be from 0 to 1")
    propagators = {name.lower() for name in variables.items("OTEL_PROPAGATORS")} or {"tracecontext"}
    if not propagators <= set(_PROPAGATORS):
        raise ConfigError(f"OTEL_PROPAGATORS: each must be one of {', '.join(_PROPAGATORS)}")
    return TraceSettings(
        destination,
        ratio,
        follows_parent=sampler.startswith("parentbased_"),
        propagates="tracecontext" in propagators and "none" not in propagators,
        delay_ms=variables.duration("OTEL_BSP_SCHEDULE_DELAY", 5000),
        # A request's spans are queued together, so a smaller queue could hold none.
        max_queued_spans=variables.count("OTEL_BSP_MAX_QUEUE_SIZE", 2048, least=8),
        # Protobuf copies a whole batch with no pause, which takes about 5 ms at the SDK's 512.
        max_batch_spans=variables.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
    )


def _metrics(variables: _OtelVariables) -> MetricExportSettings | None:
    destination = _destination(variables, "METRICS")
    if destination is None:
        return None
    prefix = "OTEL_EXPORTER_OTLP_METRICS_"
    temporality = variables.choice(prefix + "TEMPORALITY_PREFERENCE", _TEMPORALITIES)
    aggregation = variables.choice(prefix + "DEFAULT_HISTOGRAM_AGGREGATION", _AGGREGATIONS)
    interval = variables.duration("OTEL_METRIC_EXPORT_INTERVAL", 60_000)
    filters = ("trace_based", "always_on", "always_off")
    return MetricExportSettings(
        destination,
        interval,
        variables.choice("OTEL_METRICS_EXEMPLAR_FILTER", filters),
        cumulative=temporality == "cumulative",
        exponential="exponential" in aggregation,
    )


def _destination(variables: _OtelVariables, signal: str) -> OtlpDestination | None:
    name = variables.for_signal(signal, "ENDPOINT")
    endpoint = variables.text(name)
    if not endpoint or variables.choice(f"OTEL_{signal}_EXPORTER", ("otlp", "none")) == "none":
        return None
    protocol = variables.for_signal(signal, "PROTOCOL")
    grpc = variables.choice(protocol, ("http/protobuf", "grpc")) == "grpc"
    if not _is_endpoint(endpoint, grpc):
        raise ConfigError(f"{name}: write it like http://collector:{4317 if grpc else 4318}")
    if not grpc and signal not in name:
        endpoint = f"{endpoint.removesuffix('/')}/v1/{signal.lower()}"
    _check_exporter_settings(variables, signal)
    compressions = ("none", "gzip", "deflate")
    compression = variables.choice(variables.for_signal(signal, "COMPRESSION"), compressions)
    timeout = variables.duration(variables.for_signal(signal, "TIMEOUT"), 10)
    return OtlpDestination(endpoint, grpc, compression, timeout)


def _is_endpoint(endpoint: str, grpc: bool) -> bool:
    if grpc and endpoint.startswith(("unix:", "dns:")):
        return True
    try:
        parts = urlsplit(f"https://{endpoint}" if grpc and "://" not in endpoint else endpoint)
        addressed = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    # gRPC would take credentials for part of the host's name, and send them to DNS.
    return addressed and parts.scheme in ("http", "https") and not (grpc and "@" in parts.netloc)


def _check_exporter_settings(variables: _OtelVariables, signal: str) -> None:
    """These are for the SDK's exporters, which read them for themselves."""
    variables.choice(variables.for_signal(signal, "INSECURE"), ("false", "true"))
    name = variables.for_signal(signal, "HEADERS")
    for header in variables.items(name):
        decoded = unquote(header)
        if not (_HEADER.fullmatch(header) and decoded.isascii() and decoded.isprintable()):
            raise ConfigError(f"{name}: write it like name=value,name=value, percent-encoded")
    for setting in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"):
        name = variables.for_signal(signal, setting)
        path = variables.text(name)
        if path and not (Path(path).is_file() and os.access(path, os.R_OK)):
            raise ConfigError(f"{name}: must name a file that can be read")
