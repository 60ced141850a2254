"""What must hold after a run. Each check yields its violations."""

import json
from collections import Counter
from dataclasses import dataclass

from tests.faults.child import Scrape

AT_REST = (
    "in_flight_requests",
    "upstream_in_flight_requests",
    "overdue_requests",
    "oldest_wait_seconds",
    "queue_bytes",
    "open_tasks",
)
# Allocators keep some of what they are given back. It is the same for a run of any length.
MEMORY_ALLOWANCE_MIB = 24
# Half of what a compression bomb or the endless line holds.
PEAK_ALLOWANCE_MIB = 64
_EXPECTED_ERRORS = {"cannot write the journal"}


@dataclass
class Usage:
    descriptors: int
    threads: int
    memory_mib: float
    peak_mib: float

    @classmethod
    def of(cls, child):
        memory = (child.status(key) / 1024 for key in ("VmRSS", "VmHWM"))
        return cls(len(child.descriptors()), child.status("Threads"), *memory)


@dataclass
class Rest:
    """A sidecar with nothing to do, as seen from outside."""

    baseline: Usage
    usage: Usage
    scrape: Scrape
    balances: list
    notes: list
    records: list
    restarts: int
    may_drop: bool = False

    @property
    def dropped(self):
        """How many requests may be missing. A queue of the usual size has room for them all."""
        return self.scrape.total("exporter_dropped_total", exporter="journal") * self.may_drop


@dataclass
class Remains:
    """What is left when the last sidecar has gone."""

    notes: list
    records: list
    dropped: float
    log: str = ""
    # No time in a record can be longer.
    lasted: float = float("inf")


def exact_bytes(seen):
    for note in seen.notes:
        if note.exact is False:
            yield f"{note.tag} ({note.script}) did not get the upstream's bytes"


def metrics_balance(rest):
    total = rest.scrape.total
    if unbalanced := [balance for balance in rest.balances if balance]:
        yield f"scrapes had arrivals that were neither in flight nor ended: {unbalanced[:5]}"
    for name in ("outcomes_total", "requests_total"):
        if total(name) != total("arrivals_total"):
            yield f"{total('arrivals_total')} arrivals, but {name} is {total(name)}"


def generator_count(rest):
    sent = sum(note.arrived for note in rest.notes)
    if (counted := rest.scrape.total("arrivals_total", origin="client")) != sent:
        yield f"{sent} requests were sent, but {counted} arrived"


def journal_matches_metrics(rest):
    counted = Counter()
    for sample in rest.scrape.series("outcomes_total"):
        counted[sample.labels["outcome"]] += sample.value
    written = Counter(str(record.outcome) for _, record in rest.records)
    if written - counted or (counted - written).total() > rest.dropped:
        yield f"only in the journal: {written - counted}; only in the metrics: {counted - written}"


def journal_matches_generator(seen):
    found = dict(seen.records)
    if None in found or len(found) < len(seen.records):
        yield "the journal has a request that nobody sent, or has one twice"
    missing = [n for n in seen.notes if n.arrived and not n.at_risk and n.tag not in found]
    if len(missing) > seen.dropped:
        scripts = Counter(note.script for note in missing).most_common(3)
        yield f"{len(missing)} requests are missing, with {seen.dropped} rows dropped: {scripts}"
    for note in seen.notes:
        if record := found.get(note.tag):
            ending = f"{record.outcome}/{record.cause}"
            allowed = note.endings if note.arrived is not False else ()
            allowed += ("interrupted/sidecar_died",) if note.at_risk else ()
            if ending not in allowed and record.outcome not in allowed:
                yield f"{note.tag} ({note.script}) reads {ending}, not one of {allowed}"


def gauges_at_zero(rest):
    for name in AT_REST:
        if (value := rest.scrape.total(name)) != 0:
            yield f"{name} is {value}"


def sockets_at_baseline(rest):
    for name in ("descriptors", "threads"):
        if (now := getattr(rest.usage, name)) > (before := getattr(rest.baseline, name)):
            yield f"{now} {name}, from {before}"


def memory_at_baseline(rest):
    before = rest.baseline.memory_mib
    if rest.usage.memory_mib > before + MEMORY_ALLOWANCE_MIB:
        yield f"{rest.usage.memory_mib:.0f} MiB, from {before:.0f}"
    if rest.usage.peak_mib > before + PEAK_ALLOWANCE_MIB:
        yield f"a peak of {rest.usage.peak_mib:.0f} MiB, from {before:.0f}"


def nothing_invented(rest):
    if faults := [s.labels for s in rest.scrape.series("faults_total") if s.value]:
        yield f"the sidecar counted faults of its own: {faults}"
    if (counted := rest.scrape.total("engine_restarts_total")) != rest.restarts:
        yield f"the upstream restarted {rest.restarts} times, but {counted} were counted"


def times_are_possible(remains):
    for tag, record in remains.records:
        for name in ("before_s", "wait_s", "first_token_s", "ended_s", "silence_s"):
            if not 0 <= (value := getattr(record, name) or 0) <= remains.lasted:
                yield f"{tag} has a {name} of {value}"


def log_is_clean(remains):
    for line in remains.log.splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            # A full disk may cut a line short, but that must not spoil the next.
            if line and (not '{"time"'.startswith(line[:7]) or line.count('{"time"') > 1):
                yield f"not a log entry: {line[:200]}"
        else:
            if entry["level"] == "error" and entry["message"] not in _EXPECTED_ERRORS:
                yield line[:1000]


# Those that a sidecar may need a moment to meet, and those that waiting would not mend.
SETTLING = (gauges_at_zero, sockets_at_baseline, journal_matches_metrics)
OF_REST = (*SETTLING, metrics_balance, generator_count, memory_at_baseline, nothing_invented)
OF_REMAINS = (exact_bytes, journal_matches_generator, times_are_possible, log_is_clean)


def violations(checks, seen):
    """By the name of the check."""
    found = {check.__name__: list(check(seen)) for check in checks}
    return {name: each for name, each in found.items() if each}
