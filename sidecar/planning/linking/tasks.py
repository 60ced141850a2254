"""Makes one task of the parts that several sidecars each took for the whole."""

import math
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from sidecar.ledger.task_time import Doing, Span, TaskTime
from sidecar.planning.linking.attempts import (
    Attempt,
    ClassRules,
    Row,
    Rules,
    key_column,
    read_attempts,
    with_rows,
)
from sidecar.record import Cause, Outcome, Verdict

_WITHDRAWN = (Outcome.CLIENT_ERROR, Outcome.CANCELLED)
_LET_GO = ("shutdown", "evicted")


def join_tasks(
    tasks: pl.DataFrame, requests: pl.DataFrame, rules: Rules
) -> tuple[pl.DataFrame, int]:
    """Also says how many tasks were made of several parts."""
    key = pl.col("link_keys")
    repeated = tasks.with_row_index().filter(key.is_not_null() & key.is_duplicated()).sort("at")
    by_key: dict[str, list[Row]] = defaultdict(list)
    for row in repeated.iter_rows(named=True):
        by_key[row["link_keys"]].append(row)
    spread = [parts for same in by_key.values() for parts in _runs(same, rules) if len(parts) > 1]
    if not spread:
        return tasks, 0
    keys = [parts[0]["link_keys"] for parts in spread]
    wanted = requests.select(key_column("task").is_in(keys).fill_null(False)).to_series()
    calls: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in read_attempts(requests, wanted):
        calls[attempt.keys.task].append(attempt)
    wholes = {p[0]["index"]: _whole(p, calls[p[0]["link_keys"]], rules) for p in spread}
    others = [part["index"] for parts in spread for part in parts[1:]]
    joined = with_rows(tasks, wholes, tasks.columns)
    return joined.filter(~pl.int_range(pl.len()).is_in(others)), len(spread)


def _runs(parts: list[Row], rules: Rules) -> Iterator[list[Row]]:
    """A name is used again once its task has gone idle, or the application has ended it."""
    run: list[Row] = []
    for part in parts:
        start = _start(part)
        told = any(each["ended_by"] == "api" and _end(each) <= start for each in run)
        if run and (told or start - max(map(_end, run)) >= rules.at(start).task_idle):
            yield run
            run = []
        run.append(part)
    yield run


def _start(part: Row) -> float:
    return float(part["at"] / 1e6)


def _end(part: Row) -> float:
    return _start(part) + float(part["ended_s"] or 0)


def _whole(parts: list[Row], same_name: list[Attempt], rules: Rules) -> Row:
    start, end = _start(parts[0]), max(map(_end, parts))
    # A thousandth for the rounding of times; the calls are on the clocks that the parts are on.
    attempts = [each for each in same_name if start - 1e-3 <= each.at <= end + 1e-3]
    told = next((part for part in parts if part["ended_by"] == "api"), None)
    # A sidecar that only let go of its part says nothing of how the task ended.
    last = told or max(parts, key=lambda part: (part["ended_by"] not in _LET_GO, _end(part)))
    settings = rules.at(start).classes.get(parts[0]["class"])
    deadlines = (_start(p) + p["deadline_s"] - start for p in parts if p["deadline_s"] is not None)
    calls = {each.row["root_id"] for each in attempts}
    served = {each.row["root_id"] for each in attempts if each.completed}
    times = TaskTime(start)
    times.add(span for attempt in attempts for span in _spans(attempt))
    totals = times.totals(end)
    whole = parts[0] | {
        "deadline_s": next(deadlines, None),
        "calls": len(calls),
        "requests": len(attempts),
        "failed_calls": len(calls - served),
        "input_tokens": sum(each.row["input_tokens"] or 0 for each in attempts),
        "output_tokens": sum(each.row["output_tokens"] or 0 for each in attempts),
        "ended_s": end - start,
        "waiting_s": totals[Doing.WAITING],
        "model_s": totals[Doing.MODEL],
        "unsplit_s": totals[Doing.UNSPLIT],
        "between_calls_s": max(0.0, end - start - sum(totals.values())),
        "ended_by": last["ended_by"],
        "accepted": next((p["accepted"] for p in parts if p["accepted"] is not None), None),
    }
    if told:
        result_at, failed = (None, True) if told["final_s"] is None else (_end(told), False)
    else:
        result_at, failed = _result(list(_deciding(attempts)), settings or ClassRules())
    whole["final_s"] = None if result_at is None else result_at - start
    whole["verdict"] = _verdict(whole, settings, failed=failed) if settings else last["verdict"]
    return whole


def _deciding(attempts: list[Attempt]) -> Iterator[Attempt]:
    """In order of their ends. Of attempts that overlap, the first to complete, or else the last."""
    lineages: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        lineages[attempt.row["root_id"]].append(attempt)
    answered = set()
    for attempt in sorted(attempts, key=lambda each: each.ended_at):
        root = attempt.row["root_id"]
        others = (each for each in lineages[root] if each is not attempt)
        overlapped = any(each.at < attempt.ended_at < each.ended_at for each in others)
        if root not in answered and (attempt.completed or not overlapped):
            yield attempt
        if attempt.completed:
            answered.add(root)


def _result(calls: list[Attempt], settings: ClassRules) -> tuple[float | None, bool]:
    """When it had its result, and whether it failed."""
    result_at = failed_at = None
    awaits_application = settings.tasks_end_by_api
    for call in calls:
        row = call.row
        if not call.completed:
            failed_at = failed_at if row["outcome"] in _WITHDRAWN else call.ended_at
            continue
        if failed_at is not None and call.at >= failed_at:
            failed_at = None
        awaits_application |= row["cause"] == Cause.ACKNOWLEDGED
        if row["final_s"] is not None:
            result_at = max(result_at or 0, call.at - (row["before_s"] or 0) + row["final_s"])
    if awaits_application or failed_at is not None:
        return None, True
    return (None if calls and calls[-1].row["outcome"] in _WITHDRAWN else result_at), False


def _verdict(whole: Row, settings: ClassRules, *, failed: bool) -> Verdict | None:
    limits = (whole["deadline_s"], settings.task_completion)
    limit = min((each for each in limits if each is not None), default=math.inf)
    if whole["final_s"] is not None:
        return Verdict.MET if whole["final_s"] <= limit else Verdict.MISSED
    missed = whole["ended_s"] > limit or (failed and whole["ended_by"] not in _LET_GO)
    return Verdict.MISSED if missed else None


def _spans(attempt: Attempt) -> Iterator[Span]:
    row, at = attempt.row, attempt.at
    if row["ended_s"] is None:
        return
    uploaded_at = at + (row["upload_s"] or 0)
    work_began_at = uploaded_at + (row["queue_s"] or 0) + (row["engine_wait_s"] or 0)
    yield at - (row["before_s"] or 0), at, Doing.WAITING
    yield uploaded_at, work_began_at, Doing.WAITING
    doing = Doing.UNSPLIT if row["engine_wait_s"] is None else Doing.MODEL
    yield work_began_at, attempt.ended_at, doing
