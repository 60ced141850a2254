"""Teams share a class by slot time and by weight, and keep to their caps."""

import cProfile
import pstats
import random
from collections import Counter

import pytest

from sidecar.scheduling import team_turns
from sidecar.scheduling.ticket import Ticket
from tests.scheduling.desk import Desk, config


class Load(Desk):
    """Each request ends after its team's service time. A client sends again when it is answered."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, max_wait="1d", **settings)
        self._clients = {}
        self.waits = {}

    def send(self, team, seconds, count=1, *, again=False):
        for _ in range(count):
            name = f"i{len(self.tickets)}"
            self._clients[name] = (
                team,
                seconds,
                seconds() if callable(seconds) else seconds,
                again,
            )
            self.submit(name, team=team)

    def run(self, seconds):
        """Returns the slot time of each team's requests that ended."""
        end, held = self.now + seconds, Counter()
        while self.running and self._ends_at(name := min(self.running, key=self._ends_at)) <= end:
            team, service, took, again = self._clients[name]
            ticket = self.tickets[name]
            held[team] += took
            self.waits.setdefault(team, []).append(ticket.started_at - ticket.queued_at)
            self.finish(name, after=self._ends_at(name) - self.now)
            if again:
                self.send(team, service, again=True)
        self.after(end - self.now)
        return held

    def _ends_at(self, name):
        return self.tickets[name].started_at + self._clients[name][2]


def names(prefix, count):
    return " ".join(f"{prefix}{n}" for n in range(count))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fair", [True, False])
def test_a_quiet_team_behind_a_flood_waits_less_than_two_service_times(seed, fair):
    rng, load = random.Random(seed), Load(2, fair_share=fair)
    load.send("flood", lambda: rng.uniform(0.5, 1.5), 40, again=True)
    for _ in range(30):
        load.run(rng.uniform(2, 6))
        load.send("quiet", 1)
    assert max(load.waits["quiet"]) < 2 if fair else min(load.waits["quiet"]) > 10


@pytest.mark.parametrize("seed", range(12))
def test_backlogged_teams_get_slot_time_by_weight_whatever_their_requests_take(seed):
    rng = random.Random(seed)
    limit, weights = rng.choice([1, 2, 5]), {team: rng.choice([0.5, 1, 3]) for team in "pqr"}
    load = Load(limit, teams={team: {"weight": weight} for team, weight in weights.items()})
    for team, longest in zip("pqr", (1, 3, 8), strict=True):
        load.send(team, lambda most=longest: rng.uniform(most / 4, most), 12, again=True)
    held = load.run(1000 / limit)
    for team, weight in weights.items():
        assert held[team] == pytest.approx(1000 * weight / sum(weights.values()), abs=30)


def test_a_team_that_leaves_between_its_long_requests_keeps_its_debt():
    load = Load()
    load.send("short", 1, 20, again=True)
    load.send("long", 10, again=True)
    assert load.run(400)["long"] == pytest.approx(200, abs=15)


def test_only_so_many_departed_teams_keep_their_debt(monkeypatch):
    monkeypatch.setattr(team_turns, "REMEMBERED_TEAMS", 2)
    load = Load()
    load.send("flood", 1, 5, again=True)
    for team in "pqr":
        load.send(team, 100)
    load.run(305)
    for team in "rqp":
        load.send(team, 1)
    assert set(load.run(20)) == {"flood", "p"}


def test_the_time_that_a_request_has_run_counts_before_it_ends():
    load = Load(3)
    load.send("short", 1, 20, again=True)
    load.send("long", 1000, 2)
    load.send("long", 1, 20, again=True)
    load.run(10)
    assert load.run(100) == {"short": 100}


def test_slots_freed_together_are_spread_by_weight():
    desk = Desk(6, teams={"p": {"weight": 2}})
    desk.scheduler.paused = True
    desk.submit(names("ip", 9), team="p")
    desk.submit(names("iq", 9), team="q")
    desk.scheduler.paused = False
    desk.after(1)
    assert Counter(name[1] for name in desk.running) == {"p": 4, "q": 2}


def test_a_team_that_was_idle_has_no_credit():
    load = Load(2)
    load.send("early", 1, 10, again=True)
    load.run(200)
    load.send("late", 1, 10, again=True)
    assert load.run(20)["late"] == pytest.approx(20, abs=3)


def test_using_idle_capacity_is_no_debt():
    load = Load(4)
    load.send("early", 1, 3, again=True)
    load.send("late", 1000)
    load.run(1000.5)
    load.send("late", 1, 10, again=True)
    load.send("early", 1, 10, again=True)
    assert load.run(20)["early"] == pytest.approx(40, abs=5)


def test_a_debt_ends_when_nobody_waits():
    load = Load()
    load.send("other", 1, 3)
    load.send("debtor", 100)
    load.run(110)
    load.send("other", 1, 10, again=True)
    load.send("debtor", 1, 10, again=True)
    assert load.run(20)["debtor"] == pytest.approx(10, abs=2)


def test_a_stream_of_new_teams_does_not_starve_an_old_one():
    load = Load()
    load.send("old", 1, 5, again=True)
    for number in range(3):
        load.send(f"first {number}", 1)
    held = Counter()
    for number in range(60):
        load.send(f"new {number}", 1)
        held += load.run(1)
    assert held["old"] >= 5


def test_tenants_divide_their_own_teams_share():
    desk = Desk()
    for tenant in "xyz":
        desk.submit(names(f"i{tenant}", 20), team="many", tenant=tenant)
    desk.submit(names("io", 20), team="one", tenant="x")
    turns = Counter(name[1] for name in desk.finish_all().split()[:24])
    assert turns == {"o": 12, "x": 4, "y": 4, "z": 4}


