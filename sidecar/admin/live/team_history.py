"""Each team's totals at the end of each step, so that a window's figures are one subtraction."""

from collections import deque

from msgspec.structs import replace

from sidecar.admin.live.history import MAX_POINTS
from sidecar.record import TeamTotals

Totals = dict[str, TeamTotals]
_NOTHING = TeamTotals()
_SUMS = [name for name in TeamTotals.__struct_fields__ if name not in ("on_time_share", "cost")]


class TeamHistory:
    def __init__(self) -> None:
        # When each step closed, and the totals when it opened.
        self._steps: deque[tuple[float, Totals]] = deque(maxlen=MAX_POINTS)
        self._latest: Totals = {}

    def close_step(self, at: float, totals: Totals) -> None:
        earlier = self._latest
        self._steps.append((at, earlier))
        # The steps share the totals of a team that did nothing, which keeps quiet teams cheap.
        self._latest = {
            name: earlier[name] if earlier.get(name) == each else each
            for name, each in totals.items()
        }

    def since(self, after: float, totals: Totals) -> Totals:
        """What the steps that closed after this time added, with the open one. No idle teams."""
        earlier = next((opened for at, opened in self._steps if at > after), self._latest)
        grown = {name: _less(each, earlier.get(name, _NOTHING)) for name, each in totals.items()}
        return {name: each for name, each in grown.items() if replace(each, cost=None) != _NOTHING}


def _less(later: TeamTotals, earlier: TeamTotals) -> TeamTotals:
    sums = {name: max(0, getattr(later, name) - getattr(earlier, name)) for name in _SUMS}
    cost = None if later.cost is None else max(0.0, later.cost - (earlier.cost or 0.0))
    return TeamTotals(**sums, cost=cost)
