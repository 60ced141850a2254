"""OpenTelemetry: spans and GenAI metrics over OTLP, both made from the records of ended requests.

Importing this package imports nothing of the SDK, so a sidecar with no collector pays nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from sidecar.config import Config
from sidecar.observers import UpstreamStatus
from sidecar.record import Record
from sidecar.telemetry.otel.settings import read_settings

if TYPE_CHECKING:
    from sidecar.telemetry.otel.observer import Otel


def start_otel(
    config: Config,
    upstreams: Sequence[UpstreamStatus],
    environ: Mapping[str, str],
    model_label: Callable[[Record], str],
) -> "Otel | None":
    """None unless a signal has an endpoint. A bad `OTEL_*` value raises `ConfigError`."""
    settings = read_settings(environ)
    if settings is None:
        return None
    from sidecar.telemetry.otel.observer import Otel

    return Otel(config, settings, upstreams, model_label)
