"""What fair sharing does for a quiet team while another floods its class, on real llama-server.

The two teams differ only in their API keys, and the sidecar is given nothing but a limit. A wait is
`wait_s` in the sidecar's record. The service time is the mean time for which the flood's requests
hold a slot.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import time
from dataclasses import dataclass, field

import aiohttp
import uvloop

from benchmarks import harness
from benchmarks.wait_estimate import WORDS

SERVICE_TIMES_TARGET, TOKENS_TOLERANCE = 2, 0.10
SLOTS = 2
PROMPT_WORDS, OUTPUT_TOKENS = 8, (8, 16)
# The quiet team's pause between an answer and its next request, in seconds.
PAUSE = (0.5, 1.5)
LIMIT = {"max_concurrency": SLOTS}
ALONE, FAIR, UNFAIR, UNLIMITED = "alone", "flood", "flood, fair_share: false", "flood, no limit"
MODES: dict[str, dict[str, object]] = {
    ALONE: LIMIT,
    FAIR: LIMIT,
    UNFAIR: LIMIT | {"fair_share": False},
    UNLIMITED: {},
}


@dataclass
class Totals:
    waits: list[float] = field(default_factory=list)
    flood_holds: list[float] = field(default_factory=list)
    tokens: int = 0


async def drive(urls: harness.SidecarUrls, flood: int, seconds: float, totals: Totals) -> None:
    """The flood goes on until the quiet team's last request is answered."""
    end = time.monotonic() + seconds
    answered: dict[str, list[str]] = {"quiet": [], "flood": []}

    async def ask(session: aiohttp.ClientSession, team: str, choose: random.Random) -> None:
        prompt = " ".join([str(choose.randrange(10**4)), *choose.choices(WORDS, k=PROMPT_WORDS)])
        tokens, counted = choose.randint(*OUTPUT_TOKENS), 0
        body = {"prompt": prompt, "n_predict": tokens, "stream": True, "ignore_eos": True}
        async with session.post(
            f"{urls.proxy}/completion", json=body, headers={"Authorization": f"Bearer {team}-key"}
        ) as response:
            response.raise_for_status()
            async for line in response.content:
                if line.startswith(b"data:"):
                    predicted = json.loads(line[5:])["tokens_predicted"]
                    totals.tokens += (predicted - counted) * (time.monotonic() < end)
                    counted = predicted
        answered[team].append(response.headers["X-Sidecar-Request-Id"])

    async def flood_worker(session: aiohttp.ClientSession, choose: random.Random) -> None:
        while True:
            await ask(session, "flood", choose)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        workers = [
            asyncio.create_task(flood_worker(session, random.Random(number)))
            for number in range(flood)
        ]
        choose = random.Random("quiet")
        while time.monotonic() < end:
            await asyncio.sleep(choose.uniform(*PAUSE))
            await ask(session, "quiet", choose)
        for worker in workers:
            if not worker.cancel():
                worker.result()
        await asyncio.gather(*workers, return_exceptions=True)

    records = urls.records()
    waits = (records[name]["wait_s"] for name in answered["quiet"])
    totals.waits += [wait for wait in waits if wait is not None]
    totals.flood_holds += [
        records[name]["ended_s"] - records[name]["queue_s"] for name in answered["flood"]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flood", type=int, default=12, help="requests always outstanding")
    parser.add_argument("--seconds", type=float, default=30, help="for each of the four runs")
    options = parser.parse_args()
    results = {mode: Totals() for mode in MODES}
    for mode, admission in MODES.items():
        flood = 0 if mode == ALONE else options.flood
        with (
            harness.llama_server(SLOTS) as engine,
            harness.sidecar(engine, admission=admission) as urls,
        ):
            uvloop.run(drive(urls, flood, options.seconds, results[mode]))

    print(harness.machine())
    print(" " * 26 + "".join(h.rjust(16) for h in ("quiet requests", "p95 wait", "all tokens/s")))
    for mode, totals in results.items():
        p95 = f"{harness.percentile(totals.waits, 0.95):.2f}s" if totals.waits else "unknown"
        print(f"{mode:26}{len(totals.waits):16}{p95:>16}{totals.tokens / options.seconds:16.1f}")

    fair = results[FAIR]
    service = statistics.mean(fair.flood_holds)
    waits_little = harness.percentile(fair.waits, 0.95) < SERVICE_TIMES_TARGET * service
    target = f"under {SERVICE_TIMES_TARGET} service times of {service:.2f}s"
    print(f"p95 wait in the flood: {target}  {harness.verdict(waits_little)}")
    met = [waits_little]
    for mode in (UNFAIR, UNLIMITED):
        ratio = fair.tokens / results[mode].tokens
        met.append(abs(ratio - 1) <= TOKENS_TOLERANCE)
        target = f"{ratio:.0%} of '{mode}', within {TOKENS_TOLERANCE:.0%}"
        print(f"tokens in the flood: {target}  {harness.verdict(met[-1])}")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
