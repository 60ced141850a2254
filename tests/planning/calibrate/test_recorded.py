"""A journal that `sidecar replay` wrote against llama-server b9222, run with `--parallel 4`.

It had one CPU thread, on a machine whose other work slowed it about threefold for the last third.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from sidecar.cli import app
from sidecar.config import parse_config
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.spec import EngineSpec
from sidecar.planning.traces import ReadOptions, load_trace


@pytest.fixture
def journal(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("llama-server.db"), tmp_path))


def test_its_slots_cache_and_speeds_are_found(journal):
    trace = load_trace([journal], ReadOptions())
    found = calibrate(trace)
    model = found.model
    assert (model.slots, found.slots_seen_full, model.prefill_batch_tokens) == (4, True, 2048)
    assert model.cached_base_tokens == 24
    assert (model.kv_tokens, model.cold_start_s) == (None, None)
    # Noise must not hand all the time to the further terms. Alone, a token took 30 to 49 ms.
    assert 0.025 < model.step_time(1, 120) < 0.06
    assert model.prefill_per_token_s > 100 * model.prefill_per_pair_s > 0
    # The slow spell is in the held-out part, and must not be hidden.
    assert found.held_out_error["completion_mean"] > 0.5
    assert model.speed_error > 0.15


def test_the_fit_is_much_the_same_without_the_engine_s_own_times(journal):
    trace = load_trace([journal], ReadOptions())
    hidden = pl.lit(None, pl.Float64)
    requests = trace.requests.with_columns(engine_wait_s=hidden, prefill_s=hidden)
    told, untold = (
        calibrate(each).model for each in (trace, dataclasses.replace(trace, requests=requests))
    )
    assert untold.slots == 4
    assert untold.prefill_time(150, 24) == pytest.approx(told.prefill_time(150, 24), rel=0.1)
    assert untold.step_time(4, 600) == pytest.approx(told.step_time(4, 600), rel=0.2)


def test_plan_uses_it_and_marks_what_it_does_not_cover(journal, tmp_path):
    workload = tmp_path / "long.yaml"
    workload.write_text(
        "{duration: 10m, traffic: [{rate: 2/min, input_tokens: 1500, output_tokens: 10}]}"
    )
    result = CliRunner().invoke(app, ["plan", str(workload), "--calibrate", str(journal), "--json"])
    answer = json.loads(result.stdout)
    assert (answer["model_source"], answer["calibration"]["requests"]) == ("calibrated", 46)
    assert answer["validation"]["prediction"]["status"] == "awaiting validation"


def test_a_period_narrows_the_demand_and_not_the_calibration(journal):
    def model(**period):
        trace = load_trace([journal], ReadOptions(**period))
        return trace.requests.height, EngineSpec().model(trace, parse_config({})).model

    (whole, fitted), (part, same) = model(), model(since="+10s")
    assert (part < whole, same) == (True, fitted)
