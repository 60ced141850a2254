"""Whether `sidecar plan` predicts what llama-server and vLLM then do.

It calibrates on one replay, predicts six other loads, and only then replays them, in three rounds.
Each prediction is judged against the median of its replays. Every file is kept, and
`--from FOLDER` repeats the analysis on them.
"""

import argparse
import contextlib
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks.harness import TOOLS, hardware, llama_server, verdict
from benchmarks.planning_commands import answer_of
from benchmarks.vllm_server import vllm_server
from sidecar.ledger.percentiles import value_at
from sidecar.planning.calibrate.explanation import explain
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.sample import sample_of
from sidecar.planning.calibrate.selection import engine_requests
from sidecar.planning.simulate import EngineModel, PlanError
from sidecar.planning.traces import ReadOptions, load_trace

_SLOTS = 4
_TARGETS = {"completion_mean": 0.10, "first_token_p95": 0.20}
_ROUNDS = 3
_CALIBRATION_S, _RUN_S = 135.0, 54.0


class Mix(NamedTuple):
    """Lengths are spread evenly on a log scale.

    No prompt is under 60 tokens. The chat template's 24 are cached, and this build reads fewer
    than 32 by a slower path, which the model does not have.
    """

    inputs: tuple[int, int]
    outputs: tuple[int, int]

    def draw(self, source: random.Random) -> tuple[int, int]:
        inputs, outputs = (round(a * (b / a) ** source.random()) for a, b in self)
        return inputs, outputs


class Load(NamedTuple):
    mix: Mix
    # Shares of the engine's capacity for that mix, each held for an equal part of the run.
    levels: tuple[float, ...]


_CHAT = Mix((60, 160), (4, 20))
# Quiet spells and overloads in turn, so that the part which is held out has both.
_CALIBRATION = Load(Mix((60, 280), (2, 32)), (0.35, 1.2, 0.5) * 4)
_LOADS = {
    "light": Load(_CHAT, (0.4,)),
    "busy": Load(_CHAT, (0.7,)),
    "short": Load(Mix((60, 84), (2, 8)), (0.6,)),
    "long-prompts": Load(Mix((150, 300), (2, 8)), (0.6,)),
    "long-answers": Load(Mix((60, 90), (16, 40)), (0.6,)),
    "burst": Load(_CHAT, (0.3, 1.6, 0.3, 0.3)),
}
Work = Callable[[int, int], float]


def write_trace(file: Path, load: Load, seconds: float, work: Work, seed: int) -> None:
    """Each part has calls until its share of work is reached, at random times within it."""
    source, rows = random.Random(f"{seed} {file.stem}"), []
    part_s = seconds / len(load.levels)
    for part, level in enumerate(load.levels):
        left = level * part_s
        while left > 0:
            lengths = load.mix.draw(source)
            left -= work(*lengths)
            rows.append((part_s * (part + source.random()), *lengths))
    lines = (f"{at:.4f},{inputs},{outputs}\n" for at, inputs, outputs in sorted(rows))
    file.write_text("time,input_tokens,output_tokens\n" + "".join(lines))


def work_in(model: EngineModel) -> Work:
    """The seconds of a full engine that a call takes: one over its capacity for such calls."""

    def work(inputs: int, outputs: int) -> float:
        step_s = model.step_time(model.slots, model.slots * (inputs + outputs / 2))
        prefill_s = model.prefill_time(inputs, model.cached_base_tokens)
        return prefill_s + (outputs - 1) * step_s / model.slots

    return work


def replay(folder: Path, url: str, trace: str, journal: str) -> Any:
    files = (folder / f"{trace}.csv", "--time-unit", "s", "--journal", folder / f"{journal}.db")
    answer = answer_of(str(folder / "state"), "replay", *files, "--target", url)
    (folder / f"{journal}.replay.json").write_text(json.dumps(answer))
    return answer


def predict(folder: Path, name: str) -> Any:
    files = (folder / f"{name}.csv", "--time-unit", "s", "--calibrate", folder / "calibration.db")
    return answer_of(str(folder / "state"), "plan", *files)


@contextlib.contextmanager
def started(engine: str) -> Iterator[str]:
    if engine == "vllm":
        with vllm_server(slots=_SLOTS) as vllm:
            yield vllm.url
    else:
        with llama_server(_SLOTS) as url:
            yield url


def rough_work(folder: Path, url: str) -> Work:
    """Only to size the calibration run. A first replay warms every slot."""
    lengths = [(60, 24), (240, 4), (120, 12), (80, 8)] * 2
    lines = (f"{number / 100},{i},{o}\n" for number, (i, o) in enumerate(lengths))
    (folder / "warm-up.csv").write_text("time,input_tokens,output_tokens\n" + "".join(lines))
    replay(folder, url, "warm-up", "cold")
    seconds = replay(folder, url, "warm-up", "warm-up")["duration_s"]

    def size(inputs: int, outputs: int) -> float:
        # On a CPU, a token of output takes about as long as six of prompt.
        return inputs + 6 * outputs

    return lambda *call: size(*call) * seconds / sum(size(*each) for each in lengths)


