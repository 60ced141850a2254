"""Compares the sidecar's figures for each request with AIPerf's, on real llama-server.

AIPerf is the client, so its time to first token also holds its own sending and the hop to the
sidecar. The check is that the two mean the same thing, so the targets are on the medians.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.cost.figures import Spread, number
from benchmarks.cost.table import Row, markdown

FIRST_TOKEN_MS = 5.0
INTER_TOKEN_PERCENT = 1.0
SLOTS = 2
_PROGRAM = harness.TOOLS / "aiperf/bin/aiperf"
_BEFORE_SENT = ("http_req_connection_overhead", "http_req_sending")

Json = dict[str, Any]


def profile(url: str, requests: int, folder: Path) -> list[Json]:
    command = [_PROGRAM, "profile", "--url", url, "--model", "smollm2", "--streaming"]
    command += ["--endpoint-type", "chat", "--tokenizer", harness.TOOLS / "models/smollm2"]
    # One more than the slots, so that waiting inside the engine is compared too.
    command += ["--concurrency", SLOTS + 1, "--request-count", requests, "--random-seed", 1]
    command += ["--isl", 48, "--isl-stddev", 16, "--osl", 32, "--extra-inputs", "ignore_eos:true"]
    command += ["--use-server-token-count", "--workers-max", 1, "--ui-type", "none"]
    command += ["--no-gpu-telemetry", "--no-server-metrics", "--artifact-dir", folder]
    environment = harness.inherited_environment() | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(
        list(map(str, command)), env=environment, cwd=folder, capture_output=True, text=True
    )
    if result.returncode:
        raise SystemExit(f"AIPerf failed:\n{(result.stdout + result.stderr)[-2000:]}")
    return list(map(json.loads, (folder / "profile_export.jsonl").read_text().splitlines()))


def join(theirs: Sequence[Json], ours: Sequence[Json]) -> list[Json]:
    """The requests for which both have every figure. A record's task is AIPerf's request id."""
    records, pairs = {record["task"]: record for record in ours}, []
    for row in theirs:
        record = records.get(row["metadata"]["x_request_id"])
        metrics = {name: metric["value"] for name, metric in row["metrics"].items()}
        if record and record["tpot_s"] is not None and "inter_token_latency" in metrics:
            first = (metrics["time_to_first_token"], record["first_token_s"] * 1000)
            inter = (metrics["inter_token_latency"], record["tpot_s"] * 1000)
            tokens = (metrics["output_sequence_length"], record["output_tokens"])
            sending = sum(metrics.get(name, 0) for name in _BEFORE_SENT)
            pair = {"first_token_ms": first, "inter_token_ms": inter, "tokens": tokens}
            pairs.append(pair | {"sending_ms": sending})
    return pairs


def rows(pairs: Sequence[Json], requests: int) -> list[Row]:
    same = sum(theirs == ours for theirs, ours in (pair["tokens"] for pair in pairs))
    title = "Requests that both measured, with equal counts of output tokens"
    found = [Row(title, f"{same} of {requests}", "all", same == requests)]
    if pairs:
        first, inter = ([pair[k] for pair in pairs] for k in ("first_token_ms", "inter_token_ms"))
        in_ms = [theirs - ours for theirs, ours in first]
        in_percent = [(theirs - ours) / theirs * 100 for theirs, ours in inter]
        found.append(_difference("Time to first token", first, in_ms, FIRST_TOKEN_MS, " ms"))
        sending = Spread.of(pair["sending_ms"] for pair in pairs).text(" ms")
        found.append(Row("AIPerf's time to connect and send, by its own trace", sending))
        found.append(_difference("Inter-token time", inter, in_percent, INTER_TOKEN_PERCENT, "%"))
    return found


def _difference(
    title: str, both: Sequence[Sequence[float]], signed: Sequence[float], limit: float, unit: str
) -> Row:
    sizes = [abs(difference) for difference in signed]
    median, p99, span = statistics.median(sizes), harness.percentile(sizes, 0.99), Spread.of(signed)
    theirs, ours = (number(statistics.median(side)) for side in zip(*both, strict=True))
    result = (
        f"median {number(median)}{unit}, p99 {number(p99)}{unit}; AIPerf less the sidecar: "
        f"{span.text(unit)}; medians {theirs} ms by AIPerf and {ours} ms by the sidecar"
    )
    target = f"median ≤ {limit:g}{unit}"
    return Row(f"{title}: difference for each request", result, target, median <= limit)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100)
    parser.add_argument("--json", action="store_true", help="print one object, with every pair")
    options = parser.parse_args()
    if options.requests <= SLOTS:
        parser.error(f"--requests must be more than {SLOTS}")
    if not _PROGRAM.exists():
        parser.error("AIPerf is not installed; run: make peers")
    # Children inherit this: llama-server gets one core, and the sidecar and AIPerf the others.
    engine_core, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [engine_core])
    with harness.llama_server(SLOTS) as engine, tempfile.TemporaryDirectory() as folder:
        os.sched_setaffinity(0, others or [engine_core])
        with harness.sidecar(engine, tasks={"header": "X-Request-ID"}) as urls:
            theirs = profile(urls.proxy, options.requests, Path(folder))
            pairs = join(theirs, list(urls.records().values()))
    found = rows(pairs, options.requests)
    if options.json:
        table = [vars(row) for row in found]
        print(json.dumps({"hardware": harness.hardware(), "rows": table, "pairs": pairs}))
    else:
        print(f"{markdown(found)}\n\n{harness.hardware()}.")
    return int(any(row.met is False for row in found))


if __name__ == "__main__":
    sys.exit(main())
