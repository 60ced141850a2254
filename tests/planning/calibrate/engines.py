"""Journals of engines whose speeds are known, made on a fake clock."""

import dataclasses
import math
from collections import deque
from dataclasses import dataclass
from random import Random

from sidecar.demo.engine import Truth
from sidecar.demo.engine_model import EngineJob, TimingModel
from sidecar.planning.traces import trace_from_records
from sidecar.record import Outcome, Record, TokenSource, WaitSource, rfc3339
from tests.fake_clock import WALL_AT_START, FakeClock


@dataclass(eq=False)
class Served:
    at: float
    inputs: int
    outputs: int
    began: float = math.nan
    first: float = math.nan
    ended: float = math.nan


def arrivals(count, rate, seed=1, inputs=(100, 2000), outputs=(10, 80)):
    random, at, made = Random(seed), 0.0, []
    for _ in range(count):
        made.append(Served(at, random.randint(*inputs), random.randint(*outputs)))
        at += random.expovariate(rate)
    return made


def on_fake_engine(settings, calls, watch=None):
    """`watch` is called with the time and the engine, every 10 s."""
    clock = FakeClock()
    engine = TimingModel(settings, clock)

    def send(call):
        truth = Truth(id="", route="chat", received_at=call.at, input_tokens=call.inputs)

        def done():
            call.began, call.ended = truth.started_at, clock.now()
            call.first = truth.started_at + truth.prefill_s

        engine.submit(EngineJob(truth, call.outputs, lambda _: None, done))

    for call in calls:
        clock.call_later(call.at, lambda call=call: send(call))
    for moment in range(10, int(calls[-1].at), 10) if watch else ():
        clock.call_later(moment, lambda: watch(clock.now(), engine))
    while clock.pending:
        clock.advance(1000)
    return calls


def on_batching_engine(calls, slots, prefill_time, step_time, chunk_tokens=2048):
    """Step by step, as llama-server works: a token for each that decodes, then prompt tokens."""
    now, waiting, running = 0.0, deque(calls), {}
    while waiting or running:
        now = now if running else max(now, waiting[0].at)
        while waiting and waiting[0].at <= now and len(running) < slots:
            waiting[0].began = now
            running[waiting.popleft()] = {"read": 0, "made": 0}
        decoding = [call for call, state in running.items() if state["made"]]
        context = sum(call.inputs + running[call]["made"] for call in decoding)
        now += step_time(len(decoding), context) if decoding else 0
        room = chunk_tokens
        for call, state in running.items():
            taken = min(room, call.inputs - state["read"])
            room, state["read"] = room - taken, state["read"] + taken
            now += prefill_time(call.inputs) * taken / call.inputs
        for call, state in list(running.items()):
            if state["read"] == call.inputs:
                call.first = call.first if state["made"] else now
                state["made"] += 1
            if state["made"] == call.outputs:
                call.ended = now
                del running[call]
    return calls


def record_of(call, number, *, reports=False, stream=True, **changes):
    steps = call.outputs - 1
    fields = {
        "id": f"r{number}",
        "root_id": f"r{number}",
        "received_at": rfc3339(WALL_AT_START + call.at),
        "class_name": "interactive",
        "model": "small",
        "route": "/v1/chat/completions",
        "dialect": "openai_chat",
        "stream": stream,
        "upstream": "one",
        "before_s": 0.0,
        "queue_s": 0.0,
        "engine_wait_s": call.began - call.at if reports else None,
        "engine_wait_source": WaitSource.REPORTED if reports else WaitSource.UNKNOWN,
        "prefill_s": call.first - call.began if reports else None,
        "first_token_s": call.first - call.at if stream else None,
        "tpot_s": (call.ended - call.first) / steps if stream and steps else None,
        "final_s": call.ended - call.at,
        "ended_s": call.ended - call.at,
        "input_tokens": call.inputs,
        "output_tokens": call.outputs,
        "token_source": TokenSource.REPORTED,
        "outcome": Outcome.COMPLETED,
    }
    return Record(**fields | changes)


def journal_of(calls, extra=(), events=(), **options):
    records = [record_of(call, number, **options) for number, call in enumerate(calls)]
    trace = trace_from_records([*records, *extra], events=events)
    return dataclasses.replace(trace, sources=("made.db",))
