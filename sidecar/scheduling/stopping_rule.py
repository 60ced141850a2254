"""Says when a class has failed its service level for long enough to stop the classes below it."""

from dataclasses import dataclass

from sidecar.config.schema import StoppingRule

# To resume, a class must do this much better than its goal asks.
_RESUME_BUDGET_SHARE = 0.5
# Of `after`. A failure is over once requests have been on time, and none late, for this long.
_CLEAN_SHARE = 1 / 3


@dataclass(slots=True)
class _Period:
    began_at: float
    last_failed_at: float
    met: int = 0
    missed: int = 0
    met_since_failure: bool = False

    def exceeds(self, budget: float) -> bool:
        return self.missed > budget * (self.met + self.missed)


class Guard:
    def __init__(self, rule: StoppingRule, goal: float) -> None:
        self.rule = rule
        self.goal = goal
        self.engaged = False
        # The failure so far or, once engaged, the recovery so far.
        self._period: _Period | None = None

    def met(self) -> None:
        if period := self._period:
            period.met += 1
            period.met_since_failure = True

    def missed(self, now: float) -> None:
        period = self._period_at(now)
        period.missed += 1
        if period.exceeds((1 - self.goal) * (_RESUME_BUDGET_SHARE if self.engaged else 1)):
            self.failing(now)

    def failing(self, now: float) -> None:
        period = self._period_at(now)
        period.last_failed_at, period.met_since_failure = now, False
        if self.engaged or now - period.began_at >= self.rule.after:
            self.engage(now)

    def engage(self, now: float) -> None:
        self.engaged, self._period = True, _Period(now, now)

    def advance(self, now: float) -> None:
        if (period := self._period) is None:
            return
        quiet = now - period.last_failed_at
        recovered = period.met_since_failure and quiet >= self.rule.after * _CLEAN_SHARE
        if self.engaged:
            over = quiet >= self.rule.resume_after
        else:
            over = recovered or quiet >= max(self.rule.after, self.rule.resume_after)
        if over:
            self.release()

    def release(self) -> None:
        self.engaged, self._period = False, None

    def _period_at(self, now: float) -> _Period:
        self.advance(now)
        self._period = self._period or _Period(now, now)
        return self._period
