"""One proxy, freshly started and alone on its core, and the checks that it did the whole job."""

import asyncio
import contextlib
import gc
import re
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import harness
from benchmarks.cost import proxies
from benchmarks.cost.figures import Window
from benchmarks.load.clients import Crowd
from benchmarks.load.exchange import LoadError
from benchmarks.load.upstream import Upstream
from benchmarks.ports import free_address

_SETTLE_LIMIT = 60.0
_COUNT_TRIES = 20


@dataclass(frozen=True)
class Bench:
    upstream: Upstream
    proxy_core: int
    python: Sequence[str]
    rounds: int
    scale: float

    def count(self, full_size: int) -> int:
        return max(2, round(full_size * self.scale))

    def seconds(self, full_size: float) -> float:
        return full_size * self.scale

    @contextlib.asynccontextmanager
    async def turn(
        self, name: str = proxies.SIDECAR, *, scraped: bool = True, **config: object
    ) -> AsyncIterator["Turn"]:
        # The load's own collections would be counted against the proxy, so they happen here.
        gc.collect()
        self.upstream.expected.clear()
        if name == proxies.DIRECT:
            yield Turn(self.upstream, name, self.upstream.port)
            return
        listen, upstream = free_address(), f"127.0.0.1:{self.upstream.port}"
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if name in proxies.PEERS:
                launch = proxies.PEERS[name](listen, upstream, folder)
            else:
                traced = name == proxies.TRACED
                launch = proxies.sidecar(listen, upstream, folder, self.python, traced, config)
            command = ["taskset", "--cpu-list", self.proxy_core, *launch.command]
            process = harness.running(command, launch.ready_url, **launch.environment)
            began = time.monotonic()
            pid = await stack.enter_async_context(harness.in_thread(process))
            turn = Turn(self.upstream, name, int(listen.split(":")[1]), pid, launch.admin_url)
            turn.start_s, turn.folder = time.monotonic() - began, folder
            if launch.admin_url and scraped:
                await stack.enter_async_context(turn.scraping(1.0))
            yield turn


class Turn:
    def __init__(
        self, upstream: Upstream, name: str, port: int, pid: int = 0, admin_url: str | None = None
    ) -> None:
        self.upstream, self.name, self.port, self.admin_url = upstream, name, port, admin_url
        self.start_s, self.folder, self.scrapes = 0.0, Path(), 0
        root = psutil.Process(pid) if pid else None
        self._processes = [root, *root.children(recursive=True)] if root else []
        self._crowds: list[Crowd] = []
        self._dropped: Counter[str] = Counter()

    def crowd(self) -> Crowd:
        self._crowds.append(Crowd(self.upstream, self.port, exact=self.name != proxies.LITELLM))
        return self._crowds[-1]

    def cpu_s(self) -> float:
        # Linux's id for the CPU clock of a process. /proc rounds the same figure to 10 ms.
        try:
            return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._processes)
        except OSError:
            raise LoadError(f"{self.name} has exited") from None

    def rss_mb(self) -> float:
        return sum(process.memory_info().rss for process in self._processes) / 1e6

    @contextlib.contextmanager
    def measuring(self, crowd: Crowd) -> Iterator[Window]:
        """The window is filled in when the block ends."""
        window, before = Window(), self._counters(crowd)
        yield window
        for key, value in self._counters(crowd).items():
            setattr(window, key, value - before[key])
        crowd.check()

    async def window(self, crowd: Crowd, seconds: float, requests: int = 0) -> Window:
        """It goes on past `seconds` until something has arrived, and `requests` have completed."""
        with self.measuring(crowd) as window:
            done, enough = crowd.events + crowd.completed, crowd.completed + requests
            await asyncio.sleep(seconds)
            await crowd.until(lambda: crowd.events + crowd.completed > done)
            await crowd.until(lambda: crowd.completed >= enough)
        return window

    def _counters(self, crowd: Crowd) -> dict[str, float]:
        machine = psutil.cpu_times()
        return {
            "seconds": time.monotonic(),
            "proxy_cpu_s": self.cpu_s(),
            "load_cpu_s": time.process_time(),
            "machine_cpu_s": machine.user + machine.nice + machine.system,
            "stolen_s": machine.steal / psutil.cpu_count(),
            "written_events": self.upstream.written_events,
            "events": crowd.events,
            "requests": crowd.completed,
        }

    async def settle(self) -> None:
        """Waits until the proxy has worked off the last load."""
        deadline = time.monotonic() + _SETTLE_LIMIT
        while time.monotonic() < deadline:
            before = self.cpu_s()
            await asyncio.sleep(0.1)
            if self.cpu_s() - before < 0.01:
                return

    async def metrics(self) -> str:
        return await asyncio.to_thread(harness.get_text, f"{self.admin_url}/metrics")

    async def until_queued(self, crowd: Crowd, count: int) -> None:
        deadline = time.monotonic() + _SETTLE_LIMIT
        while await self.in_flight("queued") < count:
            crowd.check()
            if time.monotonic() > deadline:
                raise LoadError(f"its queue did not reach {count}")
            await asyncio.sleep(0.2)

    async def in_flight(self, phase: str) -> float:
        return total(await self.metrics(), "in_flight_requests", f'phase="{phase}"')

    @contextlib.asynccontextmanager
    async def scraping(self, interval: float) -> AsyncIterator[None]:
        async def scrape() -> None:
            while True:
                await asyncio.gather(self.metrics(), asyncio.sleep(interval))
                self.scrapes += 1

        task = asyncio.create_task(scrape())
        try:
            yield
            if task.done():
                raise LoadError(f"a scrape failed: {task.exception()}")
        finally:
            task.cancel()

    async def verify(self) -> dict[str, float]:
        """Checks a sidecar's counts against the clients'. Returns what it has newly dropped."""
        if not self.admin_url:
            return {}
        await self.settle()
        completed = sum(crowd.completed for crowd in self._crowds)
        cut_off = sum(crowd.cut_off for crowd in self._crowds)
        # A client can have its reply a moment before the sidecar has counted it.
        for _ in range(_COUNT_TRIES):
            page = await self.metrics()
            counted = total(page, "outcomes_total", 'outcome="completed"')
            if counted >= completed:
                break
            await asyncio.sleep(0.1)
        if not completed <= counted <= completed + cut_off:
            raise LoadError(f"clients completed {completed} requests; it counted {counted:.0f}")
        if faults := total(page, "faults_total"):
            raise LoadError(f"it had {faults:.0f} faults of its own, so it skipped some work")
        before, self._dropped = self._dropped, Counter()
        for name in ("journal", "otlp_traces"):
            self._dropped[name] = total(page, "exporter_dropped_total", f'exporter="{name}"')
        return dict(self._dropped - before)


def total(page: str, metric: str, label: str = "") -> float:
    lines = re.findall(rf"^llm_sidecar_{metric}(\{{.*\}})? (\S+)$", page, re.MULTILINE)
    return sum(float(value) for labels, value in lines if label in labels)
