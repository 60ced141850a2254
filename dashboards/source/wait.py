"""Where does the wait go?"""

from dashboards.source import promql as q
from dashboards.source import target_line
from dashboards.source.board import Board, Row
from dashboards.source.panels import (
    COUNT,
    DATASOURCE,
    PER_MINUTE,
    REQUESTS,
    SECONDS,
    SHARE,
    TIMES,
    TOKENS_PER_SECOND,
    Chart,
    Figure,
    Heatmap,
    Query,
    warning,
)
from dashboards.source.promql import RECENT, series
from dashboards.source.shared import NOT_SCRAPED, OUTCOME_COLORS, OVERDUE_NOW

# In the order in which they pass. Waiting is warm, and work is cool.
_PHASES = {
    "before": "purple",
    "queue": "red",
    "engine_wait": "orange",
    "prefill": "super-light-blue",
    "reasoning": "blue",
    "generation": "green",
    "unsplit": "gray",
}
_TASK_PHASES = {"waiting": "orange", "model": "green", "unsplit": "gray", "between_calls": "blue"}
_ENDED = series("outcomes_total")
_PHASE_SECONDS = series("phase_seconds_total")


def _phases(metric: str, colors: dict[str, str], ended: str) -> list[Query]:
    return [
        Query(q.share(series(metric, phase=phase), ended), phase, color)
        for phase, color in colors.items()
    ]


def _latency(
    title: str, about: str, metric: str, objective: str | None = None, *, exemplars: bool = True
) -> Chart:
    queries = [Query(q.quantile(0.95, metric, "class"), "{{class}}", exemplars=exemplars)]
    if objective:
        # A quiet class's long target would flatten the lines of the busy ones.
        busy = f"{q.rate(series(metric, '_count'), 'class')} > 0"
        queries.append(Query(f"{q.target(objective)} and {busy}", "{{class}} target", dashed=True))
    return Chart(title=f"{title}, p95", about=about, unit=SECONDS, queries=queries)


_NOW = Row(
    "Where does the wait go?",
    [
        Figure(
            title="Oldest waiter now",
            about="The longest wait among the requests that are seen to be waiting.",
            unit=SECONDS,
            queries=[Query(q.highest(series("oldest_wait_seconds"), "class"), "{{class}}")],
            empty=NOT_SCRAPED,
        ),
        OVERDUE_NOW,
        Figure(
            title="Wait, p95",
            about="Of requests that ended in the last 5 minutes, with those that gave up or were "
            "shed. It is interpolated within a bucket.",
            unit=SECONDS,
            queries=[Query(q.quantile(0.95, "wait_seconds", "class", RECENT), "{{class}}")],
        ),
        Figure(
            title="Most time goes to",
            about="The phase with the largest share of the time of requests that ended in the "
            "last 5 minutes.",
            unit=SHARE,
            queries=[
                Query(
                    f"topk(1, {q.count(_PHASE_SECONDS, 'phase', RECENT)}"
                    f" / on () group_left () ({q.count(_PHASE_SECONDS, window=RECENT)} > 0))",
                    "{{phase}}",
                )
            ],
            decimals=0,
        ),
        Figure(
            title="Gave up",
            about="The share of requests ended in the last 5 minutes whose client left before "
            "any usable output.",
            unit=SHARE,
            queries=[
                Query(
                    q.share(series("outcomes_total", outcome="abandoned"), _ENDED, window=RECENT),
                    "gave up",
                )
            ],
            steps=warning(0.05),
        ),
        Figure(
            title="Retry amplification",
            about="Arrivals for each first attempt in the last 5 minutes, at the worst sidecar "
            "and class. 1x means no retries.",
            unit=TIMES,
            queries=[Query(q.highest(series("retry_amplification_ratio")), "amplification")],
            steps=warning(1.2),
            decimals=2,
        ),
    ],
    [
        Chart(
            title="Mean time of a request, by phase",
            about="Of requests as they end. `before` is a front proxy, earlier attempts and "
            "back-off; `queue` is in the sidecar; `engine_wait` is in the engine before work "
            "began. `unsplit` is time at the engine that cannot be divided.",
            unit=SECONDS,
            queries=_phases("phase_seconds_total", _PHASES, _ENDED),
            stacked=True,
            weight=2,
        ),
        Chart(
            title="Overdue requests",
            about="Requests in flight and past a target. This rises while people wait, before "
            "any of them ends.",
            unit=COUNT,
            queries=[
                Query(q.total(q.peak(series("overdue_requests")), "objective"), "{{objective}}")
            ],
            empty=NOT_SCRAPED,
        ),
    ],
)

