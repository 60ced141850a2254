"""A real sidecar on loopback, on a fake clock, in front of a scripted upstream."""

import asyncio
from collections import Counter

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from sidecar.app import Sidecar
from sidecar.config import parse_config
from tests.fake_clock import FakeClock
from tests.wire import ANSWER, CHAT, Client, ScriptedUpstream, chat_body, until

WITH_TOKEN = {"SIDECAR_ADMIN_TOKEN": "t0ken"}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def select(self, name, **labels):
        labels = {key.removesuffix("_"): value for key, value in labels.items()}
        return [
            sample
            for sample in self.samples
            if sample.name == f"llm_sidecar_{name}" and labels.items() <= sample.labels.items()
        ]

    def __call__(self, name, **labels):
        """The sum of the matching series, of which there must be one at least."""
        samples = self.select(name, **labels)
        assert samples, f"no series {name} {labels}"
        return sum(sample.value for sample in samples)

    def label_values(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


class Rig:
    def __init__(self, state_dir):
        self.clock = FakeClock(start=1000)
        self.upstream = ScriptedUpstream()
        self.sidecar = None
        self.expected_faults = {}
        self._environ = {"SIDECAR_STATE_DIR": str(state_dir)}
        self._clients, self._others = [], []

    async def start(self, environ=None, **settings):
        if self.upstream.url is None:
            await self.upstream.start()
        defaults = {
            "upstreams": [{"url": self.upstream.url, "name": "engine"}],
            "listen": "127.0.0.1:0",
            "admin_listen": "127.0.0.1:0",
        }
        self._settings = defaults | settings
        config = parse_config(self._settings)
        self.sidecar = Sidecar(config, self._environ | (environ or {}), self.clock)
        await self.sidecar.start()
        return self

    async def ready(self):
        await until(lambda: all(upstream.ready for upstream in self.sidecar.upstreams))
        # The probe sets its next timer a few turns later, and the clock must not move before.
        for _ in range(5):
            await asyncio.sleep(0)

    async def another_server(self):
        self._others.append(server := await ScriptedUpstream().start())
        return server

    def reload(self, **changes):
        self.sidecar.reload(lambda: parse_config(self._settings | changes))

    async def enqueue(self, headers=(), **fields):
        """Sends a chat request that has to wait. Its client knows its `queued_id`."""
        queued = self.sidecar.scheduler.queued
        client = await self.send("POST", CHAT, chat_body(**fields), headers)
        await until(lambda: self.sidecar.scheduler.queued > queued)
        client.queued_id = next(reversed(self.sidecar.tracker.in_flight))
        return client

    async def operate(self, path, **body):
        """An operator's call. The sidecar must have been started with `environ=WITH_TOKEN`."""
        return await self.admin(path, "POST", json=body, headers={"Authorization": "Bearer t0ken"})

    async def close(self):
        for client in self._clients:
            client.writer.transport.abort()
        if self.sidecar:
            self.sidecar.hurry()
            await self.sidecar.stop()
        if self.upstream.url:
            self.upstream.stop()
        for server in self._others:
            server.stop()
        if self.sidecar:
            # Faults are contained by design, so no other assertion would notice one.
            assert +self.sidecar.observers.faults.counts == self.expected_faults
            assert not self.sidecar.tracker.in_flight
            scheduler = self.sidecar.scheduler
            running = sum(replica.running for replica in scheduler.replicas.by_name.values())
            assert (scheduler.queued, running, scheduler.overflowing) == (0, 0, 0)

    def proxy_connections(self):
        """The sidecar's ends of the open connections to its proxy port."""
        return [c for c in self.sidecar._proxy.port.connections if c.is_open and not c.gone]

    async def connect(self, ssl=None):
        self._clients.append(client := await Client.connect(self.sidecar.url, ssl))
        return client

    async def send(self, method, target, body=None, headers=(), **options):
        return (await self.connect()).request(method, target, body, headers, **options)

    async def chat(self, headers=(), path=CHAT, **fields):
        """Sends a chat request. Returns the client, and the call once the upstream has it."""
        client = await self.send("POST", path, chat_body(**fields), headers)
        return client, await self.upstream.next()

    async def open_stream(self, headers=(), **fields):
        client, call = await self.chat(headers, stream=True, **fields)
        call.start()
        return await client.head(), call

    async def after(self, seconds, call, client, chunk):
        """Lets time pass, then has the upstream send a chunk, and waits for it to get through."""
        self.clock.advance(seconds)
        size = len(client.body) + len(chunk)
        call.send(chunk)
        while len(client.body) < size:
            await client._step()

    async def call(self, seconds=0, headers=(), status=200, **fields):
        """One whole request that does not stream and takes this long. Returns its record."""
        client, call = await self.chat(headers, **fields)
        self.clock.advance(seconds)
        call.respond(ANSWER if status == 200 else {"error": {"message": "no"}}, status)
        return await self.record(await client.whole())

    async def verdicts(self):
        """The verdicts counted so far, as `{"wait missed": 2}`."""
        counted = Counter()
        for sample in (await self.scrape()).select("slo_verdicts_total"):
            counted["{objective} {verdict}".format(**sample.labels)] += sample.value
        return dict(+counted)

    async def admin(self, path, method="GET", **options):
        async with aiohttp.request(method, self.sidecar.admin_url + path, **options) as response:
            await response.read()
            return response

    async def scrape(self):
        return Scrape(await (await self.admin("/metrics")).text())

    async def records(self):
        """Every record, oldest first, once nothing is in flight."""
        await until(lambda: not self.sidecar.tracker.in_flight)
        return (await (await self.admin("/api/requests?limit=1000")).json())["requests"][::-1]

    async def record(self, client=None):
        """This client's ended record, or else the only one."""
        if client is None:
            (record,) = await self.records()
            return record
        await until(lambda: client.id not in self.sidecar.tracker.in_flight)
        return await (await self.admin(f"/api/requests/{client.id}")).json()


def has(record, **expected):
    """Asserts some of a record's fields, with times to the microsecond."""
    expected = {key.removesuffix("_"): value for key, value in expected.items()}
    actual = {key: record[key] for key in expected}
    assert {k: round(v, 6) if isinstance(v, float) else v for k, v in actual.items()} == expected
