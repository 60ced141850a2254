"""Counts what a fleet gets wrong, and what it costs: three sidecars and a real Valkey.

It exits 1 if the merged journals do not give every lineage exactly one verdict.
"""

import argparse
import asyncio
import contextlib
import random
import secrets
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import redis

from benchmarks import harness
from benchmarks.harness import SidecarUrls
from benchmarks.ports import free_address
from sidecar.journal.reader import JournalReader
from sidecar.planning.traces import load_trace

REPLICAS, CLIENTS, MAX_RETRIES = 3, 16, 2
FAILING = 0.4
# The openai and anthropic clients wait 0.5 s, doubled each time, less up to a quarter.
BACKOFFS = (0.0, 0.01, 0.1, 0.5)
WINDOW = 3
CALLS_PER_TASK = 5
# For the working.
FLEET, RATE, DEFAULT_WINDOW, RETRIED_SHARE, RETRIED_KEPT = 1000, 2, 60, 0.01, 3660
_ENGINE = (
    *("--any-model", "--slots", 256, "--answer-tokens", 4, "--error-status", 503),
    *("--prefill-base", "5ms", "--prefill-rate", 1_000_000, "--step", "5ms"),
)


class Store(NamedTuple):
    url: str
    client: Any
    process: subprocess.Popen[bytes]


class Cost(NamedTuple):
    scripts: float
    commands: float
    network_bytes: float
    cpu_us: float
    memory_bytes: float


