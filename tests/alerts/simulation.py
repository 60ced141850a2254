"""Runs the sidecar's own tracking, judge and metrics on simulated time, before one engine slot."""

import json
from collections import defaultdict, deque

from sidecar.config import parse_config
from sidecar.incidents.monitor import Monitor
from sidecar.ledger.tracker import Arrival, Tracker
from sidecar.observers import Faults, Observers, Reading, Sample, UpstreamStatus
from sidecar.scheduling.scheduler import Scheduler
from sidecar.steps import at_once
from sidecar.stream.reader import ResponseReader
from sidecar.stream.routes import Routes
from sidecar.telemetry.buckets import pace_edges
from sidecar.telemetry.incidents import IncidentWatch
from sidecar.telemetry.metrics import Metrics
from tests.fake_clock import FakeClock

PATH = "/v1/chat/completions"
MAX_BYTES = 2**20
PREFILL = 0.5
SERVICE = 7.5


def _choice(finish_reason=None, **fields):
    return json.dumps({"choices": [{"index": 0, "finish_reason": finish_reason, **fields}]})


FIRST = f"data: {_choice(delta={'content': 'So'})}\n\n".encode()
LAST = f"data: {_choice('stop', delta={'content': ' it is.'})}\n\ndata: [DONE]\n\n".encode()
WHOLE = _choice("stop", message={"role": "assistant", "content": "So it is."}).encode()


class Simulation:
    """`series` has each series' value at every scrape that had it, by metric and label values."""

    def __init__(self, arrivals, *, stream, duration, scrape_interval):
        self.series = defaultdict(list)
        self.first_breach = None
        self._stream = stream
        self._clock = clock = FakeClock()
        self._inside = deque()
        config = parse_config({"upstreams": [{"url": "http://127.0.0.1:8000", "name": "engine"}]})
        self._wait_target = config.classes["interactive"].targets.wait
        self._routes = Routes([], "", MAX_BYTES)
        self._observers = observers = Observers(Faults())
        self._tracker = Tracker(config, observers, pace_edges(config))
        self._upstream = upstream = UpstreamStatus("engine", ready=True, engine="llamacpp")
        scheduler = Scheduler(config)
        metrics = Metrics(config, clock, self._tracker, [upstream], observers, scheduler)
        monitor = Monitor(self._tracker, scheduler, [upstream], clock.now())
        IncidentWatch(monitor, clock, observers).start()
        for number, at in enumerate(arrivals):
            clock.call_later(at, lambda number=number: self._arrive(number))
        for at in range(0, duration + 1, scrape_interval):
            clock.advance(at - clock.now())
            self._probe()
            for metric, numbers in at_once(metrics.snapshot_in_steps()).numbers.items():
                for values, value in numbers.items():
                    self.series[metric, values].append(value)
        assert not +observers.faults.counts

    def _probe(self):
        waiting, running = max(0, len(self._inside) - 1), min(1, len(self._inside))
        samples = [
            Sample("engine_waiting_requests", {"upstream": "engine"}, waiting),
            Sample("engine_running_requests", {"upstream": "engine"}, running),
        ]
        reading = Reading(
            "engine", ok=True, duration=0, samples=samples, valid_for=9, upstream="engine"
        )
        self._tracker.engine_waits[self._upstream.name].note_reading(
            reading, self._upstream, self._clock.now()
        )
        self._observers.probed(reading)

    def _arrive(self, number):
        now = self._clock.now()
        message = {"role": "user", "content": f"Question {number:03}?"}
        body = json.dumps({"model": "m", "stream": self._stream, "messages": [message]}).encode()
        self._probe()
        timeline = self._tracker.arrive(
            Arrival(
                inference=self._routes.recognise("POST", PATH, body),
                path=PATH,
                headers={},
                trusted=False,
                wall=self._clock.wall(),
                arrived_at=now,
                uploaded_at=now,
                body=body,
            )
        )
        self._tracker.dispatch(timeline, "engine", now)
        self._inside.append(timeline)
        if len(self._inside) == 1:
            self._start(timeline)

    def _start(self, timeline):
        clock, tracker = self._clock, self._tracker
        # The engine's own truth, so that the sidecar is not the judge of its own promptness.
        if self.first_breach is None and clock.now() - timeline.arrived_at > self._wait_target:
            self.first_breach = timeline.arrived_at + self._wait_target
        timeline.status = 200
        headers = {"content-type": "text/event-stream" if self._stream else "application/json"}
        reader = ResponseReader.of(timeline.route.dialect, timeline.reply, 200, headers, MAX_BYTES)

        def first_token():
            reader.feed(FIRST, clock.now())
            tracker.progressed(timeline, clock.now())

        def finish():
            reader.feed(LAST if self._stream else WHOLE, clock.now())
            reader.finish(clock.now())
            timeline.end(None, clock.now())
            tracker.close(timeline)
            self._inside.popleft()
            self._probe()
            if self._inside:
                self._start(self._inside[0])

        if self._stream:
            clock.call_later(PREFILL, first_token)
        clock.call_later(SERVICE, finish)
