"""Why there is more work than the engines get through: what has changed from the normal."""

import math
from typing import NamedTuple

from sidecar import words
from sidecar.config.schema import OTHER_TEAMS
from sidecar.incidents.activity import Activity, total_limit
from sidecar.incidents.faults import gpu_clause
from sidecar.incidents.incident import Diagnosis, IncidentCause
from sidecar.incidents.observation import STEP_SECONDS, Observation, TeamSeen

# With less, there is nothing to compare with.
_SHORTEST_NORMAL = 15.0
# A change counts if it is this many times the normal, and this many standard errors from it.
_GROWTH, _LONGER_OUTPUT, _LONGER_INPUT, _SLOWER, _SURE = 1.35, 1.5, 2.0, 1.3, 3.0
# So much slower that no burst of requests can be the reason.
_SURELY_SLOWER = 1.8
# So many more first attempts that any retries follow from them.
_SURE_GROWTH = 1.8
# One team's share of all the growth.
_ONE_TEAM = 0.7
# A token of input costs about this much of one of output.
_INPUT_WEIGHT = 1 / 16
_FEWEST = 3
_IN_THE_CONFIG = (
    "in the config file and send SIGHUP. With no such file, serve with `--config FILE --replace`."
)
_MORE_CAPACITY = (
    "Add a replica, or run `sidecar queue limit auto` so that the urgent classes go first."
)


class _Change(NamedTuple):
    now: float
    usual: float
    # In standard errors.
    certainty: float

    @property
    def factor(self) -> float:
        return self.now / self.usual if self.usual else math.inf if self.now else 1.0

    def exceeds(self, factor: float, certainty: float = _SURE) -> bool:
        return self.factor >= factor and self.certainty >= certainty


def diagnose(seen: Observation, recent: Activity, normal: Activity) -> Diagnosis:
    if normal.seconds < _SHORTEST_NORMAL:
        return _lowered_limit(seen, normal) or _unknown("There is no calm time to compare with.")
    now, usual = recent.all_teams, normal.all_teams
    arrivals = _rate(now.first_attempts, usual.first_attempts, recent, normal)
    flood = _team_flood(seen, recent, normal)
    larger = _larger(recent, normal)
    slower = None if larger else _slower(seen, recent, normal, surely=True)
    if limit := _lowered_limit(seen, normal):
        # A limit may have been lowered because of the trouble.
        return flood or limit
    if slower:
        return slower
    if flood:
        return flood
    has_grown = arrivals.exceeds(_GROWTH)
    if larger and not (has_grown and arrivals.factor > larger.figures["factor"]):
        return larger
    storm = _retry_storm(recent, normal)
    if has_grown and not (storm and arrivals.factor < _SURE_GROWTH):
        return Diagnosis(
            IncidentCause.DEMAND,
            f"Callers are sending {_per_minute(arrivals)}, and no one team is the reason.",
            _MORE_CAPACITY,
            _figures("per_minute", arrivals, 60),
        )
    return (
        storm
        or _other_clients(recent, normal)
        or _slower(seen, recent, normal, surely=False)
        or _unknown("Arrivals, their sizes and the engine's speed are all near their normal.")
    )


def _unknown(evidence: str) -> Diagnosis:
    return Diagnosis(
        IncidentCause.UNKNOWN,
        evidence,
        "See who is waiting with `sidecar queue list`, and what happened to one of them with"
        " `sidecar explain ID`. If the engine is simply full, add a replica.",
    )


def _rate(count: float, usual_count: float, recent: Activity, normal: Activity) -> _Change:
    """For each second. The error is that of arrivals at random."""
    now, usual = count / recent.seconds, usual_count / normal.seconds
    pooled = (count + usual_count + 1) / (recent.seconds + normal.seconds)
    error = math.sqrt(pooled / recent.seconds + pooled / normal.seconds)
    return _Change(now, usual, (now - usual) / error)


def _mean(now: tuple[int, int, int], usual: tuple[int, int, int]) -> _Change:
    """Each is a count, a sum and a sum of squares."""
    if min(now[0], usual[0]) < _FEWEST:
        return _Change(0, 0, 0)
    mean, usual_mean = now[1] / now[0], usual[1] / usual[0]
    variance = max(usual[2] / usual[0] - usual_mean**2, (usual_mean / 4) ** 2, 1)
    error = math.sqrt(variance / now[0] + variance / usual[0])
    return _Change(mean, usual_mean, (mean - usual_mean) / error)


def _inputs(team: TeamSeen) -> tuple[int, int, int]:
    return team.first_attempts, team.input_tokens, team.input_squares


def _outputs(team: TeamSeen) -> tuple[int, int, int]:
    return team.completed, team.output_tokens, team.output_squares


def _work(team: TeamSeen, usual_output: float) -> float:
    output = team.output_tokens / team.completed if team.completed >= _FEWEST else usual_output
    return team.input_tokens * _INPUT_WEIGHT + team.first_attempts * max(output, 1)


