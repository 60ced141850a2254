"""What the benchmarks share: child processes on loopback, and percentiles."""

import asyncio
import contextlib
import json
import math
import os
import platform
import re
import sys
import tempfile
import time
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from benchmarks.ports import free_address

T = TypeVar("T")
TOOLS = Path(__file__).parent.parent / ".tools"
_PATIENCE = 120.0
_STOP_LIMIT = 15.0
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class SidecarUrls(NamedTuple):
    proxy: str
    admin: str
    pid: int

    def records(self) -> dict[str, Any]:
        records = get_json(f"{self.admin}/api/requests?limit=100000")["requests"]
        return {record["id"]: record for record in records}


def get_json(url: str) -> Any:
    return json.loads(get_text(url))


def get_text(url: str) -> str:
    with _direct.open(url, timeout=_PATIENCE) as response:
        return response.read().decode()


def inherited_environment() -> dict[str, str]:
    """Without what would change a sidecar's defaults, or send loopback traffic elsewhere."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SIDECAR_", "OTEL_")) and not name.lower().endswith("_proxy")
    }


@contextlib.contextmanager
def running(command: Sequence[object], ready_url: str, **environment: str) -> Iterator[int]:
    words = list(map(str, command))
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            words, env=inherited_environment() | environment, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + _PATIENCE
            while not _answers(ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-2000:].decode(errors="replace")
                    raise ChildProcessError(f"did not start: {' '.join(words)}\n{output}")
                time.sleep(0.01)
            yield process.pid
        finally:
            _stop(process)


def _stop(process: psutil.Popen) -> None:
    # A profiler writes its report when its child ends, so the child is asked first.
    children = process.children(recursive=True) if process.poll() is None else []
    for group in (children, [process]):
        for member in group:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.terminate()
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(_STOP_LIMIT if group else 0)
    if process.poll() is None:
        print(f"killing process {process.pid}, which did not stop when asked", file=sys.stderr)
    for member in (*children, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def _answers(url: str) -> bool:
    try:
        _direct.open(url, timeout=_PATIENCE).close()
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
    address = free_address()
    with llama_server_at(address, slots, *flags):
        yield f"http://{address}"


@contextlib.contextmanager
def llama_server_at(address: str, slots: int, *flags: object) -> Iterator[int]:
    """Gives its process id."""
    program, model = TOOLS / "llama/bin/llama-server", TOOLS / "models/smollm2-q8_0.gguf"
    if not (program.exists() and model.exists()):
        raise SystemExit("llama-server is not installed; run: make real-servers")
    host, port = address.split(":")
    command = [program, "--model", model, "--alias", "smollm2", "--host", host, "--port", port]
    # One thread, which leaves a core for the sidecar and the load.
    command += ["--parallel", slots, "--ctx-size", 2048 * slots, "--threads", 1, "--offline"]
    with running([*command, "--no-ui", *flags], f"http://{address}/health") as pid:
        yield pid


@contextlib.asynccontextmanager
async def in_thread(process: contextlib.AbstractContextManager[T]) -> AsyncIterator[T]:
    """For a process that needs this event loop to answer it while it starts and stops."""
    starting = asyncio.ensure_future(asyncio.to_thread(process.__enter__))
    try:
        yield await asyncio.shield(starting)
    finally:
        # An interrupted start goes on in its thread, and its process must still be stopped.
        await starting
        await asyncio.to_thread(process.__exit__, None, None, None)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def machine() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"


def hardware() -> str:
    cpus = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else None
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    system = f"{platform.system()} {platform.release().split('-')[0]}"
    return ", ".join(filter(None, (model and model[1], machine(), memory, system)))
