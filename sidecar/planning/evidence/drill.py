"""Runs a failure's stop and restart commands while a replay is under way.

It runs on a thread of its own, which nothing cancels: once the stop command has begun, the restart
command runs, whatever happens to the replay.
"""

import threading
import time
from collections.abc import Callable

from sidecar.planning.evidence.commands import Ending, Shell, as_text
from sidecar.planning.evidence.plan import FailureSpec
from sidecar.planning.evidence.results import Outage

POLL_S = 0.25


class Drill:
    def __init__(self, failure: FailureSpec, shell: Shell, say: Callable[[str], None]) -> None:
        self.failure, self._shell, self._say = failure, shell, say
        self.outage = Outage(name=failure.name, watched=failure.ready is not None)
        # Set it to skip the rest of the outage, or all of it if it has not begun.
        self.cut_short = threading.Event()

    def is_ready(self) -> bool:
        return self.failure.ready is None or self._shell.run(self.failure.ready).status == 0

    def run(self, elapsed: Callable[[], float]) -> None:
        """It blocks. `elapsed` gives the seconds since the replay began."""
        if self.cut_short.is_set():
            return
        failure, outage = self.failure, self.outage
        self._say(f"stopping {failure.name}")
        outage.stopped_s, outage.left_down = elapsed(), True
        try:
            if self._succeeded("stop", self._shell.run(failure.stop)):
                if self.cut_short.wait(failure.down_for):
                    outage.problems.append("the outage was cut short")
                # Asked last, since a stop command may return before the thing has gone.
                elif failure.ready and self.is_ready():
                    outage.problems.append("the ready command still succeeded after the stop")
            self._say(f"restarting {failure.name}")
        finally:
            outage.restarted_s = elapsed()
            # A late one may be the server itself, in the foreground.
            ending = self._shell.run(failure.restart, kill_when_late=False)
        if self._succeeded("restart", ending) and self._becomes_ready():
            outage.back_s = elapsed()
        outage.left_down = outage.back_s is None and not (failure.ready and self.is_ready())
        if outage.left_down:
            restart = as_text(failure.restart)
            self._say(f"{failure.name} MAY STILL BE DOWN. Its restart command is: {restart}")

    def _becomes_ready(self) -> bool:
        deadline = time.monotonic() + self._shell.timeout
        while not self.is_ready():
            if time.monotonic() > deadline:
                self.outage.problems.append("it was not ready again within `command_timeout`")
                return False
            time.sleep(POLL_S)
        return True

    def _succeeded(self, which: str, ending: Ending) -> bool:
        if ending.problem:
            self.outage.problems.append(problem := f"the {which} command {ending.problem}")
            self._say(": ".join(filter(None, (problem, ending.last_words))))
        return ending.problem is None
