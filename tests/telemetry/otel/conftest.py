import os

import pytest

from sidecar.config import parse_config
from sidecar.observers import UpstreamStatus
from sidecar.telemetry.otel import start_otel
from tests.telemetry.otel.collector import PROTOCOLS, Collector


@pytest.fixture
def set_variables(monkeypatch):
    """The SDK reads `os.environ`, so that is where they go, in place of the developer's own."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return variables

    return set_variables


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(params=PROTOCOLS)
def each_collector(request):
    with Collector(request.param) as collector:
        yield collector


@pytest.fixture
async def start(set_variables):
    started = []

    def start(variables, label=lambda record: record.model, **settings):
        set_variables(variables)
        status = UpstreamStatus("engine", engine="vllm")
        started.append(otel := start_otel(parse_config(settings), [status], os.environ, label))
        return otel

    yield start
    for otel in started:
        await otel.close()
