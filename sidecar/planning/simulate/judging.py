"""Tells the sidecar's own judge what happens to simulated requests.

When a verdict is counted never changes what it is. So the judge hears of a request only at its
end, unless a stopping rule needs the misses as they happen.
"""

from collections import Counter
from collections.abc import Mapping

from sidecar.config import Config
from sidecar.ledger.hints import read_hints
from sidecar.ledger.known_timeline import ANY_ROUTE, KnownTimeline
from sidecar.ledger.lineage import Lineage, RetrySignals
from sidecar.ledger.rules import rules_of
from sidecar.ledger.verdicts import Judge
from sidecar.observers import Observer
from sidecar.planning.simulate.demand import Row
from sidecar.planning.simulate.events import Events
from sidecar.planning.simulate.request import Call, Request
from sidecar.record import Objective, Outcome, Record, Verdict
from sidecar.scheduling.stopping_rule import Guard
from sidecar.stream.ask import Ask
from sidecar.stream.reply import Reply

_SIGNALS = RetrySignals(None, None, "", (0, 0))
_COMPLETED = Outcome.COMPLETED


class Judging(Observer):
    def __init__(
        self, config: Config, events: Events, guards: Mapping[str, Guard], *, has_tokens: bool
    ) -> None:
        self._has_tokens = has_tokens
        self.counts = Counter[tuple[str, Objective, Verdict]]()
        self._events, self._guards = events, guards
        self.judge = Judge(rules_of(config), self)
        self._hints = read_hints({}, config.tasks, trusted=True, wall=0)
        # Shared by all that have had no output, and so never written to.
        self._no_reply = {stream: Reply(Ask(stream=stream)) for stream in (True, False)}

    def verdict(self, class_name: str, objective: Objective, verdict: Verdict) -> None:
        self.counts[class_name, objective, verdict] += 1
        if self._guards and objective is Objective.ON_TIME and class_name in self._guards:
            if verdict is Verdict.MISSED:
                self._guards[class_name].missed(self._events.now)
            elif verdict is Verdict.MET:
                self._guards[class_name].met()

    def begin(self, row: Row, now: float) -> Lineage:
        lineage = Lineage(
            root_id="",
            caller="",
            class_name=row.class_name,
            submitted_at=now,
            deadline_at=None if row.deadline_s is None else now + row.deadline_s,
            deadline_is_trusted=True,
            unmatched=False,
            signals=_SIGNALS,
        )
        self.judge.begin(lineage)
        return lineage

    def arrived(self, call: Call, now: float) -> KnownTimeline:
        timeline = KnownTimeline(
            id="",
            route=ANY_ROUTE,
            class_name=call.row.class_name,
            hints=self._hints,
            reply=self._no_reply[call.row.stream],
            arrived_wall=now,
            submitted_at=call.submitted_at,
            arrived_at=now,
            uploaded_at=now,
            prefix_hashes=[],
            trace=None,
        )
        call.lineage.withdrawn = False
        call.lineage.in_flight.append(timeline)
        if self._guards:
            self.judge.arrived(call.lineage)
        return timeline

    def first_token(self, request: Request, now: float) -> None:
        """Only while there are guards."""
        timeline = request.timeline
        timeline.first_token(now)
        timeline.first_usable(now)
        # Its silence is judged at its end.
        timeline.longest_silence(0.0)
        self.judge.review(request.call.lineage, now, timeline)

    def ended(self, request: Request, outcome: Outcome, now: float) -> Record:
        call, timeline = request.call, request.timeline
        row, lineage, since = call.row, call.lineage, call.submitted_at
        sent_at = now if timeline.dispatched_at is None else timeline.dispatched_at
        began_at, output_at = request.work_began_at, request.output_began_at
        engine_wait = (now if began_at is None else began_at) - sent_at
        record = Record(
            id="",
            root_id="",
            received_at="",
            class_name=row.class_name,
            route="",
            dialect="",
            stream=row.stream,
            queue_s=sent_at - request.queued_at,
            engine_wait_s=engine_wait,
            wait_s=sent_at - since + engine_wait,
            ended_s=now - since,
            outcome=outcome,
        )
        if outcome is _COMPLETED and output_at is not None:
            record.final_s = record.first_usable_s = now - since
            if row.stream:
                record.first_token_s = record.first_usable_s = output_at - since
                record.silence_s = request.longest_gap
                if row.output_tokens > 1 and self._has_tokens:
                    record.tpot_s = (now - output_at) / (row.output_tokens - 1)
        self.judge.ended(lineage, timeline, record, now)
        lineage.in_flight.clear()
        if outcome is not _COMPLETED:
            lineage.last_record = record
        return record
