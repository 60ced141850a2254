"""The latest requests and retried lineages, with what a waterfall needs beyond their records."""

from collections import OrderedDict, deque

import msgspec

from sidecar.observers import Detail, Observer
from sidecar.record import Outcome, Record, Verdict

_REQUESTS = 12
_LINEAGES = 4
_ATTEMPTS = 5
# Failed requests whose retry may yet come.
_CANDIDATES = 1000


class Attempt(msgspec.Struct):
    record: Record
    # None while it is in flight.
    detail: Detail | None


class Recent(Observer):
    name = "live_page"

    def __init__(self) -> None:
        self.requests: deque[Attempt] = deque(maxlen=_REQUESTS)
        # Kept apart, so that a flood of successes hides none.
        self.troubled: deque[Attempt] = deque(maxlen=_REQUESTS)
        # By root, and then by request.
        self.lineages: OrderedDict[str, dict[str, Attempt]] = OrderedDict()
        self._candidates: OrderedDict[str, Attempt] = OrderedDict()
        self._longest_waits: dict[str, float] = {}

    def take_longest_waits(self) -> dict[str, float]:
        """By class, of the requests that ended since the last call."""
        waits, self._longest_waits = self._longest_waits, {}
        return waits

    def request_arrived(self, record: Record) -> None:
        if record.root_id == record.id:
            return
        attempts = self.lineages.pop(record.root_id, {})
        if earlier := self._candidates.pop(record.root_id, None):
            attempts[earlier.record.id] = earlier
        attempts[record.id] = Attempt(record, None)
        self._keep(record.root_id, attempts)

    def request_linked(self, record: Record) -> None:
        self.request_arrived(record)

    def request_ended(self, record: Record, detail: Detail) -> None:
        attempt = Attempt(record, detail)
        failed = record.outcome is not Outcome.COMPLETED
        self.requests.appendleft(attempt)
        wait, longest = record.wait_s, self._longest_waits
        if wait is not None and wait >= longest.get(record.class_name, 0.0):
            longest[record.class_name] = wait
        if failed or detail.late or Verdict.MISSED in record.verdicts.values():
            self.troubled.appendleft(attempt)
        if (attempts := self.lineages.get(record.root_id)) is not None:
            self._keep(record.root_id, attempts | {record.id: attempt})
        elif failed:
            self._candidates[record.root_id] = attempt
            if len(self._candidates) > _CANDIDATES:
                self._candidates.popitem(last=False)

    def _keep(self, root_id: str, attempts: dict[str, Attempt]) -> None:
        ordered = sorted(attempts.values(), key=lambda attempt: attempt.record.attempt)
        self.lineages[root_id] = {a.record.id: a for a in ordered[-_ATTEMPTS:]}
        if len(self.lineages) > _LINEAGES:
            self.lineages.popitem(last=False)
