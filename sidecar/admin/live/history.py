"""The steps of a span of time, joined where they would be too many."""

import contextlib
import math
from collections import deque
from itertools import takewhile

from sidecar.admin.live.step import Step
from sidecar.incidents.observation import STEP_SECONDS
from sidecar.journal.layout import DamagedError, Table
from sidecar.journal.reader import JournalReader

MAX_POINTS = 900


class History:
    def __init__(self, span: float) -> None:
        self.span = span
        self._steps: deque[Step] = deque(maxlen=MAX_POINTS)

    @classmethod
    def read(cls, reader: JournalReader, since: float, until: float) -> "History":
        history = cls(until - since)
        with contextlib.suppress(DamagedError):  # It is raised after the rows that are whole.
            for step in reader.rows(Table.CHARTS, Step, max(since, 0), until + 0.001):
                history.add(step)
        return history

    def add(self, step: Step) -> None:
        steps, point = self._steps, step.point
        if steps and point.since < steps[-1].point.at:
            # The wall clock was set back, and a chart cannot fold.
            point.since = steps[-1].point.at
            point.at = max(point.at, point.since)
        last = steps[-1].point if steps else None
        is_short = last and last.at - last.since < self.span / MAX_POINTS
        if last and last.at == point.since and (is_short or point.at == last.at):
            step = steps.pop().joined_with(step)
        steps.append(step)
        while steps[0].point.at < point.at - self.span - STEP_SECONDS:
            steps.popleft()

    def go_on_with(self, later: "History") -> None:
        """Adds those of its steps that follow the last one here."""
        end = self._steps[-1].point.at if self._steps else -math.inf
        for step in later.after(end):
            if step.point.since >= end:
                self.add(step)

    def after(self, moment: float) -> list[Step]:
        """The steps that ended after it, oldest first."""
        return [*takewhile(lambda step: step.point.at > moment, reversed(self._steps))][::-1]

    def between(self, since: float, until: float) -> "History":
        part = History(until - since)
        part._steps.extend(step for step in self.after(since) if step.point.at <= until)
        return part

    def move(self, seconds: float) -> None:
        for step in self._steps:
            step.point.since = round(step.point.since + seconds, 3)
            step.point.at = round(step.point.at + seconds, 3)
