"""Shows a run's progress."""

import asyncio
from collections.abc import Callable

from sidecar.planning.replay.run import Action, Run
from sidecar.record import Outcome

_REFRESH = 0.25


def show_progress(show: Callable[[str], None], total: int | None, label: str = "") -> Action:
    async def monitor(run: Run) -> None:
        while True:
            failed = run.outcomes.total() - run.outcomes[Outcome.COMPLETED]
            sent = f"{run.sent:,}" + (f" of {total:,}" if total else "")
            counts = f"sent {sent}, {run.in_flight:,} in flight, {failed:,} failed"
            show(f"{label}: {counts}" if label else counts)
            await asyncio.sleep(_REFRESH)

    return monitor
