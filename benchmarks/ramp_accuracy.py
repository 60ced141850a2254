"""Whether `sidecar ramp` is right.

On two simulated engines, it must come within 10% of the capacity that queueing arithmetic gives.
On llama-server, its answer must hold in a separate replay of other random arrivals.
"""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import fake_engine, llama_server, machine, verdict
from benchmarks.planning_commands import answer_of

_TOLERANCE = 0.1
# A call holds a slot for its prefill, and then for a step for each token after the first.
# Steps are shared, so the first may be short; small ones keep that to 1%.
_SLOTS, _PREFILL_S, _STEP_S, _OUTPUT_TOKENS = 6, 0.192, 0.002, 5
_SERVICE_S = _PREFILL_S + (_OUTPUT_TOKENS - 1) * _STEP_S
_WAIT_S, _GOAL = 0.5, 0.99
# On its default settings, a full engine of 32 slots takes this long over 512 tokens in and 128 out.
# One that is not full is quicker, so the known rate is a little low.
_DEFAULT_SERVICE_S = 0.02 + 512 / 5000 + 127 * 0.035
_DEFAULT_WAIT_S = 5
# A small model on one core serves a few calls a second, which is too few to show 99% in minutes.
_LLAMA_CLASS = {"goal": 0.9, "targets": {"first_token": "3s"}}
_LLAMA_LENGTHS = {"input_tokens": 48, "output_tokens": 6}


def known_rate(slots: int, service_s: float, wait_s: float) -> float:
    """The highest rate of Poisson arrivals at which the goal is met, with none of our code."""
    low, high, calls = 0.0, slots / service_s, 300_000
    for _ in range(10):
        rate, source = (low + high) / 2, random.Random(0)
        now, starts, prompt = 0.0, [-math.inf] * slots, 0
        for _ in range(calls):
            now += source.expovariate(rate)
            starts.append(max(now, starts[-slots] + service_s))
            prompt += starts[-1] - now <= wait_s
        low, high = (rate, high) if prompt >= _GOAL * calls else (low, rate)
    return low


def written(folder: str, name: str, document: object) -> Path:
    file = Path(folder, name)
    file.write_text(json.dumps(document))
    return file


def on_simulated(folder: str, stage: str | None) -> bool:
    targets = {"first_token": _WAIT_S + _PREFILL_S}
    config = {"classes": {"interactive": {"goal": _GOAL, "targets": targets}}}
    flags: list[object] = ["--slots", _SLOTS, "--prefill-base", _PREFILL_S, "--prefill-rate", 1e9]
    with fake_engine(*flags, "--step", _STEP_S, "--step-per-request", 0) as url:
        answer = answer_of(
            folder,
            *("ramp", "--target", url, "--config", written(folder, "config.yaml", config)),
            *("--input-tokens", 64, "--output-tokens", _OUTPUT_TOKENS),
            *("--stage", stage or "14s", "--max-time", "5m"),
        )
    return agrees(answer, _SLOTS, _SERVICE_S, _WAIT_S)


def on_defaults(folder: str) -> bool:
    with fake_engine("--slots", 32) as url:
        answer = answer_of(folder, "ramp", "--target", url)
    return agrees(answer, 32, _DEFAULT_SERVICE_S, _DEFAULT_WAIT_S)


def times(answer: Any) -> str:
    stages = answer["stages"]
    short = sum(stage["duration_s"] for stage in stages if stage["purpose"] != "search")
    whole = sum(stage["duration_s"] for stage in stages)
    return f"its stages took {short:.0f} s to bracket the capacity, and {whole:.0f} s in all"


def agrees(answer: Any, slots: int, service_s: float, wait_s: float) -> bool:
    capacity, offline = answer["capacity"], answer["offline"] or {}
    rows = {
        "capacity, calls/s": (capacity["load"], known_rate(slots, service_s, wait_s)),
        "offline throughput, calls/s": (offline.get("calls_per_s"), slots / service_s),
        "max_concurrency": (answer["max_concurrency"], slots),
    }
    print(f"{f'simulated engine, {slots} slots':30}{'found':>8}{'known':>8}")
    results = []
    for name, (found, known) in rows.items():
        results.append(found is not None and abs(found / known - 1) <= _TOLERANCE)
        print(f"{name:30}{found or math.nan:8.2f}{known:8.2f}  {verdict(results[-1])}")
    print(f"interval {capacity['interval']}, stopped: {answer['stopped_because']}")
    print(times(answer))
    return all(results)


def on_llama(folder: str, stage: str | None, replay_calls: int) -> bool:
    config = written(folder, "config.yaml", {"classes": {"interactive": _LLAMA_CLASS}})

    def workload(rate: float) -> Path:
        traffic = [{"rate": f"{rate:.4f}/s", **_LLAMA_LENGTHS}]
        duration = math.ceil(replay_calls / rate)
        return written(folder, "load.yaml", {"duration": duration, "seed": 1, "traffic": traffic})

    with llama_server(2) as url:
        common = ("--target", url, "--config", config)
        # Without --stage, each lasts until it has the samples that the goal needs.
        limits = ("--max-time", "16m", *(("--stage", stage) if stage else ()))
        ramp = answer_of(folder, "ramp", workload(1), *common, *limits)
        if (rate := ramp["capacity"]["load"]) is None or not ramp["valid"]:
            why = ramp["stopped_because"] or "no load met the goal on enough samples"
            print(f"llama-server: no capacity, because {why}  {verdict(False)}")
            return False
        replay = answer_of(folder, "replay", workload(rate), *common)
    calls = replay["calls"]
    share = calls["on_time"] / calls["scheduled"]
    held = bool(replay["valid"] and share >= _LLAMA_CLASS["goal"])
    print(
        f"llama-server: capacity {rate:.2f} calls/s, offline {ramp['offline']['calls_per_s']:.2f}, "
        f"max_concurrency {ramp['max_concurrency']}"
    )
    print(f"interval {ramp['capacity']['interval']}, stopped: {ramp['stopped_because']}")
    print(times(ramp))
    if not replay["valid"]:
        print(f"the replay is invalid, because {replay['invalid_because']}")
    print(f"replay at that rate: {share:.1%} of {calls['scheduled']} on time  {verdict(held)}")
    return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=("simulated", "llama", "both"), default="both")
    parser.add_argument("--stage", help="instead of each ramp's own")
    parser.add_argument("--replay-calls", type=int, default=150, help="about this many")
    options = parser.parse_args()
    print(machine())
    results = []
    with tempfile.TemporaryDirectory() as folder:
        if options.engine != "llama":
            results.append(on_simulated(folder, options.stage))
            results.append(on_defaults(folder))
        if options.engine != "simulated":
            results.append(on_llama(folder, options.stage, options.replay_calls))
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
