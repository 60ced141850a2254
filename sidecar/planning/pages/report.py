"""Lays out a report, for the terminal and the page."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from sidecar import words
from sidecar.planning import pages
from sidecar.planning.pages import Block, Figure, Figures, Note, Section, TableBlock, Tone
from sidecar.planning.pages import report_service as service_parts
from sidecar.planning.pages.report_charts import Charts
from sidecar.planning.pages.report_cost import cost_blocks, resource_blocks
from sidecar.planning.pages.report_diagnosis import cause_name, diagnosis_blocks
from sidecar.planning.pages.report_drift import drift_blocks, drift_sentence
from sidecar.planning.pages.report_incidents import incident_blocks
from sidecar.planning.pages.report_service import client_error_sentences, table
from sidecar.planning.pages.report_teams import team_blocks
from sidecar.planning.report.demand import MINUTE, ClassDemand, DemandSummary
from sidecar.planning.report.operation import Operation
from sidecar.planning.report.result import Report
from sidecar.planning.report.service import Service, ServiceSummary
from sidecar.planning.traces.load import ASSUMED_NOTE
from sidecar.record import Outcome


def document(report: Report, charts: Charts) -> pages.Document:
    since = f", from {report.start[:19].replace('T', ' ')} UTC" if report.start else ""
    only = f", only {words.listed(report.only_teams)}" if report.only_teams else ""
    warnings = (ASSUMED_NOTE, *report.missing)
    return pages.Document(
        title=("Demand and service" if report.service else "Demand")
        + " (assumed)" * report.assumed,
        headline=" ".join(_headline(report)),
        tone=_tone(report),
        subject=words.listed(report.sources) + only + since,
        figures=list(_figures(report)),
        notes=[Note(text, "warn" if text in warnings else None) for text in report.notes],
        sections=list(_sections(report, charts)),
    )


def _sections(report: Report, charts: Charts) -> Iterator[Section]:
    label, under = " (assumed)" * report.assumed, ", under an assumed load" * report.assumed
    shared, service = ", for all teams" * bool(report.only_teams) + under, report.service
    if report.drift:
        yield Section(f"Drift{label}", list(drift_blocks(report.drift)))
    if report.incidents and service:
        zone, inside = ZoneInfo(report.timezone), sum(each.misses for each in report.incidents)
        blocks = incident_blocks(report.incidents, zone, {"Misses": lambda e: f"{e.misses:,}"})
        outside = Note(f"Misses outside incidents: {service.overall.on_time.missed - inside:,}.")
        yield Section("Incidents", [*blocks, outside])
    yield Section(f"Demand{label}", [*charts.demand, *_demand(report)])
    if service:
        tables = service_parts.service_blocks(service)
        yield Section(f"Service{under}", [*charts.service, *tables, *_estimates(service)])
    if report.diagnosis:
        yield Section(f"Diagnosis{under}", list(diagnosis_blocks(report.diagnosis)))
    if report.teams:
        errors = (
            Note(t, "warn") for t in client_error_sentences(service.classes if service else {})
        )
        yield Section(f"Teams{label}", [*errors, *team_blocks(report)])
    if report.operation:
        yield Section("Operation", [Figures(list(_operation(report.operation))), *charts.probes])
        yield Section(f"Cost{shared}", list(cost_blocks(report.cost)))
    if report.resources:
        yield Section(f"Storage and network{shared}", list(resource_blocks(report.resources)))
    if report.suggested_config:
        yield Section("Suggested targets", [pages.Code(report.suggested_config)])


def _headline(report: Report) -> Iterator[str]:
    arrivals = report.arrivals
    yield (
        f"{'Assumed: ' if report.assumed else ''}{words.counted(arrivals.count, 'arrival')} in"
        f" {words.duration(arrivals.span_s)}, with {arrivals.peak_per_minute:,} in the"
        " busiest minute."
    )
    if service := report.service:
        on_time = service.overall.on_time
        short = [name for name, each in service.classes.items() if each.on_time.misses(each.goal)]
        if on_time.share is not None:
            lacking = f", short of the goal for {words.listed(short)}" if short else ""
            yield f"{words.percent(on_time.share)} were on time{lacking}."
        if on_time.unmeasured:
            yield service_parts.unmeasured_sentence(on_time.unmeasured)
        yield from client_error_sentences(service.classes)
        if not report.diagnosis:
            yield from _as_the_file_tells(service.overall)
    if (diagnosis := report.diagnosis) and diagnosis.basis == "missed" and diagnosis.dominant:
        yield f"The main cause of misses is {cause_name(diagnosis.dominant)}."
    if report.incidents:
        is_open = any(each.ended_at is None for each in report.incidents)
        yield (
            f"The period had {words.counted(len(report.incidents), 'incident')}"
            f"{', and one is still open' * is_open}."
        )
    if report.missing:
        yield "Part of the period is missing."
    if report.drift:
        yield drift_sentence(report.drift)


def _as_the_file_tells(service: Service) -> Iterator[str]:
    if failed := sum(n for outcome, n in service.outcomes.items() if outcome != Outcome.COMPLETED):
        yield f"{failed:,} did not complete."
    for measure in ("first_token", "completion"):
        if (timing := service.timings.get(measure)) and timing.reached:
            name = service_parts.MEASURE_NAMES[measure]
            yield f"{name} at the median: {words.percentile(timing.p50)}."


def _tone(report: Report) -> Tone:
    classes = report.service.classes.values() if report.service else []
    tones = {service_parts.standing(service) for service in classes}
    if "bad" in tones:
        return "bad"
    drifted = report.drift and report.drift.drifted
    if "warn" in tones or report.assumed or drifted or report.incidents:
        return "warn"
    missed = report.diagnosis is not None and report.diagnosis.basis == "missed"
    return "good" if tones == {"good"} and not missed else None


def _figures(report: Report) -> Iterator[Figure]:
    arrivals, bursts = report.arrivals, report.arrivals.burstiness
    retries = f"and {arrivals.retries:,} more as retries" if arrivals.retries else ""
    yield Figure("Arrivals", f"{arrivals.count:,}", retries)
    # Or a mean above the peak would look like a mistake.
    brief = arrivals.mean_per_minute and arrivals.span_s < MINUTE
    scaled = f"scaled up from {words.duration(arrivals.span_s)}" if brief else ""
    yield Figure("Mean per minute", words.number(arrivals.mean_per_minute), scaled)
    over_mean = f"{words.number(bursts.peak_to_mean)} times the mean" if bursts.peak_to_mean else ""
    yield Figure("Peak per minute", f"{arrivals.peak_per_minute:,}", over_mean)
    if report.service and (overall := report.service.overall).on_time.share is not None:
        on_time = overall.on_time
        judged = f"{on_time.met:,} of {on_time.judged:,} calls judged"
        judged += f"; {on_time.unmeasured:,} unmeasured" if on_time.unmeasured else ""
        yield service_parts.on_time_figure(overall, judged)
        rate = service_parts.per_minute(overall.effective_completion_rate_per_s)
        unfinished = f"; {overall.in_flight:,} still in flight" if overall.in_flight else ""
        yield Figure("Effective completion rate", rate, f"on time per minute{unfinished}")


def _demand(report: Report) -> Iterator[Block]:
    demand, peaks = report.demand, report.arrivals.peaks
    yield Figures(list(_demand_figures(report)))
    yield TableBlock(
        ["Busiest window", *(words.duration(peak.window_s) for peak in peaks)],
        [
            ["Arrivals", *(f"{peak.count:,}" for peak in peaks)],
            ["Per minute", *(words.number(peak.per_minute) for peak in peaks)],
            ["Began after", *(words.duration(peak.at_s) for peak in peaks)],
        ],
        "Peaks",
    )
    classes = demand.classes if len(demand.classes) > 1 else {}
    if classes:
        rows = [
            [name, f"{each.count:,}", words.percent(each.share), f"{each.peak_per_minute:,}"]
            for name, each in classes.items()
        ]
        yield TableBlock(["Class", "Arrivals", "Share", "Peak per minute"], rows, "Mix")
    yield from table("Lengths", _lengths(demand))
    by_class = ({"Class": n, **row} for n, each in classes.items() for row in _lengths(each))
    yield from table("Lengths by class", by_class, page_only=True)
    models = ({"Model": name, "Arrivals": f"{n:,}"} for name, n in demand.models.items())
    yield from table("Models", models, page_only=True)


def _demand_figures(report: Report) -> Iterator[Figure]:
    demand = report.demand
    if (gap_cv := report.arrivals.burstiness.gap_cv) is not None:
        yield Figure("Burstiness", words.number(gap_cv), "0 is even, 1 is random, more is bursty")
    if calls := demand.calls_per_task:
        spread = f"p95 {calls.p95:,}, most {calls.max:,}, in {words.counted(calls.count, 'task')}"
        yield Figure("Calls per task", words.number(calls.mean), spread)
    if demand.shared_prefix_share is not None:
        detail = "of input tokens" + (", estimated" if demand.shared_prefix_is_estimate else "")
        yield Figure("Shared prefix", words.percent(demand.shared_prefix_share), detail)
    if demand.cached_share is not None:
        yield Figure("Cached", words.percent(demand.cached_share), "of input tokens, by the engine")
    if demand.estimated_length_share:
        yield Figure("Estimated lengths", words.percent(demand.estimated_length_share), "of calls")


def _lengths(demand: DemandSummary | ClassDemand) -> Iterator[dict[str, str]]:
    for side, n in (("Input", demand.input_tokens), ("Output", demand.output_tokens)):
        if n:
            points = {"Mean": n.mean, "p50": n.p50, "p90": n.p90, "p99": n.p99, "Longest": n.max}
            yield {"Tokens": side, **{name: words.number(value) for name, value in points.items()}}


def _estimates(summary: ServiceSummary) -> Iterator[Note]:
    overall = summary.overall.estimates
    shares = {"waits": overall.wait_share, "token counts": overall.token_share}
    if known := [f"{words.percent(v)} of {name}" for name, v in shares.items() if v is not None]:
        yield Note(f"Estimated, and not reported by the engine: {' and '.join(known)}.")


def _operation(operation: Operation) -> Iterator[Figure]:
    for peak in operation.peaks.gpu_memory:
        capacity = f"of {words.size(peak.total_bytes)}" if peak.total_bytes else ""
        yield Figure(f"Peak memory, GPU {peak.gpu}", words.size(peak.used_bytes), capacity)
    if not operation.peaks.gpu_memory:
        yield Figure("Peak GPU memory", words.UNKNOWN, "no readings")
    for upstream, ratio in operation.peaks.kv_cache_ratio.items() or [("no readings", None)]:
        yield Figure("Peak KV cache", words.percent(ratio), upstream)
    events = {"Operator actions": operation.operator_actions, "Other events": operation.events}
    for label, counts in events.items():
        detail = ", ".join(f"{name} {count:,}" for name, count in counts.items())
        yield Figure(label, f"{sum(counts.values()):,}", detail)
