"""The stopping rule: ends a load test when the server shows errors, faults or a large backlog."""

import asyncio

from sidecar import words
from sidecar.planning.replay.run import Action, Run
from sidecar.planning.replay.session import Session
from sidecar.record import EventKind, Outcome

BACKLOG = "its backlog passed the limit"
# Rejections are not among them: a server that sheds load is looking after itself.
_ERRORS = (Outcome.UPSTREAM_ERROR, Outcome.TIMEOUT, Outcome.CLIENT_ERROR)
_FEWEST_ERRORS = 5
_ERROR_SHARE = 0.1
_EVENTS = {
    EventKind.UPSTREAM_DOWN: "the target went down",
    EventKind.ENGINE_RESTARTED: "the target restarted",
}
_CHECK_EVERY = 0.05


def stated_rule(most_in_flight: int, max_time_s: float) -> str:
    return (
        f"A stage is cut short, and fails, at more than {most_in_flight:,} calls in flight. "
        "Everything stops if the target goes down or restarts, a GPU reports a fault, at least "
        f"{_FEWEST_ERRORS} calls and {_ERROR_SHARE:.0%} of a stage end in errors or timeouts, "
        f"or {words.duration(max_time_s)} has passed."
    )


def stopping_monitor(session: Session, most_in_flight: int) -> Action:
    """A monitor. The run's `stopped` is `BACKLOG` where a lighter load may still be tried."""

    async def monitor(run: Run) -> None:
        watch, outcomes = session.watch, run.outcomes
        while not run.stopped:
            await asyncio.sleep(_CHECK_EVERY)
            errors = sum(outcomes[outcome] for outcome in _ERRORS)
            if watch.gpu_fault:
                run.stop("a GPU reported a fault")
            elif faults := [_EVENTS[event.kind] for event in watch.events if event.kind in _EVENTS]:
                run.stop(faults[0])
            elif errors >= max(_FEWEST_ERRORS, _ERROR_SHARE * outcomes.total()):
                commonest = max(_ERRORS, key=lambda outcome: outcomes[outcome])
                run.stop(f"{errors:,} of {outcomes.total():,} calls failed, most as {commonest}")
            elif run.in_flight > most_in_flight:
                run.stop(BACKLOG)

    return monitor
