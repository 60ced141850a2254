"""The sidecar's resident memory, and how soon it is ready."""

import asyncio
import resource
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from benchmarks.cost import loads
from benchmarks.cost.figures import Sample, Samples, Spread, interleaved, number, spread
from benchmarks.cost.proxies import SIDECAR, TITLES, TRACED
from benchmarks.cost.table import Row, at_most, marks
from benchmarks.cost.turn import Bench
from benchmarks.load.clients import Client
from benchmarks.load.exchange import Exchange, LoadError
from sidecar.proxy.port import connections_that_fit

IDLE_MB = 70.0
STREAMS, STREAM_KB = 10_000, 50.0
REQUESTS, FLAT = 200_000, 1.05
START_S = 1.0
_STEPS = 10
_USERS = 8
_ONCE = "one run"


async def start(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    for name in interleaved((SIDECAR, TRACED), bench.rounds):
        async with bench.turn(name) as turn:
            yield name, {"start_s": turn.start_s}


def start_rows(samples: Samples) -> Iterator[Row]:
    for name, rounds in samples.items():
        row = at_most(f"Start to ready: {TITLES[name]}", spread(rounds, "start_s"), START_S, " s")
        yield row if name == SIDECAR else replace(row, target="", met=None)


def most_streams(bench: Bench) -> int:
    """A stream takes two sockets in the sidecar, and two in the load."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(bench.count(STREAMS), connections_that_fit(files)["max_connections"])


async def open_streams(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    count, files = most_streams(bench), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    async with bench.turn() as turn:
        await asyncio.sleep(bench.seconds(3))
        idle = turn.rss_mb()
        async with turn.crowd() as crowd:
            await loads.hold_streams(crowd, count)
            streaming = await turn.in_flight("streaming")
            loaded = turn.rss_mb()
        if streaming != count:
            raise LoadError(f"{count} streams were open, but it counted {streaming:.0f}")
        sample = {"idle_mb": idle, "loaded_mb": loaded, "stream_kb": (loaded - idle) * 1000 / count}
        sample |= {"streams": count, "file_limit": files if count < bench.count(STREAMS) else None}
        yield SIDECAR, sample | {"dropped": await turn.verify()}


def open_stream_rows(samples: Samples) -> Iterator[Row]:
    rounds = samples[SIDECAR]
    count, files = rounds[0]["streams"], rounds[0]["file_limit"]
    yield at_most("Memory, idle", spread(rounds, "idle_mb"), IDLE_MB, " MB", _ONCE)
    short = files and f"{STREAMS:,} streams need more than this machine's {files:,} open files"
    measure, each = f"Memory per open stream, at {count:,} streams", spread(rounds, "stream_kb")
    yield at_most(measure, each, STREAM_KB, " KB", _ONCE, short, marks(rounds))


async def many_requests(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    """Each has its own task and key, and a fifth are given up on, which fills every table."""
    step, sizes, sent = bench.count(REQUESTS // _STEPS), [], 0

    async def ask(client: Client) -> None:
        nonlocal sent
        sent += 1
        give_up = sent % 5 == 0
        exchange = Exchange(tokens=0 if give_up else 4, held=give_up)
        headers = b"X-Sidecar-Task: t%d\r\nIdempotency-Key: k%d\r\n" % (sent, sent)
        await client.ask(exchange, headers=headers, give_up=give_up)

    async with bench.turn(TRACED) as turn:
        async with turn.crowd() as crowd:
            for _ in range(_USERS):
                crowd.add(ask)
            while len(sizes) < _STEPS:
                await crowd.until(lambda seen=sent: sent > seen)
                if sent >= step * (len(sizes) + 1):
                    sizes.append(turn.rss_mb())
            # The drain ends held streams, which would complete one that is about to be given up.
            await crowd.stop(0)
        yield TRACED, {"requests": step * _STEPS, "rss_mb": sizes, "dropped": await turn.verify()}


def many_request_rows(samples: Samples) -> Iterator[Row]:
    (sample,) = samples[TRACED]
    half, *later = sample["rss_mb"][_STEPS // 2 - 1 :]
    measure = f"Memory over {sample['requests']:,} requests: second half's peak over half-way"
    sizes = f"{number(half)} MB, then {number(max(later))} MB, with tracing; {_ONCE}"
    yield at_most(measure, Spread.of([max(later) / half]), FLAT, "x", sizes, marks([sample]))
