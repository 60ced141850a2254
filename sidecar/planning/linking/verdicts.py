"""Gives a lineage one verdict for each objective, from its records, as `tracking.verdicts` does."""

from sidecar.ledger.verdicts import on_time_without_a_miss
from sidecar.planning.linking.attempts import Attempt, ClassRules, Rules
from sidecar.record import NO_GENERATION, Link, Objective, Outcome, Verdict, WaitSource

_OF_OUTPUT = {Objective.FIRST_TOKEN: "first_token_s", Objective.FIRST_USABLE: "first_usable_s"}
_OF_PACE = {Objective.TPOT: "tpot_s", Objective.SILENCE: "silence_s"}


def judge_again(attempts: list[Attempt], rules: Rules) -> None:
    """`attempts` are in order, and timed from the first. The deciding one gets the verdicts."""
    first = attempts[0]
    completed = min((a for a in attempts if a.completed), key=lambda a: a.ended_at, default=None)
    last = completed or attempts[-1]
    # What the sidecar of the deciding attempt said, on what it could see.
    said = {
        objective: attempt.row[f"verdict_{objective}"]
        for attempt in attempts
        for objective in Objective
        if attempt.piece == last.piece and attempt.row[f"verdict_{objective}"]
    }
    settings = rules.at(first.at).classes.get(first.row["class"])
    if settings and last.row["cause"] not in NO_GENERATION:
        said = _verdicts(attempts, last, settings, said)
    for attempt in attempts:
        given = said if attempt is last else {}
        attempt.row.update({f"verdict_{each}": given.get(each) for each in Objective})


def _verdicts(
    attempts: list[Attempt], last: Attempt, settings: ClassRules, said: dict[Objective, str]
) -> dict[Objective, str]:
    first, ended_s = attempts[0], last.row["ended_s"]
    targets = settings.targets | {Objective.DEADLINE: first.row["deadline_s"]}
    given_up = not last.completed and _was_given_up(last, settings, said)
    verdicts: dict[Objective, str] = {}
    for objective in Objective:
        target = targets.get(objective)
        if target is None or (objective in _OF_OUTPUT | _OF_PACE and not last.row["stream"]):
            continue
        if verdict := _measured(objective, target, attempts, last):
            verdicts[objective] = verdict
        elif not last.completed:
            passed = objective not in _OF_PACE and (ended_s or 0) > target
            if given_up or said.get(objective) == Verdict.MISSED or passed:
                verdicts[objective] = Verdict.MISSED
    # Anyone can send a deadline that cannot be met.
    ignored = None if first.keys.trusted == "1" else Objective.DEADLINE
    late = any(v == Verdict.MISSED for each, v in verdicts.items() if each is not ignored)
    if late or (not last.completed and (given_up or said.get(Objective.ON_TIME) == Verdict.MISSED)):
        verdicts[Objective.ON_TIME] = Verdict.MISSED
    elif last.completed:
        verdicts[Objective.ON_TIME] = on_time_without_a_miss(verdicts)
    return verdicts


def has_failed(last: Attempt, settings: ClassRules, since_submission: float) -> bool:
    """It has ended, with no result, and its caller did not withdraw it."""
    outcome, limit = last.row["outcome"], settings.excuse_abandonment_within
    if outcome == Outcome.ABANDONED and limit is not None:
        return since_submission > limit
    return outcome not in (None, Outcome.COMPLETED, Outcome.CLIENT_ERROR, Outcome.CANCELLED)


def _was_given_up(last: Attempt, settings: ClassRules, said: dict[Objective, str]) -> bool:
    """It failed, and no retry came in time."""
    if not has_failed(last, settings, last.row["ended_s"] or 0):
        return False
    # Its own sidecar did not know how long its user had waited, and may have excused it.
    abandoned = last.row["outcome"] == Outcome.ABANDONED
    excusable = abandoned and settings.excuse_abandonment_within is not None
    return excusable or said.get(Objective.COMPLETION) == Verdict.MISSED


def _measured(
    objective: Objective, target: float, attempts: list[Attempt], last: Attempt
) -> Verdict | None:
    """None if what it times never happened."""
    seconds: float | None
    if objective is Objective.WAIT:
        with_output = (a for a in attempts if a.row["first_token_s"] is not None)
        ended_wait = next(with_output, last if last.completed else None)
        if ended_wait is None:
            return None
        row, seconds = ended_wait.row, ended_wait.known_wait
        bounded = row["engine_wait_source"] == WaitSource.UPPER_BOUND
        if bounded:
            seconds -= row["engine_wait_s"] or 0
        longest = (row["first_token_s"] or row["final_s"] or 0) - (row["upload_s"] or 0)
        whole = (row["engine_wait_s"] is not None and not bounded) or longest <= target
        # The sidecar saw it wait past the target, though it could not say for how long in all.
        if not whole and row["verdict_wait"] == Verdict.MISSED:
            return Verdict.MISSED
        if seconds <= target and (attempts[0].row["link"] == Link.UNMATCHED or not whole):
            return Verdict.UNMEASURED
    elif objective in _OF_OUTPUT:
        times = (attempt.row[_OF_OUTPUT[objective]] for attempt in attempts)
        seconds = min((each for each in times if each is not None), default=None)
    elif objective is Objective.SILENCE and any(
        (each.row["silence_s"] or 0) > target for each in attempts if each.ended_at <= last.at
    ):
        return Verdict.MISSED
    else:
        seconds = last.row[_OF_PACE.get(objective, "final_s")] if last.completed else None
    if seconds is None:
        return None
    return Verdict.MISSED if seconds > target else Verdict.MET
