"""Whether the sidecar's cost grows with open streams, with the queue, or faster than the body."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from benchmarks.cost import loads
from benchmarks.cost.figures import (
    Sample,
    Samples,
    Spread,
    interleaved,
    number,
    ratios,
    saturation,
    slope_ratio,
    spread,
)
from benchmarks.cost.table import Row, at_most, marks
from benchmarks.cost.turn import Bench
from benchmarks.load import wire
from benchmarks.load.exchange import Exchange, LoadError

# The cost at the large size over that at the small one. Work in proportion would give 10 or 100.
FLAT = 1.25
# The cost of a further byte in large bodies over that in small ones. A square law would give 10.
LINEAR = 2.0
STREAMS = (100, 1000)
QUEUED = (100, 10_000)
BODY_BYTES = (100_000, 1_000_000, 10_000_000)
MEGABYTE_MS = 4.0
SHAPES = {"message": "one long message", "turns": "many short messages"}
# The same at both sizes, since a busier proxy reads more events at once and so spends less on each.
_EVENTS_PER_SECOND = 10_000
_SLOTS = 8


async def with_streams(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    for size in interleaved(STREAMS, bench.rounds):
        count, gap_ms = bench.count(size), size * 1000 // _EVENTS_PER_SECOND
        async with bench.turn() as turn:
            await loads.warm_up(turn)
            sample = await loads.streams(bench, turn, count, 3, gap_ms=gap_ms)
            yield f"event {size}", sample | {"dropped": await turn.verify()}
            async with turn.crowd() as crowd:
                await loads.hold_streams(crowd, count)
                sample = await loads.short_requests(bench, turn, 2)
            yield f"request {size}", sample | {"dropped": await turn.verify()}


async def with_queue(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    admission = {"max_concurrency": _SLOTS, "max_queue": 2 * max(QUEUED)}
    for size in interleaved(QUEUED, bench.rounds):
        # Beyond the queue: those running, and as many on their way back in.
        count = bench.count(size) + 2 * _SLOTS
        async with bench.turn(admission=admission) as turn, turn.crowd() as crowd:
            await loads.warm_up(turn)
            async with turn.crowd() as blockers:
                await loads.hold_streams(blockers, _SLOTS)
                for index in range(count):
                    crowd.add(lambda client: client.ask(Exchange()), index / 2000)
                await turn.until_queued(crowd, count)
            await asyncio.sleep(bench.seconds(0.5))
            window = await turn.window(crowd, bench.seconds(4))
            queued = await turn.in_flight("queued")
            if queued < 0.9 * bench.count(size) - _SLOTS:
                raise LoadError(f"the queue was to stay at {size}, but held {queued:.0f}")
            await crowd.stop(0)
            sample = window.per_request() | {"queued": queued}
            yield f"request {size}", sample | {"dropped": await turn.verify()}


async def with_body(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    for shape in interleaved(list(SHAPES), bench.rounds):
        async with bench.turn() as turn:
            await loads.warm_up(turn)
            for size in BODY_BYTES:
                prompt = wire.long_prompt(bench.count(size), turns=shape == "turns")
                async with turn.crowd() as crowd:
                    crowd.add(lambda client, prompt=prompt: client.ask(Exchange(), prompt))
                    await crowd.until(lambda crowd=crowd: crowd.completed)
                    window = await turn.window(crowd, bench.seconds(1), requests=20)
                sample = window.per_request() | {"bytes": len(prompt)}
                yield f"{shape} {size}", sample | {"dropped": await turn.verify()}


def stream_rows(samples: Samples) -> Iterator[Row]:
    for unit in ("event", "request"):
        yield _flat(samples, unit, STREAMS, "streams")


def queue_rows(samples: Samples) -> Iterator[Row]:
    yield _flat(samples, "request", QUEUED, "queued")


def _flat(samples: Samples, unit: str, sizes: tuple[int, int], things: str) -> Row:
    few, many = cases = [samples.get(f"{unit} {size}", []) for size in sizes]
    ratio = None if saturation(few) or saturation(many) else ratios(many, few, "cpu_us")
    measure = f"Growth of CPU per {unit}, from {sizes[0]:,} to {sizes[1]:,} {things}"
    return at_most(measure, ratio, FLAT, "x", _costs(cases), marks(few + many))


def body_rows(samples: Samples) -> Iterator[Row]:
    for shape, title in SHAPES.items():
        cases = [samples.get(f"{shape} {size}", []) for size in BODY_BYTES]
        cost = Spread.of(sample["cpu_us"] / 1000 for sample in cases[BODY_BYTES.index(1_000_000)])
        yield at_most(f"CPU for a 1 MB prompt: {title}", cost, MEGABYTE_MS, " ms", marks(cases[1]))
        ratio = Spread.of(
            slope_ratio([(sample["bytes"], sample["cpu_us"]) for sample in one_round])
            for one_round in zip(*cases, strict=False)
        )
        measure = f"Growth of CPU per further byte, 1 to 10 MB over 0.1 to 1 MB: {title}"
        every = [sample for case in cases for sample in case]
        yield at_most(measure, ratio, LINEAR, "x", _costs(cases), marks(every))


def _costs(cases: list[list[Sample]]) -> str:
    costs = [spread(case, "cpu_us") for case in cases]
    return ", then ".join(f"{number(cost.median)} µs" for cost in costs) if all(costs) else ""
