"""What a journal cannot tell is null or assumed, and the error is of unseen requests."""

import dataclasses
import math

import pytest

from sidecar.config import parse_config
from sidecar.demo.engine import EngineSettings
from sidecar.journal.layout import Environment
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.spec import EngineSpec
from sidecar.planning.simulate import PlanError
from sidecar.planning.traces import ReadOptions, load_trace, trace_from_records
from sidecar.record import Event, EventKind, Outcome, ServedBy, rfc3339
from tests.fake_clock import WALL_AT_START
from tests.planning.calibrate.engines import (
    Served,
    arrivals,
    journal_of,
    on_fake_engine,
    record_of,
)

FAST = EngineSettings(slots=3, prefill_base_s=0.1, prefill_rate=2000, step_per_request_s=0.004)
SLOW = EngineSettings(
    slots=3, prefill_base_s=0.2, prefill_rate=1000, step_s=0.04, step_per_request_s=0.008
)


def usual(count=80, rate=1.0):
    return on_fake_engine(FAST, arrivals(count, rate))


def then_slower(fast, slow):
    calls = arrivals(fast + slow, rate=0.3)
    for call in calls[fast:]:
        call.at += 60
    return on_fake_engine(FAST, calls[:fast]) + on_fake_engine(SLOW, calls[fast:])


def says(found, text):
    return any(text in note for note in found.notes)


def test_a_trace_without_service_is_refused(tmp_path):
    file = tmp_path / "usage.csv"
    file.write_text("time,input_tokens,output_tokens\n" + "1,10,10\n" * 50)
    with pytest.raises(PlanError, match=r"usage\.csv.*not how it was served"):
        calibrate(load_trace([file], ReadOptions()))


@pytest.mark.parametrize(
    ("count", "changes", "has"),
    [
        (19, {}, "19 requests"),
        (50, {"outcome": Outcome.UPSTREAM_ERROR}, "0 requests"),
        (50, {"outcome": None, "ended_s": None}, "0 requests"),
        (50, {"served_by": ServedBy.OVERFLOW}, "0 requests"),
        (50, {"output_tokens": None}, "0 requests"),
        (50, {"client_stall_s": 3.0}, "0 requests"),
    ],
)
def test_too_little_says_how_much_there_is(count, changes, has):
    with pytest.raises(PlanError, match=f"made.db has {has} .* at least 20"):
        calibrate(journal_of(usual(count), **changes))


def test_a_few_requests_give_a_model_but_no_error():
    found = calibrate(journal_of(usual(22)))
    assert found.held_out_requests == 0
    assert set(found.held_out_error.values()) == {None}
    assert says(found, "error is not known")


def test_lone_requests_of_one_size_leave_the_rest_assumed():
    calls = on_fake_engine(FAST, [Served(10.0 * n, 400, 21) for n in range(40)])
    found = calibrate(journal_of(calls))
    model = found.model
    assert (model.slots, model.kv_tokens, model.cold_start_s) == (1, None, None)
    assert model.prefill_time(400) == pytest.approx(0.3, rel=0.01)
    assert not found.slots_seen_full
    assert {"slots", "prefill_base_s", "step_per_context_token_s"} <= set(found.assumed)
    assert says(found, "the engine may have more")

    told = EngineSpec(slots=4).model(journal_of(calls), parse_config({})).model
    assert told.slots == 4
    assert told.step_time(4) == pytest.approx(4 * 0.02, rel=0.01)
    assert "step_per_request_s" in found.assumed

    blind = calibrate(journal_of(calls, stream=False))
    assert "prefill_per_token_s" in blind.assumed
    assert blind.model.prefill_time(400) + 20 * blind.model.step_time(1) == pytest.approx(
        0.7, rel=0.01
    )


def test_the_held_out_error_shows_an_engine_that_slowed_after_the_rest():
    found = calibrate(journal_of(then_slower(90, 30)))
    assert found.held_out_error["completion_mean"] > 0.35
    assert says(found, "off on the held-out")
    assert found.model.speed_error > 0.2
    assert 0.12 <= calibrate(journal_of(usual())).model.speed_error < 0.125