def _team_flood(seen: Observation, recent: Activity, normal: Activity) -> Diagnosis | None:
    names = [n for n in recent.teams | normal.teams if _has_sent(n, recent) or _has_sent(n, normal)]
    if len(names) < 2:
        return None
    usual_output = normal.all_teams.output_tokens / (normal.all_teams.completed or 1)
    usual = {name: _work(normal.teams[name], usual_output) / normal.seconds for name in names}
    added = {n: _work(recent.teams[n], usual_output) / recent.seconds - usual[n] for n in names}
    name = max(names, key=added.__getitem__)
    now, before = recent.teams[name].first_attempts, normal.teams[name].first_attempts
    own = _rate(now, before, recent, normal)
    rest = _rate(
        recent.all_teams.first_attempts - now,
        normal.all_teams.first_attempts - before,
        recent,
        normal,
    )
    others_added = max(0.0, sum(added.values()) - added[name])
    is_alone = added[name] >= _ONE_TEAM * (added[name] + others_added)
    # The largest team adds the most even when all grow alike.
    all_grew = rest.exceeds(math.sqrt(own.factor), 1.5)
    matters = added[name] >= (_GROWTH - 1) * sum(usual.values())
    if not (own.exceeds(_GROWTH) and is_alone and matters) or all_grew:
        return None
    share = recent.teams[name].in_flight / (recent.all_teams.in_flight or 1)
    return Diagnosis(
        IncidentCause.TEAM_FLOOD,
        f"The team {name} is sending {_per_minute(own)}, and has had {words.percent(share)} of the"
        " requests in flight.",
        _cap_action(name, seen),
        _figures("per_minute", own, 60) | {"share_in_flight": round(share, 3)},
        team=name,
    )


def _has_sent(name: str, activity: Activity) -> bool:
    return name in activity.teams and activity.teams[name].first_attempts > 0


