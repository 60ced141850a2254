"""Measures the time and memory of the real `sidecar report --json --html` as its input grows.

The tables are generated in the format of Azure's public traces, the largest that users bring. The
journal has every field of a record, with retries, tasks and failures.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import machine, verdict

# Cost as a power of the rows. Sorting is a little over 1, and anything quadratic is near 2.
MOST_EXPONENT = 1.25
_FEWEST_ROWS, _CHUNK_ROWS = 100, 500_000
_START, _PER_SECOND = 1_715_299_200, 16


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


MOST_FOR_A_TABLE, MOST_FOR_A_JOURNAL = Cost(30, 2_000_000_000), Cost(5, 600_000_000)


def write_table(file: Path, rows: int) -> None:
    import numpy as np
    import polars as pl

    random, latest = np.random.default_rng(1), _START * 10**6
    with file.open("wb") as output:
        for first in range(0, rows, _CHUNK_ROWS):
            count = min(_CHUNK_ROWS, rows - first)
            times = latest + random.exponential(1e6 / _PER_SECOND, count).astype(int).cumsum()
            latest = times[-1]
            pl.DataFrame(
                {
                    "TIMESTAMP": pl.Series(times).cast(pl.Datetime("us")),
                    "ContextTokens": random.lognormal(7, 1, count).astype(int) + 1,
                    "GeneratedTokens": random.lognormal(4, 1, count).astype(int) + 1,
                }
            ).write_csv(output, include_header=not first, datetime_format="%F %T%.6f+00:00")


def write_journal(file: Path, rows: int) -> None:
    from sidecar.journal.layout import SCHEMA

    with contextlib.closing(sqlite3.connect(file)) as db:
        db.executescript(SCHEMA)
        db.executemany("INSERT INTO requests VALUES (?, ?, 'run', ?)", _journal_rows(rows))
        db.commit()


def _journal_rows(rows: int) -> Iterator[tuple[str, str, str]]:
    import random

    import msgspec

    from sidecar.record import Record, rfc3339

    draw, at, failed = random.Random(1), float(_START), None
    for row in range(rows):
        at += draw.expovariate(_PER_SECOND)
        wait, tokens, fails = draw.expovariate(1), draw.randint(20, 400), draw.random() < 0.02
        first, end = wait + 0.2, wait + 0.2 + tokens * 0.02
        judged = "missed" if wait > 5 else "met"
        name = f"{draw.getrandbits(96):024x}"
        record = Record(
            id=name,
            root_id=failed or name,
            received_at=rfc3339(at),
            class_name=("interactive", "interactive", "long_running", "batch")[row // 4 % 4],
            task=f"{row // 4:024x}",
            model="model",
            route="/v1/chat/completions",
            dialect="openai_chat",
            stream=True,
            upstream="engine",
            before_s=0.0,
            upload_s=draw.random() / 1000,
            queue_s=wait / 2,
            engine_wait_s=wait / 2,
            engine_wait_source="estimated",
            wait_s=wait,
            first_token_s=first,
            first_usable_s=first,
            final_s=None if fails else end,
            ended_s=end,
            tpot_s=0.02,
            silence_s=draw.random(),
            input_tokens=draw.randint(100, 4000),
            output_tokens=tokens,
            token_source="reported",
            prefix_hashes=[f"{n if n < 3 else draw.getrandbits(48):012x}" for n in range(8)],
            status=200,
            outcome="upstream_error" if fails else "completed",
            verdicts={} if fails else {"wait": judged, "completion": "met", "on_time": judged},
        )
        failed = record.root_id if fails else None
        yield record.received_at, name, msgspec.json.encode(record).decode()


def wait_for(pid: int) -> tuple[int, int]:
    """Its exit status, and the most memory that it and its workers held at once."""
    process, together = psutil.Process(pid), 0
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            together = max(together, sum(each.memory_info().rss for each in family))
        time.sleep(0.05)
    _, status, usage = ended
    # The system knows the largest single process exactly, where samples may miss its peak.
    return status, max(together, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def measure(write: Callable[[Path, int], None], name: str, rows: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        file, answer = Path(folder, name), Path(folder, "answer.json")
        # In a process of its own: on Linux a child starts with its parent's peak memory.
        writer = multiprocessing.get_context("spawn").Process(target=write, args=(file, rows))
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "sidecar", "report", file, "--json"]
        with answer.open("wb") as output, tempfile.TemporaryFile("w+") as errors:
            began = time.perf_counter()
            child = subprocess.Popen(
                [*command, "--html", Path(folder, "page.html")], stdout=output, stderr=errors
            )
            child.returncode, peak_bytes = wait_for(child.pid)
            seconds = time.perf_counter() - began
            if child.returncode:
                errors.seek(0)
                raise SystemExit(f"report failed on {rows:,} rows:\n{errors.read()}")
        arrivals = json.loads(answer.read_text())["arrivals"]
        if (counted := arrivals["count"] + arrivals["retries"]) != rows:
            raise SystemExit(f"report counted {counted:,} of {rows:,} rows")
        cost = Cost(seconds, peak_bytes)
        print(
            f"{name:10} {rows:>12,} {file.stat().st_size / 1e6:>9.0f}"
            f" {cost.seconds:>8.1f} {cost.peak_bytes / 1e9:>8.2f}",
            flush=True,
        )
        return cost


def exponent(start_up: float, quarter: float, whole: float) -> float:
    """Infinite if the inputs were too small for their cost to show above that of starting."""
    if min(quarter, whole) <= start_up:
        return math.inf
    return math.log((whole - start_up) / (quarter - start_up), 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--journal-rows", type=int, default=1_000_000, help="0 for none")
    options = parser.parse_args()
    print(f"{machine()}\n{'Input':10} {'Rows':>12} {'File, MB':>9} {'Seconds':>8} {'Peak, GB':>8}")
    sizes = (_FEWEST_ROWS, options.rows // 4, options.rows // 2, options.rows)
    start_up, quarter, _, whole = (measure(write_table, "table.csv", rows) for rows in sizes)
    largest = {f"table of {options.rows:,}": (whole, MOST_FOR_A_TABLE)}
    if rows := options.journal_rows:
        largest[f"journal of {rows:,}"] = (
            measure(write_journal, "journal.db", rows),
            MOST_FOR_A_JOURNAL,
        )
    checks = {}
    for name, (cost, most) in largest.items():
        checks[f"{name} in under {most.seconds} s"] = cost.seconds < most.seconds
        checks[f"{name} in under {most.peak_bytes / 1e9:g} GB"] = cost.peak_bytes < most.peak_bytes
    for name, *costs in zip(("time", "memory"), start_up, quarter, whole, strict=True):
        power = exponent(*costs)
        checks[f"{name} grows as rows^{power:.2f}, at most {MOST_EXPONENT}"] = (
            power <= MOST_EXPONENT
        )
    for text, met in checks.items():
        print(f"{text}  {verdict(met)}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