def test_only_the_newest_engine_is_fitted():
    calls = then_slower(60, 40)
    environments = tuple(
        Environment(
            at=rfc3339(WALL_AT_START + at),
            run="run",
            sidecar_version="0",
            config_digest="",
            observed={"engine": "vllm", "engine_version": version},
        )
        for at, version in ((0, "1"), (calls[60].at - 1, "2"))
    )
    found = calibrate(dataclasses.replace(journal_of(calls), environments=environments))
    assert found.requests == 40
    assert found.model.prefill_time(1000) == pytest.approx(1.2, rel=0.02)


def test_stalls_failures_and_other_models_do_not_bend_the_speeds():
    calls = usual(120)
    calls[-1].ended += 300
    gone = {"first_token_s": None, "tpot_s": None, "final_s": None, "output_tokens": None}
    extra = [
        *(record_of(calls[n], 200 + n, model="other") for n in range(30)),
        *(record_of(calls[n], 300 + n, outcome=Outcome.REJECTED, **gone) for n in range(30)),
        *(
            record_of(calls[n], 400 + n, outcome=Outcome.ABANDONED, ended_s=0.01, **gone)
            for n in (5, 50, 110)
        ),
    ]
    found = calibrate(journal_of(calls, extra))
    assert found.model.slots == 3
    assert found.model.prefill_time(1000) == pytest.approx(0.6, rel=0.02)
    assert found.model.step_time(1, 1000) == pytest.approx(0.02, rel=0.04)
    assert says(found, "1 stall")
    assert says(found, "30 requests for others")


def test_time_before_the_engine_is_not_the_engine_s():
    records = []
    for number, call in enumerate(usual()):
        before, queue = number % 3, number % 5
        record = record_of(call, number, before_s=before, queue_s=queue)
        record.received_at = rfc3339(WALL_AT_START + call.at - queue)
        record.first_token_s += before + queue
        record.ended_s += before + queue
        records.append(record)
    found = calibrate(trace_from_records(records))
    assert found.model.prefill_time(1000) == pytest.approx(0.6, rel=0.02)
    assert says(found, "queued in the sidecar")


def test_cached_tokens_cost_nothing_and_their_share_is_learned():
    records = []
    for number, call in enumerate(usual()):
        cached = 30 if number % 2 or not number else 64
        hashes = [] if number % 2 else ["00000000000000aa"]
        counts = {"input_tokens": call.inputs + cached, "cached_tokens": cached}
        records.append(record_of(call, number, prefix_hashes=hashes, **counts))
    model = calibrate(trace_from_records(records)).model
    assert (model.cached_base_tokens, model.prefix_hit_ratio) == (30, 1)
    assert model.prefill_time(330, 30) == pytest.approx(0.25, rel=0.02)


def test_the_cold_start_prefers_a_load_to_an_outage():
    def ready(seconds, timed_from):
        detail = {"timed_from": timed_from}
        at = rfc3339(WALL_AT_START)
        return Event(at=at, kind=EventKind.UPSTREAM_READY, cold_start_s=seconds, detail=detail)

    outage, load = ready(900, "down"), ready(40, "loading")
    assert calibrate(journal_of(usual(22), events=[outage, load])).model.cold_start_s == 40
    found = calibrate(journal_of(usual(22), events=[outage]))
    assert found.model.cold_start_s == 900
    assert says(found, "when the engine went down")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda n: Served(n, 100 + n, 1, n, n + 0.2, n + 0.2),
        lambda n: Served(n, 100, 5, n, n, n),
        lambda n: Served(0, 1, 5, 0, 0, 0),
        lambda n: Served(0, 10**9, 10**6, 0, 1, 2),
    ],
    ids=["one token", "no time", "one moment", "huge"],
)
def test_odd_journals_give_finite_speeds(call, stream):
    found = calibrate(journal_of([call(n) for n in range(40)], stream=stream))
    model = found.model
    numbers = [model.prefill_time(100), model.step_time(3, 100), model.speed_error]
    numbers += [model.prefill_noise, model.decode_noise, *found.held_out_error.values()]
    assert all(0 <= number < math.inf for number in numbers if number is not None)


def test_replies_of_one_token_say_nothing_of_decoding():
    calls = [Served(n, 100 + n, 1, n, n + 0.2, n + 0.2) for n in range(40)]
    found = calibrate(journal_of(calls))
    assert "step_s" in found.assumed
    assert found.model.step_time(1) == pytest.approx(found.model.prefill_time(1))
