"""Plays stored requests into a ledger in order of time, as if one sidecar had seen them all."""

import heapq
import itertools
import math
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from sidecar.config.schema import Limits
from sidecar.ledger.ledger import Ledger
from sidecar.ledger.lineage import Lineage, RetrySignals, position_of
from sidecar.ledger.repeats import EARLIEST
from sidecar.ledger.timeline import Timeline
from sidecar.observers import Faults, Observer
from sidecar.planning.traces.linking.selection import rows_in_question
from sidecar.planning.traces.linking.stored import (
    VERDICT_COLUMNS,
    Row,
    StoredRules,
    StoredTimeline,
    read_timelines,
    with_rows,
)
from sidecar.record import Link, Objective, Outcome, Record, Verdict

# How much later than its retry an original may seem to arrive, on another host's clock.
_SKEW = 2.0
_LINKED = ("root_id", "parent_id", "attempt", "link", "before_s", "deadline_s")
# A row that lacks one of these goes on lacking it.
_TIMES = ("first_token_s", "first_usable_s", "final_s", "ended_s")
_REWRITTEN = [*_LINKED, *_TIMES, "wait_s", *VERDICT_COLUMNS]


def join_retries(requests: pl.DataFrame, rules: StoredRules) -> tuple[pl.DataFrame, int, bool]:
    """Also says how many retries were joined, and whether anything changed."""
    wanted = rows_in_question(requests, rules.longest_retry_window)
    if not (attempts := list(read_timelines(requests, wanted))):
        return requests, 0, False
    playback = _RetryPlayback(attempts, rules)
    playback.run(until=requests["at"][-1] / 1e6)
    rows: dict[int, Row] = {}
    for lineage, members in playback.members.items():
        if set(members) != set(playback.pieces[members[0].piece]) or _judged_twice(members):
            records = [playback.records.get(each) or each.record() for each in members]
            if not rules.describes(lineage.class_name, members[0].arrived_at):
                _keep_verdicts_of_last_piece(members, records)
            rows |= {a.row["index"]: _row(a.row, r) for a, r in zip(members, records, strict=True)}
    joined = sum(each.id == each.piece != each.root_id for each in attempts)
    return with_rows(requests, rows, _REWRITTEN), joined, bool(rows)


class _UncontainedFaults(Faults):
    """No client is waiting here, and a wrong report would be worse than none."""

    def report(self, component: str) -> None:
        raise


