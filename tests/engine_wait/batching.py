"""An engine that batches as vLLM does, and a tracker that sees only what a proxy would of it."""

import json
import random
from dataclasses import dataclass

from sidecar.config import parse_config
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.observers import Observer, Reading, Sample, UpstreamStatus
from sidecar.record import Record
from sidecar.stream.reply import Usage
from sidecar.stream.routes import Routes
from tests.wire import CHAT, chat_body


@dataclass(eq=False)
class Job:
    sent: float
    input: int
    output: int
    stream: bool = False
    began: float = 0.0
    first_token: float = 0.0
    ended: float = 0.0
    record: Record | None = None

    @property
    def wait(self):
        return self.began - self.sent


def serve(jobs, slots, step=0.02, slowdown=0.1, prefill_rate=1000, noise=0.05, seed=0, warm_up=0):
    """Fills in each job's times. Returns the engine's gauges as (time, waiting, running, tokens).

    Each request beside the first makes a step longer by `slowdown` of it. The engine's speed
    wanders by about `noise`, and jobs that are sent together reach it in any order. The first
    step takes `warm_up` longer.
    """
    choose = random.Random(seed)
    reaches = {job: job.sent + choose.uniform(0.001, 0.01) for job in jobs}
    pending = sorted(jobs, key=reaches.get, reverse=True)
    now, drift, tokens, waiting, running, gauges = 0.0, 0.0, 0, [], {}, []
    while pending or waiting or running:
        if not (waiting or running):
            now = max(now, reaches[pending[-1]])
        while pending and reaches[pending[-1]] <= now:
            waiting.append(pending.pop())
        entering = [waiting.pop(0) for _ in range(min(len(waiting), slots - len(running)))]
        for job in entering:
            job.began, running[job] = now, job.output
        drift = 0.99 * drift + choose.gauss(0, noise / 7)
        seconds = step * (1 + slowdown * (len(running) - 1))
        now += (seconds + sum(job.input for job in entering) / prefill_rate) * (1 + drift)
        now += 0 if gauges else warm_up
        tokens += len(running)
        for job in list(running):
            job.first_token, running[job] = job.first_token or now, running[job] - 1
            if not running[job]:
                job.ended = now
                del running[job]
        gauges.append((now, len(waiting), len(running), tokens))
    return gauges


def observe(jobs, gauges=None, wait_target="5s"):
    """Gives each job its record. With `gauges` the engine is vLLM, read every two seconds."""
    classes = {"interactive": {"targets": {"wait": wait_target, "first_token": None}}}
    config = parse_config({"upstreams": [{"url": "http://127.0.0.1:1"}], "classes": classes})
    tracker, routes, timelines = Tracker(config, Observer()), Routes([], "", 2**20), {}
    upstream = UpstreamStatus("engine", True, "vllm" if gauges else "unknown")

    def send(job, now):
        text = f"{now} {len(timelines)} ".ljust(4 * job.input, "a")
        body = chat_body(stream=job.stream, messages=[{"content": text}])
        inference = routes.recognise("POST", CHAT, encoded := json.dumps(body).encode())
        times = dict.fromkeys(("wall", "arrived_at", "uploaded_at"), now)
        arrival = Arrival(
            inference=inference, path=CHAT, headers={}, trusted=False, body=encoded, **times
        )
        timelines[job] = tracker.arrive(arrival)
        tracker.dispatch(timelines[job], upstream.name, now)

    def produce(job, now):
        reply = timelines[job].reply
        reply.now = now
        reply.text(0, "a")
        reply.pace.output(now)
        if job.stream:
            tracker.progressed(timelines[job], now)

    def end(job, now):
        produce(job, now)
        timeline = timelines[job]
        timeline.reply.report(Usage(input=job.input, output=job.output))
        timeline.reply.finish(0, "stop")
        timeline.end(None, now)
        job.record = tracker.close(timeline)

    def read(values, now):
        names = ("engine_waiting_requests", "engine_running_requests", "engine_output_tokens_total")
        samples = [Sample(name, {}, value) for name, value in zip(names, values, strict=True)]
        reading = Reading("engine", True, 0, samples, 10, upstream.name)
        tracker.engine_waits[upstream.name].note_reading(reading, upstream, now)

    events = [(job.sent, send, job) for job in jobs] + [(job.ended, end, job) for job in jobs]
    events += [(job.first_token, produce, job) for job in jobs if job.stream]
    unread, values = (gauges or [])[::-1], (0, 0, 0)
    for second in range(0, int(gauges[-1][0]) if gauges else 0, 2):
        while unread and unread[-1][0] <= second:
            values = unread.pop()[1:]
        events.append((second, read, values))
    for now, happen, subject in sorted(events, key=lambda event: event[0]):
        tracker.advance(1000 + now)
        happen(subject, 1000 + now)


def size(choose, mixed):
    if not mixed:
        return 40, 50
    return round(2 ** choose.uniform(4, 9)), round(2 ** choose.uniform(4, 8))


def bursts(seed, *, mixed, spread, streams=0.0, count=12):
    choose = random.Random(seed)
    return [
        Job(200 * n + choose.uniform(0, spread), *size(choose, mixed), choose.random() < streams)
        for n in range(count)
        for _ in range(choose.randint(3, 10))
    ]


def steady(seed, *, mixed, per_second, streams=0.0, count=300):
    choose, now = random.Random(seed), 0.0
    return [
        Job(
            now := now + choose.expovariate(per_second),
            *size(choose, mixed),
            choose.random() < streams,
        )
        for _ in range(count)
    ]
