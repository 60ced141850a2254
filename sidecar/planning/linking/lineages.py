"""Joins the retries and tasks that several sidecars' records hold apart.

Sidecars that share a key but no store each see a piece of a lineage, and judge it. Only what could
be such a piece is read row by row, and the rest is left exactly as it was.
Every `at` is in microseconds since the epoch.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl

from sidecar.journal.layout import Environment
from sidecar.planning.linking.attempts import (
    SKEW,
    Attempt,
    Rules,
    key_column,
    read_attempts,
    with_rows,
)
from sidecar.planning.linking.tasks import join_tasks
from sidecar.planning.linking.verdicts import judge_again
from sidecar.record import Link, Objective

_CANDIDATES_SEARCHED = 256
_FROM_SUBMISSION = ("first_token_s", "first_usable_s", "final_s", "ended_s")
_VERDICTS = [f"verdict_{objective}" for objective in Objective]
_REWRITTEN = [
    *("root_id", "parent_id", "attempt", "link", "before_s", "wait_s", "deadline_s"),
    *_FROM_SUBMISSION,
    *_VERDICTS,
]


def link_replicas(
    requests: pl.DataFrame,
    tasks: pl.DataFrame,
    environments: Sequence[Environment],
    notes: list[str],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`requests` has every column of a trace, and is sorted by `at`."""
    rules = Rules(environments)
    lineages: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in read_attempts(requests, _in_question(requests)):
        lineages[attempt.row["root_id"]].append(attempt)
    joined = _Joiner(lineages, rules).join()
    changed = [each for each in lineages.values() if _was_joined(each) or _judged_twice(each)]
    for attempts in changed:
        _retime(attempts)
        judge_again(attempts, rules)
    requests = with_rows(requests, {a.index: a.row for each in changed for a in each}, _REWRITTEN)
    tasks, spread = join_tasks(tasks, requests, rules)
    if joined or spread:
        notes.append(
            f"Linked across replicas: {joined:,} of the retries and {spread:,} of the tasks."
            " Their times rest on the hosts' clocks agreeing."
        )
    if (changed or spread) and not rules.known:
        notes.append(
            "The files hold no targets, so what was linked keeps the verdicts of its last piece."
            " Give the journals themselves to have it judged from its first submission."
        )
    return requests, tasks


def _in_question(requests: pl.DataFrame) -> pl.Series:
    """Every row of a lineage that could be joined to another, or that was judged twice."""
    rows, root_id = requests.lazy(), pl.col("root_id")
    is_root = pl.col("id") == root_id
    orphan = is_root & pl.col("link").eq_missing(Link.UNMATCHED.value)
    orphans = rows.filter(orphan).select(*map(key_column, ("fingerprint", "retry_of")))
    fingerprints, named = orphans.collect().get_columns()
    wanted = key_column("fingerprint").is_in(fingerprints.implode())
    wanted |= key_column("request").is_in(named.implode())
    keyed = rows.select(root_id, key_column("idempotency")).filter(pl.col("idempotency") != "")
    retried = rows.filter(~is_root).select(root_id).collect().to_series()
    counts = rows.filter(root_id.is_in(retried.implode())).group_by(root_id)
    kinds = (
        rows.filter(wanted),
        keyed.unique().filter(pl.col("idempotency").is_duplicated()),
        counts.agg(pl.col(_VERDICTS).count()).filter(pl.max_horizontal(_VERDICTS) > 1),
    )
    roots = pl.concat([each.select(root_id) for each in kinds]).collect().to_series()
    whole = pl.col("root_id").is_in(roots.implode()) & pl.col("link_keys").is_not_null()
    return requests.select(whole.fill_null(False)).to_series()


