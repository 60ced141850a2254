"""The sidecar's token counts, and each request's wait in a burst, against real vLLM's own figures.

Each request passes two sidecars on default settings. The one next to vLLM reads its per-request
times. A relay hides those from the other, which so sees a vLLM on default flags and must estimate.
"""

import argparse
import asyncio
import contextlib
import random
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
import uvloop

from benchmarks import harness
from benchmarks.vllm_requests import PATHS, USAGE, body
from benchmarks.vllm_server import REPORTING, Vllm, vllm_server
from benchmarks.wait_estimate import FALSE_WAIT, KINDS, LONG_WAIT, WORDS, hiding_times

ERROR_TARGET = 0.10
BURST = 8
_QUEUE_TIME = re.compile(r'"queue_time_ms": ?([\d.e+-]+)')


class Measured(NamedTuple):
    reply: str
    # The request's record in each sidecar.
    records: dict[str, Any]


class Chain(NamedTuple):
    session: aiohttp.ClientSession
    reporting: harness.SidecarUrls
    estimating: harness.SidecarUrls

    async def send(self, api: str, request: dict[str, Any]) -> Measured:
        async with self.session.post(self.estimating.proxy + PATHS[api], json=request) as response:
            reply = await response.text()
        records = {
            "reported": await self._record(self.reporting, response.headers["X-Truth"]),
            "estimated": await self._record(
                self.estimating, response.headers["X-Sidecar-Request-Id"]
            ),
        }
        return Measured(reply, records)

    async def _record(self, sidecar: harness.SidecarUrls, request_id: str) -> Any:
        while True:
            async with self.session.get(f"{sidecar.admin}/api/requests/{request_id}") as response:
                if (record := await response.json())["outcome"]:
                    return record


@contextlib.asynccontextmanager
async def new_chain(vllm: Vllm) -> AsyncIterator[Chain]:
    with harness.sidecar(vllm.url) as reporting:
        async with (
            hiding_times(reporting.proxy, probes=True) as hidden,
            harness.in_thread(harness.sidecar(hidden)) as estimating,
            aiohttp.ClientSession(raise_for_status=True) as session,
        ):
            yield Chain(session, reporting, estimating)


async def gained(vllm: Vllm, before: Counter[str], requests: int) -> Counter[str]:
    """vLLM counts a request a moment after it has answered it."""
    while True:
        added = await asyncio.to_thread(vllm.totals) - before
        if added["request_success_total"] >= requests:
            return added


def row(*cells: object, met: bool | None = None) -> bool:
    verdict = "" if met is None else harness.verdict(met)
    print("".join(f"{cell!s:<19}" for cell in cells) + verdict, flush=True)
    return bool(met)


async def compare_tokens(vllm: Vllm) -> list[bool]:
    """No stream asks for usage."""
    row("Tokens in/out", "", "vLLM's counters", "the records")
    met = []
    async with new_chain(vllm) as chain:
        for api in PATHS:
            for stream, kind in KINDS.items():
                before = vllm.totals()
                measured = await chain.send(api, body(api, tokens=12, stream=stream))
                added = await gained(vllm, before, 1)
                true = "{prompt_tokens_total:.0f}/{generation_tokens_total:.0f}".format_map(added)
                ours = {
                    "{input_tokens}/{output_tokens}".format_map(r)
                    for r in measured.records.values()
                }
                met.append(row(api, kind, true, " ".join(ours), met=ours == {true}))
    return met


def bursts(count: int, seed: int, stream: bool) -> list[list[dict[str, Any]]]:
    """The first is of one size, and the others are of mixed sizes."""
    choose = random.Random(f"{seed} {stream}")

    def request(mixed: bool) -> dict[str, Any]:
        words, tokens = (choose.randint(8, 80), choose.randint(12, 36)) if mixed else (8, 24)
        prompt = " ".join(choose.choices(WORDS, k=words))
        return body("chat", prompt, tokens, stream, ignore_eos=True, **(USAGE if stream else {}))

    return [[request(number > 0) for _ in range(BURST)] for number in range(count)]


async def compare_waits(vllm: Vllm, count: int, seed: int, stream: bool) -> list[bool]:
    """Every request counts, from the first that the sidecars ever see."""
    before, sent = vllm.totals(), []
    async with new_chain(vllm) as chain:
        for burst in bursts(count, seed, stream):
            sent += await asyncio.gather(*(chain.send("chat", request) for request in burst))
    total = (await gained(vllm, before, len(sent)))["request_queue_time_seconds_sum"]
    truths = [float(_QUEUE_TIME.findall(measured.reply)[-1]) / 1000 for measured in sent]
    met = []
    for source in ("reported", "estimated"):
        records = [measured.records[source] for measured in sent]
        assert any(r["engine_wait_source"] == "reported" for r in records) == (source == "reported")
        # A wait that was left unknown is wholly wrong.
        waits = [float("inf") if r["wait_s"] is None else r["wait_s"] for r in records]
        met.append(judge_waits(f"{KINDS[stream]}, {source}", waits, truths, total))
    return met


def judge_waits(name: str, waits: list[float], truths: list[float], total: float) -> bool:
    pairs = list(zip(waits, truths, strict=True))
    long = [abs(wait - true) / true for wait, true in pairs if true > LONG_WAIT]
    short = [abs(wait - true) for wait, true in pairs if true <= LONG_WAIT]
    right_long = sum(error <= ERROR_TARGET for error in long)
    right_short = sum(error <= FALSE_WAIT for error in short)
    return row(
        name,
        f"{right_long} of {len(long)}",
        f"{harness.percentile(long, 0.5):.1%}, {max(long):.1%}",
        f"{right_short} of {len(short)}",
        f"{max(short) * 1000:.0f} ms",
        f"{sum(waits):.1f} s, {total:.1f} s",
        met=right_long + right_short == len(pairs)
        and abs(sum(waits) - total) <= ERROR_TARGET * total,
    )


async def compare(vllm: Vllm, count: int, seed: int) -> bool:
    met = await compare_tokens(vllm)
    print()
    row(
        "Waits", "over 1 s: right", "p50, max error", "under 1 s: right", "max error", "sum, vLLM's"
    )
    for stream in KINDS:
        met += await compare_waits(vllm, count, seed, stream)
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(harness.hardware())
    with vllm_server(REPORTING[0]) as vllm:
        return int(not uvloop.run(compare(vllm, options.bursts, options.seed)))


if __name__ == "__main__":
    sys.exit(main())
