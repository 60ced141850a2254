import json
import re
import signal
import socket
import subprocess
import sys
import urllib.request

import msgspec
import pytest
import typer
from typer.testing import CliRunner

from sidecar.cli.fake_engine import fake_engine
from sidecar.demo.engine_settings import EngineFaults, EngineSettings

RUN = "import typer; from sidecar.cli.fake_engine import fake_engine; typer.run(fake_engine)"
SETTINGS = EngineSettings(
    model="other",
    any_model=True,
    load_s=0.25,
    slots=3,
    max_queue=4,
    context_tokens=500,
    kv_cache_tokens=600,
    prefix_cache_tokens=700,
    prefill_base_s=0.5,
    prefill_rate=800,
    step_s=0.75,
    step_per_request_s=0,
    answer_tokens=9,
    reasoning="preopened",
    reasoning_tokens=10,
    request_metrics=True,
    prompt_tokens_details=True,
    old_kv_cache_name=True,
    history=11,
)
FAULTS = EngineFaults(
    freeze_core=True,
    freeze_rate=0.1,
    slowdown_rate=0.2,
    slowdown_factor=2,
    error_rate=0.3,
    error_next=5,
    error_status=502,
    error_event_rate=0.4,
    cut_rate=0.5,
    fail_after_tokens=6,
    seed=7,
)


def invoke(*flags):
    app = typer.Typer()
    app.command()(fake_engine)
    return CliRunner().invoke(app, flags)


def flags_for(settings):
    for key, value in msgspec.structs.asdict(settings).items():
        flag = "--" + key.removesuffix("_s").replace("_", "-")
        yield flag if value is True else f"{flag}={value}"


@pytest.mark.parametrize(
    ("settings", "faults", "flags", "stop"),
    [
        (EngineSettings(), EngineFaults(), [], signal.SIGINT),
        (SETTINGS, FAULTS, [*flags_for(SETTINGS), *flags_for(FAULTS)], signal.SIGTERM),
    ],
    ids=["defaults", "every flag"],
)
def test_it_prints_its_url_applies_its_flags_and_stops_cleanly(settings, faults, flags, stop):
    command = [sys.executable, "-c", RUN, "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            line = process.stdout.readline().decode()
            url = re.fullmatch(r"Simulated engine .* (http://127\.0\.0\.1:\d+)\n", line)[1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for name, expected in (("settings", settings), ("faults", faults)):
                with direct.open(f"{url}/simulated/{name}") as response:
                    assert json.load(response) == msgspec.structs.asdict(expected)
            process.send_signal(stop)
            assert (process.wait(), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--listen=8000", "--listen: '8000' is not an address"),
        ("--slots=0", "--slots: expected int >= 1"),
        ("--step=fast", "--step: 'fast' is not a duration"),
        ("--load=2d", "--load: expected float <= 86400"),
        ("--cut-rate=nan", "--cut-rate: expected float"),
        ("--error-status=200", "--error-status: expected int >= 400"),
        ("--reasoning=deep", "'deep'"),
    ],
)
def test_a_bad_flag_is_named_and_exits_2(flag, words):
    result = invoke(flag)
    assert result.exit_code == 2
    assert words in result.stderr


def test_a_port_in_use_exits_1():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = invoke("--listen", address)
    assert result.exit_code == 1
    assert f"cannot listen on {address}" in result.stderr