_AGAINST_TARGET = Row(
    "How long is the wait, against its target?",
    [
        Heatmap(
            title="Waits: $class",
            about="Requests as they end, by how long they waited. The blue line is the class's "
            "present wait target, and all above it were late. Dots link to traces.",
            unit=SECONDS,
            queries=[
                Query(
                    q.per_minute(series("wait_seconds", "_bucket"), "le"), "{{le}}", exemplars=True
                )
            ],
        )
    ],
    [
        Chart(
            title="Wait and target: $class",
            about="Percentiles count a request when it ends. The oldest waiter is live, so it "
            "crosses the target first; it covers every model. Dots link to traces.",
            unit=SECONDS,
            queries=[
                # Grafana fetches exemplars only for a panel's first query of a histogram.
                Query(q.quantile(0.5, "wait_seconds"), "p50", "green", exemplars=True),
                Query(q.quantile(0.95, "wait_seconds"), "p95", "blue"),
                Query(q.quantile(0.99, "wait_seconds"), "p99", "purple"),
                Query(q.highest(q.peak(series("oldest_wait_seconds"))), "oldest waiter", "orange"),
                Query(q.target("wait"), "target", "red", dashed=True),
            ],
            each_class=True,
        )
    ],
)

_OUTPUT = Row(
    "When does the answer come?",
    [
        _latency(
            "First token",
            "From submission until a stream's first output, reasoning included.",
            "time_to_first_token_seconds",
            "first_token",
        ),
        _latency(
            "First usable output",
            "From submission until a stream's first answer text or whole tool call.",
            "time_to_first_usable_seconds",
            "first_usable",
        ),
        # With no targets: they are minutes or hours, and would flatten every line.
        _latency(
            "Final output",
            "From submission until the last output of a completed request.",
            "time_to_final_seconds",
        ),
    ],
    [
        _latency(
            "Time per output token",
            "Each stream's mean after its first token. It grows with the engine's batch.",
            "time_per_output_token_seconds",
            "tpot",
        ),
        _latency(
            "Gap between outputs",
            "Pauses within streams, less time held up by a slow client.",
            "output_gap_seconds",
            exemplars=False,
        ),
    ],
)

_RETRIES = Row(
    "Who retries, and who gives up?",
    [
        Chart(
            title="Retries",
            about="Arrivals that repeat an earlier request, by how that is known.",
            unit=PER_MINUTE,
            queries=[Query(q.per_minute(series("retries_total"), "link"), "{{link}}")],
            stacked=True,
        ),
        Chart(
            title="Left or turned away",
            about="Abandoned before any usable output, cancelled after it, or rejected by the "
            "sidecar or the engine.",
            unit=PER_MINUTE,
            queries=[
                Query(
                    q.per_minute(
                        series("outcomes_total", outcome="abandoned|cancelled|rejected"), "outcome"
                    ),
                    "{{outcome}}",
                )
            ],
            colors=OUTCOME_COLORS,
            stacked=True,
        ),
    ],
    [
        Chart(
            title="Wasted tokens",
            about="Tokens of requests whose result nobody received.",
            unit=TOKENS_PER_SECOND,
            queries=[Query(q.rate(series("wasted_tokens_total"), "type"), "{{type}}")],
            colors={"input": "orange", "output": "red"},
            top=1,
            stacked=True,
        ),
        Chart(
            title="Engine kept busy for nobody",
            about="Engine time of requests whose result nobody received, as a mean number of "
            "running requests. All of a request's time counts when it ends.",
            unit=REQUESTS,
            queries=[Query(q.rate(series("wasted_seconds_total"), "class"), "{{class}}")],
            stacked=True,
        ),
    ],
)

_TASKS = Row(
    "How long do tasks of several calls take?",
    [
        Chart(
            title="Mean time of a task, by phase",
            about="Of tasks as they end. `between_calls` is the application's own time, such as "
            "running tools.",
            unit=SECONDS,
            queries=_phases(
                "task_phase_seconds_total", _TASK_PHASES, series("task_calls", "_count")
            ),
            stacked=True,
            empty="No tasks",
        ),
        Chart(
            title="Task result, p95",
            about="From a task's first submission until its final result.",
            unit=SECONDS,
            queries=[Query(q.quantile(0.95, "task_time_to_final_seconds", "class"), "{{class}}")],
            empty="No tasks",
        ),
        Chart(
            title="Open tasks and their calls",
            about="Tasks that have begun and not ended, and the mean calls in those that ended.",
            unit=COUNT,
            queries=[
                Query(q.total(series("open_tasks")), "open tasks"),
                Query(q.mean("task_calls"), "calls in a task"),
            ],
            empty="No tasks",
        ),
    ],
)

BOARD = Board(
    name="wait",
    title="Where the wait goes",
    about="Who is waiting now, and which phase takes the time?",
    rows=[_NOW, _AGAINST_TARGET, _OUTPUT, _RETRIES, _TASKS],
    variables=[target_line.variable("wait_seconds", "wait", DATASOURCE)],
)
