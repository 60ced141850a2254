"""How late `sidecar replay` sends, at 200 requests a second. Target: under 5 ms at p99.

Send lag ends when a request leaves the sender. Two figures beside it show the rest of the way,
through the measuring sidecar to the engine. For the second, which uses the engine's own stamps,
each request is matched to its row by its length, and compared with the time that was planned.
"""

import argparse
import random
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.harness import fake_engine, get_json, machine, percentile, verdict
from benchmarks.planning_commands import answer_of

_TARGET = 0.005
_SHORTEST_PROMPT = 200
# Lengths come round again, but so far apart that the order of arrival tells them apart.
_LENGTHS = 1000


def engine_lags(url: str, planned: list[float]) -> list[float]:
    """The two clocks' offset is unknown, so they are counted from the quickest request."""
    arrivals: dict[int, list[float]] = {}
    for truth in get_json(f"{url}/simulated/requests?limit={len(planned) + 10}")["requests"]:
        if truth["stream"]:
            length = truth["input_tokens"] - _SHORTEST_PROMPT
            arrivals.setdefault(length, []).append(truth["received_at"])
    offsets = [
        received - planned[length + turn * _LENGTHS]
        for length, times in arrivals.items()
        for turn, received in enumerate(sorted(times))
    ]
    least = min(offsets)
    return [offset - least for offset in offsets]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=200)
    parser.add_argument("--seconds", type=float, default=50)
    parser.add_argument("--output-tokens", type=int, default=8)
    options = parser.parse_args()
    count, source = round(options.rate * options.seconds), random.Random(0)
    planned = sorted(source.uniform(0, options.seconds) for _ in range(count))
    rows = (
        f"{datetime.fromtimestamp(1e9 + at, UTC).isoformat(timespec='microseconds')},"
        f"{_SHORTEST_PROMPT + row % _LENGTHS},{options.output_tokens}\n"
        for row, at in enumerate(planned)
    )
    flags = ("--slots", 1024, "--step-per-request", 0, "--history", count + 10)
    with tempfile.TemporaryDirectory() as folder, fake_engine(*flags) as url:
        trace = Path(folder, "trace.csv")
        trace.write_text("timestamp,input_tokens,output_tokens\n" + "".join(rows))
        answer = answer_of(folder, "replay", trace, "--target", url)
        at_engine = engine_lags(url, planned)
    lag, completed = answer["send_lag"], answer["calls"]["completed"]
    met = lag["p99_s"] < _TARGET and completed == count and answer["valid"]
    print(f"{count:,} Poisson arrivals at {options.rate:g}/s, {completed:,} completed; {machine()}")
    print(f"{'ms':34}{'p50':>7}{'p99':>7}{'max':>7}")
    outside = (percentile(at_engine, share) for share in (0.5, 0.99, 1))
    print(f"{'at the engine, over the quickest':34}" + "".join(f"{s * 1000:7.2f}" for s in outside))
    print(f"{'until its own sidecar read it':41}{lag['read_p99_s'] * 1000:7.2f}")
    own = "".join(f"{lag[key] * 1000:7.2f}" for key in ("p50_s", "p99_s", "max_s"))
    print(f"{'send lag':34}{own}  {verdict(met)}")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
