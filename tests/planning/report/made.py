"""Records whose every time the test chose, and the report on them."""

import dataclasses

from sidecar.incidents.incident import Incident, IncidentCause
from sidecar.planning.report.lineages import Population
from sidecar.planning.report.result import build
from sidecar.planning.traces import trace_from_records
from tests.journal.feed import at, record


def served(number, wait=0.1, prefill=0.2, generation=2.0, missed=(), **changes):
    """A stream that arrived at `number` seconds, and completed."""
    first, end = wait + prefill, wait + prefill + generation
    verdicts = dict.fromkeys(("wait", "first_token", "completion", "on_time"), "met")
    usual = {
        "upstream": "engine",
        "before_s": 0.0,
        "queue_s": wait,
        "engine_wait_s": 0.0,
        "engine_wait_source": "reported",
        "wait_s": wait,
        "first_token_s": first,
        "first_usable_s": first,
        "final_s": end,
        "ended_s": end,
        "input_tokens": 100,
        "output_tokens": 10,
        "token_source": "reported",
        "verdicts": verdicts | dict.fromkeys((*missed, "on_time") if missed else (), "missed"),
    }
    return record(number, **usual | changes)


def unmeasured(number, **changes):
    """It did not stream, and nothing shows how much of its time was a wait."""
    verdicts = {"wait": "unmeasured", "completion": "met", "on_time": "unmeasured"}
    unknown = dict.fromkeys(("wait_s", "engine_wait_s", "first_token_s"))
    usual = {"stream": False, "engine_wait_source": "unknown", "verdicts": verdicts, **unknown}
    return served(number, **usual | changes)


def unserved(number, outcome, after=0.01, **changes):
    """It ended in the queue."""
    usual = {
        "outcome": outcome,
        "before_s": 0.0,
        "queue_s": after,
        "engine_wait_s": 0.0,
        "engine_wait_source": "upper_bound",
        "wait_s": after,
        "ended_s": after,
        "verdicts": dict.fromkeys(("wait", "first_token", "completion", "on_time"), "missed"),
    }
    return record(number, **usual | changes)


def incident(start, end, cause="engine_stalled", **changes):
    usual = {
        "id": f"i{start}",
        "started_at": at(start),
        "opened_at": at(start),
        "ended_at": at(end),
        "updated_at": at(end),
        "recovered": True,
        "cause": IncidentCause(cause),
        "summary": f"It went wrong at {start}.",
        "action": f"Mend what broke at {start}.",
    }
    return Incident(**usual | changes)


def population(records, tasks=(), events=(), **changes):
    return Population(dataclasses.replace(trace_from_records(records, tasks, events), **changes))


def report_on(*given, **changes):
    return build(population(*given, **changes))
