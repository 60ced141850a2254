"""Several rigs that share one fake time, which each reads on a clock of its own."""

from collections import Counter

from sidecar.planning.traces import load_trace
from tests.fake_clock import FakeClock
from tests.fleet.valkey import KEY
from tests.rig import Rig
from tests.wire import ANSWER, DONE, delta, until


class HostClock:
    def __init__(self, time, since_boot, skew):
        self._time, self._since_boot, self._skew = time, since_boot, skew
        self.call_later, self.advance = time.call_later, time.advance

    def now(self):
        return self._time.now() + self._since_boot

    def wall(self):
        return self._time.wall() + self._skew


class Replicas:
    def __init__(self, folder):
        self.time = FakeClock()
        self.rigs, self.journals = [], []
        self._folder = folder

    async def add(self, store=None, *, key=KEY, skew=0.0, patience=60, environ=None, **settings):
        number = len(self.journals)
        rig = Rig(self._folder / f"state-{number}")
        rig.clock = HostClock(self.time, 1000 + 7777 * number, skew)
        self.rigs.append(rig)
        self.journals.append(self._folder / f"{number}.db")
        await rig.start(
            {"SIDECAR_FLEET_KEY": key} | (environ or {}),
            journal=str(self.journals[-1]),
            fleet={"store": store and store.url, "timeout": patience},
            probes={"engine": False, "gpu": False, "interval": "1h"},
            **settings,
        )
        if store:
            await until(lambda: rig.sidecar.tracker.outbox.open)
        return rig

    async def settle(self):
        # Twice, because what one replica tells the store is news to another.
        for rig in self.rigs * 2:
            if rig.sidecar.store_client:
                await rig.sidecar.store_client.settled()

    async def wait(self, seconds):
        await self.settle()
        self.time.advance(seconds)
        await self.settle()

    async def call(self, rig, seconds, headers=(), status=200, answer=ANSWER, **fields):
        if fields.get("stream"):  # Or the sidecar asks, and sends it again after a 400.
            fields["stream_options"] = {"include_usage": True}
        client, call = await rig.chat(headers, **fields)
        await self.wait(seconds)
        call.respond(answer if status == 200 else {"error": {"message": "no"}}, status)
        return await self._record(rig, client)

    async def stream(self, rig, first, rest, headers=(), *, cut=False, **fields):
        client, call = await rig.open_stream(headers, **fields)
        await self.wait(first)
        await rig.after(0, call, client, delta(content="Hi"))
        await self.wait(rest)
        call.finish(*(() if cut else (delta("stop", content="!"), DONE)))
        return await self._record(rig, client)

    async def _record(self, rig, client):
        await rig.record(await client.whole())
        await self.settle()
        return await rig.record(client)

    async def verdicts(self):
        await self.settle()
        return dict(sum([Counter(await rig.verdicts()) for rig in self.rigs], Counter()))

    async def total(self, name, **labels):
        await self.settle()
        return sum([(await rig.scrape())(name, **labels) for rig in self.rigs])

    async def stop(self, rig):
        self.rigs.remove(rig)
        await rig.close()

    async def close(self):
        while self.rigs:
            await self.stop(self.rigs[0])

    async def merged(self):
        await self.close()
        return load_trace(self.journals)


def verdicts_in(trace):
    counted = Counter()
    for name in trace.requests.columns:
        if name.startswith("verdict_"):
            for verdict in trace.requests[name].drop_nulls():
                counted[f"{name.removeprefix('verdict_')} {verdict}"] += 1
    return dict(counted)


def attempt(retries, caller="a", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return {"X-Stainless-Retry-Count": retries, "Authorization": f"Bearer {caller}", **named}
