"""Callers and a small engine around a real sidecar, over sockets, a fake second at a time."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sidecar.ledger.teams import credential_digest
from sidecar.telemetry.catalogue import ARRIVALS
from tests.rig import WITH_TOKEN
from tests.wire import ANSWER, CHAT, DONE, chat_body, delta, until, usage

SECRET = "T0-hush-hush"
TEAMS = {name: {"credential_sha256": [credential_digest(name)]} for name in ("chat", "rag")}
USUAL = ("chat", "rag")


class Receiver:
    def __init__(self):
        self.messages = []
        self.status = 200
        self.answering = asyncio.Event()
        self.answering.set()

    async def handle(self, request):
        assert (request.method, request.content_type) == ("POST", "application/json")
        self.messages.append(await request.json())
        await self.answering.wait()
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls):
        receiver = cls()
        server = RawTestServer(receiver.handle)
        await server.start_server(access_log=None)  # Its own log would have the secret path.
        receiver.url = str(server.make_url(f"/{SECRET}"))
        yield receiver
        receiver.answering.set()
        await server.close()


@dataclass
class Job:
    call: object
    timeline: object
    tokens: int
    written: float = 0


class Service:
    """The engine writes a token a second for each of `slots` requests. It has no metrics."""

    def __init__(self, rig, receiver):
        self.rig, self.receiver = rig, receiver
        self.slots, self.speed, self.status, self.stream = 8, 1.0, 200, True
        self.jobs, self.clients = [], []
        self._numbers = itertools.count()
        self._timelines = {}

    async def start(self, **settings):
        notify = {"webhook": self.receiver.url, "instance": "box"} | settings.pop("notify", {})
        self._settings = {"teams": TEAMS, "notify": notify} | settings
        await self.rig.start(WITH_TOKEN, **self._settings)
        await self.rig.ready()
        return self

    async def restart(self):
        """The new sidecar has the same clock, engine and state folder."""
        rig = self.rig
        rig.sidecar.hurry()
        await rig.sidecar.stop()
        self.jobs.clear()
        await rig.start(WITH_TOKEN, **self._settings)
        await rig.ready()

    async def send(self, team, tokens=2, headers=(), words=1):
        sidecar = self.rig.sidecar
        content = f"{next(self._numbers):06} " * words
        body = chat_body(stream=self.stream, max_tokens=tokens, messages=[{"content": content}])
        body |= {"stream_options": {"include_usage": True}} if self.stream else {}
        arrivals = self._arrivals()
        headers = {"Authorization": f"Bearer {team}"} | dict(headers)
        self.clients.append(client := await self.rig.send("POST", CHAT, body, headers))
        await _soon(lambda: self._arrivals() > arrivals)
        self._timelines[content] = next(reversed(sidecar.tracker.in_flight.values()), None)
        await self._settle(sidecar)
        return client

    async def run(self, seconds, *teams, tokens=2, headers=(), words=1):
        """Each second, each of these teams sends one request."""
        for _ in range(seconds):
            for team in teams:
                await self.send(team, tokens, headers, words)
            self.rig.clock.advance(1)
            await self._work()

    async def everyone_leaves(self):
        for client in self.clients:
            client.writer.transport.abort()
        await until(lambda: not self.rig.sidecar.tracker.in_flight)
        self.jobs.clear()

    async def get(self, path):
        return await (await self.rig.admin(path, headers={"Authorization": "Bearer t0ken"})).json()

    async def incidents(self):
        return (await self.get("/api/incidents"))["incidents"]

    async def state(self):
        return (await self.get("/api/incidents"))["state"]

    async def messages(self):
        """Once the webhook has been told all that there is."""
        alerts = self.rig.sidecar._notifier.alerts
        await until(lambda: all(alert.is_delivered for alert in alerts))
        return self.receiver.messages

    def _arrivals(self):
        return sum(self.rig.sidecar._metrics.series.numbers[ARRIVALS].values())

    async def _settle(self, sidecar):
        """Until the engine has every request that was sent on, and has refused those it would."""
        calls = self.rig.upstream.calls

        def unknown():
            known = {job.timeline for job in self.jobs}
            return [t for t in sidecar.tracker.in_flight.values() if t.upstream and t not in known]

        while True:
            await _soon(lambda: not unknown() or calls.qsize())
            if not unknown():
                return
            call = calls.get_nowait()
            timeline = self._timelines[call.json()["messages"][0]["content"]]
            status = self.status(call) if callable(self.status) else self.status
            if status == 200:
                self.jobs.append(Job(call, timeline, call.json()["max_tokens"]))
            else:
                call.respond({"error": {"message": "Loading model" * (status == 503)}}, status)
                await _soon(lambda timeline=timeline: timeline.ended_at is not None)

    async def _work(self):
        for job in self.jobs[: self.slots]:
            before, job.written = int(job.written), job.written + self.speed
            is_done, timeline = job.written >= job.tokens, job.timeline
            if timeline.ended_at is None and timeline.stream and int(job.written) > before:
                if not before:
                    job.call.start()
                job.call.send(delta(content="a"))
                await _soon(lambda it=timeline, seen=before: it.reply.pace.events > seen)
            if is_done:
                self.jobs.remove(job)
            if is_done and timeline.ended_at is None:
                if timeline.stream:
                    job.call.finish(delta("stop"), usage(3, job.tokens), DONE)
                else:
                    job.call.respond(
                        ANSWER | {"usage": {"prompt_tokens": 3, "completion_tokens": job.tokens}}
                    )
                await _soon(lambda it=timeline: it.ended_at is not None)
        for _ in range(3):
            await asyncio.sleep(0)
        await self._settle(self.rig.sidecar)


async def _soon(condition):
    """`until`, but quicker for what takes only a few turns of the loop."""
    for _ in range(50):
        if condition():
            return
        await asyncio.sleep(0)
    await until(condition)
