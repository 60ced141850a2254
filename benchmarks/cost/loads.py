"""The loads that several parts use."""

import asyncio
import random
import time
from collections.abc import Callable

from benchmarks.cost.figures import PROXY, Sample
from benchmarks.cost.turn import Bench, Turn
from benchmarks.load.clients import Client, Crowd
from benchmarks.load.exchange import Exchange

CONNECTIONS = 64
LONG_ANSWERS = (128, 384)
# Connections are opened at this rate, which no listen queue overflows at.
_OPENED_PER_SECOND = 1000
# A saturated proxy can be minutes behind, so its clients are not kept waiting for the end.
_SATURATED_PATIENCE = 2.0
_OPENING_LIMIT = 15.0


async def warm_up(turn: Turn) -> None:
    """The first request of each kind loads code, and LiteLLM's takes over a second."""

    async def both_kinds(client: Client) -> None:
        await client.ask(Exchange())
        await client.ask(Exchange(tokens=4))

    async with turn.crowd() as crowd:
        crowd.add(both_kinds)
        await crowd.until(lambda: crowd.completed >= 4)


async def streams(
    bench: Bench,
    turn: Turn,
    count: int,
    seconds: float,
    *,
    gap_ms: int = 20,
    tokens: tuple[int, int] = LONG_ANSWERS,
    began_in_window: list[Exchange] | None = None,
) -> Sample:
    """Keeps `count` paced streams open: each that ends is followed at once by another."""
    choose, kept, firsts = random.Random(0), None, []

    def user() -> Callable:
        # The first answer is met part-way through, so that streams end at a steady rate at once.
        share = choose.random()

        async def ask(client: Client) -> None:
            nonlocal share
            exchange = Exchange(1 + int(choose.randint(*tokens) * share), gap_ms)
            if share < 1:
                share = 1
                firsts.append(exchange)
            if kept is not None:
                kept.append(exchange)
            await client.ask(exchange)

        return ask

    async with turn.crowd() as crowd:
        for index in range(count):
            crowd.add(user(), index / _OPENED_PER_SECOND)
        await asyncio.sleep(count / _OPENED_PER_SECOND + bench.seconds(0.75))
        await crowd.until(lambda: crowd.events)
        if began_in_window is None:
            # Or a slow proxy's window would hold little but the cost of opening the streams.
            late = time.monotonic() + bench.seconds(_OPENING_LIMIT)
            await crowd.until(
                lambda: all(it.first_read_at for it in firsts) or time.monotonic() > late
            )
        kept = began_in_window
        window = await turn.window(crowd, bench.seconds(seconds))
        kept = None
        sample = window.per_event(count * 1000 / gap_ms)
        if sample["saturated"] == PROXY or (sample["saturated"] and not crowd.exact):
            await crowd.stop(_SATURATED_PATIENCE)
        elif began_in_window:
            # Stopping ends every open stream in one instant, which is not the load to be timed.
            await crowd.until(lambda: crowd.open.isdisjoint(it.number for it in began_in_window))
    return sample


async def short_requests(bench: Bench, turn: Turn, seconds: float) -> Sample:
    """Each connection sends its next request as soon as it has an answer."""
    connections = bench.count(CONNECTIONS)
    async with turn.crowd() as crowd:
        for _ in range(connections):
            crowd.add(lambda client: client.ask(Exchange()))
        await asyncio.sleep(bench.seconds(0.5))
        await crowd.until(lambda: crowd.completed >= connections)
        # A slow proxy answers in waves, so the window must span several.
        window = await turn.window(crowd, bench.seconds(seconds), requests=4 * connections)
    return window.per_request()


async def hold_streams(crowd: Crowd, count: int) -> None:
    """Opens streams that get a few tokens and then stay open, until the crowd stops."""
    held = [Exchange(tokens=8, held=True) for _ in range(count)]
    for index, exchange in enumerate(held):
        crowd.add(lambda client, it=exchange: client.ask(it))
        # In step with the proxy, however slow it is.
        if index % 100 == 99:
            await crowd.until(lambda it=exchange: it.first_read_at)
    await crowd.until(lambda: all(it.read_events > it.tokens for it in held))
