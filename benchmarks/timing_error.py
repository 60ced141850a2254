"""How far the sidecar's times are from the simulated engine's own, with many streams running.

The engine's truth runs from its receipt of a request to just before its write of the output. The
sidecar's figure also spans the hop to the engine and back, and all of that is counted as error.
"""

import argparse
import asyncio
import itertools
import random
import sys

import aiohttp
import psutil
import uvloop

from benchmarks import harness

TARGET_MS = 5.0
TRUTH_OF = {
    "first_token_s": "first_token_at",
    "first_usable_s": "first_usable_at",
    "final_s": "last_output_at",
}


async def drive(urls: harness.SidecarUrls, streams: int, seconds: float) -> dict[str, str]:
    """Keeps `streams` open. Returns the engine's id of each request, by the sidecar's id."""
    ids: dict[str, str] = {}
    numbers = itertools.count()
    loop = asyncio.get_running_loop()
    end = loop.time() + seconds

    async def user(session: aiohttp.ClientSession, choose: random.Random) -> None:
        await asyncio.sleep(choose.random())
        while loop.time() < end:
            body = {
                "model": "simulated",
                "stream": True,
                "messages": [{"role": "user", "content": "word " * choose.randint(10, 400)}],
                "max_tokens": choose.randint(24, 80),
                "ignore_eos": True,
            }
            headers = {"X-Request-Id": f"r{next(numbers)}"}
            url = f"{urls.proxy}/v1/chat/completions"
            async with session.post(url, json=body, headers=headers) as response:
                await response.read()
            ids[response.headers["X-Sidecar-Request-Id"]] = headers["X-Request-Id"]

    async def scraper(session: aiohttp.ClientSession) -> None:
        while loop.time() < end:
            async with session.get(f"{urls.admin}/metrics") as response:
                await response.read()
            await asyncio.sleep(1)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        users = (user(session, random.Random(seed)) for seed in range(streams))
        await asyncio.gather(scraper(session), *users)
    return ids


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    flags = ("--slots", options.streams, "--step-per-request", 0, "--reasoning", "inline")
    with (
        harness.fake_engine(*flags, "--history", 100_000) as engine,
        harness.sidecar(engine) as urls,
    ):
        psutil.cpu_times_percent()
        ids = uvloop.run(drive(urls, options.streams, options.seconds))
        stolen = getattr(psutil.cpu_times_percent(), "steal", 0.0)
        records = urls.records().values()
        truths = {t["id"]: t for t in harness.get_json(f"{engine}/simulated/requests")["requests"]}
    if len(records) != len(ids) or any(record["outcome"] != "completed" for record in records):
        raise SystemExit("not every request completed")

    print(f"{len(records)} requests, {options.streams} streams at 50 events/s; {harness.machine()}")
    print(
        f"the machine's host took {stolen:.1f}% of the CPU time, and each such pause is error too"
    )
    print(f"{'error in ms':16}{'median':>8}{'p99':>8}{'max':>8}  target: p99 <= {TARGET_MS:g}")
    missed = False
    for field, moment in TRUTH_OF.items():
        pairs = ((record, truths[ids[record["id"]]]) for record in records)
        errors = [abs(r[field] - (t[moment] - t["received_at"])) * 1000 for r, t in pairs]
        median, p99, most = (harness.percentile(errors, share) for share in (0.5, 0.99, 1))
        missed |= p99 > TARGET_MS
        print(f"{field:16}{median:8.2f}{p99:8.2f}{most:8.2f}  {harness.verdict(p99 <= TARGET_MS)}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
