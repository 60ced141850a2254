"""Makes a model from the summaries of benchmark runs, which give averages and no requests.

Each run gives the time of a step at the batch that it kept decoding. The lightest gives prefill.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from sidecar import words
from sidecar.planning.calibrate.errors import FIGURES, LEAST_SPEED_ERROR
from sidecar.planning.calibrate.structure import USUAL_CHUNK_TOKENS
from sidecar.planning.simulate import EngineCalibration, EngineModel, LoadLevel, PlanError

_LARGEST_FILE = 2**24
# Shares of the engine's time. Under the first, prompts do not show in the gaps between tokens.
# Over the second, a time to first token must have held a queue.
_LEAST_PREFILL, _MOST_PREFILL = 0.1, 0.5
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Run(NamedTuple):
    """Lengths are means, and times are in seconds."""

    requests: float
    duration: float
    input_tokens: float
    output_tokens: float
    first_token_median: float
    token_time_mean: float
    # Most gaps between two tokens are a step that held no prompt.
    gap_median: float | None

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


class _Vllm(msgspec.Struct):
    completed: Positive
    duration: Positive
    total_input_tokens: Positive
    total_output_tokens: Positive
    median_ttft_ms: Positive
    mean_tpot_ms: Positive
    median_itl_ms: Positive | None = None
    # With these it has a row for each request, which tell more.
    start_times: list[float] | None = None

    def run(self) -> Run | None:
        totals = self.total_input_tokens, self.total_output_tokens
        gap = self.median_itl_ms and self.median_itl_ms / 1000
        times = self.median_ttft_ms / 1000, self.mean_tpot_ms / 1000, gap
        found = Run(
            self.completed,
            self.duration,
            totals[0] / self.completed,
            totals[1] / self.completed,
            *times,
        )
        return None if self.start_times else found


class _Metric(msgspec.Struct):
    avg: Positive
    p50: Positive | None = None


class _Aiperf(msgspec.Struct):
    request_count: _Metric
    benchmark_duration: _Metric
    input_sequence_length: _Metric
    output_sequence_length: _Metric
    time_to_first_token: _Metric
    inter_token_latency: _Metric
    inter_chunk_latency: _Metric | None = None

    def run(self) -> Run:
        first, gap = self.time_to_first_token, self.inter_chunk_latency
        return Run(
            self.request_count.avg,
            self.benchmark_duration.avg,
            self.input_sequence_length.avg,
            self.output_sequence_length.avg,
            (first.p50 or first.avg) / 1000,
            self.inter_token_latency.avg / 1000,
            gap.p50 / 1000 if gap and gap.p50 else None,
        )


def runs_in(file: Path) -> list[Run]:
    """Empty unless the file holds summaries by `vllm bench serve` or AIPerf, and nothing more."""
    if not file.is_file() or file.stat().st_size > _LARGEST_FILE:
        return []
    content = file.read_bytes()
    kinds: tuple[type[_Vllm | _Aiperf], ...] = _Vllm, _Aiperf
    for kind in kinds:
        try:
            summaries = msgspec.json.Decoder(kind).decode_lines(content)
        except msgspec.DecodeError:
            continue
        return [run for summary in summaries if (run := summary.run())]
    return []


def calibrate_on_runs(runs: Sequence[Run], sources: Sequence[str]) -> EngineCalibration:
    runs = sorted(runs, key=lambda run: run.batch)
    per_token_s = _prefill_s(runs[0]) / runs[0].input_tokens
    batches = [run.batch for run in runs]
    prefill_shares = (per_token_s * run.input_tokens * run.others_per_s for run in runs)
    steps = [
        # Where prompts take most of the time, what they leave is too uncertain to use.
        max(run.token_time_mean * (1 - share), run.gap_median or 0, run.token_time_mean / 10)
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
