"""Is the engine keeping up?"""

from dashboards.source import cost, machine, scheduling
from dashboards.source import promql as q
from dashboards.source.board import Board, Row
from dashboards.source.incidents import OPEN_NOW
from dashboards.source.panels import (
    COUNT,
    PER_MINUTE,
    SECONDS,
    SHARE,
    TOKENS_PER_SECOND,
    Chart,
    Figure,
    Query,
    Words,
    warning,
)
from dashboards.source.promql import RECENT, series
from dashboards.source.shared import IN_FLIGHT, NOT_REPORTED, NOT_SCRAPED, UPSTREAM

_ARRIVED = series("arrivals_total")
_COMPLETED = series("outcomes_total", outcome="completed")
_KV_CACHE = series("engine_kv_cache_usage_ratio")
_NOT_CLEARING = -1


def _in_flight(phase: str) -> str:
    return q.total(series("in_flight_requests", every_class=True, phase=phase), "job, instance")


# The engine's queue knows no class. Where it is not reported, all without output stand in for it.
_IN_SIDECAR = q.total(_in_flight("queued"))
_REPORTED = q.total(series("engine_waiting_requests"), "job, instance")
_IN_ENGINE = q.total(f"{_REPORTED} or {_in_flight('awaiting_output')}")
_BACKLOG = f"({_IN_SIDECAR} + {_IN_ENGINE})"


def _time_to_clear() -> str:
    # Shorter than the other figures' window, in which a burst would hide its own draining.
    ended, arrived = (
        q.rate(series(name, every_class=True), window="2m")
        for name in ("outcomes_total", "arrivals_total")
    )
    # The floor is above rounding error, and below one request in the window.
    draining = f"({ended} - {arrived} > 0.001)"
    return f"{_BACKLOG} / {draining} or {_NOT_CLEARING} * sgn({_BACKLOG})"


def _lengths(kind: str, about: str) -> Chart:
    metric = f"{kind}_length_tokens"
    return Chart(
        title=f"{kind.capitalize()} length",
        about=f"{about} A lasting change calls for a new capacity test.",
        unit="suffix:tokens",
        queries=[
            Query(q.mean(metric), "mean", "green"),
            Query(q.quantile(0.95, metric), "p95", "blue"),
        ],
    )


_KEEPING_UP = Row(
    "Is the engine keeping up?",
    [
        # The figures beside it rest on the engine's word, and look normal while it is frozen.
        OPEN_NOW,
        Figure(
            title="Backlog clears in",
            about="The backlog, over how much faster requests ended than arrived in the last 2 "
            "minutes. Requests also end by giving up, so compare with completions.",
            unit=SECONDS,
            queries=[Query(_time_to_clear(), "time to clear")],
            steps=((None, "orange"),),
            words=[
                Words(_NOT_CLEARING, _NOT_CLEARING, "Not clearing", "red"),
                Words(0, 0, "No backlog", "text"),
            ],
            empty=NOT_SCRAPED,
        ),
        Figure(
            title="Backlog now",
            about="Requests in the sidecar's queue and in the engine's. For an engine that does "
            "not report its queue, every request with no output yet counts. A frozen engine can "
            "go on reporting an empty queue.",
            unit=COUNT,
            queries=[Query(_BACKLOG, "backlog")],
            empty=NOT_SCRAPED,
        ),
        Figure(
            title="Last 5 minutes",
            about="Requests that arrived, retries included, and requests that completed.",
            unit=PER_MINUTE,
            queries=[
                Query(q.per_minute(_ARRIVED, window=RECENT), "arrived"),
                Query(q.per_minute(_COMPLETED, window=RECENT), "completed"),
            ],
            empty=NOT_SCRAPED,
        ),
        Figure(
            title="Fullest KV cache",
            about="When it is full, the engine queues new requests and preempts running ones.",
            unit=SHARE,
            queries=[Query(q.highest(_KV_CACHE), "in use")],
            steps=(*warning(0.8), (0.95, "red")),
            decimals=0,
            empty=NOT_REPORTED,
        ),
        Figure(
            title="Engines ready",
            about="The share of engines that take requests, among sidecars that are scraped. A "
            "frozen engine can still say that it is ready.",
            unit=SHARE,
            queries=[Query(f"avg({series('upstream_up')})", "ready")],
            steps=((None, "red"), (1, "text")),
            decimals=0,
            empty=NOT_SCRAPED,
        ),
    ],
    [
        Chart(
            title="Arrivals against completions",
            about="Arrivals above all endings build a backlog. Endings above completions failed, "
            "were shed or gave up.",
            unit=PER_MINUTE,
            queries=[
                Query(q.per_minute(_ARRIVED), "arrived", "blue"),
                Query(q.per_minute(_COMPLETED), "completed", "green"),
                Query(
                    q.per_minute(series("outcomes_total")), "ended in any way", "text", dashed=True
                ),
            ],
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Backlog",
            about="Requests for which work has not begun. For an engine that does not report its "
            "queue, every request with no output yet counts.",
            unit=COUNT,
            queries=[
                Query(_IN_ENGINE, "in the engine", "orange"),
                Query(_IN_SIDECAR, "in the sidecar", "red"),
            ],
            stacked=True,
            empty=NOT_SCRAPED,
        ),
    ],
)

