"""Times the real `sidecar plan --json --html`, searches included, on two sizes of trace.

The first is like Azure's conversation trace: 19,000 requests in an hour. It is planned with a
stated engine and with a calibrated one, each with too few replicas and with enough. The second has
a million requests, with the queue inside the engines and with the sidecar's own.

The calibration is a short journal of the simulated engine, so prefill, batches and noise are all
simulated.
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

MOST_SECONDS_FOR_AN_HOUR, MOST_SECONDS_FOR_A_MILLION = 10, 120
_HOUR_ROWS, _HOUR_MEANS, _HOUR_SIGMA, _HOUR_SWING = 19_000, (1150, 210), 0.75, 0.25
_STATED = ["--prefill-rate", 8000, "--token-time", "25ms", "--slots", 32]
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


def write_hour(file: Path) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(1)
    loads = 1 + _HOUR_SWING * np.sin(np.linspace(0, 3 * np.pi, _HOUR_ROWS))
    times = random.exponential(1 / loads).cumsum()
    inputs, outputs = (
        random.lognormal(math.log(mean) - _HOUR_SIGMA**2 / 2, _HOUR_SIGMA, _HOUR_ROWS).astype(int)
        for mean in _HOUR_MEANS
    )
    columns = {"time_s": (times * 3600 / times[-1]).round(6)}
    pl.DataFrame(columns | {"input_tokens": inputs, "output_tokens": outputs}).write_csv(file)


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


def timed(case: str, trace: Path, rows: int, limit: int, *flags: object) -> tuple[bool, int]:
    """Whether it was quick enough, and the fewest replicas."""
    began = time.perf_counter()
    plan = json.loads(
        sidecar("plan", trace, *flags, "--json", "--html", trace.with_suffix(".html"))
    )
    seconds, fewest = time.perf_counter() - began, plan["answers"]["fewest_replicas"]["value"]
    if (simulated := plan["prediction"]["calls"]) != rows:
        raise SystemExit(f"plan simulated {simulated:,} of {rows:,} requests")
    if plan["scenario"]["replicas"] == fewest and not plan["meets_targets"]:
        raise SystemExit(f"the fewest replicas, {fewest}, miss the targets")
    print(
        f"{case}: {rows:,} requests in {seconds:.1f} s, with"
        f" {plan['prediction']['on_time']['value']:.1%} on time on {plan['scenario']['replicas']}"
        f" replicas and {fewest} needed; under {limit} s  {verdict(seconds < limit)}",
        flush=True,
    )
    return seconds < limit, fewest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000, help="0 skips the large trace")
    rows = parser.parse_args().requests
    print(machine())
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        calibrated = ["--calibrate", asyncio.run(record_journal(folder)), "--slots", _SLOTS]
        write_hour(trace := folder / "hour.csv")
        for engine, flags in {"stated": _STATED, "calibrated": calibrated}.items():
            hour = trace, _HOUR_ROWS, MOST_SECONDS_FOR_AN_HOUR
            results.append(timed(f"{engine}, overloaded", *hour, *flags))
            results.append(timed(f"{engine}, enough", *hour, *flags, "--replicas", results[-1][1]))
        if rows:
            write_trace(trace := folder / "large.csv", rows, _REPLICAS, _LOAD)
            large = trace, rows, MOST_SECONDS_FOR_A_MILLION
            calibrated += ["--replicas", _REPLICAS]
            results += [timed(case, *large, *calibrated, *more) for case, more in _CASES.items()]
    return 0 if all(is_quick for is_quick, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
