"""Plays 24 hours of each given trace on a healthy engine, and counts the pages.

The trace is repeated, thinned by the time of day. The engine is the slowest that meets the default
goal on the whole trace, with the quarter more that `autoscaling.headroom` adds by default.
"""

import argparse
import math
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.incidents.world import Call, Engine, World
from sidecar.planning.traces import load_trace

GOAL, HOURS = 0.99, 24
_SLOTS, _STEP = 64, 0.25
# Each part of the day has a sidecar of its own: its engine's metrics, its limit, and who streams.
_SETUPS = [("vllm", None, 0.7), (None, None, 0.0), (None, None, 1.0), ("llamacpp", _SLOTS, 0.5)]
Rows = list[tuple[float, int, int]]


def _engine(speed: float, metrics: str | None) -> Engine:
    return Engine(_SLOTS, 10_000 * speed, 0.05 / speed**0.5, 0.01, metrics)


def _play(rows: Rows, speed: float, setup: tuple, hours: range, *, thinned: bool) -> World:
    metrics, limit, stream_share = setup
    world, draw = World(_engine(speed, metrics), limit, _STEP), random.Random(hours.start)
    length = rows[-1][0] + 1
    while world.now < len(hours) * 3600:
        start = world.now
        for at, input_tokens, output_tokens in rows:
            hour = hours.start + (start + at) / 3600
            if thinned and draw.random() > min(1, 0.7 - 0.5 * math.cos(hour / HOURS * math.tau)):
                continue
            stream, team = draw.random() < stream_share, draw.choice("aabc")
            call = Call(team, input_tokens, max(1, output_tokens), stream)
            world.at(start + at, partial(world.send, call))
        world.run_until(min(start + length, len(hours) * 3600))
        world.outcomes.observations.clear()
    return world


def _healthy_speed(rows: Rows) -> float:
    def meets_goal(speed: float) -> bool:
        outcomes = _play(rows, speed, _SETUPS[2], range(1), thinned=False).outcomes
        return len(outcomes.suffered_at) <= (1 - GOAL) * outcomes.requests

    slow, fast = 2.0, 32.0
    while fast / slow > 1.1:
        speed = math.sqrt(slow * fast)
        slow, fast = (slow, speed) if meets_goal(speed) else (speed, fast)
    return fast


def _day(headroom: float, file: Path) -> bool:
    columns = load_trace([file]).requests.select("at", "input_tokens", "output_tokens")
    rows, part = columns.rows(), HOURS // len(_SETUPS)
    speed = _healthy_speed(rows) * (1 + headroom)
    days = [
        _play(rows, speed, setup, range(n * part, (n + 1) * part), thinned=True).outcomes
        for n, setup in enumerate(_SETUPS)
    ]
    requests, late = sum(d.requests for d in days), sum(len(d.suffered_at) for d in days)
    pages = [incident for day in days for incident in day.incidents.values()]
    print(
        f"{file.name}: {requests:,} requests, {late:,} truly late, on an engine that reads"
        f" {10_000 * speed:,.0f} tokens/s: {len(pages)} pages  {harness.verdict(not pages)}",
        *(f"  {each.cause}: {each.summary}" for each in pages),
        sep="\n",
    )
    return not pages


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.incidents.days", description=__doc__
    )
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    parser.add_argument("--headroom", type=float, default=0.25, metavar="SHARE")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        return int(not all(list(pool.map(partial(_day, options.headroom), options.traces))))


if __name__ == "__main__":
    sys.exit(main())