@contextlib.contextmanager
def valkey(folder: Path) -> Iterator[Store]:
    program = harness.TOOLS / "valkey/bin/valkey-server"
    if not program.exists():
        raise SystemExit("Valkey is not installed; run: make valkey")
    host, port = free_address().split(":")
    command = [str(program), "--bind", host, "--port", port, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            yield Store(f"redis://{host}:{port}", redis.Redis(host, int(port)), process)
        finally:
            process.kill()


@contextlib.contextmanager
def fleet(
    engine: str, store: Store, journals: Sequence[Path], **config: object
) -> Iterator[list[SidecarUrls]]:
    environment = {"SIDECAR_FLEET_KEY": secrets.token_hex(32), "SIDECAR_FLEET__STORE": store.url}
    with contextlib.ExitStack() as stack:
        sidecars = [
            stack.enter_context(harness.sidecar(engine, environment, journal=str(file), **config))
            for file in journals
        ]
        deadline = time.monotonic() + 30
        while total(sidecars, 'exporter_up{exporter="fleet"}') < len(sidecars):
            if time.monotonic() > deadline:
                raise SystemExit("the sidecars did not reach Valkey")
            time.sleep(0.1)
        yield sidecars


def series(sidecar: SidecarUrls) -> list[str]:
    page = harness.get_text(f"{sidecar.admin}/metrics")
    return [line for line in page.splitlines() if not line.startswith("#")]


def total(sidecars: Sequence[SidecarUrls], text: str) -> float:
    return sum(float(line.split()[-1]) for s in sidecars for line in series(s) if text in line)


async def send(
    engine: str,
    sidecars: Sequence[SidecarUrls],
    lineages: int,
    *,
    failing: float,
    backoff: float = 0.0,
    tasks: bool = False,
    clients: int = CLIENTS,
    midway: Store | None = None,
) -> list[list[str]]:
    """The ids of each lineage's attempts. Every retry goes to another replica than the last."""
    draw, run, sent = random.Random(1), secrets.token_hex(4), []
    numbers = iter(range(lineages))

    async def lineage(http: aiohttp.ClientSession, number: int) -> list[str]:
        content = f"{run} {number} " + "word " * 400
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": content}]}
        task = {"X-Sidecar-Task": f"{run}-{number // CALLS_PER_TASK}"} if tasks else {}
        ids, sidecar = [], None
        for retries in range(MAX_RETRIES + 1):
            if retries and backoff:
                await asyncio.sleep(backoff * 2 ** (retries - 1) * (1 - draw.random() / 4))
            sidecar = draw.choice([each for each in sidecars if each is not sidecar])
            headers = {"X-Stainless-Retry-Count": str(retries), **task}
            url = f"{sidecar.proxy}/v1/chat/completions"
            async with http.post(url, json=body, headers=headers) as response:
                await response.read()
                ids.append(response.headers["X-Sidecar-Request-Id"])
                if response.ok:
                    break
        return ids

    async def client(http: aiohttp.ClientSession) -> None:
        for number in numbers:
            if midway and number == lineages // 2:
                midway.process.kill()
            sent.append(await lineage(http, number))

    async with aiohttp.ClientSession(raise_for_status=False) as http:
        async with http.post(f"{engine}/simulated/faults", json={"error_rate": failing}) as changed:
            changed.raise_for_status()
        # More clients for a longer back-off, so that the rate stays about the same.
        await asyncio.gather(*(client(http) for _ in range(round(clients * (1 + 6 * backoff)))))
    return sent


def double_verdicts(engine: str, folder: Path, lineages: int) -> bool:
    journals = [folder / f"doubles-{n}.db" for n in range(REPLICAS)]
    runs: dict[str, tuple[list[list[str]], float]] = {}
    with valkey(folder) as store, fleet(engine, store, journals, retry_window=WINDOW) as sidecars:
        cases = [(f"up, back-off {backoff:g} s", backoff, None) for backoff in BACKOFFS]
        for name, backoff, midway in (*cases, ("killed midway", 0.5, store), ("down", 0.5, None)):
            before = total(sidecars, 'objective="on_time",verdict=')
            sending = send(
                engine, sidecars, lineages, failing=FAILING, backoff=backoff, midway=midway
            )
            sent = asyncio.run(sending)
            time.sleep(WINDOW + 1)
            runs[name] = sent, total(sidecars, 'objective="on_time",verdict=') - before
    own: dict[str, list[str]] = {}
    for journal in journals:
        with JournalReader(journal) as reader:
            own |= {record.id: list(record.verdicts) for record in reader.records()}
    requests = load_trace(journals).requests
    names = [name for name in requests.columns if name.startswith("verdict_")]
    merged = {
        row["id"]: [name.removeprefix("verdict_") for name in names if row[name]]
        for row in requests.select("id", *names).iter_rows(named=True)
    }
    print("| Store | Lineages | Retried | Counted twice | `on_time` counts | Wrong once merged |")
    print("|---|---|---|---|---|---|")
    exact = True
    for name, (sent, counted) in runs.items():
        live, after = (
            [Counter(objective for each in ids for objective in verdicts[each]) for ids in sent]
            for verdicts in (own, merged)
        )
        twice = sum(max(counts.values(), default=0) > 1 for counts in live)
        wrong = sum(counts["on_time"] != 1 or max(counts.values()) > 1 for counts in after)
        retried = sum(len(ids) > 1 for ids in sent)
        share = f"{twice} ({twice / max(retried, 1):.1%})"
        print(f"| {name} | {len(sent):,} | {retried:,} | {share} | {counted:,.0f} | {wrong} |")
        exact &= not wrong
    return exact


def usage(store: Store) -> Cost:
    info = store.client.info("everything")
    return Cost(
        info["cmdstat_evalsha"]["calls"],
        info["total_commands_processed"],
        info["total_net_input_bytes"] + info["total_net_output_bytes"],
        (info["used_cpu_user"] + info["used_cpu_sys"]) * 1e6,
        # Not used_memory, which moves with the script engine's garbage.
        sum(store.client.memory_usage(key) or 0 for key in store.client.scan_iter(count=1000)),
    )


def costs(engine: str, folder: Path, lineages: int) -> None:
    journals = [folder / f"costs-{n}.db" for n in range(REPLICAS)]
    loads: dict[str, dict[str, Any]] = {
        "a stream that succeeds": {"failing": 0},
        f"the same, {CALLS_PER_TASK} to a task": {"failing": 0, "tasks": True},
        "an attempt of three that all fail": {"failing": 1},
    }
    each: dict[str, Cost] = {}
    requests = 0
    with valkey(folder) as store, fleet(engine, store, journals) as sidecars:
        for name, load in loads.items():
            store.client.flushall()
            before = usage(store)
            # One at a time, as at a few requests a second, so that batching flatters nothing.
            sending = send(engine, sidecars, lineages // 4, clients=1, **load)
            count = sum(map(len, asyncio.run(sending)))
            time.sleep(0.3)
            each[name] = Cost(*((b - a) / count for a, b in zip(before, usage(store), strict=True)))
            requests += count
        most_series = max(len(series(sidecar)) for sidecar in sidecars)
    journal = sum(file.stat().st_size for file in journals) / requests
    print("\n| For each | Scripts | Commands in them | Network bytes | Store CPU | Store memory |")
    print("|---|---|---|---|---|---|")
    for name, c in each.items():
        cells = f"{c.scripts:.1f} | {c.commands:.0f} | {c.network_bytes:,.0f} | {c.cpu_us:.0f} µs"
        print(f"| {name} | {cells} | {c.memory_bytes:,.0f} B |")
    working(most_series, journal, each["a stream that succeeds"], [*each.values()][-1])


def working(most_series: int, journal: float, plain: Cost, failed: Cost) -> None:
    rate = FLEET * RATE
    kept = plain.memory_bytes * rate * DEFAULT_WINDOW
    retried = 3 * failed.memory_bytes * rate * RETRIED_SHARE * RETRIED_KEPT
    daily, scripts = journal * RATE * 86400, plain.scripts * rate + FLEET
    network, cpu = plain.network_bytes, plain.cpu_us
    lines = {
        "Series": f"{most_series:,} x {FLEET:,} = {most_series * FLEET / 1e6:.2f} million",
        "Journal": f"{journal:,.0f} B x {RATE} x 86,400 = {daily / 1e6:,.0f} MB a day each,"
        f" {daily * FLEET / 1e9:,.0f} GB in all",
        "Store scripts": f"{plain.scripts:.1f} x {rate:,} + {FLEET:,} heartbeats"
        f" = {scripts:,.0f}/s",
        "Store network": f"{network:,.0f} B x {rate:,} = {network * rate / 1e6:.1f} MB/s",
        "Store CPU": f"{cpu:.0f} µs x {rate:,} = {cpu * rate / 1e6:.2f} cores",
        "Store memory": f"{plain.memory_bytes:,.0f} B x {rate:,} x {DEFAULT_WINDOW} s"
        f" = {kept / 1e6:,.0f} MB",
        f"If {RETRIED_SHARE:.0%} are retried twice": f"3 x {failed.memory_bytes:,.0f} B"
        f" x {rate * RETRIED_SHARE:.0f} x {RETRIED_KEPT:,} s = {retried / 1e6:,.0f} MB more",
    }
    print(f"\nFor {FLEET:,} replicas at {RATE} requests a second each, {rate:,} in all:")
    for name, line in lines.items():
        print(f"| {name} | {line} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lineages", type=int, default=600, help="for each row")
    lineages = parser.parse_args().lineages
    print(harness.hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, harness.fake_engine(*_ENGINE) as engine:
        exact = double_verdicts(engine, Path(folder), lineages)
        costs(engine, Path(folder), lineages)
    print(f"\nOne verdict each in the merged journals: {harness.verdict(exact)}")
    raise SystemExit(not exact)


if __name__ == "__main__":
    main()