class _Joiner:
    """Follows the rules of `tracking.lineage`, with every replica's attempts in view."""

    def __init__(self, lineages: dict[str, list[Attempt]], rules: Rules) -> None:
        self._lineages, self._rules = lineages, rules
        self._attempts = sorted((a for each in lineages.values() for a in each), key=_arrival)
        self._by_request = {attempt.keys.request: attempt for attempt in self._attempts}
        # Apart by outcome, so that a flood of identical successes hides no failure.
        self._by_key: dict[tuple[str, bool], list[Attempt]] = defaultdict(list)
        for attempt in self._attempts:
            for key in filter(None, (attempt.keys.fingerprint, attempt.keys.idempotency)):
                self._by_key[key, attempt.completed].append(attempt)

    def join(self) -> int:
        joined = 0
        for retry in self._attempts:
            row = retry.row
            may_be_retry = row["link"] == Link.UNMATCHED or retry.keys.idempotency
            if row["id"] == row["root_id"] and may_be_retry and (found := self._find(retry)):
                original, row["link"] = found
                row["parent_id"] = original.row["id"]
                root_id = original.row["root_id"]
                for attempt in self._lineages.pop(row["id"]):
                    attempt.row["root_id"] = root_id
                    self._lineages[root_id].append(attempt)
                joined += 1
        return joined

    def _find(self, retry: Attempt) -> tuple[Attempt, Link] | None:
        named = self._by_request.get(retry.keys.retry_of)
        if named and self._is_open(named, retry):
            return named, Link.HEADER
        if key := retry.keys.idempotency:
            # By its count if it has one, since the clocks may have the two the wrong way round.
            before = (
                each
                for each in self._near(key, retry)
                if (each.position, _arrival(each)) < (retry.position, _arrival(retry))
            )
            latest = max(before, key=_arrival, default=None)
            is_open = latest and self._is_open(latest, retry)
            return (latest, Link.IDEMPOTENCY_KEY) if latest and is_open else None
        candidates = [
            each
            for each in self._near(retry.keys.fingerprint, retry)
            if each.position < retry.position
            and self._is_open(each, retry)
            and all(other.position != retry.position for other in self._lineage_of(each))
        ]
        likeliest = max(
            candidates,
            key=lambda c: (c.at <= retry.at, c.ended_at <= retry.at, c.position, -c.at),
            default=None,
        )
        return (likeliest, Link.INFERRED) if likeliest else None

    def _near(self, key: str, retry: Attempt) -> Iterator[Attempt]:
        for completed in (False, True):
            same = self._by_key.get((key, completed), [])
            now, latest = (
                bisect_right(same, at, key=lambda each: each.at)
                for at in (retry.at, retry.at + SKEW)
            )
            first = max(0, now - _CANDIDATES_SEARCHED)
            yield from same[first : min(latest, now + _CANDIDATES_SEARCHED)]

    def _is_open(self, original: Attempt, retry: Attempt) -> bool:
        if original.row["root_id"] == retry.row["root_id"]:
            return False
        so_far = [a for a in self._lineage_of(original) if a is original or a.at <= retry.at]
        if any(each.completed and each.ended_at <= retry.at for each in so_far):
            return False
        window = self._rules.at(retry.at).retry_window
        return retry.at - max(each.ended_at for each in so_far) < window

    def _lineage_of(self, attempt: Attempt) -> list[Attempt]:
        return self._lineages[attempt.row["root_id"]]


def _arrival(attempt: Attempt) -> tuple[float, int]:
    return attempt.at, attempt.index


def _was_joined(attempts: list[Attempt]) -> bool:
    return any(each.piece != each.row["root_id"] for each in attempts)


def _judged_twice(attempts: list[Attempt]) -> bool:
    """As when the store went away between a takeover and its notice."""
    return any(sum(each.row[name] is not None for each in attempts) > 1 for name in _VERDICTS)


def _retime(attempts: list[Attempt]) -> None:
    """Puts them in order, and times each from the submission of the first."""
    root_id = attempts[0].row["root_id"]
    attempts.sort(key=lambda each: (each.row["id"] != root_id, _arrival(each)))
    if not _was_joined(attempts):
        return
    first = attempts[0]
    submitted_at = first.at - (first.row["before_s"] or 0)
    known = first.row["link"] != Link.UNMATCHED
    for number, (previous, attempt) in enumerate(pairwise(attempts), 1):
        row = attempt.row
        row["attempt"] = (first.row["attempt"] or 1) + number
        if row["link"] in (Link.INFERRED, Link.IDEMPOTENCY_KEY):
            row["parent_id"] = previous.row["id"]
        if attempt.piece == root_id:
            continue
        # A clock that runs behind cannot make a retry come before what it repeats.
        before = max(attempt.at - submitted_at, previous.row["before_s"] or 0)
        shift = before - (row["before_s"] or 0)
        row.update({name: row[name] + shift for name in _FROM_SUBMISSION if row[name] is not None})
        row["before_s"], row["deadline_s"] = before, first.row["deadline_s"]
        row["wait_s"] = attempt.known_wait if known and row["engine_wait_s"] is not None else None
