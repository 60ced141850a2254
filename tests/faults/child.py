"""The `sidecar serve` process under test: what can be read from it, and what can be done to it."""

import asyncio
import contextlib
import json
import re
import resource
import signal
from pathlib import Path

from tests.e2e.processes import samples, sidecar_process
from tests.wire import Client, until

# Only turns a hang into a failure.
PATIENCE = 40
_POLL = 0.05
# A reload gives no reply, so each one also changes the goal of this class, which is exported.
_MARKER = "marker"


class Scrape:
    def __init__(self, text):
        lines = (line for line in text.splitlines() if line[:1] != "#" and "_bucket{" not in line)
        self.samples = samples("\n".join(lines))

    def series(self, name, **labels):
        name = f"llm_sidecar_{name}"
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        """None if there is no such series, so that a renamed metric cannot pass for 0."""
        found = self.series(name, **labels)
        return sum(sample.value for sample in found) if found else None

    @property
    def unaccounted(self):
        ended, in_flight = self.total("outcomes_total"), self.total("in_flight_requests")
        return self.total("arrivals_total") - ended - in_flight


class Child:
    def __init__(self, folder, sidecar, config):
        self.url, self.process = sidecar.url, sidecar.process
        # What each scrape left unaccounted for.
        self.balances = []
        self._admin_url = str(sidecar.admin.base_url)
        self._admin = None
        self._turn = asyncio.Lock()
        self._config, self._config_file = config, folder / "config.yaml"
        self._reloads = 0
        self._proc = Path("/proc", str(self.process.pid))

    @classmethod
    @contextlib.asynccontextmanager
    async def started(cls, folder, upstream, environment, config):
        folder.mkdir()
        with contextlib.ExitStack() as stack:
            # In a thread, because this loop is the upstream that it must find ready.
            starting = sidecar_process(folder, upstream, environment, **config)
            child = cls(folder, await asyncio.to_thread(stack.enter_context, starting), config)
            try:
                yield child
            finally:
                child.process.kill()
                child._hang_up()

    async def get(self, path):
        """On one lasting connection, which still works when the child can accept no other."""
        async with self._turn:
            self._admin = self._admin or await Client.connect(self._admin_url)
            try:
                return bytes((await self._admin.request("GET", path).whole()).body)
            except BaseException:
                self._hang_up()
                raise

    async def scrape(self):
        text = (await self.get("/metrics")).decode()
        assert self._admin.status == 200, f"/metrics answered {self._admin.status}"
        scrape = Scrape(text)
        self.balances.append(scrape.unaccounted)
        return scrape

    async def total(self, name, **labels):
        return (await self.scrape()).total(name, **labels)

    async def reaches(self, value, name, meanwhile=None, **labels):
        """Waits until the metric has this value."""
        deadline = asyncio.get_running_loop().time() + PATIENCE
        while (seen := await self.total(name, **labels)) != value:
            in_time = asyncio.get_running_loop().time() < deadline
            assert in_time, f"{name}{labels or ''} stays at {seen}, not {value}"
            await asyncio.gather(asyncio.sleep(_POLL), *([meanwhile()] if meanwhile else []))

    async def reload(self, **timeouts):
        self._reloads += 1
        goal = 0.5 + self._reloads % 2 / 4
        config = self._config | {
            "timeouts": self._config["timeouts"] | timeouts,
            "classes": self._config["classes"] | {_MARKER: {"goal": goal}},
        }
        self._config_file.write_text(json.dumps(config))
        self.process.send_signal(signal.SIGHUP)
        await self.reaches(goal, "slo_goal_ratio", **{"class": _MARKER})

    @contextlib.contextmanager
    def limited(self, kind, value):
        before = resource.prlimit(self.process.pid, kind)
        resource.prlimit(self.process.pid, kind, (value, before[1]))
        try:
            yield
        finally:
            if self.process.poll() is None:
                resource.prlimit(self.process.pid, kind, before)

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None, PATIENCE)
        return self.process.returncode

    def descriptors(self):
        return sorted(int(entry.name) for entry in (self._proc / "fd").iterdir())

    def status(self, key):
        """A number from the kernel's account of the process. Sizes are in KiB."""
        return int(re.search(rf"(?m)^{key}:\s*(\d+)", (self._proc / "status").read_text())[1])

    def _hang_up(self):
        if self._admin:
            self._admin.close()
        self._admin = None
