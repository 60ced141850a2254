"""Times the real `sidecar plan --json --html` on a million requests, searches included.

The engine is calibrated on a short journal of the simulated engine, so prefill, batches and noise
are all simulated. Demand swings through the trace, and its peaks fill the replicas. Each case is
timed alone: with the queue inside the engines, and with the sidecar's own.
"""

import argparse
import asyncio
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import machine, verdict

MOST_SECONDS = 120
_SLOTS, _REPLICAS = 8, 4
_INPUT_MEDIAN, _OUTPUT_MEDIAN, _SIGMA = 200, 20, 0.6
_STEP_S, _PREFILL_RATE = 0.02, 5000
# Of what the replicas can serve: the mean, and how far it swings either way.
_LOAD, _SWING = 0.7, 0.35
_CALLS_IN_A_SWING = 50_000
_CASES = {"queue in the engines": [], "queue in the sidecar": ["--max-concurrency", str(_SLOTS)]}


def write_trace(file: Path, rows: int, replicas: int, load: float) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(1)
    inputs, outputs = (
        random.lognormal(math.log(median), _SIGMA, rows).astype(int) + 2
        for median in (_INPUT_MEDIAN, _OUTPUT_MEDIAN)
    )
    held_s = inputs.mean() / _PREFILL_RATE + outputs.mean() * _STEP_S * 1.17
    loads = load + _SWING * np.sin(np.arange(rows) * 2 * np.pi / _CALLS_IN_A_SWING)
    columns = {
        "time_s": random.exponential(held_s / (loads * replicas * _SLOTS)).cumsum().round(6),
        "class": random.choice(["interactive", "long_running", "batch"], rows, p=[0.7, 0.2, 0.1]),
        "input_tokens": inputs,
        "output_tokens": outputs,
    }
    pl.DataFrame(columns).write_csv(file)


def sidecar(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "sidecar", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"sidecar {arguments[0]} failed:\n{done.stderr.decode()}")
    return done.stdout


async def record_journal(folder: Path) -> Path:
    from sidecar.demo.engine import EngineSettings, FakeEngine

    trace, journal = folder / "short.csv", folder / "journal.db"
    write_trace(trace, 100, 1, 1.2)
    engine = FakeEngine(EngineSettings(slots=_SLOTS, step_s=_STEP_S, prefill_rate=_PREFILL_RATE))
    flags = ["--target", await engine.start(), "--journal", journal, "--max-lag", "10s"]
    try:
        await asyncio.to_thread(sidecar, "replay", trace, *flags)
    finally:
        await engine.stop()
    return journal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    rows = parser.parse_args().requests
    print(machine())
    slowest = 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_trace(trace := folder / "trace.csv", rows, _REPLICAS, _LOAD)
        journal = asyncio.run(record_journal(folder))
        flags = ["--calibrate", journal, "--slots", _SLOTS, "--replicas", _REPLICAS, "--json"]
        for case, more in _CASES.items():
            began = time.perf_counter()
            plan = json.loads(sidecar("plan", trace, *flags, *more, "--html", folder / "plan.html"))
            seconds = time.perf_counter() - began
            if (simulated := plan["prediction"]["calls"]) != rows:
                raise SystemExit(f"plan simulated {simulated:,} of {rows:,} requests")
            slowest = max(slowest, seconds)
            print(
                f"{case}: {rows:,} requests in {seconds:.1f} s, with slots"
                f" {plan['prediction']['utilization']:.0%} used and a peak backlog of"
                f" {plan['peak_backlog']:,}; under {MOST_SECONDS} s"
                f"  {verdict(seconds < MOST_SECONDS)}",
                flush=True,
            )
    return 0 if slowest < MOST_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
