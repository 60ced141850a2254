import subprocess
import sys

import pytest

from sidecar.config import ConfigError
from sidecar.telemetry.otel.settings import read_settings
from tests.programs import ROOT

# Only ever parsed.
ON = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid/base/"}


@pytest.mark.parametrize(
    "environ",
    [
        {},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_TRACES_SAMPLER": "junk"},
        {"OTEL_TRACES_EXPORTER": "otlp"},
        ON | {"OTEL_SDK_DISABLED": "TRUE"},
        ON | {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"},
    ],
)
def test_it_is_off(environ):
    assert read_settings(environ) is None


def test_being_off_imports_nothing_of_the_sdk():
    program = """
import sys, sidecar.app
from sidecar.config import parse_config
from sidecar.telemetry.otel import start_otel
assert start_otel(parse_config({}), None, {}, str) is None
assert not [name for name in sys.modules if name.startswith(("opentelemetry", "grpc"))]
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_signals_own_endpoint_is_used_as_given_and_the_shared_one_gains_a_path():
    own = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://traces.invalid/in"}
    settings = read_settings(ON | own)
    assert settings.traces.destination.endpoint == "http://traces.invalid/in"
    assert settings.metrics.destination.endpoint == "http://collector.invalid/base/v1/metrics"
    assert read_settings(own).metrics is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EXPORTER_OTLP_ENDPOINT", "collector.invalid:4318"),
        ("EXPORTER_OTLP_METRICS_ENDPOINT", "http://u:SECRET@collector.invalid:port"),
        ("EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("EXPORTER_OTLP_TRACES_HEADERS", "Bearer SECRET"),
        ("EXPORTER_OTLP_HEADERS", "key=SECRET%0A"),
        ("EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("EXPORTER_OTLP_TIMEOUT", "10s"),
        ("EXPORTER_OTLP_CERTIFICATE", "/no/such/file"),
        ("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "both"),
        ("SDK_DISABLED", "1"),
        ("TRACES_EXPORTER", "zipkin"),
        ("TRACES_SAMPLER", "sometimes"),
        ("TRACES_SAMPLER_ARG", "10"),
        ("TRACES_SAMPLER_ARG", "nan"),
        ("PROPAGATORS", "tracecontext,w3c"),
        ("RESOURCE_ATTRIBUTES", "a=b,SECRET"),
        ("BSP_SCHEDULE_DELAY", "0"),
        ("BSP_MAX_QUEUE_SIZE", "1"),
        ("BSP_MAX_EXPORT_BATCH_SIZE", "1.5"),
        ("METRIC_EXPORT_INTERVAL", "inf"),
        ("SPAN_ATTRIBUTE_COUNT_LIMIT", "-1"),
    ],
)
def test_a_bad_value_is_named_and_not_quoted(name, value):
    with pytest.raises(ConfigError, match=f"^OTEL_{name}: ") as caught:
        read_settings(ON | {"OTEL_TRACES_SAMPLER": "traceidratio", f"OTEL_{name}": value})
    assert "SECRET" not in str(caught.value)


def test_grpc_takes_a_bare_address_but_no_credentials_in_it():
    grpc = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    settings = read_settings(grpc | {"OTEL_EXPORTER_OTLP_ENDPOINT": "collector.invalid:4317"})
    assert settings.traces.destination.endpoint == "collector.invalid:4317"
    with pytest.raises(ConfigError, match="OTEL_EXPORTER_OTLP_ENDPOINT"):
        read_settings(grpc | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://u:p@collector.invalid"})
