"""Lists the requests in the results of `vllm bench serve` and GuideLLM, which are not tables."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import msgspec

from sidecar.planning.traces.options import TraceError

Row = dict[str, Any]
_BETWEEN_RUNS_S = 1


class _VllmRun(msgspec.Struct):
    start_times: list[float]
    input_lens: list[int | None]
    output_lens: list[int]
    ttfts: list[float]
    itls: list[list[float]]
    latencies: list[float] = []
    errors: list[str | None] = []
    model_id: str | None = None


class OnlySummariesError(TraceError):
    def __init__(self, results: list[Row]) -> None:
        super().__init__(
            "this benchmark's result does not list every request with its start, so it is"
            " no trace. Give it to --calibrate. A trace needs `vllm bench serve --save-detailed`,"
            " AIPerf's profile_export.jsonl, or GuideLLM's results with no sampling"
        )
        self.results = results


def is_result(document: Row) -> bool:
    """The summaries of vLLM and AIPerf both have a throughput."""
    return "request_throughput" in document or "ttfts" in document or "benchmarks" in document


def requests_of(results: list[Row], notes: list[str]) -> list[Row]:
    """In the columns that `formats` expects of a benchmark."""
    try:
        if "benchmarks" in results[0]:
            runs = [list(_guidellm(run)) for result in results for run in result["benchmarks"]]
            laid = "each at the time when it ran"
        else:
            runs = _in_turn([list(_vllm(result)) for result in results])
            laid = f"in order, each {_BETWEEN_RUNS_S} s after the one before it ended"
    except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise TraceError(f"the benchmark's results are damaged: {error}") from None
    if not any(runs):
        raise OnlySummariesError(results)
    if len(runs) > 1:
        notes.append(f"{sum(map(bool, runs))} runs were read as one trace, {laid}.")
    if not all(runs):
        notes.append("runs that do not list every request were left out.")
    return [row | {"benchmark_run": number} for number, run in enumerate(runs) for row in run]


def _vllm(result: Row) -> Iterator[Row]:
    if "start_times" not in result:
        return
    run = msgspec.convert(result, _VllmRun, strict=False)
    rows = zip(run.start_times, run.input_lens, run.output_lens, run.ttfts, run.itls, strict=True)
    for index, (start, given, written, first, gaps) in enumerate(rows):
        error = "".join(filter(None, run.errors[index : index + 1]))
        took = run.latencies[index] if index < len(run.latencies) else first + sum(gaps)
        yield {
            "time": start,
            "model": run.model_id,
            "input_tokens": given,
            "output_tokens": written,
            "first_token_ms": first * 1000,
            "ended_ms": took * 1000,
            # A failure may have no text, but always has no output.
            "code": _status(error) if error or not written else None,
        }


def _in_turn(runs: list[list[Row]]) -> list[list[Row]]:
    """vLLM's clock counts from when its machine started, so two runs may not share one."""
    free = None
    for run in filter(None, runs):
        shift = 0 if free is None else free - min(row["time"] for row in run)
        for row in run:
            row["time"] += shift
        free = max(row["time"] + row["ended_ms"] / 1000 for row in run) + _BETWEEN_RUNS_S
    return runs


def _guidellm(run: Row) -> Iterator[Row]:
    """Before version 0.4, the totals and the times had other places."""
    lists = {key: run["requests"][key] or [] for key in ("successful", "errored", "incomplete")}
    totals = run.get("request_totals") or run["metrics"]["request_totals"]
    if len(lists["successful"]) < int(totals["successful"]):
        return
    for ending, requests in lists.items():
        for request in requests:
            start = request.get("request_start_time", request.get("start_time"))
            error = request.get("info", request).get("error") or ""
            row = {
                "time": start,
                "ended_at": request.get("request_end_time", request.get("end_time")),
                "first_token_ms": request.get("time_to_first_token_ms"),
                "model": run.get("config", {}).get("backend", {}).get("model"),
                "input_tokens": request["prompt_tokens"],
                "cached_tokens": request.get("cached_tokens"),
                "output_tokens": request["output_tokens"],
                # 499 is the status of a request whose client left.
                "code": {"errored": _status(error), "incomplete": 499}.get(ending),
            }
            # One that was still waiting to be sent when the run ended has no start.
            if start or ending == "successful":
                yield row


def _status(error: str) -> int:
    """vLLM keeps only the status's phrase, and GuideLLM quotes it after the number."""
    named = (s for s in HTTPStatus if error == s.phrase or f"{s.value} {s.phrase}" in error)
    return next(named, HTTPStatus.INTERNAL_SERVER_ERROR).value