_WORK = Row(
    "How much work is it?",
    [
        Figure(
            title="Output, last 5 minutes",
            about="Answer and reasoning tokens of requests that ended.",
            unit=TOKENS_PER_SECOND,
            queries=[
                Query(
                    q.rate(
                        series("tokens_total", type="output_answer|output_reasoning"), window=RECENT
                    ),
                    "output",
                )
            ],
            weight=2,
        ),
        Chart(
            title="Output tokens",
            about="The stack counts a request's tokens when it ends. The engine's own count is "
            "for all classes, models and clients: if it stays higher, traffic is bypassing "
            "the sidecar.",
            unit=TOKENS_PER_SECOND,
            queries=[
                Query(q.rate(series("tokens_total", type="output_answer")), "answer", "green"),
                Query(q.rate(series("tokens_total", type="output_reasoning")), "reasoning", "blue"),
                Query(
                    q.rate(series("engine_output_tokens_total")),
                    "engine's count",
                    "text",
                    dashed=True,
                ),
            ],
            stacked=True,
            weight=5,
        ),
        Chart(
            title="Input tokens",
            about="Of requests as they end. Cached tokens need no prefill.",
            unit=TOKENS_PER_SECOND,
            queries=[
                Query(q.rate(series("tokens_total", type="input_uncached")), "uncached", "orange"),
                Query(q.rate(series("tokens_total", type="input_cached")), "cached", "green"),
            ],
            stacked=True,
            weight=5,
        ),
    ],
    [
        _lengths("input", "Prompts of completed requests."),
        _lengths("output", "Outputs of completed requests, reasoning included."),
    ],
)

_ENGINE = Row(
    "How full is the engine?",
    [
        IN_FLIGHT,
        Chart(
            title="Concurrency",
            about="Requests sent to the engines, and those that they say are running. When "
            "running stays flat while sent rises, the engines are at their limit.",
            unit=COUNT,
            queries=[
                Query(q.total(series("upstream_in_flight_requests")), "sent", "blue"),
                Query(q.total(series("engine_running_requests")), "running", "green"),
            ],
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="KV cache in use",
            about="This shows memory pressure. GPU memory does not, where the engine reserves "
            "it all.",
            unit=SHARE,
            queries=[Query(q.peak(_KV_CACHE), UPSTREAM)],
            top=1,
            empty=NOT_REPORTED,
        ),
    ],
    [
        Chart(
            title="Preemptions",
            about="Running requests that the engine put back for lack of KV cache.",
            unit=PER_MINUTE,
            queries=[
                Query(
                    q.per_minute(series("engine_preemptions_total"), "instance, upstream"),
                    UPSTREAM,
                )
            ],
            empty=NOT_REPORTED,
        ),
        Chart(
            title="Prefix cache hits",
            about="The share of prompt tokens that the engine found in its cache.",
            unit=SHARE,
            queries=[
                Query(
                    q.share(
                        series("engine_prefix_cache_hit_tokens_total"),
                        series("engine_prefix_cache_query_tokens_total"),
                        "instance, upstream",
                    ),
                    UPSTREAM,
                )
            ],
            top=1,
            empty=NOT_REPORTED,
        ),
        Chart(
            title="Mean queue time, by the engine's account",
            about="It covers requests that are not streamed too. vLLM reports it when a request "
            "finishes, so it lags an overload.",
            unit=SECONDS,
            queries=[
                Query(
                    q.share(
                        series("engine_queue_seconds_total"),
                        series("engine_queued_requests_total"),
                        "instance, upstream",
                    ),
                    UPSTREAM,
                )
            ],
            empty=NOT_REPORTED,
        ),
    ],
)

BOARD = Board(
    name="capacity",
    title="Capacity",
    about="Is the engine keeping up, and what limits it?",
    rows=[
        _KEEPING_UP,
        _WORK,
        _ENGINE,
        scheduling.QUEUE,
        machine.GPUS,
        machine.COLD_STARTS,
        machine.SIDECAR,
        # Last, since they are empty unless configured.
        cost.COST,
        scheduling.OVERFLOW,
    ],
)
