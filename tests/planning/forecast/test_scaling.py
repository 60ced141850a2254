import numpy as np
import pytest

from sidecar.config import parse_config
from sidecar.planning.forecast.autoscaler import Autoscaler, ScalingRule
from sidecar.planning.forecast.scaling import compare_scaling, daily_forecasts
from sidecar.planning.pages.scaling import scaling_section
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import EngineModel, ScalingSignal, Scenario, demand_of
from sidecar.planning.traces import load_trace
from tests.planning.forecast.generated import HOURS
from tests.planning.forecast.traces import write_arrivals

MODEL = EngineModel(slots=2, service_s=240, cold_start_s=600)
# Half a replica at night, and five for an hour.
A_DAY = [0.25] * 10 + [2.5] + [0.25] * 13


def study_of(folder, rates):
    trace, config = load_trace([write_arrivals(folder / "t.csv", rates)]), parse_config({})
    demand = demand_of(trace, config)
    return Study(trace=trace, demand=demand, model=MODEL, scenario=Scenario(config=config))


def test_a_forecast_meets_a_daily_step_that_reacting_is_late_for(tmp_path):
    found = compare_scaling(study_of(tmp_path, A_DAY * 3))
    fixed, reactive, led = found.fixed, found.reactive, found.forecast_led
    assert reactive.attainment < led.attainment < fixed.attainment == 1
    # It is blind on the first day of three, and only then.
    assert 1 - led.attainment == pytest.approx((1 - reactive.attainment) / 3, rel=0.1)
    assert fixed.gpu_hours == pytest.approx(72 * fixed.peak_replicas, rel=0.01)
    assert reactive.gpu_hours < led.gpu_hours < 0.6 * fixed.gpu_hours
    # A service rate cannot judge the default first token, but a miss is still a miss.
    assert (fixed.meets_targets, reactive.meets_targets) == (None, False)
    assert found.forecast_from_s == 24 * 3600


def test_a_short_trace_has_no_forecast_and_says_so(tmp_path):
    found = compare_scaling(study_of(tmp_path, [2]))
    assert found.forecast_led is None
    assert "needs over a day" in str(scaling_section(found))


def test_the_schedule_knows_nothing_of_its_own_day():
    usual, surge = (
        daily_forecasts(np.array(peaks), HOURS, 600) for peaks in (A_DAY * 5, A_DAY * 3 + [3] * 48)
    )
    assert np.array_equal(usual[: 4 * 24], surge[: 4 * 24], equal_nan=True)
    assert np.any(usual[4 * 24 : 5 * 24] != surge[4 * 24 : 5 * 24])


def load(ready, **counts):
    none = dict.fromkeys(ScalingSignal.__struct_fields__, 0)
    return ScalingSignal(**none | {"ready": ready} | counts)


def test_it_scales_up_at_once_within_limits_and_down_after_ten_minutes():
    scaler = Autoscaler(ScalingRule(slots=1, headroom=0, min_replicas=1, lead_s=0), most=12)
    assert [scaler.desired(load(n, running=50)) for n in (1, 1, 5, 10)] == [1, 5, 10, 12]
    idle = [scaler.desired(load(12)) for _ in range(44)]
    assert (set(idle[:40]), idle[-1]) == ({12}, 1)


def test_a_shed_lineage_counts_once():
    def wanted(**counts):
        scaler = Autoscaler(ScalingRule(slots=1, headroom=0, min_replicas=1, lead_s=0), most=99)
        busy = load(5, served=1, served_work_s=6, **counts)
        return [scaler.desired(busy) for _ in range(10)][-1]

    assert wanted(shed=60, retries=40) == wanted(shed=20) == 8
