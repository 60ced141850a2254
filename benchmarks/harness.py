"""What the benchmarks share: child processes on loopback, and percentiles."""

import asyncio
import contextlib
import json
import math
import os
import platform
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
_TOOLS = Path(__file__).parent.parent / ".tools"
_START_LIMIT = 60.0
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class SidecarUrls(NamedTuple):
    proxy: str
    admin: str
    pid: int

    def records(self) -> dict[str, Any]:
        records = get_json(f"{self.admin}/api/requests?limit=100000")["requests"]
        return {record["id"]: record for record in records}


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def get_json(url: str) -> Any:
    with _direct.open(url) as response:
        return json.load(response)


@contextlib.contextmanager
def running(command: Sequence[object], ready_url: str, **environment: str) -> Iterator[int]:
    process = subprocess.Popen(
        list(map(str, command)),
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + _START_LIMIT
        while not _answers(ready_url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"did not start: {' '.join(map(str, command))}")
            time.sleep(0.05)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def _answers(url: str) -> bool:
    try:
        _direct.open(url).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def fake_engine(*flags: object) -> Iterator[str]:
    address = free_address()
    command = [sys.executable, "-m", "sidecar", "fake-engine", "--listen", address, *flags]
    with running(command, f"http://{address}/health"):
        yield f"http://{address}"


@contextlib.contextmanager
def sidecar(
    upstream: str, environment: Mapping[str, str] = {}, **config: object
) -> Iterator[SidecarUrls]:
    listen, admin = free_address(), free_address()
    settings = {"upstreams": [{"url": upstream}], "listen": listen, "admin_listen": admin}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(json.dumps(settings | {"limits": {"recent_requests": 100_000}} | config))
        command = [sys.executable, "-m", "sidecar", "serve", "--config", file]
        with running(
            command, f"http://{admin}/readyz", SIDECAR_STATE_DIR=folder, **environment
        ) as pid:
            yield SidecarUrls(f"http://{listen}", f"http://{admin}", pid)


@contextlib.contextmanager
def llama_server(slots: int, *flags: object) -> Iterator[str]:
    program, model = _TOOLS / "llama/bin/llama-server", _TOOLS / "models/smollm2-q8_0.gguf"
    if not (program.exists() and model.exists()):
        raise SystemExit("llama-server is not installed; run: make real-servers")
    address = free_address()
    host, port = address.split(":")
    command = [program, "--model", model, "--alias", "smollm2", "--host", host, "--port", port]
    # One thread, which leaves a core for the sidecar and the load.
    command += ["--parallel", slots, "--ctx-size", 2048 * slots, "--threads", 1, "--offline"]
    with running([*command, "--no-ui", *flags], f"http://{address}/health"):
        yield f"http://{address}"


@contextlib.asynccontextmanager
async def in_thread(process: contextlib.AbstractContextManager[T]) -> AsyncIterator[T]:
    """For a process that needs this event loop to answer it while it starts and stops."""
    started = await asyncio.to_thread(process.__enter__)
    try:
        yield started
    finally:
        await asyncio.to_thread(process.__exit__, None, None, None)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def machine() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
