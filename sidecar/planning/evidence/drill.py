"""Runs a failure's stop and restart commands while a replay is under way.

It runs on a thread of its own, which nothing cancels: once the stop command has begun, the restart
command runs, whatever happens to the replay.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from sidecar.planning.evidence.commands import CommandResult, as_text, run_command
from sidecar.planning.evidence.plan import FailureSpec
from sidecar.planning.evidence.results import Outage

_POLL_S = 0.25


class Drill:
    def __init__(
        self, failure: FailureSpec, home: Path, timeout: float, say: Callable[[str], None]
    ) -> None:
        self.outage = Outage(name=failure.name, watched=failure.ready is not None)
        self._failure = failure
        self._home = home
        self._timeout = timeout
        self._say = say
        self._cut_short = threading.Event()

    def is_ready(self) -> bool:
        return self._failure.ready is None or self._run(self._failure.ready).status == 0

    def cut_short(self) -> None:
        """Skips the rest of the outage, or all of it if it has not begun."""
        self._cut_short.set()

    def run(self, elapsed: Callable[[], float]) -> None:
        """It blocks. `elapsed` gives the seconds since the replay began."""
        if self._cut_short.is_set():
            return
        self._say(f"stopping {self._failure.name}")
        self.outage.stopped_s = elapsed()
        self.outage.left_down = True
        try:
            if self._succeeded("stop", self._run(self._failure.stop)):
                self._stay_down()
        finally:
            self.outage.restarted_s = elapsed()
            self._restart(elapsed)

    def _stay_down(self) -> None:
        if self._cut_short.wait(self._failure.down_for):
            self._void("the outage was cut short")
        # Asked last, since a stop command may return before the thing has gone.
        elif self._failure.ready and self.is_ready():
            self._void("the ready command still succeeded after the stop")

    def _restart(self, elapsed: Callable[[], float]) -> None:
        name, restart = self._failure.name, self._failure.restart
        try:
            self._say(f"restarting {name}")
        finally:
            # A late one may be the server itself, in the foreground.
            ending = run_command(restart, self._home, self._timeout, kill_when_late=False)
        if self._succeeded("restart", ending) and self._becomes_ready():
            self.outage.back_s, self.outage.left_down = elapsed(), False
        elif self._failure.ready and self.is_ready():
            self.outage.left_down = False
        else:
            self._say(f"{name} MAY STILL BE DOWN. Its restart command is: {as_text(restart)}")

    def _becomes_ready(self) -> bool:
        deadline = time.monotonic() + self._timeout
        while not self.is_ready():
            if time.monotonic() > deadline:
                self._void(f"it was not ready within {self._timeout:g} s of the restart")
                return False
            time.sleep(_POLL_S)
        return True

    def _run(self, command: list[str]) -> CommandResult:
        return run_command(command, self._home, self._timeout)

    def _succeeded(self, which: str, ending: CommandResult) -> bool:
        if ending.problem:
            problem = f"the {which} command {ending.problem}"
            self._void(problem)
            self._say(": ".join(filter(None, (problem, ending.last_words))))
        return ending.problem is None

    def _void(self, problem: str) -> None:
        self.outage.problems.append(problem)
