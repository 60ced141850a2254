"""The fit finds the settings of engines whose settings are known."""

import dataclasses

import polars as pl
import pytest

from sidecar.config import parse_config
from sidecar.demo.engine import EngineSettings
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.spec import EngineSpec
from sidecar.planning.simulate import Scenario, demand_of, simulate
from sidecar.planning.traces import columns
from tests.planning.calibrate.engines import (
    arrivals,
    journal_of,
    on_batching_engine,
    on_fake_engine,
    record_of,
)

FAKE = EngineSettings(
    slots=5, prefill_base_s=0.1, prefill_rate=2000, step_s=0.02, step_per_request_s=0.004
)
WHAT_IS_KNOWN = {
    "reported": {"reports": True},
    "reported without a stream": {"reports": True, "stream": False},
    "streams": {},
    "only the end": {"stream": False},
}


def prefill_time(tokens):
    return 0.05 + tokens * 2e-4 + tokens**2 / 2 * 1e-7


def step_time(batch, context):
    return 0.02 + 0.006 * min(batch, 3) + 0.002 * batch + context * 2e-6


@pytest.mark.parametrize("known", WHAT_IS_KNOWN)
def test_the_fake_engine_is_recovered(known):
    calls = on_fake_engine(FAKE, arrivals(240, rate=1.9))
    found = calibrate(journal_of(calls, **WHAT_IS_KNOWN[known]))
    model = found.model
    assert (model.slots, found.slots_seen_full, found.largest_batch) == (5, True, 5)
    assert model.prefill_batch_tokens is None
    for tokens in (300, 1800):
        assert model.prefill_time(tokens) == pytest.approx(0.1 + tokens / 2000, rel=0.06)
    for batch in (1, 3, 5):
        assert model.step_time(batch, 1000 * batch) == pytest.approx(
            0.016 + 0.004 * batch, rel=0.05
        )
    assert found.held_out_requests == 60
    assert found.held_out_error["completion_mean"] < 0.05
    streamed = WHAT_IS_KNOWN[known].get("stream", True)
    assert (found.held_out_error["first_token_p95"] is not None) == streamed


@pytest.mark.parametrize("known", WHAT_IS_KNOWN)
def test_an_engine_whose_prompts_hold_up_its_batch_is_recovered(known):
    calls = on_batching_engine(arrivals(240, rate=0.85), 4, prefill_time, step_time)
    found = calibrate(journal_of(calls, **WHAT_IS_KNOWN[known]))
    assert any("is rough" in note for note in found.notes) == (known == "only the end")
    model = found.model
    assert (model.slots, model.prefill_batch_tokens) == (4, 2048)
    for tokens in (500, 1800):
        assert model.prefill_time(tokens) == pytest.approx(prefill_time(tokens), rel=0.06)
    for batch, context in ((1, 300), (1, 1800), (3, 3000), (4, 6000)):
        assert model.step_time(batch, context) == pytest.approx(step_time(batch, context), rel=0.06)
    assert found.held_out_error["completion_mean"] < 0.1
    assert "prefill_batch_tokens" in found.assumed


def test_slots_are_found_though_few_ever_decode_at_once():
    settings = EngineSettings(slots=12, prefill_base_s=1.0, step_s=0.002, step_per_request_s=0)
    calls = on_fake_engine(settings, arrivals(300, rate=9.5, outputs=(2, 6)))
    assert calibrate(journal_of(calls)).model.slots == 12


def test_a_large_journal_is_sampled_where_it_is_crowded():
    calls = arrivals(6000, rate=0.2, outputs=(2, 10))
    for call in calls[1300:1330]:
        call.at = calls[1300].at + (call.at - calls[1300].at) / 100
    found = calibrate(journal_of(on_fake_engine(FAKE, calls), reports=True))
    assert found.requests <= 4000
    assert (found.model.slots, found.slots_seen_full) == (5, True)
    assert found.model.prefill_time(1000) == pytest.approx(0.6, rel=0.02)


def test_replicas_are_kept_apart():
    one, two = (on_fake_engine(FAKE, arrivals(100, rate=1.9, seed=seed)) for seed in (1, 2))
    others = [record_of(call, 1000 + n, upstream="two") for n, call in enumerate(two)]
    found = calibrate(journal_of(one, others))
    assert (found.model.slots, found.replicas_seen) == (5, (2,))
    assert found.calibrated_up_to.requests_per_s == pytest.approx(1.9, rel=0.2)
    assert found.held_out_error["completion_mean"] < 0.05


