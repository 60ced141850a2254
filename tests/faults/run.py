"""One run: a baseline, rounds of mixed faults, a rest, an ending, and the checks."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from tests.faults import checks, clients, endings, healthy, upstreams
from tests.faults.checks import Remains, Rest, Usage
from tests.faults.child import PATIENCE
from tests.faults.conditions import CONDITIONS
from tests.faults.disruptions import DISRUPTIONS, LONG_SCRIPTS
from tests.faults.stage import Stage
from tests.wire import until

_FAULTY = clients.SCRIPTS | upstreams.SCRIPTS
_QUEUED = "client leaves queued"
FAULTS = (*_FAULTY, _QUEUED, *LONG_SCRIPTS, *CONDITIONS, *DISRUPTIONS)
_HEALTHY_PER_SCRIPT = 8
# Few enough for their rows to fit in the journal's usual queue while the disk is full.
_MIXES_PER_ROUND = 15


@dataclass
class Result:
    played: Counter
    rest: Rest
    remains: Remains
    violations: dict
    # How long before `kill -9` the oldest change that the journal lacks was made.
    loss_seconds: float | None

    def violations_as_text(self):
        return [f"{name}: {text}" for name, each in self.violations.items() for text in each[:5]]


async def run(folder, setup, seconds=0.0):
    """Every fault happens at least once, and cycles go on until `seconds` have passed."""
    upstreams.make_bombs()
    began = time.monotonic()
    async with Stage(folder, setup).opened() as stage:
        baseline = await warm_up(stage)
        await _cycle(stage, began + seconds)
        while time.monotonic() < began + seconds and not stage.mishaps:
            await _cycle(stage, began + seconds)
        rest = await come_to_rest(stage, baseline)
        name, ending = ("kill -9", endings.kill_9) if setup.killed else ("SIGTERM", endings.sigterm)
        with stage.playing(name):
            await ending(stage)
    remains = remains_of(stage, rest.dropped, time.monotonic() - began)
    found = checks.violations(checks.OF_REST, rest) | checks.violations(checks.OF_REMAINS, remains)
    if stage.mishaps:
        found["scripts"] = stage.mishaps
    return Result(stage.played, rest, remains, found, _loss_seconds(stage, remains))


async def warm_up(stage):
    """Healthy requests only, until every part has been used."""
    child = stage.child
    await asyncio.gather(*(stage.play(*each) for each in [*healthy.SCRIPTS.items()] * 8))
    await child.reaches(1, "probe_up", probe="gpu")
    for signal in ("traces", "metrics"):
        await until(lambda s=signal: s in {e.signal for e in stage.collector.exports}, PATIENCE)
    await until(lambda: stage.journal.with_suffix(".db-wal").exists(), PATIENCE)
    await child.reaches(0, "open_tasks")
    await until(lambda: not stage.upstream.forget_closed(), PATIENCE)
    # The least of several, since probes open and close descriptors all the time.
    readings = []
    for _ in range(10):
        readings.append(Usage.of(child))
        await asyncio.sleep(0.03)
    return min(readings, key=lambda usage: usage.descriptors)


async def _cycle(stage, deadline):
    """A round for each disruption, in a seeded order. Each condition covers one or more of them."""
    long = time.monotonic() < deadline
    rounds = [(name, []) for name in stage.random.sample(list(DISRUPTIONS), len(DISRUPTIONS))]
    for condition in CONDITIONS:
        for _, conditions in stage.random.sample(rounds, stage.random.randint(1, 1 + long)):
            conditions.insert(stage.random.randint(0, len(conditions)), condition)
    for disruption, conditions in rounds:
        async with contextlib.AsyncExitStack() as stack:
            for name in conditions:
                stack.enter_context(stage.playing(name))
                await stack.enter_async_context(CONDITIONS[name](stage, stage.random.choice))
            # Its own, so that how many mixes there is time for does not change the later rounds.
            random = Random(stage.random.getrandbits(32))
            for _ in range(_MIXES_PER_ROUND):
                await _mix(stage, random)
                if time.monotonic() > deadline or stage.mishaps:
                    break
            with stage.playing(disruption):
                await DISRUPTIONS[disruption](stage)
        stage.upstream.forget_closed()
        stage.collector.exports.clear()
        if stage.mishaps:
            return


async def _mix(stage, random):
    """Every fault of one request, and as many healthy requests, all at about the same time."""

    async def play(delay, *arguments):
        await asyncio.sleep(delay)
        await stage.play(*arguments)

    async def queue():
        with stage.playing(_QUEUED):
            await clients.leaves_queued(stage)

    scripts = [*_FAULTY.items(), *[*healthy.SCRIPTS.items()] * _HEALTHY_PER_SCRIPT]
    plays = [play(random.uniform(0, 0.2), *each, random.getrandbits(32)) for each in scripts]
    await asyncio.gather(queue(), *plays)


async def come_to_rest(stage, baseline, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while True:
        rest = Rest(
            baseline=baseline,
            scrape=await stage.child.scrape(),
            usage=Usage.of(stage.child),
            balances=list(stage.child.balances),
            notes=list(stage.notes),
            records=stage.records(),
            restarts=stage.restarts,
            may_drop=stage.setup.short_journal_queue,
        )
        if not checks.violations(checks.SETTLING, rest) or time.monotonic() > deadline:
            return rest
        await asyncio.sleep(0.2)


def remains_of(stage, dropped, lasted):
    log = "\n".join(file.read_text() for file in sorted(stage.folder.glob("*/output.log")))
    return Remains(stage.notes, stage.records(), dropped, log, lasted)


def _loss_seconds(stage, remains):
    if stage.killed_at is None:
        return None
    found = dict(remains.records)
    lost = [
        note.ended_at if note.tag in found else note.began_at
        for note in remains.notes
        if note.at_risk and (note.tag not in found or found[note.tag].outcome == "interrupted")
    ]
    return max(stage.killed_at - min(lost, default=stage.killed_at), 0.0)
