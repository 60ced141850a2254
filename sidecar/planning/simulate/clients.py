"""Makes the calls, and gives up and retries as `replay`'s clients do."""

import functools
from array import array
from collections.abc import Callable
from random import Random

from sidecar.planning.replay.schedule import backoff_s, waits_of
from sidecar.planning.simulate.demand import Row
from sidecar.planning.simulate.events import ORIGIN, Events
from sidecar.planning.simulate.judging import Judging
from sidecar.planning.simulate.request import Call, Request
from sidecar.planning.simulate.run import NOT_REACHED, OUTCOME_NUMBERS
from sidecar.planning.simulate.scenario import Scenario
from sidecar.record import Objective, Outcome, Record, Verdict

_ON_TIME, _MET = Objective.ON_TIME, Verdict.MET


class Clients:
    def __init__(
        self,
        scenario: Scenario,
        events: Events,
        random: Random,
        judging: Judging,
        send: Callable[[Call], None],
        teams: list[str],
    ) -> None:
        # Rows of `run.LOG`, end to end.
        self.log = array("d")
        self.settled = self.never_made = 0
        self._scenario, self._events, self._random = scenario, events, random
        self._judging, self._send = judging, send
        self._class_numbers = {name: n for n, name in enumerate(scenario.config.classes)}
        self._team_numbers: dict[str | None, int] = {name: n for n, name in enumerate(teams)}

    def make(self, row: Row, on_end: Callable[[bool], None] | None = None) -> None:
        now = self._events.now
        call = Call(row, now, self._judging.begin(row, now), on_end)
        if (patience := row.patience_s or self._scenario.patience_s) is not None:
            call.leaves_at = now + patience
        self._send(call)

    def drop(self, rows: list[Row]) -> None:
        self.never_made += len(rows)
        self.settled += len(rows)
        for row in rows:
            self._judging.counts[row.class_name, _ON_TIME, Verdict.MISSED] += 1

    def ended(self, request: Request, record: Record, retry_after: float | None) -> None:
        call, row, now = request.call, request.call.row, self._events.now
        completed = record.final_s is not None
        if not completed:
            if self._retries(call, record, retry_after):
                return
            self._judging.judge.close(call.lineage)
        began_at = request.work_began_at
        self.settled += 1
        self.log.extend(
            (
                self._class_numbers[row.class_name],
                self._team_numbers.get(row.team, NOT_REACHED),
                call.submitted_at - ORIGIN,
                record.wait_s or 0.0,
                NOT_REACHED if record.first_token_s is None else record.first_token_s,
                NOT_REACHED if record.final_s is None else record.final_s,
                now - call.submitted_at,
                0.0 if began_at is None else now - began_at,
                row.input_tokens,
                row.output_tokens,
                call.attempts,
                call.lineage.verdicts.get(_ON_TIME) is _MET,
                request.timeline.upstream is not None,
                row.stream,
                OUTCOME_NUMBERS[record.outcome],
            )
        )
        if call.on_end:
            call.on_end(completed)

    def _retries(self, call: Call, record: Record, retry_after: float | None) -> bool:
        row = call.row
        is_timeout = row.retries_on_timeout or not row.patience_s
        gave_up = record.outcome is Outcome.ABANDONED and not is_timeout
        if gave_up or call.attempts > self._scenario.client_retries:
            return False
        pause = retry_after or backoff_s(call.attempts - 1, self._random.uniform)
        next_at = self._events.now + pause
        if call.leaves_at is not None:
            if is_timeout:
                call.leaves_at = next_at + (row.patience_s or self._scenario.patience_s or 0)
            elif next_at >= call.leaves_at:
                return False
        self._events.at(next_at, self._send, call)
        return True


class TaskRun:
    """Each call follows those that it waited for, after the gap in the trace.

    As in `replay`, a call that fails for good keeps those that wait for it from being made.
    """

    def __init__(self, rows: list[Row], events: Events, clients: Clients) -> None:
        self._rows, self._events, self._clients = rows, events, clients
        self._waits = list(waits_of((row.made_s, row.ended_s) for row in rows))
        self._next = 0
        self._due = events.now
        # Those that have ended here: when, or None if they failed.
        self._ended: dict[int, float | None] = {}
        self._awaited: set[int] = set()
        self._gap_s = 0.0
        self._make_next(None)

    def _make_next(self, _: None) -> None:
        place = self._next
        self._next, self._due = place + 1, self._events.now
        self._clients.make(self._rows[place], functools.partial(self._call_ended, place))
        if self._next == len(self._rows):
            return
        awaited, self._gap_s = self._waits[self._next]
        self._awaited = set(awaited)
        if not awaited:
            self._events.at(self._due + self._gap_s, self._make_next, None)
        for earlier in awaited:
            if earlier in self._ended:
                self._take_note(earlier)

    def _call_ended(self, place: int, completed: bool) -> None:
        self._ended[place] = self._events.now if completed else None
        self._take_note(place)

    def _take_note(self, place: int) -> None:
        if place not in self._awaited:
            return
        self._awaited.remove(place)
        if (ended_at := self._ended.pop(place)) is None:
            self._awaited.clear()
            self._clients.drop(self._rows[self._next :])
            return
        self._due = max(self._due, ended_at + self._gap_s)
        if not self._awaited:
            self._events.at(self._due, self._make_next, None)