def record(folder: Path, engine: str, seed: int, scale: float) -> dict[str, Any]:
    with started(engine) as url:
        work = rough_work(folder, url)
        write_trace(folder / "calibration.csv", _CALIBRATION, _CALIBRATION_S * scale, work, seed)
        replay(folder, url, "calibration", "calibration")
        try:
            work = work_in(calibrate(load_trace([folder / "calibration.db"], ReadOptions())).model)
        except PlanError as error:
            raise SystemExit(str(error)) from None
        plans = {}
        for name, load in _LOADS.items():
            write_trace(folder / f"{name}.csv", load, _RUN_S * scale, work, seed)
            plans[name] = predict(folder, name)
        (folder / "predictions.json").write_text(json.dumps(plans))
        for number in range(_ROUNDS):
            for name in _LOADS:
                replay(folder, url, name, f"{name}-{number}")
    return plans


def measured(folder: Path, name: str) -> dict[str, float]:
    answer = json.loads((folder / f"{name}.replay.json").read_text())
    calls = answer["calls"]
    if not answer["valid"] or calls["completed"] != calls["scheduled"]:
        why = answer["invalid_because"] or "not every call completed"
        print(f"{name}: the replay is not a fair test: {why}")
    requests = load_trace([folder / f"{name}.db"], ReadOptions()).requests
    return {
        "sound": answer["valid"] and calls["completed"] == calls["scheduled"],
        "calls": calls["scheduled"],
        "completion_mean": requests["final_s"].mean(),
        "first_token_p95": value_at(0.95, sorted(requests["first_token_s"].drop_nulls())),
    }


def slowness(folder: Path, name: str, model: EngineModel) -> float:
    """The time that a replay's work took, over the model's for the same work in the same company.

    Replays of one mix differ in this only by the machine's speed.
    """
    sample = sample_of(engine_requests(load_trace([folder / f"{name}.db"], ReadOptions()), []))
    prefill, decode, _ = explain(model, sample, sample.work_began(model.slots))
    took = prefill.measured.sum() + decode.measured.sum()
    return float(took / (prefill.modelled.sum() + decode.modelled.sum()))


def judge(folder: Path, plans: dict[str, Any]) -> bool:
    replays = {name: [f"{name}-{number}" for number in range(_ROUNDS)] for name in _LOADS}
    real = {name: [measured(folder, each) for each in replays[name]] for name in _LOADS}
    calibration = plans["busy"]["calibration"]
    model = msgspec.convert(calibration["model"], EngineModel)
    print(
        f"calibrated on {calibration['requests']} requests: {model.slots} slots, prefill of 128 "
        f"tokens {model.prefill_time(128):.3f} s, speed within {model.speed_error:.1%}"
    )
    held_out = calibration["held_out_error"].items()
    print("held-out error:", ", ".join(f"{k} {v:.1%}" for k, v in held_out if v is not None))
    print("work took, over the model's time:")
    for name in _LOADS:
        print(f"  {name:14}", *(f"{slowness(folder, each, model):.2f}" for each in replays[name]))
    results = [run["sound"] for runs in real.values() for run in runs]
    for figure, target in _TARGETS.items():
        print(f"\n{figure:16}calls  predicted       interval    median    error  replays")
        errors, medians_inside, inside = [], 0, 0
        for name, runs in real.items():
            said = plans[name]["prediction"]["timings"][figure]
            found = [run[figure] for run in runs]
            middle = statistics.median(found)
            errors.append(said["value"] / middle - 1)
            medians_inside += said["low"] <= middle <= said["high"]
            inside += sum(said["low"] <= each <= said["high"] for each in found)
            print(
                f"{name:16}{runs[0]['calls']:5}{said['value']:9.2f} s{said['low']:7.2f} to"
                f"{said['high']:5.2f}{middle:8.2f} s{errors[-1]:+9.1%} ",
                *(f"{each:.2f}" for each in found),
            )
        median = statistics.median(map(abs, errors))
        results.append(median < target)
        print(f"median error {median:.1%}, target under {target:.0%}: {verdict(results[-1])}")
        print(
            f"inside the 90% interval: {medians_inside} of {len(real)} medians, "
            f"{inside} of {len(real) * _ROUNDS} replays"
        )
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=("llama-server", "vllm"), default="llama-server")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: new")
    parser.add_argument("--keep", type=Path, help="a new folder; by default one in .tools")
    parser.add_argument("--from", dest="kept", type=Path, help="predict and judge again")
    parser.add_argument("--scale", type=float, default=1.0, help="of every run's length")
    options, began = parser.parse_args(), time.monotonic()
    if folder := options.kept:
        if not (folder / f"burst-{_ROUNDS - 1}.replay.json").exists():
            parser.error(f"{folder} does not hold a finished run")
        print("Predicted again, after the replays. The first predictions are in predictions.json.")
        plans = {name: predict(folder, name) for name in _LOADS}
    else:
        folder = options.keep or TOOLS / "plan-accuracy" / f"{options.engine}-{options.seed}"
        if folder.exists():
            parser.error(f"{folder} exists; name another with --keep")
        if not 0 < options.scale < math.inf:
            parser.error("--scale must be above 0")
        folder.mkdir(parents=True)
        print(f"{hardware()}\nseed {options.seed}, files in {folder}", flush=True)
        plans = record(folder, options.engine, options.seed, options.scale)
    met = judge(folder, plans)
    print(f"\ntook {time.monotonic() - began:.0f} s")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