def _cap_action(name: str, seen: Observation) -> str:
    if name == OTHER_TEAMS:
        return f"Its keys have no names, so raise `limits.max_teams`. {_MORE_CAPACITY}"
    others = (team for each, team in seen.teams.items() if each != name)
    is_held_back = any(each.queued for each in seen.classes.values())
    if is_held_back and not any(t.overdue or t.became_late or t.failed for t in others):
        return (
            "It is being held back, and only its own requests suffer now. Have it send fewer or, if"
            f" they can wait, put `teams: {{{name}: {{class: batch}}}}` {_IN_THE_CONFIG}"
        )
    engines = seen.engines.values()
    slots = max(1, sum(each.limit or each.running or each.streaming for each in engines) // 2)
    return f"Cap it: put `teams: {{{name}: {{max_slots: {slots}}}}}` {_IN_THE_CONFIG}"


def _larger(recent: Activity, normal: Activity) -> Diagnosis | None:
    now, usual = recent.all_teams, normal.all_teams
    prompts, replies = _mean(_inputs(now), _inputs(usual)), _mean(_outputs(now), _outputs(usual))
    what, change, amount = "Prompts average", prompts, "input_tokens"
    if replies.exceeds(_LONGER_OUTPUT) and replies.factor**2 > prompts.factor:
        what, change, amount = "Replies average", replies, "output_tokens"
    elif not prompts.exceeds(_LONGER_INPUT):
        # Long replies end late, and until then only their limits show them.
        if min(now.with_limit, usual.with_limit) < _FEWEST or now.completed > now.with_limit / 2:
            return None
        allowed, usually = (team.allowed_tokens / team.with_limit for team in (now, usual))
        what, change, amount = "Requests allow", _Change(allowed, usually, _SURE), "allowed_tokens"
        if not change.exceeds(2 * _LONGER_OUTPUT):
            return None
    added = {
        name: getattr(team, amount) - getattr(normal.teams[name], amount) * _scale(recent, normal)
        for name, team in recent.teams.items()
    }
    name = max(added, key=added.__getitem__)
    is_one = len(added) > 1 and added[name] >= 0.9 * sum(max(0, n) for n in added.values())
    remedy = "Cap `max_tokens` and reasoning"
    if amount == "input_tokens":
        remedy = "Shorten the prompts, or turn on the engine's prefix cache"
    return Diagnosis(
        IncidentCause.LONGER_REQUESTS,
        f"{what} {words.number(change.now)} tokens, against {words.number(change.usual)} in normal"
        f" times{f', and the team {name} sends the long ones' if is_one else ''}.",
        f"{remedy}, or give the long requests a lower class with `class_rules`.",
        _figures(amount, change) | {"factor": round(min(change.factor, 1e6), 2)},
        team=name if is_one else None,
    )


def _scale(recent: Activity, normal: Activity) -> float:
    return recent.seconds / normal.seconds


def _slower(
    seen: Observation, recent: Activity, normal: Activity, *, surely: bool
) -> Diagnosis | None:
    """More requests at once make each token slower, but never make the whole engine slower."""
    now, usual = recent.all_engines, normal.all_engines
    if recent.seen_busy_s < _SHORTEST_NORMAL or not usual.output or usual.completed < _FEWEST:
        return None
    # A quiet engine is seldom seen busy at the end of a step, which would flatter its normal.
    usual_busy_s = max(normal.busy_s, min(normal.seconds, usual.completed * STEP_SECONDS / 10))
    speed, usual_speed = recent.seen_output / recent.seen_busy_s, usual.output / usual_busy_s
    needed = _SURELY_SLOWER if surely else _SLOWER
    if min(now.gaps, usual.gaps) >= 20 and usual.gap_s:
        gap = _Change(now.gap_s / now.gaps, usual.gap_s / usual.gaps, _SURE)
        if not gap.exceeds(needed) or (surely and speed * needed > usual_speed):
            return None
        evidence = f"A token takes {words.duration(gap.now)}, against {words.duration(gap.usual)}"
        return _slower_diagnosis(evidence, _figures("token_s", gap), seen)
    if not speed or speed * (needed if surely else 1.1) > usual_speed:
        return None
    evidence = (
        f"While busy, the engine writes {words.number(speed)} tokens a second, against"
        f" {words.number(usual_speed)}"
    )
    return _slower_diagnosis(
        evidence, _figures("tokens_per_s", _Change(speed, usual_speed, 0)), seen
    )


def _slower_diagnosis(evidence: str, figures: dict[str, float], seen: Observation) -> Diagnosis:
    is_full = any(engine.kv_cache >= 0.9 for engine in seen.engines.values())
    action = (
        "Look for a throttled GPU, another process on the machine, or a changed model or flag."
        " Restart the engine if there is none."
    )
    return Diagnosis(
        IncidentCause.ENGINE_SLOWER,
        f"{evidence} in normal times{', and its KV cache is full' * is_full}{gpu_clause(seen)}.",
        "Run fewer at once with `sidecar queue limit`, or enlarge the cache."
        if is_full
        else action,
        figures,
        upstream=next(iter(seen.engines)) if len(seen.engines) == 1 else None,
    )


def _retry_storm(recent: Activity, normal: Activity) -> Diagnosis | None:
    now, usual = recent.all_teams, normal.all_teams
    retries = _rate(now.retries, usual.retries, recent, normal)
    if not retries.exceeds(2) or now.retries < (_GROWTH - 1) * now.first_attempts:
        return None
    share = now.retries / (now.retries + now.first_attempts)
    name = max(recent.teams, key=lambda each: recent.teams[each].retries)
    is_one = len(recent.teams) > 1 and recent.teams[name].retries >= 0.9 * now.retries
    return Diagnosis(
        IncidentCause.RETRY_STORM,
        f"{words.percent(share)} of arrivals are retries{f' by the team {name}' if is_one else ''},"
        " and first attempts have not grown.",
        "Have the callers back off, and raise any time limit that is shorter than an answer takes."
        " Until then, `sidecar queue limit auto` keeps the excess out of the engine.",
        _figures("retries_per_minute", retries, 60),
        team=name if is_one else None,
    )


def _other_clients(recent: Activity, normal: Activity) -> Diagnosis | None:
    now, usual = (each.all_engines.others / each.steps for each in (recent, normal))
    if now < max(_FEWEST, 2 * usual, recent.all_engines.held / recent.steps / 2):
        return None
    return Diagnosis(
        IncidentCause.DEMAND,
        f"The engine holds about {now:.0f} requests that did not come through this sidecar.",
        "Find who calls the engine directly, and send them through the sidecar.",
        {"other_requests": round(now, 1), "usual_other_requests": round(usual, 1)},
    )


def _lowered_limit(seen: Observation, normal: Activity) -> Diagnosis | None:
    limit, engines = total_limit(seen), seen.engines.values()
    by_operator = any(engine.limit_by_operator for engine in engines)
    is_lower = limit < normal.limit if normal.steps else by_operator
    if not is_lower or not any(each.queued for each in seen.classes.values()):
        return None
    before = f"{normal.limit:.0f}" if 0 < normal.limit < math.inf else "none"
    return Diagnosis(
        IncidentCause.HELD_BY_OPERATOR,
        f"The limit has been lowered to {limit:.0f} at once, from {before}, and requests queue"
        " behind it.",
        "If that is no longer meant, "
        + ("run `sidecar queue limit config`." if by_operator else "raise `max_concurrency`."),
        {"limit": limit},
    )


def _per_minute(rate: _Change) -> str:
    now, usual = (words.number(each * 60) for each in rate[:2])
    return f"{now} requests a minute, against {usual} in normal times"


def _figures(name: str, change: _Change, unit: float = 1) -> dict[str, float]:
    return {name: round(change.now * unit, 4), f"usual_{name}": round(change.usual * unit, 4)}
