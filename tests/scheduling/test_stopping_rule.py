import pytest

from sidecar.config import Duration
from sidecar.config.schema import StoppingRule
from sidecar.scheduling.stopping_rule import Guard
from tests.scheduling.desk import Desk


def changes(misses, goal=0.9, until=400):
    """When the rule engages and lets go, with a verdict each second."""
    guard, times = Guard(StoppingRule(after=Duration(30)), goal), []
    for second in range(until):
        guard.missed(second) if second in misses else guard.met()
        guard.advance(second)
        if guard.engaged != len(times) % 2:
            times.append(second)
    return times


@pytest.mark.parametrize(
    ("misses", "expected"),
    [
        (range(10, 40), []),
        (range(10, 41), [40, 100]),
        (range(10, 100, 3), [40, 157]),
        # A brief burst and a stray miss later are not one long failure.
        ([*range(10, 20), 45], []),
        # One in fifteen is within the goal, but not by enough to resume.
        (range(10, 300, 15), []),
        ([*range(10, 41), *range(55, 200, 15)], [40, 250]),
        ([*range(10, 41), *range(70, 400, 30)], [40, 100]),
    ],
)
def test_it_engages_after_a_sustained_failure_and_resumes_with_hysteresis(misses, expected):
    assert changes(misses) == expected


@pytest.mark.parametrize("action", ["pause", "shed"])
def test_a_request_stuck_in_the_queue_stops_only_the_classes_below(action):
    desk = Desk(
        ageing=None, classes={"long_running": {"stopping_rule": {"after": 10, "action": action}}}
    )
    desk.submit("b0 l1 b1")
    for _ in range(71):
        desk.after(1)
    desk.submit("i1")
    assert desk.finish_all() == "b0 i1 l1"
    assert desk.refused == ({"b1": "class_stopped"} if action == "shed" else {})
    desk.after(60)
    assert desk.running == ([] if action == "shed" else ["b1"])
