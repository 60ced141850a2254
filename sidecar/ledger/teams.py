"""Says which team a request is from, and keeps each team's totals.

A team that the config does not name has an **id**, which is a short keyed hash of its credential.
The id becomes a **label** when an engine accepts the credential. Until then the team is `other`.
"""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping

import msgspec

from sidecar.config import Config
from sidecar.config.schema import ANONYMOUS, NOBODY, OTHER_TEAMS, UNNAMED_PREFIX
from sidecar.ledger.lineage import credential_of
from sidecar.ledger.timeline import Timeline
from sidecar.record import Hasher, Record, ServedBy, TeamTotals, Verdict

_ID_DIGITS = 8
_REMEMBERED = 8192
# With no label left, a key takes one that has not been used for a day. Or it takes one of the newer
# half, if that was used only a few times and the key has outdone it by this factor.
_USES_TO_REPLACE, _FEW_USES, _DISUSED_AFTER = 4, 100, 86400.0
_LOCAL, _MET, _MISSED = ServedBy.LOCAL, Verdict.MET, Verdict.MISSED
# Its record, when it ended, and whether it was held in the sidecar's queue.
EndedAttempt = tuple[Record, float, bool]


class Team(msgspec.Struct, frozen=True, gc=False):
    id: str
    # Whose share of the slots it counts toward.
    share: str | None
    class_name: str | None = None


def credential_digest(credential: str) -> str:
    """As a config gives it. It is unkeyed, so it is only compared, and never kept."""
    return hashlib.sha256(credential.encode(errors="replace")).hexdigest()


class Teams:
    def __init__(self, config: Config, hasher: Hasher) -> None:
        # By label.
        self.totals = {name: TeamTotals() for name in (ANONYMOUS, OTHER_TEAMS, NOBODY)}
        # The teams of callers whose headers cannot change it.
        self.by_caller: dict[str, Team] = {}
        self.is_full = False
        self._hasher = hasher
        self._last_used: dict[str, float] = {}
        self._uses_without_label: OrderedDict[str, int] = OrderedDict()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._max_unnamed = config.limits.max_teams
        self._share_of = config.share_of
        self._classes = {name: settings.class_name for name, settings in config.teams.items()}
        self._by_digest: dict[str, Team] = {}
        self.by_headers: list[tuple[dict[str, str], set[str], Team]] = []
        self.by_caller.clear()
        for name, settings in config.teams.items():
            self.totals.setdefault(name, TeamTotals())
            # One that the config lists keeps its label.
            self._last_used.pop(name, None)
            team = Team(name, name, settings.class_name)
            digests = {digest.lower() for digest in settings.credential_sha256}
            if headers := {key.lower(): value for key, value in settings.headers.items()}:
                self.by_headers.append((headers, digests, team))
            else:
                self._by_digest |= dict.fromkeys(digests, team)
        self.is_full = len(self._last_used) >= self._max_unnamed

    def find(self, caller: str, headers: Mapping[str, str], *, trusted: bool) -> Team:
        credential = credential_of(headers)
        digest = credential_digest(credential)
        for wanted, digests, team in self.by_headers if trusted else ():
            if (not digests or digest in digests) and all(
                headers.get(name) == value for name, value in wanted.items()
            ):
                return team
        if len(self.by_caller) >= _REMEMBERED:
            self.by_caller.clear()
        team = self.by_caller[caller] = self._by_digest.get(digest) or self._unnamed(credential)
        return team

    def accept(self, timeline: Timeline, now: float) -> None:
        """Gives its team a label, if the engine has accepted its credential and there is room."""
        team_id = timeline.team_id
        # The overflow is sent the operator's key, so its answer shows nothing.
        if team_id in self.totals or timeline.price or (timeline.engine_status or 400) >= 300:
            return
        if self.is_full and not self._make_room(team_id, now):
            timeline.team_id = OTHER_TEAMS
            return
        self.totals[team_id], self._last_used[team_id] = TeamTotals(), now
        self.is_full = len(self._last_used) >= self._max_unnamed

    @property
    def labels(self) -> Mapping[str, float]:
        """Of the teams that the config does not name, oldest first, with each one's last use."""
        return self._last_used

    def restore_label(self, label: str, last_used: float) -> None:
        if label not in self.totals and not self.is_full:
            self.totals[label], self._last_used[label] = TeamTotals(), last_used
            self.is_full = len(self._last_used) >= self._max_unnamed

    def of(self, team_id: str | None) -> TeamTotals:
        return self.totals.get(team_id or OTHER_TEAMS) or self.totals[OTHER_TEAMS]

    def count(self, ended: Iterable[EndedAttempt]) -> None:
        """Waiting is counted by `CausedWaits`."""
        by_label, last_used = self.totals, self._last_used
        for record, ended_at, _ in ended:
            label = record.team or OTHER_TEAMS
            totals = by_label.get(label) or by_label[OTHER_TEAMS]
            totals.requests += 1
            totals.input_tokens += record.input_tokens or 0
            totals.output_tokens += record.output_tokens or 0
            if record.served_by is _LOCAL:
                totals.slot_s += record.work_seconds()
            elif record.charge:
                totals.cost = (totals.cost or 0.0) + record.charge
            if label in last_used:
                last_used[label] = ended_at

    def count_verdicts(self, verdicts: list[tuple[Timeline | Record, Verdict]]) -> None:
        """Empties the list, but for the verdicts of requests whose team is not known yet."""
        by_label, undecided = self.totals, []
        for entry in verdicts:
            holder, verdict = entry
            label = holder.team if isinstance(holder, Record) else holder.team_id
            totals = by_label.get(label or OTHER_TEAMS)
            if totals is None and isinstance(holder, Timeline) and holder.ended_at is None:
                undecided.append(entry)
                continue
            totals = totals or by_label[OTHER_TEAMS]
            if verdict is _MET:
                totals.met += 1
            elif verdict is _MISSED:
                totals.missed += 1
            else:
                totals.unmeasured += 1
        verdicts[:] = undecided

    def snapshot(self, *, priced: bool) -> dict[str, TeamTotals]:
        copies = {name: TeamTotals(cost=0.0) for name in self.totals}
        for name, copy in copies.items():
            copy.add(self.totals[name])
            copy.cost = copy.cost if priced else None
        return copies

    def _unnamed(self, credential: str) -> Team:
        team_id = ANONYMOUS
        if credential:
            team_id = UNNAMED_PREFIX + self._hasher.digest("team", credential)[:_ID_DIGITS]
        return Team(team_id, self._share_of(team_id), self._classes.get(team_id))

    def _make_room(self, team_id: str, now: float) -> bool:
        uses = self._uses_without_label
        uses[team_id] = count = uses.pop(team_id, 0) + 1
        if len(uses) > _REMEMBERED:
            uses.popitem(last=False)
        if count % _USES_TO_REPLACE:
            return False
        label = min(self._last_used, key=self._last_used.__getitem__)
        if now - self._last_used[label] <= _DISUSED_AFTER:
            newer = [*self._last_used][len(self._last_used) // 2 :]
            # One with no ended request has only just come.
            uses_of = {each: self.totals[each].requests or math.inf for each in reversed(newer)}
            label = min(uses_of, key=uses_of.__getitem__)
            used = uses_of[label]
            if used > min(_FEW_USES, count / _USES_TO_REPLACE):
                return False
        self._move_to_other(label)
        del uses[team_id]
        return True

    def _move_to_other(self, label: str) -> None:
        del self._last_used[label]
        self.totals[OTHER_TEAMS].add(self.totals.pop(label))
