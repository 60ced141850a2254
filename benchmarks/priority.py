"""What admission does for interactive requests under a flood of batch jobs, on real llama-server.

The client measures the same way with and without the sidecar. A request's wait is its time to first
token, less the prefill that llama-server reports for it.
"""

import argparse
import asyncio
import contextlib
import json
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import aiohttp
import uvloop

from benchmarks import harness
from benchmarks.wait_estimate import WORDS

WAIT_TARGET, TOKENS_TARGET = 5.0, 0.85
SLOTS = 2
INTERACTIVE_RATE = 0.3
MODES: dict[str, dict[str, object] | None] = {
    "direct": None,
    "ordering": {},
    "reserved slot": {"interactive": {"reserved_slots": 1}},
}


@dataclass
class Totals:
    waits: list[float] = field(default_factory=list)
    tokens: int = 0
    seconds: float = 0.0


async def drive(url: str, flood: int, seconds: float, seed: int, totals: Totals) -> None:
    """The flood goes on until the last interactive request is answered."""
    end = time.monotonic() + seconds

    async def ask(session: aiohttp.ClientSession, name: str, choose: random.Random) -> float:
        words, tokens = (40, choose.randint(32, 96)) if name == "batch" else (12, 16)
        prompt = " ".join([str(choose.random()), *choose.choices(WORDS, k=words)])
        body = {"prompt": prompt, "n_predict": tokens, "stream": True, "ignore_eos": True}
        sent_at, first_at, counted = time.monotonic(), None, 0
        async with session.post(
            f"{url}/completion", json=body, headers={"X-Sidecar-Class": name}
        ) as response:
            response.raise_for_status()
            async for line in response.content:
                if line.startswith(b"data:"):
                    event, now = json.loads(line[5:]), time.monotonic()
                    first_at = first_at or now
                    totals.tokens += (event["tokens_predicted"] - counted) * (now < end)
                    counted = event["tokens_predicted"]
        assert first_at is not None
        return first_at - sent_at - event["timings"]["prompt_ms"] / 1000

    async def batch_worker(session: aiohttp.ClientSession, choose: random.Random) -> None:
        while True:
            await ask(session, "batch", choose)

    # llama-server closes the connection after each stream, without saying so.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        workers = [
            asyncio.create_task(batch_worker(session, random.Random(f"{seed} {number}")))
            for number in range(flood)
        ]
        arrivals, asked, at = random.Random(seed), [], 0.0
        while (at := at + (gap := arrivals.expovariate(INTERACTIVE_RATE))) < seconds:
            await asyncio.sleep(gap)
            asked.append(asyncio.create_task(ask(session, "interactive", random.Random(at))))
        await asyncio.sleep(end - time.monotonic())
        totals.waits += await asyncio.gather(*asked)
        totals.seconds += seconds
        for worker in workers:
            if not worker.cancel():
                worker.result()


@contextlib.contextmanager
def served(classes: dict[str, object] | None) -> Iterator[str]:
    with harness.llama_server(SLOTS) as engine:
        if classes is None:
            yield engine
            return
        with harness.sidecar(engine, admission={"max_concurrency": SLOTS}, classes=classes) as urls:
            yield urls.proxy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flood", type=int, default=24, help="batch jobs always outstanding")
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    results = {mode: Totals() for mode in MODES}
    for seed in range(options.rounds):
        for mode, classes in MODES.items():
            with served(classes) as url:
                uvloop.run(drive(url, options.flood, options.seconds, seed, results[mode]))

    print(harness.machine())
    headings = ("requests", "p50 wait", "p95 wait", "lower by", "tokens/s", "of direct")
    print(" " * 13 + "".join(heading.rjust(10) for heading in headings))
    direct, ratios = results["direct"], {}
    for mode, totals in results.items():
        median, p95 = (harness.percentile(totals.waits, share) for share in (0.5, 0.95))
        ratios[mode] = harness.percentile(direct.waits, 0.95) / p95, totals.tokens / direct.tokens
        print(
            f"{mode:14}{len(totals.waits):9}{median:9.2f}s{p95:9.2f}s{ratios[mode][0]:9.1f}x"
            f"{totals.tokens / totals.seconds:10.1f}{ratios[mode][1]:10.0%}"
        )
    met = ratios["ordering"][0] >= WAIT_TARGET and ratios["ordering"][1] >= TOKENS_TARGET
    target = f"{WAIT_TARGET:g}x lower at {TOKENS_TARGET:.0%} of the tokens"
    print(f"ordering: {target}  {harness.verdict(met)}")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
