"""Joins the retries and tasks that several sidecars' records hold apart.

Sidecars that share a key but no store each see a piece of a lineage, and judge it. Only what could
be such a piece is read row by row, and the rest is left exactly as it was.
Every `at` is in microseconds since the epoch.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import polars as pl

from sidecar.journal.layout import Environment
from sidecar.ledger.lineage import CANDIDATES_SEARCHED
from sidecar.ledger.repeats import EARLIEST, RepeatPeriod, repeat_period
from sidecar.planning.linking.attempts import (
    SKEW,
    Attempt,
    ClassRules,
    Rules,
    key_column,
    read_attempts,
    with_rows,
)
from sidecar.planning.linking.tasks import join_tasks
from sidecar.planning.linking.verdicts import has_failed, judge_again
from sidecar.record import Link, Objective, Outcome, Verdict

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
    for attempt in read_attempts(requests, _in_question(requests, rules)):
        lineages[attempt.row["root_id"]].append(attempt)
    joined = _Joiner(lineages, rules).join()
    changed = [
        each
        for each in lineages.values()
        if _was_joined(each) or _judged_twice(each) or any(attempt.cut_off for attempt in each)
    ]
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


def _in_question(requests: pl.DataFrame, rules: Rules) -> pl.Series:
    """Every row of a lineage that could be joined to another, or that was judged twice."""
    rows, root_id = requests.lazy(), pl.col("root_id")
    is_root = pl.col("id") == root_id
    orphan = is_root & pl.col("link").eq_missing(Link.UNMATCHED.value)
    orphans = rows.filter(orphan).select(*map(key_column, ("fingerprint", "retry_of")))
    fingerprints, named = orphans.collect().get_columns()
    wanted = key_column("fingerprint").is_in(fingerprints.implode())
    wanted |= _may_repeat(rules.longest_retry_window)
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


def _may_repeat(retry_window: float) -> pl.Expr:
    """True for a request that did not complete, and for those like it that came soon after."""
    at, fingerprint = pl.col("at"), key_column("fingerprint")
    failed = pl.col("outcome").ne_missing(Outcome.COMPLETED.value)
    ends_at = pl.when(failed).then(at + (pl.col("ended_s").fill_null(0) + retry_window) * 1e6)
    soon_after = at <= ends_at.cum_max().forward_fill().over(fingerprint)
    return soon_after & fingerprint.is_duplicated()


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
        # By fingerprint: failed attempts that have arrived so far, and may yet be repeated.
        self._failed: dict[str, dict[Attempt, None]] = defaultdict(dict)

    def join(self) -> int:
        joined = 0
        for retry in self._attempts:
            row = retry.row
            if row["link"] == Link.REPEATED and self._was_mistaken_for_repeat(retry):
                self._cut_off(retry)
            if row["id"] == row["root_id"] and (found := self._find(retry)):
                original, row["link"] = found
                row["parent_id"] = original.row["id"]
                root_id = original.row["root_id"]
                for attempt in self._lineages.pop(row["id"]):
                    attempt.row["root_id"] = root_id
                    self._lineages[root_id].append(attempt)
                joined += 1
            if not retry.completed:
                self._failed[retry.keys.fingerprint][retry] = None
        return joined

    def _find(self, retry: Attempt) -> tuple[Attempt, Link] | None:
        if retry.row["link"] != Link.UNMATCHED and not retry.keys.idempotency:
            repeated = None if retry.position or retry.keys.retry_of else self._repeated_by(retry)
            return (repeated, Link.REPEATED) if repeated else None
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
            and all(other.position != retry.position for other in self._same_call(each))
        ]
        likeliest = max(
            candidates,
            key=lambda c: (c.at <= retry.at, c.ended_at <= retry.at, c.position, -c.at),
            default=None,
        )
        return (likeliest, Link.INFERRED) if likeliest else None

    def _repeated_by(self, retry: Attempt) -> Attempt | None:
        failed = self._failed[retry.keys.fingerprint]
        ended = (each for each in failed if each.ended_at <= retry.at + EARLIEST)
        nearest = islice(ended, CANDIDATES_SEARCHED)
        for original in sorted(nearest, key=lambda each: each.ended_at):
            so_far = self._before(retry, self._lineage_of(original))
            last = max(so_far, key=_ending)
            period = self._repeat_period(so_far) if last is original else None
            if period and period.holds(retry.at):
                return original
            if not period or period.closes_at <= retry.at:
                del failed[original]
        return None

    def _was_mistaken_for_repeat(self, retry: Attempt) -> bool:
        """Its sidecar did not know that the failure had been retried on another."""
        so_far = self._before(retry, self._lineage_of(retry))
        if all(each.piece == retry.piece for each in so_far):
            return False
        period = self._repeat_period(so_far)
        return not (period and period.holds(retry.at))

    def _cut_off(self, root: Attempt) -> None:
        """Makes a lineage of it and of the rest of its piece."""
        lineage, root_id = self._lineage_of(root), root.row["id"]
        piece = [each for each in lineage if each.piece == root.piece]
        earlier, shift = self._before(root, piece), -(root.row["before_s"] or 0)
        for attempt in earlier:
            # What its sidecar would have found, had it seen no repeat.
            attempt.row["verdict_completion"] = attempt.row["verdict_on_time"] = Verdict.MISSED
        moved = sorted((each for each in piece if each not in earlier), key=_arrival)
        for number, attempt in enumerate(moved, 1):
            lineage.remove(attempt)
            attempt.piece = root_id
            attempt.row.update(root_id=root_id, attempt=number)
            _shift(attempt, shift, known=True)
        self._lineages[root_id] = moved
        root.row.update(link=None, parent_id=None)
        root.cut_off = True

    def _repeat_period(self, so_far: list[Attempt]) -> RepeatPeriod | None:
        first, last = min(so_far, key=_arrival), max(so_far, key=_ending)
        settings, submitted_at = self._rules.at(first.at), first.at - (first.row["before_s"] or 0)
        of_class = settings.classes.get(first.row["class"], ClassRules())
        completed = any(each.completed for each in so_far)
        if completed or not has_failed(last, of_class, last.ended_at - submitted_at):
            return None
        return repeat_period(
            fingerprint=last.keys.fingerprint,
            attempts=(first.row["attempt"] or 1) + len(so_far) - 1,
            submitted_at=submitted_at,
            last_outcome=last.row["outcome"],
            last_arrived_at=last.at,
            ended_at=last.ended_at,
            retry_window=settings.retry_window,
        )

    @staticmethod
    def _before(retry: Attempt, attempts: list[Attempt]) -> list[Attempt]:
        return [each for each in attempts if _arrival(each) < _arrival(retry)]

    def _same_call(self, attempt: Attempt) -> list[Attempt]:
        """Those that one SDK call made. A repeat is a new call, whose count starts again."""
        lineage = self._lineage_of(attempt)
        starts = sorted(_arrival(each) for each in lineage if each.row["link"] == Link.REPEATED)
        call = bisect_right(starts, _arrival(attempt))
        return [each for each in lineage if bisect_right(starts, _arrival(each)) == call]

    def _near(self, key: str, retry: Attempt) -> Iterator[Attempt]:
        for completed in (False, True):
            same = self._by_key.get((key, completed), [])
            now, latest = (
                bisect_right(same, at, key=lambda each: each.at)
                for at in (retry.at, retry.at + SKEW)
            )
            first = max(0, now - CANDIDATES_SEARCHED)
            yield from same[first : min(latest, now + CANDIDATES_SEARCHED)]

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


def _ending(attempt: Attempt) -> tuple[float, float, int]:
    return attempt.ended_at, *_arrival(attempt)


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
        if row["link"] in (Link.INFERRED, Link.IDEMPOTENCY_KEY, Link.REPEATED):
            row["parent_id"] = previous.row["id"]
        if attempt.piece == root_id:
            continue
        # A clock that runs behind cannot make a retry come before what it repeats.
        before = max(attempt.at - submitted_at, previous.row["before_s"] or 0)
        _shift(attempt, before - (row["before_s"] or 0), known=known)
        row["deadline_s"] = first.row["deadline_s"]


def _shift(attempt: Attempt, seconds: float, *, known: bool) -> None:
    """Times it from a submission this much earlier, which is `known` unless it is only a bound."""
    row = attempt.row
    row.update({name: row[name] + seconds for name in _FROM_SUBMISSION if row[name] is not None})
    row["before_s"] = (row["before_s"] or 0) + seconds
    row["wait_s"] = attempt.known_wait if known and row["engine_wait_s"] is not None else None
