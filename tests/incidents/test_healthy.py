"""Nothing pages on a healthy server, and the judge's rules on simulated services."""

import pytest

from benchmarks.incidents.scenarios import HEALTHY, TROUBLES, play, play_healthy
from sidecar.incidents.incident import IncidentCause
from sidecar.incidents.judge import IncidentJudge, incidents_in
from sidecar.incidents.observation import ClassSeen, EngineSeen, Observation, TeamSeen
from tests.incidents.service import USUAL


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("kind", HEALTHY)
def test_an_oddity_of_a_healthy_server_is_no_incident(kind, seed):
    outcomes = play_healthy(kind, seed)
    assert "ok" in outcomes.states
    assert not outcomes.incidents


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_trouble_is_named_with_no_metrics_no_limit_and_no_streams(cause):
    result = play(cause, 4, metrics=None, limit=None, stream_share=0)
    assert [(each.cause, each.recovered) for each in result.incidents] == [(cause, True)]
    assert incidents_in(result.outcomes.observations) == result.incidents


async def test_long_replies_that_do_not_stream_page_nobody_and_are_not_green(service):
    service.stream = False
    await service.start()
    await service.run(30, *USUAL)
    await service.run(6, "rag", tokens=120)
    await service.run(100)
    assert await service.state() == "unknown"
    await service.run(60)
    assert await service.incidents() == await service.messages() == []


@pytest.mark.parametrize("status", [400, 429, 500])
async def test_one_callers_bad_requests_page_nobody(service, status):
    await service.start()
    await service.run(30, *USUAL)
    service.status = lambda call: status if "rag" in call.header("authorization") else 200
    await service.run(60, "chat", "rag", "rag", "rag")
    assert await service.incidents() == []
    assert await service.state() == ("ok" if status == 400 else "degraded")


async def test_one_slow_request_at_night_pages_nobody(service):
    await service.start()
    service.speed = 0
    await service.run(1, "chat")
    await service.run(120)
    assert (await service.incidents(), await service.state()) == ([], "degraded")


def judged(*steps):
    """Each step is an engine's state, and how many requests are late in it."""
    judge = IncidentJudge()
    for number, (engine, late) in enumerate(steps):
        counts = {"in_flight": late, "overdue": late, "became_late": late, "served": 5 * (not late)}
        seen = Observation(5.0 * number, 5.0, engines={"e": engine})
        seen.classes, seen.teams = {"c": ClassSeen(**counts)}, {"t": TeamSeen(**counts)}
        judge.observe(seen)
    return judge.open and judge.open.cause


CALM = [(EngineSeen(completed=5), 0)] * 8


def on_demand_load(steps):
    return [(EngineSeen(held=3, loading_s=5.0 * n, loads=n == 1), 3) for n in range(1, steps + 1)]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (on_demand_load(100), None),
        (on_demand_load(130), "model_loading"),
        ([*on_demand_load(6), *CALM[:2]] * 4, None),
        ([*on_demand_load(6), *CALM[:2]] * 4 + on_demand_load(8), "model_loading"),
        ([(EngineSeen("loading", 5.0 * n, longest_load_s=50), 3) for n in range(29)], None),
        (
            [(EngineSeen("loading", 5.0 * n, longest_load_s=50), 3) for n in range(36)],
            "model_loading",
        ),
        ([(EngineSeen("down", 5.0 * n), 0) for n in range(119)], None),
        ([(EngineSeen("down", 5.0 * n), 0) for n in range(123)], "engine_down"),
    ],
)
def test_where_a_load_or_an_unused_outage_stops_being_ordinary(steps, cause):
    assert judged(*CALM, *steps) == cause


@pytest.mark.parametrize(("steps", "cause"), [(170, None), (190, IncidentCause.ENGINE_DOWN)])
def test_an_engine_that_was_never_ready_may_be_loading(steps, cause):
    assert judged(*((EngineSeen("starting", 5.0 * n), 3) for n in range(steps))) == cause


def test_an_outages_length_goes_on_through_a_restart_of_the_sidecar():
    down = [EngineSeen(state="down", unready_s=5.0 * n) for n in range(1, 130)]
    engines = [EngineSeen(), *down, EngineSeen(state="starting", unready_s=5.0)]
    seen = [Observation(5.0 * n, 5.0, engines={"e": each}) for n, each in enumerate(engines, 1)]
    (incident,) = incidents_in(seen)
    assert incident.figures == {"down_s": 650}


@pytest.mark.parametrize("seed", [3, 16])
def test_the_work_that_a_retry_storm_leaves_behind_is_no_other_cause(seed):
    assert play("retry_storm", seed).found == "retry_storm"
