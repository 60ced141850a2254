"""Runs the real vLLM that `make vllm` builds, on loopback, for the tests and the benchmarks."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import harness
from benchmarks.ports import free_address

MODEL = "smollm2"
SLOTS = 2
# With these, vLLM reports each request's times and cached tokens.
REPORTING = ("--enable-per-request-metrics", "--enable-prompt-tokens-details")
_PATIENCE = 900.0
_ENVIRONMENT = {
    "PYTHONPATH": str(harness.TOOLS / "vllm-source"),
    # Without bytecode, every start would compile PyTorch's Python again.
    "PYTHONDONTWRITEBYTECODE": "",
    "VLLM_TARGET_DEVICE": "cpu",
    # In GiB. By default the cache takes most of the machine's memory.
    "VLLM_CPU_KVCACHE_SPACE": "1",
    # One thread, which leaves a core for the sidecar and the load.
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CACHE_ROOT": str(harness.TOOLS / "vllm-cache"),
    "VLLM_CONFIG_ROOT": str(harness.TOOLS / "vllm-config"),
}


@dataclass(frozen=True)
class Vllm:
    url: str
    # The API server. The engine core, which schedules the requests, is a child of it.
    process: psutil.Process
    flags: tuple[str, ...]

    @property
    def reports_times(self) -> bool:
        return REPORTING[0] in self.flags

    @property
    def core(self) -> psutil.Process:
        [core] = (c for c in self.process.children() if "EngineCore" in " ".join(c.cmdline()))
        return core

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        core = self.core
        core.suspend()
        try:
            yield
        finally:
            core.resume()

    def totals(self) -> Counter[str]:
        """Each of vLLM's own metrics, summed over its labels, without the `vllm:` prefix."""
        totals: Counter[str] = Counter()
        for family in text_string_to_metric_families(harness.get_text(f"{self.url}/metrics")):
            for sample in family.samples:
                totals[sample.name.removeprefix("vllm:")] += sample.value
        return totals


@contextlib.contextmanager
def vllm_server(*flags: str, slots: int = SLOTS, address: str | None = None) -> Iterator[Vllm]:
    """Takes a minute or two to start, and about 5 GB of memory."""
    if not (harness.TOOLS / "installed/vLLM-kernels").exists():
        raise FileNotFoundError("vLLM is not installed; run: make vllm")
    address = address or free_address()
    host, port = address.split(":")
    command = [harness.TOOLS / "vllm/bin/python", "-m", "vllm.entrypoints.cli.main", "serve"]
    command += [harness.TOOLS / "models/smollm2", "--served-model-name", MODEL]
    command += ["--host", host, "--port", port, "--max-num-seqs", slots, "--max-model-len", 2048]
    # The build has no kernels for bfloat16, and no compiler for graphs.
    command += ["--dtype", "float32", "--enforce-eager"]
    command += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", *flags]
    with tempfile.NamedTemporaryFile(prefix="vllm-", suffix=".log") as log:
        # A group of its own, so that its children can be ended even after it has exited.
        process = psutil.Popen(
            list(map(str, command)),
            env=harness.inherited_environment() | _ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            _await_ready(f"http://{address}", process, Path(log.name))
            yield Vllm(f"http://{address}", process, flags)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                process.terminate()
                process.wait(15)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _await_ready(url: str, process: psutil.Popen, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            harness.get_text(f"{url}/health")
            return
        time.sleep(0.5)
    raise ChildProcessError(f"vLLM did not start:\n{log.read_text(errors='replace')[-6000:]}")