class _RetryPlayback(Ledger):
    def __init__(self, attempts: Sequence[StoredTimeline], rules: StoredRules) -> None:
        limits = Limits(max_lineages=sys.maxsize)
        super().__init__(rules.at(0), limits, Observer(), _UncontainedFaults())
        # By the root that their sidecars gave them, and by the lineage that they turn out to be in.
        self.pieces: dict[str, list[StoredTimeline]] = defaultdict(list)
        self.members: dict[Lineage, list[StoredTimeline]] = defaultdict(list)
        self.records: dict[StoredTimeline, Record] = {}
        self._rules = rules
        self._lineage_of: dict[str, Lineage] = {}
        self._by_request = {each.keys.request: each for each in attempts}
        self._alike: dict[str, list[StoredTimeline]] = defaultdict(list)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        for each in attempts:
            self.pieces[each.piece].append(each)
            self._alike[each.keys.idempotency or each.keys.fingerprint].append(each)
        for piece in self.pieces.values():
            piece.sort(key=lambda each: each.row["attempt"] or 1)
            self._at(piece[0].arrived_at, self._begin_piece, piece, piece[0].arrived_at)

    def run(self, until: float) -> None:
        while self._events:
            now, _, happen = heapq.heappop(self._events)
            self.advance(now)
            happen()
            until = max(until, now)
        self.advance(until)
        for lineage in self.lineages.joinable():
            last = self.members[lineage][-1]
            judged = any(each.row["verdict_on_time"] for each in self.pieces[last.piece])
            # Its sidecar was still waiting for a retry, unless it had excused a client that left.
            if not (judged or last.outcome is Outcome.ABANDONED):
                self.lineages.forget(lineage)
        self.shut_down(until)

    def _at(self, moment: float, step: Callable[..., None], *arguments: object) -> None:
        happen: Callable[[], None] = partial(step, *arguments)
        heapq.heappush(self._events, (moment, next(self._order), happen))

    def _begin_piece(self, piece: list[StoredTimeline], at: float) -> None:
        first, stored_at = piece[0], _stored_arrival(piece[0])
        if at == stored_at and (later := self._later_original(first)):
            self._at(later, self._begin_piece, piece, later)
            return
        self._arrive(first, at)
        for each in piece[1:]:
            # Times since submission hold across the hosts' clocks, if a store matched those.
            befores = each.row["before_s"], first.row["before_s"]
            after = (
                _stored_arrival(each) - stored_at if None in befores else befores[0] - befores[1]
            )
            self._at(at + max(0.0, after), self._arrive, each, at + max(0.0, after))

    def _later_original(self, retry: StoredTimeline) -> float | None:
        """When its original arrives, if that is on a host whose clock is ahead."""
        at, signals = retry.arrived_at, self._signals(retry)
        if retry.row["link"] != Link.UNMATCHED or self.lineages.find("", signals, at):
            return None
        alike = self._alike[retry.keys.idempotency or retry.keys.fingerprint]
        first, last = (bisect_right(alike, t, key=_stored_arrival) for t in (at, at + _SKEW))
        named = self._by_request.get(retry.keys.retry_of)
        earlier = (each for each in alike[first:last] if _position(each) < signals.position)
        original = named or next(earlier, None)
        if original and at < _stored_arrival(original) <= at + _SKEW:
            return math.nextafter(_stored_arrival(original), math.inf)
        return None

    def _arrive(self, attempt: StoredTimeline, at: float) -> None:
        self.apply(self._rules.at(at))
        row, signals = attempt.row, self._signals(attempt)
        is_first = attempt is self.pieces[attempt.piece][0]
        attempt.arrive(at, (row["before_s"] or 0) if is_first else 0)
        original = self._linked_by_its_sidecar(attempt, signals)
        if original and original[1] in (Link.SIDECAR, Link.OPERATOR):
            self.enter_again(attempt, original[0], row["parent_id"], original[1])
        else:
            named = self._by_request.get(attempt.keys.retry_of)
            done = row["link"] is None or (named is not None and named.outcome is Outcome.COMPLETED)
            self.enter(attempt, "", signals, repeats_completed=done, original=original)
        self._plan(attempt)

    def _linked_by_its_sidecar(
        self, attempt: StoredTimeline, signals: RetrySignals
    ) -> tuple[Lineage, Link] | None:
        if attempt.id == attempt.piece or attempt.row["link"] is None:
            return None
        link, piece = Link(attempt.row["link"]), self.pieces[attempt.piece]
        if attempt is piece[0]:
            return self._resume(attempt, signals), link
        lineage = self._lineage_of.get(attempt.row["parent_id"]) or self._lineage_of[piece[0].id]
        # Its sidecar may not have known that the failure had been retried on another.
        in_doubt = link is Link.REPEATED and not lineage.is_repeated_at(attempt.arrived_at)
        if in_doubt and any(each.piece != attempt.piece for each in self.members[lineage]):
            return None
        return lineage, link

    def _resume(self, attempt: StoredTimeline, signals: RetrySignals) -> Lineage:
        """For a lineage whose root is in none of the files."""
        lineage = Lineage.of(attempt, "", signals)
        lineage.root_id, lineage.attempts = attempt.piece, (attempt.row["attempt"] or 2) - 1
        lineage.ids[attempt.row["parent_id"] or attempt.piece] = None
        self._judge.begin(lineage)
        return lineage

    def _plan(self, attempt: StoredTimeline) -> None:
        ends_at, due = attempt.ends_at, float("inf")
        if ends_at is not None:
            # A sidecar may read a retry a moment before it notices that the original has failed.
            early = 0 if attempt.row["outcome"] == Outcome.COMPLETED else EARLIEST
            due = max(attempt.arrived_at, ends_at - early)
        if (first_at := attempt.time_of("first_token_s")) is not None:
            # When its longest silence came is not stored. The earliest time can hide no miss.
            silence, usable_at = attempt.row["silence_s"] or 0, attempt.time_of("first_usable_s")
            steps: list[tuple[float, Callable[[float], None], float]] = [
                (first_at, attempt.first_token, first_at),
                (first_at + silence, attempt.longest_silence, silence),
            ]
            steps += [] if usable_at is None else [(usable_at, attempt.first_usable, usable_at)]
            for at, step, value in steps:
                self._at(min(at, due), self._progress, attempt, partial(step, value), at)
        if ends_at is not None:
            self._at(due, self._finish, attempt, ends_at)

    def _progress(self, attempt: StoredTimeline, step: Callable[[], None], at: float) -> None:
        step()
        self.review(attempt, at)

    def _finish(self, attempt: StoredTimeline, at: float) -> None:
        self.records[attempt] = record = attempt.finish(at)
        self.leave(attempt, record)

    def _arrived(self, timeline: Timeline, lineage: Lineage) -> None:
        assert isinstance(timeline, StoredTimeline)
        self._lineage_of[timeline.id] = lineage
        self.members[lineage].append(timeline)

    def _signals(self, attempt: StoredTimeline) -> RetrySignals:
        """Each key has its caller in it, so none is needed beside them."""
        keys, named = attempt.keys, self._by_request.get(attempt.keys.retry_of)
        retry_of = named.id if named else attempt.row["parent_id"] or keys.retry_of
        return RetrySignals(
            retry_of if keys.retry_of else None,
            keys.idempotency or None,
            keys.fingerprint,
            _position(attempt),
        )


def _stored_arrival(attempt: StoredTimeline) -> float:
    return float(attempt.row["at"] / 1e6)


def _position(attempt: StoredTimeline) -> tuple[int, int]:
    return position_of(int(attempt.keys.position) if attempt.keys.position.isdecimal() else 0)


def _judged_twice(attempts: list[StoredTimeline]) -> bool:
    """As when the store went away between a takeover and its notice."""
    return any(sum(each.row[name] is not None for each in attempts) > 1 for name in VERDICT_COLUMNS)


def _keep_verdicts_of_last_piece(attempts: list[StoredTimeline], records: list[Record]) -> None:
    """With no targets, the ledger can tell only that a lineage failed."""
    completed = (each for each in attempts if each.outcome is Outcome.COMPLETED)
    last = next(completed, attempts[-1])
    failed = any(Verdict.MISSED in record.verdicts.values() for record in records)
    kept = {Objective.ON_TIME: Verdict.MISSED} if failed else {}
    for each in attempts:
        if each.piece == last.piece:
            kept |= {o: each.row[f"verdict_{o}"] for o in Objective if each.row[f"verdict_{o}"]}
    for each, record in zip(attempts, records, strict=True):
        record.verdicts = kept if each is last else {}


def _row(stored: Row, record: Record) -> Row:
    row = {name: getattr(record, name) for name in _LINKED}
    row |= {name: None if stored[name] is None else getattr(record, name) for name in _TIMES}
    row["wait_s"] = None if stored["queue_s"] is None else record.wait_s
    return row | {f"verdict_{each}": record.verdicts.get(each) for each in Objective}