@pytest.mark.parametrize("limit", [3, None])
@pytest.mark.parametrize("policy", ["priority", "fifo", "deadline"])
def test_a_cap_holds_across_classes_and_blocks_nobody_else(limit, policy):
    desk = Desk(limit, policy=policy, teams={"p": {"max_slots": 2}})
    desk.submit("b1 i1 i2 l1", team="p")
    desk.submit("i3", team="q")
    assert desk.running == ["b1", "i1", "i3"]
    desk.finish("b1")
    assert desk.running == ["i1", "i3", "i2"]


@pytest.mark.parametrize("settings", [{"policy": "fifo"}, {"fair_share": False}])
def test_without_fair_sharing_the_order_is_exact_below_the_caps(settings):
    desk = Desk(teams={"p": {"max_slots": 1}, "q": {"weight": 9}}, **settings)
    for number, team in enumerate("pppqrpqqrp"):
        desk.submit(f"i{number}", team=team)
    assert desk.finish_all() == names("i", 10)


def test_a_cap_that_takes_no_slot_from_a_team_takes_none_of_its_share():
    load = Load(teams={"short": {"max_slots": 1}})
    load.send("short", 1, 5, again=True)
    load.send("long", 10, 5, again=True)
    assert load.run(400)["short"] == pytest.approx(200, abs=15)


def test_a_team_held_at_its_cap_gains_no_credit():
    load = Load(8, teams={"capped": {"max_slots": 2}})
    load.send("capped", 1, 10, again=True)
    load.send("flood", 1, 10, again=True)
    assert load.run(50)["capped"] == pytest.approx(100, abs=3)
    for number in range(6):
        load.send(str(number), 1, 5, again=True)
    assert load.run(30)["capped"] == pytest.approx(30, abs=5)


def test_a_reload_counts_running_requests_against_a_new_cap():
    desk = Desk(None)
    first, second = (Ticket(class_name="batch", arrived_at=0, queued_at=0, team="p") for _ in "12")
    assert desk.scheduler.start_unlimited(first, 0)
    desk.scheduler.configure(config(None, teams={"p": {"max_slots": 1}}))
    assert not desk.scheduler.start_unlimited(second, 0)
    assert not desk.scheduler.start_at_once(second, 0)
    desk.submit("i1 i2 i3", team="p")
    assert desk.running == []
    desk.scheduler.release(first, 1)
    desk.after(1)
    assert desk.running == ["i1"]
    desk.scheduler.configure(config(None))
    desk.after(0)
    assert desk.running == ["i1", "i2", "i3"]


def test_a_reload_changes_the_weights_of_those_waiting():
    load = Load(2, teams={"p": {"weight": 3}})
    load.send("p", 1, 10, again=True)
    load.send("q", 1, 10, again=True)
    assert load.run(40)["p"] == pytest.approx(60, abs=3)
    load.scheduler.configure(config(2, teams={"q": {"weight": 3}}, max_wait="1d"))
    assert load.run(40)["p"] == pytest.approx(20, abs=3)


def test_a_full_queue_sheds_the_team_with_most_waiting_for_its_weight_and_then_its_tenant():
    desk = Desk(max_queue=7, teams={"heavy": {"weight": 3}})
    desk.submit(names("ih", 5), team="heavy")
    desk.submit("ix1 ix2", team="light", tenant="x")
    desk.submit("iy", team="light", tenant="y")
    desk.submit("iq", team="quiet")
    assert list(desk.refused) == ["ix2"]


def flooded(*arguments, **settings):
    """Requests take 2 s, and the flood has 20 waiting in the interactive class."""
    desk = Desk(*arguments, **settings)
    desk.submit("ix")
    desk.finish(after=2)
    while desk.scheduler.queued < 20:
        desk.submit(f"if{len(desk.tickets)}", team="flood")
    return desk


def test_a_quiet_team_is_not_refused_for_the_floods_wait():
    desk = flooded(refuse_late=True)
    for team in ("quiet", "flood"):
        desk.submit(f"i{team}", team=team, deadline_at=desk.now + 7)
    assert desk.refused == {"iflood": "too_late"}


def test_retry_after_is_the_wait_of_the_team_that_is_refused():
    desk = flooded(max_queue=20, max_queue_bytes=100)
    desk.submit("iquiet", team="quiet", size=101)
    desk.submit("iflood", team="flood")
    assert desk.retry_after == {"iquiet": 4, "iflood": 42}
    assert desk.scheduler.expected_wait("interactive", desk.now) == 42


@pytest.mark.parametrize("limit", [3, None])
def test_a_capped_backlog_is_in_its_own_predicted_wait_only(limit):
    desk = flooded(limit, teams={"flood": {"max_slots": 2}})
    desk.scheduler.queues["batch"].paused = True
    desk.submit("bquiet", team="quiet")
    desk.submit("iflood", team="flood")
    wait = desk.scheduler.predicted_wait
    assert wait(desk.tickets["iflood"], desk.now) == 21
    assert wait(desk.tickets["bquiet"], desk.now) < 1


def test_a_decision_costs_no_more_with_a_thousand_teams_waiting():
    def calls(teams):
        desk = Desk(8, max_queue=2 * teams, max_wait="1d")
        for number in range(2 * teams + 9):
            desk.submit(f"i{number}", team=str(number % teams))
        desk.finish(after=1)
        with cProfile.Profile() as profile:
            for number in range(50):
                desk.submit(f"ia{number} ib{number}", team=f"new {number}")
                desk.finish(after=1)
        assert len(desk.refused) >= 50
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 1.2 * calls(50)
