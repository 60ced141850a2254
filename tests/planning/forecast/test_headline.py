"""On random histories and fleets, the headline agrees with itself and with the hours under it."""

import re
from collections import Counter

import numpy as np

from sidecar.config import parse_config
from sidecar.planning.forecast.build import build
from sidecar.planning.forecast.events import KnownEvent
from sidecar.planning.pages.forecast import document
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import StatedTargets
from sidecar.planning.simulate import EngineModel, Scenario, demand_of
from sidecar.planning.traces import load_trace
from tests.planning.forecast.generated import HOURS, START, office_hours
from tests.planning.forecast.traces import write_arrivals

CLAIMS = ("already short", "runs out", "may run out", "lasts", "is enough", "No number")


def random_forecast(seed, folder, size_in_proportion):
    random = np.random.default_rng(seed)
    fewest, days = [None, 1, 2, 3, 3, 5, 40][seed % 7], [1, 3, 9, 22][seed % 4]
    replicas = max((fewest or 1) + int(random.choice([-1, 0, 0, 1, 3])), 1)
    # A simulation too can say, by chance, that more load needs fewer replicas.
    size_in_proportion(fewest, lambda: int(random.integers(-1, 2)))
    week = np.arange(days * 24) / 168
    rates = office_hours(HOURS.slots(days * 24)) * (1 + random.choice([-0.2, 0, 0.5]) * week)
    rates *= random.lognormal(0, 0.2, days).repeat(24) / 20
    rates[random.integers(len(rates))] *= random.choice([1, 1, 10])
    trace = load_trace([write_arrivals(folder / "t.csv", rates + 1 / 120 * (week % 1 < 0.01))])
    stated = StatedTargets(0.9, {"completion": 1800})
    config = parse_config({"autoscaling": {"min_replicas": int(random.choice([1, 1, 1, 3]))}})
    scenario = Scenario(config=stated.applied(config), replicas=replicas)
    model, demand = EngineModel(service_s=60, cold_start_s=60), demand_of(trace, config)
    study = Study(trace=trace, demand=demand, model=model, scenario=scenario, stated=stated)
    start = START + (days + int(random.choice([2, 20]))) * 86_400
    event = KnownEvent("x", start, start + 86_400, float(random.choice([0, 1, 3])))
    return build(trace, int(random.choice([5, 168, 400])), [event], study)


def test_the_headline_never_contradicts_itself_or_the_hours(tmp_path, size_in_proportion):
    seen = Counter()
    for seed in range(28):
        found, history = random_forecast(seed, tmp_path, size_in_proportion)
        page, capacity = document(found, history), found.capacity
        [claim] = (claim for claim in CLAIMS if claim in page.headline)
        seen[claim] += 1
        assert (page.tone == "good") == (claim in ("lasts", "is enough") and not found.warnings)
        if (needed := capacity.replicas_for_observed_peak) is None:
            assert (claim, {hour.replicas for hour in found.hours} - {None}) == ("No number", set())
            continue
        assert (claim == "already short") == (needed > capacity.replicas)
        if not found.hours:
            continue
        expected, earliest = capacity.runs_out_at, capacity.may_run_out_at
        assert expected is None or earliest <= expected < capacity.checked_until
        if claim != "already short":
            assert claim == ("runs out" if expected else "may run out" if earliest else "lasts")
            said = re.findall(r"\d{4}-\d\d-\d\d", page.headline.partition(" In the next")[0])
            moments = [expected, earliest] if earliest else [capacity.checked_until]
            assert said == list(dict.fromkeys(moment[:10] for moment in moments if moment))
        short = next((h.start for h in found.hours if h.replicas > capacity.replicas), None)
        assert short == (earliest if earliest and earliest <= found.hours[-1].start else None)
        counts = [hour.replicas for hour in found.hours]
        heaviest = max(found.hours, key=lambda hour: hour.busy_replicas.high)
        triggered = max(int(each["metadata"]["desiredReplicas"]) for each in found.keda_triggers)
        assert capacity.min_replicas <= min(counts) <= max(counts) == heaviest.replicas <= triggered
    assert set(seen) == set(CLAIMS)
