"""Tells in plain sentences what happened to a request, a task, an incident or a moment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

import msgspec

from sidecar import words
from sidecar.incidents.faults import SHORTEST_SILENCE
from sidecar.incidents.incident import EarlierTrouble, Incident, IncidentCause
from sidecar.incidents.observation import Observation
from sidecar.record import (
    Event,
    EventKind,
    Objective,
    Outcome,
    Record,
    TaskRecord,
    Verdict,
    WaitSource,
    epoch_seconds,
)

# How far past its arrival a request that has not ended is taken to reach.
_IN_FLIGHT_FOR = 3600.0
_NOTICEABLE = 0.005
_ENDINGS = {
    Outcome.COMPLETED: "completed",
    Outcome.UNUSABLE: "ended with nothing usable",
    Outcome.CLIENT_ERROR: "was refused as a bad request",
    Outcome.REJECTED: "was turned away",
    Outcome.UPSTREAM_ERROR: "failed at the engine",
    Outcome.TIMEOUT: "ran into a time limit",
    Outcome.ABANDONED: "was given up by its caller, with no answer,",
    Outcome.CANCELLED: "was stopped by its caller, during the answer,",
    Outcome.OPERATOR_CANCELLED: "was cancelled by an operator",
    Outcome.INTERRUPTED: "was cut off by the sidecar stopping",
}
_EVENTS = {
    EventKind.UPSTREAM_DOWN: "the engine at {upstream} went down",
    EventKind.MODEL_LOADING: "the engine at {upstream} began to load",
    EventKind.ENGINE_RESTARTED: "the engine at {upstream} was back from a restart",
    EventKind.MODEL_LOADED: "the engine at {upstream} loaded a model",
    EventKind.OPERATOR_ACTION: "there was an operator's `{action}`",
    EventKind.CLASSES_STOPPED: "a stopping rule engaged",
    EventKind.CLASSES_RESUMED: "a stopping rule was lifted",
}


class Story(msgspec.Struct, kw_only=True):
    """`docs/reference/incidents.md` defines each field."""

    kind: Literal["request", "task", "incident", "moment"]
    cause: IncidentCause | None = None
    sentences: list[str]
    seconds: dict[str, float] = {}
    others: dict[str, float] = {}
    incident: Incident | None = None
    request: Record | None = None
    task: TaskRecord | None = None


def span_of(record: Record) -> tuple[float, float]:
    """From its submission to its end, in seconds since the epoch."""
    submitted = epoch_seconds(record.received_at) - (record.before_s or 0.0)
    lasted = _IN_FLIGHT_FOR if record.outcome is None else record.ended_s or record.before_s or 0.0
    return submitted, submitted + lasted


def of_request(
    record: Record,
    attempts: Sequence[Record],
    around: Sequence[Record],
    incidents: Sequence[Incident],
    events: Sequence[Event],
    namesakes: int,
    last_seen: float,
) -> Story:
    """`last_seen` is the latest observation of one that has not ended."""
    start, end = span_of(record)
    end = end if record.outcome else max(start, last_seen)
    seconds = _parts(record)
    others = _mean_in_flight([r for r in around if r.root_id != record.root_id], start, end)
    whose = f"the team {record.team}, in" if record.team else "nobody known, in"
    ending = "has not ended yet" + f", after {words.duration(round(end - start))}" * (
        end > start + 1
    )
    if record.outcome:
        ending = _ENDINGS[record.outcome] + f" after {words.duration(record.ended_s)}" * (
            record.ended_s is not None
        )
        ending += f" (`{record.cause}`)" if record.cause else ""
    sentences = [
        f"Request {record.id} came from {whose} the class {record.class_name}, at"
        f" {_when(epoch_seconds(record.received_at))}, and {ending}.",
        *_attempts(record, attempts),
        *_judgement(attempts),
    ]
    if seconds:
        about = "" if record.engine_wait_source is WaitSource.REPORTED else "about "
        parts = (
            f"{about * (name == 'waiting in the engine')}{words.duration(time)} {name}"
            for name, time in seconds.items()
        )
        sentences.append(f"It spent {_series(list(parts))}.")
    if end > start:
        sentences.append(_company(others, "Meanwhile"))
    if namesakes:
        sentences.append(f"It is the newest of {namesakes + 1:,} or more that were given this id.")
    return _with_context(
        Story(kind="request", sentences=sentences, seconds=seconds, others=others, request=record),
        incidents,
        events,
        end,
    )


def of_task(
    task: TaskRecord | None,
    calls: Sequence[Record],
    around: Sequence[Record],
    incidents: Sequence[Incident],
) -> Story:
    """`task` is None while it is open."""
    own, seconds = {each.id for each in calls}, {}
    if task:
        start = epoch_seconds(task.submitted_at)
        end = start + (task.ended_s or 0.0)
        parts = task.waiting_s, task.model_s, task.unsplit_s, task.between_calls_s
        names = "waiting", "in the model", "at the engine, waiting or at work", "between calls"
        seconds = {name: s for name, s in zip(names, parts, strict=True) if s >= _NOTICEABLE}
        result = "had its result" if task.final_s is not None else "ended with no result"
        verdict = f" Its verdict is `{task.verdict}`." if task.verdict else ""
        sentences = [
            f"Task {task.id} of the team {task.team or 'unknown'} began at {_when(start)}, made"
            f" {words.counted(task.calls, 'call')}, and {result} after"
            f" {words.duration(task.final_s or task.ended_s)}.{verdict}"
        ]
        if seconds:
            spent = [f"{words.duration(time)} {name}" for name, time in seconds.items()]
            sentences.append(f"It spent {_series(spent)}.")
    else:
        start, end = span_of(calls[0])[0], max(span_of(each)[1] for each in calls)
        sentences = [
            f"This task began at {_when(start)}, and has made"
            f" {words.counted(len({each.root_id for each in calls}), 'call')}. It has not ended, or"
            " its sidecar stopped first."
        ]
    if (slowest := max(calls, key=lambda each: each.wait_s or 0.0, default=None)) and (
        slowest.wait_s or 0
    ) >= 1:
        sentences.append(f"Call {slowest.id} waited longest, for {words.duration(slowest.wait_s)}.")
    others = _mean_in_flight([each for each in around if each.id not in own], start, end)
    sentences.append(_company(others, "Meanwhile"))
    story = Story(kind="task", sentences=sentences, seconds=seconds, others=others, task=task)
    return _with_context(story, incidents, (), end)


def of_incident(incident: Incident, events: Sequence[Event]) -> Story:
    sentences = [f"Incident {incident.id}, `{incident.cause}`, {_course(incident)}"]
    for each in incident.earlier_troubles:
        until = _when(epoch_seconds(each.until), "%H:%M:%S")
        sentences.append(f"Until {until}, its cause was `{each.cause}`. {each.summary}")
    were_right = {incident.cause, *(each.cause for each in incident.earlier_troubles)}
    if mistaken := [f"`{cause}`" for cause in incident.earlier_causes if cause not in were_right]:
        sentences.append(f"It was first put down to {_series(mistaken)}.")
    sentences += [*_events(events), *_findings(incident, incident)]
    return Story(kind="incident", cause=incident.cause, sentences=sentences, incident=incident)


def of_moment(
    start: float,
    end: float,
    around: Sequence[Record],
    seen: Sequence[Observation],
    incidents: Sequence[Incident],
    events: Sequence[Event],
) -> Story:
    period = f"In the {words.duration(round(end - start))} from {_when(start)}"
    if not (around or seen or incidents):
        return Story(kind="moment", sentences=[f"{period}, the journal has nothing."])
    others = _mean_in_flight(around, start, end)
    late = sum(each.verdicts.get(Objective.ON_TIME) is Verdict.MISSED for each in around)
    waits = [each.wait_s for each in around if each.wait_s is not None]
    waits += [of_class.longest_wait_s for each in seen for of_class in each.classes.values()]
    sentences = [
        f"{period}, there {'was' if len(around) == 1 else 'were'}"
        f" {words.counted(len(around), 'request')}, of which {late:,} missed a target or failed."
    ]
    if unjudged := sum(map(_may_be_late, around)):
        sentences.append(
            f"Of the rest, {unjudged:,} had not ended or could not be timed, and may be late."
        )
        # The journal has no verdict on a request until it ends.
        if seen and (overdue := sum(each.overdue for each in seen[-1].classes.values())):
            sentences.append(f"At least {overdue:,} had already passed a target, still waiting.")
    engines = [(name, engine) for each in seen for name, engine in each.engines.items()]
    name, engine = max(engines, key=lambda it: it[1].silent_s, default=("", None))
    if engine and engine.silent_s >= SHORTEST_SILENCE:
        sentences.append(
            f"The engine at {name} held {words.counted(engine.held, 'request')}, and showed no work"
            f" for {words.duration(engine.silent_s)}."
        )
    if around:
        sentences.append(_company(others, "On average"))
    if max(waits, default=0) >= _NOTICEABLE:
        sentences.append(f"The longest wait among them was {words.duration(max(waits))}.")
    story = Story(kind="moment", sentences=sentences, others=others)
    return _with_context(story, incidents, events, (start + end) / 2)


def _with_context(
    story: Story, incidents: Sequence[Incident], events: Sequence[Event], moment: float
) -> Story:
    story.sentences += _events(events)
    if not incidents:
        story.sentences.append("No incident is recorded for that time.")
        return story
    story.incident = incident = max(incidents, key=lambda each: each.late + each.failed)
    trouble = incident.trouble_at(moment)
    story.cause = trouble.cause
    story.sentences += [
        f"That was during incident {incident.id}, `{trouble.cause}`, which {_course(incident)}",
        *_findings(incident, trouble),
    ]
    return story


def _findings(incident: Incident, trouble: Incident | EarlierTrouble) -> list[str]:
    if trouble is incident and not incident.ended_at:
        return [trouble.summary, f"What to do: {trouble.action}"]
    return [f"At the time: {trouble.summary}", f"The advice was: {trouble.action}"]


def _may_be_late(record: Record) -> bool:
    verdict = record.verdicts.get(Objective.ON_TIME)
    return verdict is Verdict.UNMEASURED or not (verdict or record.outcome)


def _course(incident: Incident) -> str:
    start, end = incident.span
    lasted = "is still open"
    if incident.ended_at:
        lasted = f"lasted {words.duration(round(end - start))}"
        lasted += "" if incident.recovered else " until the sidecar stopped watching"
    return f"began at {_when(start)} and {lasted}."


def _parts(record: Record) -> dict[str, float]:
    """In order, and together the time from its submission to its end."""
    if record.ended_s is None:
        return {}
    is_split = record.engine_wait_source in (WaitSource.REPORTED, WaitSource.ESTIMATED)
    parts = {
        "before this attempt": record.before_s or 0.0,
        "uploading": record.upload_s or 0.0,
        "in the sidecar's queue": record.queue_s or 0.0,
        "waiting in the engine": (record.engine_wait_s or 0.0) * is_split,
    }
    first = record.first_token_s
    until_output = (record.ended_s if first is None else first) - sum(parts.values())
    if first is None:
        has_worked = is_split and record.outcome in (Outcome.COMPLETED, Outcome.UNUSABLE)
        parts["being worked on" if has_worked else "at the engine, waiting or at work"] = (
            until_output
        )
    else:
        parts["reading the prompt" if is_split else "until its first token"] = until_output
        parts["writing the reply"] = record.ended_s - first
    return {name: seconds for name, seconds in parts.items() if seconds >= _NOTICEABLE}


def _attempts(record: Record, attempts: Sequence[Record]) -> Iterator[str]:
    if len(attempts) > 1:
        last = attempts[-1]
        ending = _ENDINGS[last.outcome].rstrip(",") if last.outcome else "has not ended"
        then = f" The last, {last.id}, {ending}."
        yield f"It was attempt {record.attempt} of {last.attempt}." + then * (last.id != record.id)


def _judgement(attempts: Sequence[Record]) -> Iterator[str]:
    verdicts = {name: verdict for each in attempts for name, verdict in each.verdicts.items()}
    on_time = verdicts.pop(Objective.ON_TIME, None)
    if missed := [f"`{name}`" for name, verdict in verdicts.items() if verdict is Verdict.MISSED]:
        yield f"It missed its {'target' if len(missed) == 1 else 'targets'} for {_series(missed)}."
    elif on_time is Verdict.MET:
        yield "It was on time."
    elif on_time is Verdict.UNMEASURED:
        yield "Its wait is not known, so it may have been late."
    if (silence := max(each.silence_s or 0.0 for each in attempts)) >= 5:
        yield f"Its reply stood still for {words.duration(silence)}."


def _mean_in_flight(records: Sequence[Record], start: float, end: float) -> dict[str, float]:
    """By team, the largest first."""
    seconds = defaultdict[str, float](float)
    for record in records:
        arrived, ended = epoch_seconds(record.received_at), span_of(record)[1]
        seconds[record.team or "unknown"] += max(0, min(end, ended) - max(start, arrived))
    length = max(end - start, 1e-6)
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    return {team: round(time / length, 2) for team, time in ranked if time}


def _company(others: dict[str, float], opening: str) -> str:
    if (total := sum(others.values())) < 0.05:
        return (
            "No other request was in flight." if opening == "Meanwhile" else "Few were in flight."
        )
    teams = [f"{words.percent(round(n / total, 2))} from {team}" for team, n in others.items()]
    count = words.number(round(total, 1))
    other = "other " * (opening == "Meanwhile")
    return f"{opening} {count} {other}requests were in flight at a time: {words.listed(teams, 3)}."


def _events(events: Sequence[Event]) -> Iterator[str]:
    told = [each for each in events if each.kind in _EVENTS]
    for event in told[:4]:
        what = _EVENTS[event.kind].format(
            upstream=event.upstream, action=event.detail.get("action")
        )
        yield f"At {_when(epoch_seconds(event.at), '%H:%M:%S')}, {what}."


def _series(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def _when(moment: float, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """On this machine's clock."""
    return datetime.fromtimestamp(moment).astimezone().strftime(form)
