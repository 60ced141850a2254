"""The longest stall of the sidecar's event loop, seen from outside.

One stream gets a token every millisecond, and the longest gap at its client is the figure. So it
also holds that millisecond, and any pause of the load or the machine; the control shows how much.

Each case runs for 4 s beside up to 400 short requests a second, with only its own cause switched
on. Scrapes and large requests come up to four times a second. The longest gap of all the rounds is
the one that is judged.
"""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import replace

from benchmarks.cost import loads
from benchmarks.cost.figures import Sample, Samples, interleaved, spread
from benchmarks.cost.footprint import most_streams
from benchmarks.cost.proxies import SIDECAR, TRACED
from benchmarks.cost.table import Row, at_most, marks
from benchmarks.cost.turn import Bench, Turn, total
from benchmarks.load import wire
from benchmarks.load.clients import Client, Crowd
from benchmarks.load.exchange import Exchange, LoadError
from sidecar.config.schema import DEFAULT_CLASSES, Limits

STALL_MS, COLLECTION_MS = 20.0, 50.0
CAUSES = {
    "control": "control, with none of the causes",
    "scrape": "a scrape with labels at their cap",
    "backlog": "a scrape with 10,000 queued past their targets",
    "journal": "a journal flush",
    "spans": "a span export",
    "request": "a 10 MB request",
    "rewritten": "a 10 MB request under `request_usage`",
    "awkward": "a 10 MB request of the slowest JSON",
    "collector": "garbage collection, as up to 10,000 streams open and stay open",
}
_SECONDS = 4
# Every case has this traffic, which gives the journal and the exporter something to write.
_USERS, _REQUESTS_PER_SECOND = 4, 400
# In a scaled run, enough to fill a batch of spans before its timer.
_LEAST_PER_SECOND = 100
_CAUSE_INTERVAL = 0.25
_BACKLOG = 10_000
_OPENED_PER_SECOND = 250
# One batch stream holds its class's only slot, so the rest queue while other traffic flows.
_WITH_BACKLOG = {
    "admission": {"max_queue": 2 * _BACKLOG},
    "classes": {
        "interactive": DEFAULT_CLASSES["interactive"],
        "batch": {"max_slots": 1, "targets": {"wait": "10ms", "first_token": "10ms"}},
    },
}


async def measure(bench: Bench) -> AsyncIterator[tuple[str, Sample]]:
    for cause in interleaved(list(CAUSES), bench.rounds):
        config = {} if cause == "journal" else {"journal": "off"}
        config |= _WITH_BACKLOG if cause == "backlog" else {}
        name = TRACED if cause == "spans" else SIDECAR
        async with bench.turn(name, scraped=False, **config) as turn:
            await loads.warm_up(turn)
            if cause == "scrape":
                await _fill_labels(turn)
            yield cause, await _longest_gap(bench, turn, cause) | {"dropped": await turn.verify()}


async def _longest_gap(bench: Bench, turn: Turn, cause: str) -> Sample:
    reads: list[float] = []
    canary = Exchange(tokens=10**9, gap_ms=1, on_text=lambda: reads.append(time.monotonic()))
    async with contextlib.AsyncExitStack() as stack:
        if cause == "backlog":
            await stack.enter_async_context(_backlog(turn, bench.count(_BACKLOG)))
        crowd = await stack.enter_async_context(turn.crowd())
        crowd.add(lambda client: client.ask(canary))
        interval = _USERS / max(bench.count(_REQUESTS_PER_SECOND), _LEAST_PER_SECOND)
        for user in range(_USERS):
            crowd.add(_every(interval, lambda c: c.ask(Exchange())), interval * user / _USERS)
        happened = await _start(cause, bench, turn, stack)
        await crowd.until(lambda: reads)
        first, before, turn.upstream.longest_pause = len(reads) - 1, happened(), 0.0
        with turn.measuring(crowd) as window:
            if cause == "collector":
                await _open_streams(bench, await stack.enter_async_context(turn.crowd()))
            await asyncio.sleep(bench.seconds(_SECONDS))
            await crowd.until(lambda: cause in ("control", "collector") or happened() >= before + 2)
            # A stall that is going on now ends with the next token.
            last = len(reads)
            await crowd.until(lambda: len(reads) > last)
        gaps = [later - earlier for earlier, later in itertools.pairwise(reads[first:])]
        return window.per_request() | {
            "stall_ms": max(gaps) * 1000,
            "load_pause_ms": turn.upstream.longest_pause * 1000,
            "times": happened() - before,
        }


