"""The parts in which every proxy takes a turn: first token, events and requests."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace

from benchmarks import harness
from benchmarks.cost import loads
from benchmarks.cost.figures import (
    BUSY,
    Sample,
    Samples,
    Spread,
    number,
    ratios,
    saturation,
    spread,
)
from benchmarks.cost.proxies import DIRECT, NGINX, SIDECAR, TITLES, TRACED
from benchmarks.cost.table import Row, at_most, joined, marks
from benchmarks.cost.turn import Bench, Turn
from benchmarks.load.exchange import Exchange, LoadError

EVENT_STREAMS, EVENT_RATIO = 500, 1.5
REQUEST_RATIO = 8.0
FIRST_TOKEN_STREAMS, FIRST_TOKEN_RATIO, FIRST_TOKEN_MS = 256, 3.0, 5.0
TIMESTAMP_MS = 5.0
# Short, so that a round has about a thousand first tokens to take a p99 from.
_SHORT_ANSWERS = (32, 96)
_JOURNAL_LIMIT = 30.0


async def measure(
    bench: Bench, name: str, parts: Sequence[str]
) -> AsyncIterator[tuple[str, Sample]]:
    async with bench.turn(name) as turn:
        await loads.warm_up(turn)
        for part in parts:
            await turn.settle()
            sample = await LOADS[part](bench, turn)
            yield part, sample | {"dropped": await turn.verify()}


async def _first_token(bench: Bench, turn: Turn) -> Sample:
    began: list[Exchange] = []
    count = bench.count(FIRST_TOKEN_STREAMS)
    tokens = (bench.count(_SHORT_ANSWERS[0]), bench.count(_SHORT_ANSWERS[1]))
    sample = await loads.streams(bench, turn, count, 5, tokens=tokens, began_in_window=began)
    # Only a saturated proxy has its requests cut off, and no p99 is taken without them.
    whole = bool(began) and all(it.read_crc and it.first_read_at for it in began)
    transits = [it.transit * 1000 for it in began] if whole else []
    sample |= {"first_tokens": len(began)} | _percentiles("transit", transits)
    if turn.admin_url:
        errors = await _timestamp_errors(turn, began) if whole else {}
        for field in ("first_token_s", "first_usable_s", "final_s"):
            sample |= _percentiles(f"{field.removesuffix('_s')}_error", errors.get(field, []))
    return sample


def _percentiles(name: str, values: Sequence[float]) -> Sample:
    shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
    return {
        f"{name}_{key}_ms": harness.percentile(values, share) if values else None
        for key, share in shares.items()
    }


async def _timestamp_errors(turn: Turn, exchanges: Sequence[Exchange]) -> dict[str, list[float]]:
    """From the journal, because the admin API keeps too few records by default."""
    command = [sys.executable, "-m", "sidecar", "export", turn.folder / "journals/journal.db"]
    deadline = time.monotonic() + _JOURNAL_LIMIT
    while True:
        await asyncio.sleep(0.25)
        export = await asyncio.to_thread(subprocess.run, command, capture_output=True)
        records = {r["id"]: r for r in map(json.loads, export.stdout.splitlines()) if r["outcome"]}
        if all(it.sidecar_id in records for it in exchanges):
            return timestamp_errors([(records[it.sidecar_id], it) for it in exchanges])
        if time.monotonic() > deadline:
            raise LoadError("the journal lacks requests that the clients made")


def timestamp_errors(pairs: Sequence[tuple[Sample, Exchange]]) -> dict[str, list[float]]:
    if any(record["outcome"] != "completed" for record, _ in pairs):
        return {}
    moments = {
        "first_token_s": "first_written_at",
        "first_usable_s": "first_written_at",
        "final_s": "last_written_at",
    }
    return {
        field: [abs(r[field] - (getattr(it, moment) - it.received_at)) * 1000 for r, it in pairs]
        for field, moment in moments.items()
    }


# In the order that they run within a turn: the journal is read while it is still small.
LOADS = {
    "first-token": _first_token,
    "events": lambda bench, turn: loads.streams(bench, turn, bench.count(EVENT_STREAMS), 3),
    "requests": lambda bench, turn: loads.short_requests(bench, turn, 2),
}


def event_rows(samples: Samples) -> Iterator[Row]:
    title = f"CPU per event, {EVENT_STREAMS} streams at 50 events/s"
    return _cpu_rows(title, samples, EVENT_RATIO, "events/s")


def request_rows(samples: Samples) -> Iterator[Row]:
    return _cpu_rows("CPU per short non-streaming request", samples, REQUEST_RATIO, "requests/s")


def _cpu_rows(title: str, samples: Samples, limit: float, unit: str) -> Iterator[Row]:
    nginx = samples.get(NGINX, [])
    for name, rounds in _in_order(samples):
        cpu, ratio = spread(rounds, "cpu_us"), ratios(rounds, nginx, "cpu_us")
        result = joined(
            ratio.text("x nginx") if ratio and name != NGINX else None,
            cpu.text(" µs") if cpu and name != DIRECT else None,
            _rate(rounds, unit) + (" (the load's most)" if _load_bound(rounds) else ""),
            marks(rounds),
        )
        row = Row(f"{title}: {TITLES[name]}", result)
        if name == SIDECAR and nginx:
            # A proxy that is behind reads many events at once, which makes each look cheap.
            sound = ratio and not (saturation(rounds) or saturation(nginx) or _dropped(rounds))
            met = bool(sound and ratio.median <= limit)
            row = replace(row, target=f"≤ {limit:g}x nginx", met=met)
        yield row


def first_token_rows(samples: Samples) -> Iterator[Row]:
    title = f"Added time to first token, {FIRST_TOKEN_STREAMS} streams, p99"
    direct = samples.get(DIRECT, [])
    nginx = _added(samples.get(NGINX, []), direct)
    limit = max(FIRST_TOKEN_MS, FIRST_TOKEN_RATIO * nginx.median if nginx else 0)
    for name, rounds in _in_order(samples):
        added, transit = _added(rounds, direct), spread(rounds, "transit_p99_ms")
        if name == DIRECT:
            figure = transit and f"{transit.text(' ms')}, which is taken off the others"
        else:
            figure = added.text(" ms") if added else "no figure"
        row = Row(f"{title}: {TITLES[name]}", joined(figure, _rate(rounds), marks(rounds)))
        if name in (SIDECAR, TRACED):
            target = f"≤ {number(limit)} ms (3x nginx, or 5 ms if that is more)"
            met = bool(added and added.median <= limit and not _dropped(rounds))
            row = replace(row, target=target, met=met)
        yield row
    for name, rounds in _in_order(samples):
        if name in (SIDECAR, TRACED):
            measure = f"Timestamp error, same load, p99: {TITLES[name]}"
            row = at_most(measure, _worst_error(rounds), TIMESTAMP_MS, " ms", marks(rounds))
            yield row if name == SIDECAR else replace(row, target="", met=None)


def _added(rounds: Sequence[Sample], direct: Sequence[Sample]) -> Spread | None:
    """None from a saturated run, whose latency only says how long the run was."""
    floor, transit = spread(direct, "transit_p99_ms"), spread(rounds, "transit_p99_ms")
    if not (floor and transit) or saturation(rounds) or saturation(direct):
        return None
    return Spread(*(value - floor.median for value in transit))


def _worst_error(rounds: Sequence[Sample]) -> Spread | None:
    keys = ("first_token_error_p99_ms", "first_usable_error_p99_ms", "final_error_p99_ms")
    errors = [spread(rounds, key) for key in keys]
    return max(errors) if all(errors) else None


def _load_bound(rounds: Sequence[Sample]) -> bool:
    """In a closed loop something always runs flat out. This says that it was not the proxy."""
    load, proxy = (spread(rounds, key).median for key in ("load_busy", "proxy_busy"))
    return "offered" not in rounds[0] and proxy < BUSY <= load


def _dropped(rounds: Sequence[Sample]) -> bool:
    return any(count for sample in rounds for count in sample["dropped"].values())


def _rate(rounds: Sequence[Sample], unit: str = "events/s") -> str:
    return f"{spread(rounds, 'rate').median:,.0f} {unit}"


def _in_order(samples: Samples) -> Iterator[tuple[str, list[Sample]]]:
    return ((name, samples[name]) for name in TITLES if name in samples)
