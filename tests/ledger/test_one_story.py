"""Whatever happened, the metrics, API, report, merged journals and simulator tell it alike."""

import contextlib
import random
import sqlite3
from collections import Counter

import pytest

from sidecar.ledger.teams import credential_digest
from sidecar.planning.report.lineages import Population
from sidecar.planning.report.result import add_shared, build
from sidecar.planning.report.service import summarise
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate
from tests.fleet.replicas import Replicas
from tests.ledger.histories import Attempt, play, random_history
from tests.planning.cost.test_observed import PRICES
from tests.rig import has

TARGETS = {"wait": "3s", "first_token": "4s", "silence": "2s", "completion": "10s"}
SETTINGS = {
    "classes": {
        "interactive": {"targets": TARGETS, "task_completion": "40s"},
        "batch": {"targets": {"wait": "8s", "completion": "14s"}},
    },
    "retry_window": "20s",
    "tasks": {"idle": "60s"},
}
LINKS = ["attempt", "link", "outcome", "class"]
TIMES = ["before_s", "first_token_s", "final_s", "ended_s", "deadline_s"]


@pytest.fixture
async def sidecars(tmp_path):
    started = []

    async def start(count, history=None, **settings):
        started.append(fleet := Replicas(tmp_path / str(len(started))))
        for _ in range(count):
            await fleet.add(**SETTINGS | settings)
        if history:
            play(fleet, history)
        return fleet

    yield start
    for fleet in started:
        await fleet.close()


async def in_metrics(fleet):
    scrape, counts = await fleet.rigs[0].scrape(), Counter()
    for sample in scrape.select("slo_verdicts_total"):
        counts["{class} {objective} {verdict}".format_map(sample.labels)] += sample.value
    for sample in scrape.select("requests_total"):
        counts["{class} {outcome}".format_map(sample.labels)] += sample.value
    return +counts


def in_api(records):
    class_of = {record["id"]: record["class"] for record in records}
    counts = Counter("{class} {outcome}".format_map(record) for record in records)
    for record in records:
        counts.update(
            f"{class_of[record['root_id']]} {o} {v}" for o, v in record["verdicts"].items()
        )
    return counts


def in_report(trace):
    counts = Counter()
    for name, service in summarise(trace).classes.items():
        counts.update({f"{name} {outcome}": n for outcome, n in service.outcomes.items()})
        for objective, judged in (service.verdicts | {"on_time": service.on_time}).items():
            for verdict in ("met", "missed", "unmeasured"):
                counts[f"{name} {objective} {verdict}"] += getattr(judged, verdict)
    return +counts


def requests_of(trace, history):
    number = {attempt.id: n for n, attempt in enumerate(history)} | {None: None}
    return {
        number[row["id"]]: (
            [number[row["root_id"]], number[row["parent_id"]], *(row[name] for name in LINKS)],
            pytest.approx([row[name] for name in TIMES], abs=1e-4),
        )
        for row in trace.requests.to_dicts()
    }


def tasks_of(trace):
    names = ["class", "calls", "requests", "failed_calls", "verdict", "final_s", "ended_s"]
    return {row["task"]: [row[name] for name in names] for row in trace.tasks.to_dicts()}


async def compare(sidecars, history):
    """Returns what all agree on: the counts, and the trace merged from three journals."""
    alone = await sidecars(1, history)
    counts = await in_metrics(alone)
    assert in_api(await alone.rigs[0].records()) == counts
    whole = await alone.merged()
    assert in_report(whole) == counts
    expected = requests_of(whole, history)

    merged = await (await sidecars(3, history)).merged()
    for number, (links, times) in requests_of(merged, history).items():
        assert (links, times.expected) == expected[number]
    assert in_report(merged) == counts
    tasks = {name: pytest.approx(task, abs=1e-4) for name, task in tasks_of(whole).items()}
    assert tasks_of(merged) == tasks
    return counts, merged


@pytest.mark.parametrize("seed", range(8))
async def test_any_history(sidecars, seed):
    counts, merged = await compare(sidecars, random_history(seed))
    assert counts["interactive on_time missed"]
    assert any("Linked across replicas" in note for note in merged.notes)


TEAM_SERIES = {
    "requests": ("team_requests_total", {}),
    "input_tokens": ("team_tokens_total", {"type": "input"}),
    "output_tokens": ("team_tokens_total", {"type": "output"}),
    "slot_s": ("team_slot_seconds_total", {}),
    "wait_s": ("team_wait_seconds_total", {}),
    "caused_wait_s": ("team_caused_wait_seconds_total", {}),
    "cost": ("team_cost_total", {}),
    **{v: ("team_verdicts_total", {"verdict": v}) for v in ("met", "missed", "unmeasured")},
}


