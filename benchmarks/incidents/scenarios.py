"""Seeded services, and the troubles that are made to happen to them.

Each seed draws its slots, speeds, teams, streaming, patience and retries, whether there is a limit
or engine metrics, and 30 s to 10 minutes of history.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from benchmarks.incidents.world import NAME, WALL, Call, Engine, Outcomes, World
from sidecar.incidents.incident import Incident
from sidecar.record import epoch_seconds

# With fewer who suffer, a trouble did not bite, and its scenario is drawn again.
FEWEST_SUFFERERS = 10
_LONGEST_RECOVERY = 900.0
_SPREAD = 0.5


@dataclass
class Team:
    name: str
    rate: float
    input_tokens: float
    output_tokens: float
    stream_share: float
    # Of its mean reply. None sets no limit.
    allows: float | None
    patience: float | None
    retries: int
    hides_reasoning: bool = False
    status: int | None = None


@dataclass
class Service:
    draw: random.Random
    world: World
    teams: list[Team]
    # Requests a second that the engine can serve, and the seconds that one takes.
    capacity: float
    service_s: float
    undo: list[Callable[[], None]] = field(default_factory=list)

    def call(self, team: Team) -> Call:
        draw = self.draw
        sizes = (
            max(2, round(draw.lognormvariate(math.log(mean) - _SPREAD**2 / 2, _SPREAD)))
            for mean in (team.input_tokens, team.output_tokens)
        )
        call = Call(team.name, *sizes, draw.random() < team.stream_share)
        if team.allows:
            call.max_tokens = round(team.allows * team.output_tokens)
            call.output_tokens = min(call.output_tokens, call.max_tokens)
        call.patience, call.retries = team.patience, team.retries
        call.hides_reasoning, call.status = team.hides_reasoning, team.status
        return call

    def add(self, team: Team) -> Team:
        """Its arrivals are at random, at whatever its `rate` is then."""

        def arrive() -> None:
            gap = self.draw.expovariate(team.rate) if team.rate else math.inf
            self.world.at(self.world.now + min(gap, 1), send if gap < 1 else arrive)

        def send() -> None:
            self.world.send(self.call(team))
            arrive()

        self.teams.append(team)
        arrive()
        return team

    def change(self, thing: object, **values: object) -> None:
        """Until the trouble ends."""
        for name, value in values.items():
            before = getattr(thing, name)
            setattr(thing, name, value)
            self.undo.append(lambda name=name, before=before: setattr(thing, name, before))

    @property
    def rate(self) -> float:
        return sum(team.rate for team in self.teams)


def service(draw: random.Random, fewest_teams: int = 1, **fixed: object) -> Service:
    """At 30% to 60% of what its engine can serve."""
    slots = draw.choice([2, 4, 8, 8, 16, 32])
    input_tokens, output_tokens = draw.uniform(100, 1500), draw.uniform(30, 200)
    crowding = draw.choice([0.01, 0.03, 0.1, 0.5]) if slots <= 8 else draw.choice([0.01, 0.03])
    # Few slots need short replies, or the queue would pass its target in normal times.
    service_s = draw.uniform(0.25, 0.6) * min(slots, 10)
    step_s = service_s / output_tokens / (1 + crowding * (slots - 1))
    metrics = fixed.get("metrics", draw.choice(["vllm", "llamacpp", None]))
    engine = Engine(slots, input_tokens / draw.uniform(0.03, 0.15), step_s, crowding, metrics)
    world = World(engine, fixed.get("limit", draw.choice([None, slots])))
    # A request holds its slot for about two more of the simulation's steps.
    capacity = 1 / (1 / engine.capacity(input_tokens, output_tokens) + 2 * world.step / slots)
    made = Service(draw, world, [], capacity, service_s)
    weights = [draw.uniform(0.3, 1) for _ in range(draw.randint(fewest_teams, 4))]
    rate = capacity * draw.uniform(0.3, 0.6)
    stream_share = fixed.get("stream_share", draw.choice([0, 0.6, 1]))
    for number, weight in enumerate(weights):
        made.add(
            Team(
                f"team-{number}",
                rate * weight / sum(weights),
                input_tokens,
                output_tokens,
                stream_share,
                allows=draw.choice([None, 4]),
                patience=draw.choice([None, None, 30, 60]),
                retries=draw.choice([0, 2]),
            )
        )
    return made


def _engine_down(it: Service) -> None:
    it.world.set_state("down")
    it.undo.append(lambda: it.world.set_state("ready"))


def _model_loading(it: Service) -> None:
    it.world.set_state("loading")
    it.undo.append(lambda: it.world.set_state("ready"))


def _engine_stalled(it: Service) -> None:
    it.change(it.world, frozen=True)


def _engine_errors(it: Service) -> None:
    it.change(it.world, error_share=it.draw.choice([0.3, 0.6, 1]))


def _engine_slower(it: Service) -> None:
    it.change(it.world, slowness=it.capacity / it.rate * it.draw.uniform(1.2, 2.5))


def _team_flood(it: Service) -> None:
    draw, team = it.draw, it.draw.choice(it.teams)
    # By a team that was there or a new one: steadily, all at once, or from a pool of workers.
    name, how = draw.choice([team.name, "newcomer"]), draw.choice(["steady", "burst", "workers"])
    flood = replace(team, name=name, rate=0.0)
    if how == "steady":
        it.change(it.add(flood), rate=it.capacity * draw.uniform(1.3, 2.5) - it.rate)
    elif how == "burst":
        for _ in range(round(it.capacity * draw.uniform(30, 60))):
            it.world.send(it.call(flood))
    else:
        it.change(flood, rate=1.0)

        def work() -> None:
            if flood.rate:
                it.world.send(replace(it.call(flood), then=work))

        for _ in range(round(it.world.engine.slots + it.capacity * draw.uniform(10, 25))):
            work()


def _demand(it: Service) -> None:
    factor = it.capacity / it.rate * it.draw.uniform(1.2, 2)
    for team in it.teams:
        it.change(team, rate=team.rate * factor * it.draw.uniform(0.85, 1.15))


def _longer_requests(it: Service) -> None:
    size, engine = it.draw.choice(["input_tokens", "output_tokens"]), it.world.engine
    wanted, sizes = it.rate / it.draw.uniform(1.2, 2), vars(it.teams[0]).copy()
    while engine.capacity(sizes["input_tokens"], sizes["output_tokens"]) > wanted:
        sizes[size] *= 1.1
    for team in it.teams:
        it.change(team, **{size: sizes[size]})


def _retry_storm(it: Service) -> None:
    """All but one team get too short a time limit, and the engine does not notice them leave."""
    it.change(it.world, ignores_leaving=True)
    patience, retries = it.service_s * it.draw.uniform(0.2, 0.5), it.draw.randint(4, 8)
    for team in it.teams[1:]:
        it.change(team, patience=patience, retries=retries, stream_share=0)


def _held_by_operator(it: Service) -> None:
    scheduler = it.world.scheduler
    scheduler.count_running()
    limit = int(it.world.engine.slots * it.rate / it.capacity * it.draw.uniform(0.2, 0.5))
    if limit and it.draw.random() < 0.5:
        it.change(scheduler.replicas.by_name[NAME], setting=limit)
    else:
        it.change(scheduler, paused=True)


def _sidecar_overloaded(it: Service) -> None:
    it.change(it.world, own_delay=it.draw.uniform(5.5, 12))


TROUBLES = {
    trouble.__name__[1:]: trouble
    for trouble in (
        *(_engine_down, _engine_stalled, _engine_errors, _engine_slower, _model_loading),
        *(_team_flood, _demand, _longer_requests, _retry_storm),
        *(_held_by_operator, _sidecar_overloaded),
    )
}
# A load is ordinary for this long.
_ORDINARY_LOAD = 900.0


@dataclass
class Result:
    cause: str
    seed: int
    incidents: list[Incident]
    first_cause: str | None
    # From when the third request suffered, or a load stopped being ordinary.
    opened_after: float | None
    # The first incident ended before the trouble was taken away, while people suffered.
    closed_early: bool
    outcomes: Outcomes

    @property
    def found(self) -> str:
        return self.incidents[0].cause if self.incidents else "no incident"


def play(cause: str, seed: int, **fixed: object) -> Result:
    for attempt in range(100):
        draw = random.Random(f"{cause} {seed} {attempt}")
        it = service(draw, 2 if cause in ("team_flood", "retry_storm") else 1, **fixed)
        world, outcomes = it.world, it.world.outcomes
        world.run_until(draw.choice([30, 120, 600]) + draw.uniform(0, 5))
        began_at, before = world.now, len(outcomes.suffered_at)
        TROUBLES[cause](it)
        ordinary = _ORDINARY_LOAD * (cause == "model_loading")
        world.run_until(began_at + ordinary + draw.uniform(90, 180))
        suffered, ended_at = outcomes.suffered_at[before:], world.now
        if len(suffered) >= FEWEST_SUFFERERS and suffered[2] < ended_at - 45:
            break
    else:
        raise RuntimeError(f"{cause} made nobody suffer")
    for undo in reversed(it.undo):
        undo()
    while world.now < ended_at + _LONGEST_RECOVERY and (
        world.judge.open or world.now < ended_at + 60
    ):
        world.run_until(world.now + 10)
    incidents = list(outcomes.incidents.values())
    first = incidents[0] if incidents else None
    failed_at = WALL + max(suffered[2], began_at + ordinary)
    return Result(
        cause,
        seed,
        incidents,
        first and outcomes.first_causes[first.id],
        first and epoch_seconds(first.opened_at) - failed_at,
        bool(first and epoch_seconds(first.updated_at) < WALL + suffered[-1]),
        outcomes,
    )


def _long_replies(it: Service, **kind: object) -> None:
    """They take a minute or two, in slots that are free, while the rest go on or stop."""
    engine, usual = it.world.engine, it.teams[0]
    tokens = usual.output_tokens * it.draw.uniform(60, 120) / it.service_s
    others_stop = it.draw.random() < 0.5
    for team in it.teams:
        it.change(team, rate=0 if others_stop else team.rate / 4)
    long = replace(usual, output_tokens=tokens, patience=None, **kind)
    for _ in range(max(1, engine.slots // 2) if others_stop else engine.slots // 4):
        it.world.send(it.call(long))


def _ordinary_load(it: Service) -> None:
    it.world.set_state("loading")
    it.world.at(it.world.now + it.draw.uniform(20, 150), lambda: it.world.set_state("ready"))


def _slow_request_at_night(it: Service) -> None:
    for team in it.teams:
        it.change(team, rate=0)
    slow = it.call(replace(it.teams[0], patience=None))
    slow.input_tokens = round(it.world.engine.prefill_rate * it.draw.uniform(20, 90))
    it.world.at(it.world.now + 30, lambda: it.world.send(slow))


def _bad_requests(it: Service) -> None:
    how = it.draw.choice([{"status": 400}, {"status": 500}, {"patience": 0.3, "stream_share": 0}])
    rate = it.rate * (0.2 if "patience" in how else 2)
    it.add(replace(it.teams[0], name="careless", rate=rate, **how))


HEALTHY = {
    "long reasoning": lambda it: _long_replies(it, stream_share=1, hides_reasoning=True),
    "long non-streaming replies": lambda it: _long_replies(it, stream_share=0),
    "an ordinary model load": _ordinary_load,
    "one slow request at night": _slow_request_at_night,
    "one caller's bad requests": _bad_requests,
}


def play_healthy(kind: str, seed: int) -> Outcomes:
    draw = random.Random(f"{kind} {seed}")
    it = service(draw)
    it.world.run_until(draw.choice([30, 120, 600]))
    HEALTHY[kind](it)
    it.world.run_until(it.world.now + 300)
    return it.world.outcomes
