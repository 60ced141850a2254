"""Plays a written history of requests into real sidecars' ledgers, with no sockets between."""

import json
import random
from dataclasses import dataclass, field
from functools import partial

from sidecar.ledger.outcome import CLIENT_LEFT
from sidecar.ledger.tracker import Arrival
from sidecar.record import Cause, Outcome
from sidecar.stream.engine_times import EngineTimes
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Usage
from sidecar.stream.routes import Routes
from tests.wire import CHAT, chat_body

STOPS = {
    "completed": None,
    "error": Failure(Outcome.UPSTREAM_ERROR, Cause.ERROR_STATUS),
    "shed": Failure(Outcome.REJECTED, Cause.QUEUE_FULL),
    "refused": Failure(Outcome.CLIENT_ERROR, Cause.BAD_REQUEST),
    "left": CLIENT_LEFT,
}


@dataclass(eq=False)
class Attempt:
    """Its times are seconds after `at`."""

    at: float
    ends: float
    how: str = "completed"
    body: str = "same"
    headers: dict = field(default_factory=dict)
    replica: int = 0
    engine: str | None = None
    stream: bool = False
    # In the sidecar's queue, and then in the engine's.
    queued: float = 0.0
    waits: float = 0.0
    tokens: tuple = ()
    retry_of: "Attempt | None" = None
    id: str = ""


def play(fleet, history):
    """Sets each attempt's `id`, and lets every retry window and task run out."""
    for attempt in history:
        rig = fleet.rigs[attempt.replica % len(fleet.rigs)]
        fleet.time.call_later(attempt.at, partial(_arrive, rig, attempt))
    fleet.time.advance(max(attempt.at + attempt.ends for attempt in history) + 70)


def _arrive(rig, attempt):
    tracker, clock, now = rig.sidecar.tracker, rig.clock, rig.clock.now()
    request = chat_body(stream=attempt.stream, messages=[{"content": attempt.body}])
    body, named = json.dumps(request).encode(), attempt.retry_of
    arrival = Arrival(
        inference=Routes([], "", 2**20).recognise("POST", CHAT, body),
        path=CHAT,
        headers=attempt.headers | ({"x-sidecar-retry-of": named.id} if named else {}),
        trusted=True,
        wall=clock.wall(),
        arrived_at=now,
        uploaded_at=now,
        body=body,
    )
    timeline = tracker.arrive(arrival)
    attempt.id, reply = timeline.id, timeline.reply

    def dispatch():
        # An engine each, or an estimate would depend on what else one sidecar had sent there.
        tracker.dispatch(timeline, attempt.engine or f"engine-{attempt.at}", clock.now())

    def token():
        timeline.engine_status = 200
        reply.now = clock.now()
        reply.text(0, "a")
        reply.pace.output(clock.now())
        reply.report_times(EngineTimes(queue=attempt.waits))
        if attempt.stream and reply.pace.events == 1:
            tracker.progressed(timeline, clock.now())

    def end():
        if attempt.how == "completed":
            token()
            reply.report(Usage(input=10, output=reply.pace.events))
            reply.finish(0, "stop")
        elif attempt.how in ("error", "refused") and not attempt.tokens:
            timeline.engine_answered(503 if attempt.how == "error" else 400)
        tracker.end(timeline, STOPS[attempt.how], clock.now())
        tracker.close(timeline)

    if attempt.how != "shed":
        clock.call_later(attempt.queued, dispatch)
    for at in attempt.tokens:
        clock.call_later(at, token)
    clock.call_later(attempt.ends, end)


def random_history(seed, calls=40):
    """Calls that overlap, fail in every way, and are retried by every kind of link."""
    draw, history = random.Random(seed), []
    for call in range(calls):
        at, earlier = draw.uniform(0, 40), None
        link, stream = draw.choice(["header", "key", "count", "body"]), draw.random() < 0.6
        common = {"x-sidecar-deadline": "9s"} if draw.random() < 0.3 else {}
        common |= {"x-sidecar-task": f"job-{call // 4}"} if call < calls // 2 else {}
        common |= {"idempotency-key": f"key-{call}"} if link == "key" else {}
        for retries in range(draw.randint(1, 4)):
            headers = common | {"x-sidecar-class": draw.choice(["interactive", "batch"])}
            headers |= {"x-stainless-retry-count": str(retries)} if link == "count" else {}
            how, waits = draw.choice([*STOPS, "completed", "error"]), draw.expovariate(0.6)
            tokens = [waits + 0.1]
            while len(tokens) < 4:
                tokens.append(tokens[-1] + draw.expovariate(0.8))
            ends = 0.05 if how == "refused" else tokens[-1]
            del tokens[-1]
            has_output = stream and (how == "completed" or (how == "error" and draw.random() < 0.6))
            replica = draw.randrange(3)
            attempt = Attempt(at, ends, how, f"call {call}", headers, replica, stream=stream)
            attempt.waits, attempt.tokens = waits, tuple(tokens) if has_output else ()
            attempt.retry_of = earlier if link == "header" else None
            history.append(earlier := attempt)
            if how in ("completed", "refused"):
                break
            at += ends + draw.uniform(0.2, 3)
    return history