def test_kv_capacity_comes_from_the_engine_s_gauge():
    settings = EngineSettings(slots=8, kv_cache_tokens=40_000)
    rows = []

    def read(now, engine):
        # A window is dated by its start, and keeps its last reading.
        name = "engine_kv_cache_usage_ratio"
        rows.append({"at": now - 9, "name": name, "upstream": "one", "value": engine.kv_usage})

    calls = on_fake_engine(settings, arrivals(150, rate=0.5, outputs=(200, 600)), read)
    trace = journal_of(calls, reports=True)
    readings = columns.conform(pl.DataFrame(rows), columns.READINGS)
    found = calibrate(dataclasses.replace(trace, readings=readings))
    assert found.model.kv_tokens == pytest.approx(40_000, rel=0.05)
    assert calibrate(dataclasses.replace(trace, readings=readings[:5])).model.kv_tokens is None


def test_a_large_batch_of_quick_steps_is_recovered_from_whole_replies():
    def step(batch, context):
        return 0.008 + batch * 1e-4 + context * 4e-8

    calls = arrivals(400, rate=12, outputs=(30, 200))
    calls = on_batching_engine(calls, 24, lambda tokens: 0.002 + tokens * 2e-5, step)
    model = calibrate(journal_of(calls, stream=False)).model
    assert model.slots == 24
    assert model.prefill_time(1000) == pytest.approx(0.022, rel=0.1)
    assert model.step_time(20, 20_000) == pytest.approx(step(20, 20_000), rel=0.05)


@pytest.mark.parametrize("known", ["reported", "streams"])
def test_other_slots_change_the_future_and_not_the_speeds(known):
    def served_with(slots):
        settings = EngineSettings(slots=slots, step_s=0.02, step_per_request_s=0.0002)
        return on_fake_engine(settings, arrivals(520, rate=9, outputs=(100, 200)))

    config = parse_config({})
    journal = journal_of(served_with(32), **WHAT_IS_KNOWN[known])
    model, calibration = EngineSpec(slots=64).model(journal, config)
    assert (model.slots, calibration.model.slots) == (64, 32)
    assert model.step_time(32, 32_000) == pytest.approx(0.0262, rel=0.02)
    run, real = (
        simulate(demand_of(journal, config), Scenario(config=config), model),
        served_with(64),
    )
    assert max(call.began - call.at for call in served_with(32)) > 5
    assert run.on_time_share == 1
    assert run.mean("completion") == pytest.approx(
        sum(c.ended - c.at for c in real) / 520, rel=0.03
    )


@pytest.mark.parametrize("known", ["reported", "streams"])
def test_a_backlog_that_began_before_a_sampled_stretch_is_not_taken_for_work(known):
    def step(batch, context):
        return 0.015 + batch * 3e-4

    calls = arrivals(4200, rate=25, outputs=(10, 30))
    on_batching_engine(calls, 16, lambda tokens: tokens / 50_000, step)
    assert calls[-1].began - calls[-1].at > 5
    model = calibrate(journal_of(calls, **WHAT_IS_KNOWN[known])).model
    assert model.slots == 16
    assert model.prefill_time(1000) == pytest.approx(0.02, rel=0.15)
    assert model.step_time(16, 16_000) == pytest.approx(step(16, 0), rel=0.1)


def test_a_change_of_kernel_at_some_length_is_learned():
    def prefill(tokens):
        return tokens * (0.006 if tokens < 64 else 0.004)

    calls = on_batching_engine(arrivals(200, rate=1, inputs=(40, 200)), 4, prefill, step_time)
    model = calibrate(journal_of(calls, reports=True)).model
    for tokens in (55, 75, 150):
        assert model.prefill_time(tokens) == pytest.approx(prefill(tokens), rel=0.07)


def test_a_large_engine_near_its_limit_is_recovered_from_whole_replies():
    def step(batch, context):
        return 0.015 + batch * 3e-4

    calls = arrivals(500, rate=3.8, inputs=(100, 2200), outputs=(20, 400))
    on_batching_engine(calls, 32, lambda tokens: tokens / 12_000, step)
    model = calibrate(journal_of(calls, stream=False)).model
    assert model.slots == 32
    assert model.prefill_time(1200) == pytest.approx(0.1, rel=0.15)
    assert model.step_time(32, 40_000) == pytest.approx(step(32, 0), rel=0.1)
