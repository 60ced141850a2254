import numpy as np
import pytest

from sidecar.config import load_config
from sidecar.planning.report.service import summarise
from sidecar.planning.report.suggestion import suggest
from sidecar.planning.traces import ClassTargets
from tests.journal.feed import task
from tests.planning.report.made import population, served, unserved


@pytest.fixture
def suggested(tmp_path):
    def load(*given, **changes):
        everyone = population(*given, **changes)
        text = suggest(everyone, summarise(everyone))
        (tmp_path / "suggested.yaml").write_text(text)
        return text, load_config(tmp_path / "suggested.yaml", {}).classes

    return load


def test_the_measured_service_meets_the_goal_and_one_thrice_as_slow_does_not(suggested):
    times = np.random.default_rng(0).lognormal(0.5, 0.4, (2000, 3))
    text, classes = suggested([served(n, *row) for n, row in enumerate(times.tolist())])
    chosen = classes["interactive"]
    limits = [chosen.targets.wait, chosen.targets.first_token, chosen.targets.completion]
    assert (times.cumsum(1) <= limits).all(1).mean() >= chosen.goal
    assert (3 * times.cumsum(1) <= limits).all(1).mean() < chosen.goal
    assert "Only" not in text


def test_a_class_keeps_its_goal_and_its_choice_of_objectives(suggested):
    recorded = {"batch": ClassTargets(goal=0.9, targets={"completion": 60})}
    records = [served(0, generation=10_000, class_name="batch")]
    _, classes = suggested(records, [task(final_s=100.0)], targets=recorded)
    batch = classes["batch"]
    assert (batch.goal, batch.task_completion) == (0.9, 180)
    assert batch.targets.by_objective() == {"completion": 5 * 3600}


def test_it_says_what_to_doubt(suggested):
    text, _ = suggested([served(0), unserved(1, "rejected")], assumed=True)
    for doubt in ("ASSUMED", "takes 299 without a miss", "50% failed", "overload"):
        assert doubt in text


def test_any_name_gives_a_class_that_loads(suggested):
    names = ["Gold Tier", "gold_tier", "on", "7", "模型", "a\nlisten: x", "x" * 200]
    records = [served(n, class_name=name) for n, name in enumerate(names)]
    _, classes = suggested([*records, unserved(9, "rejected", class_name="shed")])
    assert len(classes) == 3 + len(names) + 1
