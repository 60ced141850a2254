"""What the event loop hands over about an ended request."""

from dataclasses import dataclass

from sidecar.observers import Trace
from sidecar.record import Outcome, Record


@dataclass(slots=True, frozen=True)
class Ended:
    record: Record
    arrived_wall: float
    operation: str
    provider: str
    model_label: str
    late: bool
    # None unless its spans are kept.
    trace: Trace | None
    previous_attempt: Trace | None

    @property
    def error_type(self) -> str | None:
        outcome = self.record.outcome
        return None if outcome in (None, Outcome.COMPLETED) else str(outcome)
