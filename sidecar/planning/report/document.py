"""Lays out a report, for the terminal and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from sidecar import words
from sidecar.planning.cost.blocks import cost_blocks, resource_blocks
from sidecar.planning.pages import (
    Block,
    Chart,
    Code,
    Document,
    Figure,
    Figures,
    Note,
    Section,
    TableBlock,
    Tone,
)
from sidecar.planning.pages.report_incidents import incident_blocks
from sidecar.planning.pages.report_service import (
    client_error_sentences,
    on_time_figure,
    per_minute,
    service_blocks,
    standing,
    unmeasured_sentence,
)
from sidecar.planning.report import plots
from sidecar.planning.report.arrivals import MINUTE
from sidecar.planning.report.demand import ClassDemand, DemandSummary
from sidecar.planning.report.drift_blocks import drift_blocks, drift_sentence
from sidecar.planning.report.finding_blocks import cause_name, diagnosis_blocks
from sidecar.planning.report.lineages import Population
from sidecar.planning.report.operation import Operation
from sidecar.planning.report.result import Report
from sidecar.planning.report.service import ServiceSummary
from sidecar.planning.report.team_blocks import team_blocks
from sidecar.planning.traces.load import ASSUMED_NOTE


@dataclass(frozen=True)
class Charts:
    demand: Sequence[Chart] = ()
    service: Sequence[Chart] = ()
    probes: Sequence[Chart] = ()

    @classmethod
    def of(cls, everyone: Population, report: Report) -> "Charts":
        time = plots.TimeAxis(everyone, report.incidents)
        demand = list(plots.demand_charts(everyone, time))
        if report.service is None:
            return cls(demand)
        service = list(plots.service_charts(everyone, report.service, time))
        return cls(demand, service, list(plots.probe_charts(everyone, time)))


def document(report: Report, charts: Charts) -> Document:
    label = " (assumed)" if report.assumed else ""
    sections = [Section(f"Demand{label}", [*charts.demand, *_demand(report)])]
    teams = list(_teams(report, label))
    if report.service and report.diagnosis and report.operation:
        under = ", under an assumed load" if report.assumed else ""
        shared = (", for all teams" if report.only_teams else "") + under
        service = [*charts.service, *service_blocks(report.service), *_estimates(report.service)]
        sections += [
            Section(f"Service{under}", service),
            Section(f"Diagnosis{under}", diagnosis_blocks(report.diagnosis)),
            *teams,
            Section("Operation", [_operation(report.operation), *charts.probes]),
            Section(f"Cost{shared}", list(cost_blocks(report.cost))),
        ]
        if report.resources:
            projected = list(resource_blocks(report.resources))
            sections.append(Section(f"Storage and network{shared}", projected))
    else:
        sections += teams
    if report.incidents:
        sections.insert(0, Section("Incidents", list(_incidents(report))))
    if report.drift:
        sections.insert(0, Section(f"Drift{label}", drift_blocks(report.drift)))
    if report.suggested_config:
        sections.append(Section("Suggested targets", [Code(report.suggested_config)]))
    since = f", from {report.start[:19].replace('T', ' ')} UTC" if report.start else ""
    only = f", only {words.listed(report.only_teams)}" if report.only_teams else ""
    warnings = (ASSUMED_NOTE, *report.missing)
    return Document(
        title=("Demand and service" if report.service else "Demand") + label,
        headline=" ".join(_headline(report)),
        tone=_tone(report),
        subject=words.listed(report.sources) + only + since,
        figures=list(_figures(report)),
        notes=[Note(text, "warn" if text in warnings else None) for text in report.notes],
        sections=sections,
    )


def _incidents(report: Report) -> Iterator[Block]:
    zone, inside = ZoneInfo(report.timezone), sum(each.misses for each in report.incidents)
    yield from incident_blocks(report.incidents, zone, {"Misses": lambda each: f"{each.misses:,}"})
    if report.service:
        yield Note(f"Misses outside incidents: {report.service.overall.on_time.missed - inside:,}.")


def _teams(report: Report, label: str) -> Iterator[Section]:
    if report.teams:
        currency = report.cost.currency if report.cost else None
        blocks = team_blocks(report.teams, report.team_tasks or {}, report.who_waited, currency)
        classes = report.service.classes if report.service else {}
        errors = (Note(text, "warn") for text in client_error_sentences(classes))
        yield Section(f"Teams{label}", [*errors, *blocks])


def _headline(report: Report) -> Iterator[str]:
    arrivals = report.arrivals
    yield (
        f"{'Assumed: ' if report.assumed else ''}{words.counted(arrivals.count, 'arrival')} in"
        f" {words.duration(arrivals.span_s)}, with {arrivals.peak_per_minute:,} in the"
        " busiest minute."
    )
    if report.service and (share := report.service.overall.on_time.share) is not None:
        short = _short_of_goal(report.service)
        yield f"{words.percent(share)} were on time" + (
            f", short of the goal for {words.listed(short)}." if short else "."
        )
        if unmeasured := report.service.overall.on_time.unmeasured:
            yield unmeasured_sentence(unmeasured)
    if report.service:
        yield from client_error_sentences(report.service.classes)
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


def _short_of_goal(summary: ServiceSummary) -> list[str]:
    return [n for n, each in summary.classes.items() if each.on_time.misses(each.goal)]


def _tone(report: Report) -> Tone:
    classes = report.service.classes.values() if report.service else []
    tones = {standing(service) for service in classes}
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
        judged = f"{on_time.met:,} of {on_time.judged:,} lineages judged"
        judged += f"; {on_time.unmeasured:,} unmeasured" if on_time.unmeasured else ""
        yield on_time_figure(overall, judged)
        rate = per_minute(overall.effective_completion_rate_per_s)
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
    if len(demand.classes) > 1:
        rows = [
            [name, f"{each.count:,}", words.percent(each.share), f"{each.peak_per_minute:,}"]
            for name, each in demand.classes.items()
        ]
        yield TableBlock(["Class", "Arrivals", "Share", "Peak per minute"], rows, "Mix")
    columns = ["Tokens", "Mean", "p50", "p90", "p99", "Longest"]
    if rows := list(_length_rows(demand)):
        yield TableBlock(columns, rows, "Lengths")
    if rows and len(demand.classes) > 1:
        rows = [
            [name if at == 0 else "", *row]
            for name, each in demand.classes.items()
            for at, row in enumerate(_length_rows(each))
        ]
        yield TableBlock(
            ["Class", *columns], rows, "Lengths by class", text_columns=(0, 1), page_only=True
        )
    if demand.models:
        rows = [[name, f"{count:,}"] for name, count in demand.models.items()]
        yield TableBlock(["Model", "Arrivals"], rows, "Models", page_only=True)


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
        yield Figure(
            "Estimated lengths", words.percent(demand.estimated_length_share), "of lineages"
        )


def _length_rows(demand: DemandSummary | ClassDemand) -> Iterator[list[str]]:
    for side, size in (("Input", demand.input_tokens), ("Output", demand.output_tokens)):
        if size:
            yield [side, *map(words.number, (size.mean, size.p50, size.p90, size.p99, size.max))]


def _estimates(summary: ServiceSummary) -> Iterator[Block]:
    rows = [
        [name, words.percent(each.estimates.wait_share), words.percent(each.estimates.token_share)]
        for name, each in summary.classes.items()
    ]
    overall = summary.overall.estimates
    shares = {"waits": overall.wait_share, "token counts": overall.token_share}
    if known := [f"{words.percent(v)} of {name}" for name, v in shares.items() if v is not None]:
        yield TableBlock(["Class", "Waits", "Token counts"], rows, "Estimates", page_only=True)
        yield Note(f"Estimated, and not reported by the engine: {' and '.join(known)}.")


def _operation(operation: Operation) -> Figures:
    gpus, caches = operation.peaks.gpu_memory, operation.peaks.kv_cache_ratio
    figures = [
        Figure(
            f"Peak memory, GPU {peak.gpu}",
            words.size(peak.used_bytes),
            f"of {words.size(peak.total_bytes)}" if peak.total_bytes else "",
        )
        for peak in gpus
    ] or [Figure("Peak GPU memory", words.UNKNOWN, "no readings")]
    figures += [
        Figure("Peak KV cache", words.percent(ratio), upstream)
        for upstream, ratio in caches.items()
    ] or [Figure("Peak KV cache", words.UNKNOWN, "no readings")]
    for label, counts in (
        ("Operator actions", operation.operator_actions),
        ("Other events", operation.events),
    ):
        detail = ", ".join(f"{name} {count:,}" for name, count in counts.items())
        figures.append(Figure(label, f"{sum(counts.values()):,}", detail))
    return Figures(figures)