@pytest.mark.parametrize("seed", range(6))
async def test_the_teams_of_any_history(sidecars, seed):
    history = random_history(seed)
    for attempt in history:
        attempt.engine = "shared"
        attempt.headers["authorization"] = f"Bearer key-{int(attempt.body.split()[1]) % 3}"
    teams = {"rag": {"credential_sha256": [credential_digest("key-0")]}}
    fleet = await sidecars(1, history, teams=teams, prices=PRICES)
    rig = fleet.rigs[0]
    config, scrape = rig.sidecar.config, await rig.scrape()
    live = (await (await rig.admin("/api/teams")).json())["teams"]
    report = build(everyone := Population(await fleet.merged()))
    add_shared(report, everyone, config)
    assert report.teams["rag"]["caused_wait_s"] > 0 < report.teams["nobody"]["caused_wait_s"]
    assert report.teams.keys() == live.keys()
    for name, totals in report.teams.items():
        assert totals == pytest.approx(live[name], abs=1e-3)
        for field, (metric, labels) in TEAM_SERIES.items():
            counted = sum(each.value for each in scrape.select(metric, team=name, **labels))
            assert counted == pytest.approx(totals[field], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
async def test_any_simulated_history(sidecars, seed):
    draw, count = random.Random(seed), 60
    demand = Demand.of_columns(
        at=sorted(draw.uniform(0, 40) for _ in range(count)),
        output_tokens=[draw.randint(2, 120) for _ in range(count)],
        **{"class": draw.choices(["interactive", "batch"], k=count)},
    )
    targets = {"wait": "3s", "first_token": "3.2s", "silence": None, "completion": "6s"}
    classes = {name: {"targets": targets} for name in SETTINGS["classes"]}
    fleet = await sidecars(1, classes=classes, admission={"max_concurrency": 2, "max_queue": 5})
    scenario = Scenario(config=fleet.rigs[0].sidecar.config, client_retries=0)
    run = simulate(demand, scenario, EngineModel(slots=2, prefill_base_s=0.5, step_s=(0.03,)))
    history = []
    for n, call in enumerate(run.calls.to_dicts()):
        how = "shed" if call["final_s"] is None else "completed"
        headers = {"x-sidecar-class": call["class"]}
        history.append(Attempt(call["at"], call["ended_s"], how, str(n), headers, stream=True))
        if how == "completed":
            history[-1].queued, history[-1].tokens = call["wait_s"], (call["first_token_s"],)
    play(fleet, history)
    counts = await in_metrics(fleet)
    assert run.outcomes["rejected"] == counts["interactive rejected"] + counts["batch rejected"] > 0
    for name, simulated in run.classes.items():
        missed = simulated.missed_by_objective | {"on_time": simulated.missed}
        assert {o: counts[f"{name} {o} missed"] for o in missed} == missed
        assert counts[f"{name} on_time met"] == simulated.met
    assert in_report(await fleet.merged()) == counts


async def test_a_silence_that_made_the_client_retry_elsewhere_stays_missed(sidecars):
    silent = Attempt(0, 30, "error", stream=True, tokens=(0.5,))
    retry = Attempt(4, 2, replica=1, stream=True, tokens=(0.5,), retry_of=silent)
    counts, _ = await compare(sidecars, [silent, retry])
    assert (counts["interactive silence missed"], counts["interactive silence met"]) == (1, 0)


@pytest.mark.parametrize("failing", [0, 150, 299])
async def test_a_retry_finds_its_failure_among_hundreds_of_identical_requests(sidecars, failing):
    history = [Attempt(n / 100, 9 - n / 100) for n in range(300)]
    history[failing].ends, history[failing].how = 3.5 - failing / 100, "error"
    history.append(Attempt(4, 1, headers={"x-stainless-retry-count": "1"}, replica=1))
    counts, merged = await compare(sidecars, history)
    assert counts["interactive completion met"] == 300
    assert merged.requests.filter(link="inferred")["root_id"].to_list() == [history[failing].id]


async def test_a_retry_that_asks_for_another_class_is_judged_in_the_class_of_its_root(sidecars):
    first = Attempt(0, 1, "error")
    retry = Attempt(11, 1, headers={"x-sidecar-class": "batch"}, replica=1, retry_of=first)
    counts, _ = await compare(sidecars, [first, retry])
    assert counts["interactive completion missed"] == counts["batch completed"] == 1
    assert not [name for name in counts if name.startswith("batch on_time")]


async def test_a_retry_is_joined_to_a_piece_whose_root_is_in_no_journal(sidecars):
    counts = [{"x-stainless-retry-count": str(n)} for n in range(3)]
    history = [Attempt(2 * n, 1, "error", headers=counts[n]) for n in range(2)]
    history.append(Attempt(4, 1, headers=counts[2], replica=1))
    fleet = await sidecars(2, history)
    await fleet.close()
    with contextlib.closing(sqlite3.connect(fleet.journals[0])) as journal, journal:
        journal.execute("DELETE FROM requests WHERE id = ?", [history[0].id])
    last = (await fleet.merged()).requests.row(-1, named=True)
    has(last, root_id=history[0].id, attempt=3, final_s=5, verdict_completion="met")
