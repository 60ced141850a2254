"""Makes a model from the summaries of benchmark runs, which give averages and no requests.

Each run gives the time of a step at the batch that it kept decoding. The lightest gives prefill.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sidecar import words
from sidecar.journal.layout import is_journal
from sidecar.planning.calibrate.errors import FIGURES, LEAST_SPEED_ERROR
from sidecar.planning.calibrate.selection import MIN_REQUESTS
from sidecar.planning.calibrate.structure import USUAL_CHUNK_TOKENS
from sidecar.planning.simulate import EngineCalibration, EngineModel, LoadLevel, PlanError
from sidecar.planning.traces import TraceError
from sidecar.planning.traces.benchmarks import OnlySummariesError
from sidecar.planning.traces.syntax import open_table

# Shares of the engine's time. Under the first, prompts do not show in the gaps between tokens.
# Over the second, a time to first token must have held a queue.
_LEAST_PREFILL, _MOST_PREFILL = 0.1, 0.5
# Where `vllm bench serve`, AIPerf and GuideLLM keep each. Times are in milliseconds, but for the
# duration, and vLLM's lengths are totals.
_FIGURES = {
    "requests": (
        "completed",
        "request_count.avg",
        "metrics.request_totals.successful",
        "request_totals.successful",
    ),
    "duration": ("duration", "benchmark_duration.avg"),
    "input_tokens": (
        "total_input_tokens",
        "input_sequence_length.avg",
        "metrics.prompt_token_count.successful.mean",
    ),
    "output_tokens": (
        "total_output_tokens",
        "output_sequence_length.avg",
        "metrics.output_token_count.successful.mean",
    ),
    "first_token_median": (
        "median_ttft_ms",
        "time_to_first_token.p50",
        "metrics.time_to_first_token_ms.successful.median",
    ),
    "token_time_mean": (
        "mean_tpot_ms",
        "inter_token_latency.avg",
        "metrics.inter_token_latency_ms.successful.mean",
    ),
    "gap_median": ("median_itl_ms", "inter_chunk_latency.p50"),
}


class Run(NamedTuple):
    """Lengths are means, and times are in seconds."""

    requests: float
    duration: float
    input_tokens: float
    output_tokens: float
    first_token_median: float
    token_time_mean: float
    # Most gaps between two tokens are a step that held no prompt. 0 if it is not given.
    gap_median: float

    @property
    def per_s(self) -> float:
        return self.requests / self.duration

    @property
    def batch(self) -> float:
        """How many were decoding at once, by Little's law."""
        return max(1.0, self.per_s * (self.output_tokens - 1) * self.token_time_mean)

    @property
    def others_per_s(self) -> float:
        """The prompts that hold up a request's tokens. Its own does not."""
        return self.per_s * (1 - 1 / self.batch)


def runs_in(file: Path) -> list[Run]:
    """Empty unless the file holds a benchmark's summaries, and no row for each request."""
    try:
        if file.is_file() and not is_journal(file):
            open_table(file, len)
    except OnlySummariesError as found:
        runs = (run for result in found.results for run in result.get("benchmarks", [result]))
        return [_run(file, run) for run in runs]
    except (TraceError, OSError):
        pass  # Reading it as a trace gives the same error, with its place.
    return []


def _run(file: Path, result: dict[str, Any]) -> Run:
    def figure(path: str) -> float | None:
        value: Any = result
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return float(value) if isinstance(value, int | float) and value > 0 else None

    found = {name: next(filter(None, map(figure, paths)), 0.0) for name, paths in _FIGURES.items()}
    if lacking := [name for name, value in found.items() if not value and name != "gap_median"]:
        raise PlanError(
            f"{file}: the benchmark's summary lacks {words.listed(lacking)}. "
            "It must be of a run that streamed replies of more than one token"
        )
    if found["requests"] < MIN_REQUESTS:
        raise PlanError(
            f"too little to calibrate on: {file} has a run of {found['requests']:.0f} requests, "
            f"and at least {MIN_REQUESTS} are needed"
        )
    scales = dict.fromkeys(("first_token_median", "token_time_mean", "gap_median"), 1000.0)
    if "completed" in result:
        scales |= dict.fromkeys(("input_tokens", "output_tokens"), found["requests"])
    return Run(**{name: value / scales.get(name, 1) for name, value in found.items()})


def calibrate_on_runs(runs: Sequence[Run], sources: Sequence[str]) -> EngineCalibration:
    runs = sorted(runs, key=lambda run: run.batch)
    per_token_s = _prefill_s(runs[0]) / runs[0].input_tokens
    batches = [run.batch for run in runs]
    prefill_shares = (per_token_s * run.input_tokens * run.others_per_s for run in runs)
    steps = [
        # Where prompts take most of the time, what they leave is too uncertain to use.
        max(run.token_time_mean * (1 - share), run.gap_median, run.token_time_mean / 10)
        for run, share in zip(runs, prefill_shares, strict=True)
    ]
    slots = round(batches[-1])
    table = np.interp(np.arange(1, slots + 1), batches, np.maximum.accumulate(steps)).tolist()
    half = slots // 2
    rises = batches[0] <= half
    model = EngineModel(
        slots=slots,
        prefill_per_token_s=per_token_s,
        prefill_batch_tokens=USUAL_CHUNK_TOKENS,
        step_s=tuple(table),
        step_per_request_s=(table[-1] - table[half - 1]) / (slots - half)
        if rises
        else table[-1] / slots,
        speed_error=LEAST_SPEED_ERROR,
    )
    note = (
        f"The engine comes from the averages of {words.counted(len(runs), 'benchmark run')}, so "
        f"its error is not known. They kept up to {slots} decoding at once, and it may have more "
        "slots. Assumed: prefill is in proportion to the prompt, and context does not slow decoding"
    )
    return EngineCalibration(
        model=model,
        sources=tuple(sources),
        requests=round(sum(run.requests for run in runs)),
        calibrated_up_to=LoadLevel(
            requests_per_s=max(run.per_s for run in runs),
            input_tokens_per_s=max(run.per_s * run.input_tokens for run in runs),
            output_tokens_per_s=max(run.per_s * run.output_tokens for run in runs),
            input_tokens_p95=max(run.input_tokens for run in runs),
            output_tokens_p95=max(run.output_tokens for run in runs),
        ),
        largest_batch=slots,
        slots_seen_full=False,
        assumed=("slots", "prefill_batch_tokens", "prefill_per_pair_s", "step_per_context_token_s"),
        held_out_error=dict.fromkeys(FIGURES),
        from_averages=True,
        quickest_first_token_s=0.0
        if runs[0].batch < 2
        else min(r.first_token_median for r in runs),
        notes=(note + ("." if rises else "; a larger batch gains nothing."),),
    )


def _prefill_s(run: Run) -> float:
    """A first token bounds it from above, and so does the time that prompts took from decoding."""
    share = 1 - (run.gap_median or math.inf) / run.token_time_mean
    if run.batch >= 2 and share >= _LEAST_PREFILL:
        return min(run.first_token_median, share / run.others_per_s)
    if run.first_token_median * run.others_per_s > _MOST_PREFILL:
        raise PlanError(
            "these summaries cannot tell prefill from waiting. Add a run at a concurrency of 1, or "
            "give a row for each request: `--save-detailed`, or AIPerf's profile_export.jsonl"
        )
    return run.first_token_median