async def _start(
    cause: str, bench: Bench, turn: Turn, stack: contextlib.AsyncExitStack
) -> Callable[[], int]:
    """Returns a count of the times that the cause has been seen to happen."""
    if cause in ("scrape", "backlog"):
        await stack.enter_async_context(turn.scraping(_CAUSE_INTERVAL))
        return lambda: turn.scrapes
    if cause == "journal":
        log, changes = turn.folder / "journals/journal.db-wal", set()

        async def watch(_: Client) -> None:
            with contextlib.suppress(FileNotFoundError):
                changes.add(log.stat().st_mtime_ns)

        (await stack.enter_async_context(turn.crowd())).add(_every(0.1, watch))
        return lambda: len(changes)
    if cause == "spans":
        return lambda: turn.upstream.span_exports
    if cause in _PROMPTS:
        prompts = itertools.cycle(_PROMPTS[cause](bench.count(10_000_000)))
        senders: Crowd = await stack.enter_async_context(turn.crowd())
        senders.add(_every(_CAUSE_INTERVAL, lambda client: client.ask(Exchange(), next(prompts))))
        return lambda: senders.completed
    return lambda: 0


async def _open_streams(bench: Bench, crowd: Crowd) -> None:
    """At a pace that the sidecar can keep, so that a burst of them is not the stall."""
    held = [Exchange(tokens=8, held=True) for _ in range(most_streams(bench) - 2 * _USERS)]
    for index, exchange in enumerate(held):
        crowd.add(lambda client, it=exchange: client.ask(it), index / _OPENED_PER_SECOND)
    for exchange in held[::100] + held[-1:]:
        await crowd.until(lambda it=exchange: it.first_read_at)


@contextlib.asynccontextmanager
async def _backlog(turn: Turn, count: int) -> AsyncIterator[None]:
    header = b"X-Sidecar-Class: batch\r\n"
    async with turn.crowd() as crowd:
        for index in range(count + 1):
            held = Exchange(tokens=1, held=True)
            crowd.add(lambda client, it=held: client.ask(it, headers=header), index / 1000)
        await turn.until_queued(crowd, count)
        yield
        await crowd.stop(0)


def _usual_prompts(size: int) -> list[bytes]:
    """Ends of bodies: one long message, many short ones, and an image."""
    image = b'"},{"role":"user","content":[{"image_url":{"url":"%b"}}]}]}' % (b"A" * size)
    return [*(wire.long_prompt(size, turns=it) for it in (False, True)), image]


def _rewritten_prompts(size: int) -> list[bytes]:
    """They ask for a stream, and not for usage."""
    return [each.removesuffix(b"}") + b',"stream":true}' for each in _usual_prompts(size)]


def _awkward_prompts(size: int) -> list[bytes]:
    """Ends of bodies: tiny numbers, huge ones, text and then NaN, text cut off, and an emoji."""

    def numbers(digits: int) -> bytes:
        return b'"}],"numbers":[%b1]}' % ((b"9" * digits + b",") * (size // (digits + 1)))

    lines = rb"a line\n" * (size // 8)
    return [
        numbers(1),
        numbers(4000),
        lines + b'"}],"temperature":NaN}',
        lines,
        lines + '😀"}]}'.encode(),
    ]


_PROMPTS = {"request": _usual_prompts, "rewritten": _rewritten_prompts, "awkward": _awkward_prompts}


def _every(interval: float, act: Callable[[Client], Awaitable[object]]) -> Callable:
    async def paced(client: Client) -> None:
        due = time.monotonic() + interval
        await act(client)
        await asyncio.sleep(due - time.monotonic())

    return paced


async def _fill_labels(turn: Turn) -> None:
    """Uses more models than have a label, in every class, with and without streaming."""
    cap = Limits().max_models
    kinds = list(itertools.product(range(cap + 1), DEFAULT_CLASSES, (None, 4)))
    async with turn.crowd() as crowd:
        with contextlib.closing(Client(crowd)) as client:
            for model, name, tokens in kinds:
                header = b"X-Sidecar-Class: %b\r\n" % name.encode()
                await client.ask(Exchange(tokens), model=f"model-{model}", headers=header)
    page = await turn.metrics()
    pairs = set(re.findall(r'^llm_sidecar_requests_total\{(class=.*model="[^"]*")', page, re.M))
    served = sum(total(page, "requests_total", pair) > 0 for pair in pairs)
    if served < cap * len(DEFAULT_CLASSES):
        raise LoadError(f"only {served} pairs of class and model have series: not the cap")


def rows(samples: Samples) -> Iterator[Row]:
    for cause in (cause for cause in CAUSES if cause in samples):
        rounds = samples[cause]
        times = sum(sample["times"] for sample in rounds)
        measure, stall = f"Longest event-loop stall: {CAUSES[cause]}", spread(rounds, "stall_ms")
        limit = COLLECTION_MS if cause == "collector" else STALL_MS
        row = at_most(measure, stall, limit, " ms", times and f"{times} times", marks(rounds))
        # The target is for the longest, so one bad round is a miss.
        row = replace(row, met=bool(row.met and stall and stall.most <= limit))
        yield replace(row, target="", met=None) if cause == "control" else row
