"""The Capacity board's rows for the sidecar's own queue, its retries and the overflow."""

from dashboards.source import promql as q
from dashboards.source.board import Row
from dashboards.source.panels import BYTES, COUNT, PER_MINUTE, SECONDS, SHARE, Chart, Query
from dashboards.source.promql import series
from dashboards.source.shared import NOT_SCRAPED, OUTCOME_COLORS, UPSTREAM

_NO_OVERFLOW = "No overflow"
_QUEUED = series("in_flight_requests", every_class=True, phase="queued")
_OVERFLOWED = series("overflow_requests_total")


def _by_upstream(name: str) -> str:
    return q.total(series(name), "instance, upstream")


def _incidents(kind: str) -> str:
    return q.per_minute(series("incidents_total", kind=kind))


QUEUE = Row(
    "Who waits in the sidecar, and who is turned away?",
    [
        Chart(
            title="Running against the limit",
            about="Requests at each upstream. At its limit, new ones wait in the sidecar. An "
            "upstream with no limit has no dashed line.",
            unit=COUNT,
            queries=[
                Query(_by_upstream("upstream_in_flight_requests"), UPSTREAM),
                Query(
                    _by_upstream("concurrency_limit_requests"),
                    f"{UPSTREAM} limit",
                    dashed=True,
                ),
            ],
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Queue against its bound",
            about="Each sidecar's queue, and its max_queue. Past that, the lowest class is shed.",
            unit=COUNT,
            queries=[
                Query(q.total(_QUEUED, "instance"), "{{instance}}"),
                Query(
                    q.total(series("queue_limit_requests"), "instance"),
                    "{{instance}} bound",
                    dashed=True,
                ),
            ],
            empty=NOT_SCRAPED,
        ),
    ],
    [
        Chart(
            title="Queued bodies",
            about="Memory held by queued requests. Past max_queue_bytes, the queue is full too.",
            unit=BYTES,
            queries=[Query(q.highest(q.peak(series("queue_bytes")), "instance"), "{{instance}}")],
            top=2**20,
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Expected wait",
            about="How long a request that came now is predicted to queue, at the worst sidecar. "
            "A gap means that the class could not start at all.",
            unit=SECONDS,
            queries=[Query(q.highest(series("queue_expected_wait_seconds"), "class"), "{{class}}")],
            top=1,
            empty="No class can start",
        ),
    ],
    [
        Chart(
            title="Refusals by cause",
            about="Requests that the sidecar's queue turned away. The engine's own refusals are "
            "not here.",
            unit=PER_MINUTE,
            queries=[Query(q.per_minute(series("refusals_total"), "cause"), "{{cause}}")],
            colors={
                "queue_full": "red",
                "queue_timeout": "orange",
                "too_late": "yellow",
                "not_ready": "purple",
                "class_stopped": "blue",
            },
            stacked=True,
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Classes held",
            about="Sidecars at which a class may not start, by an operator's pause or by a "
            "stopping rule.",
            unit=COUNT,
            queries=[
                Query(
                    q.total(q.peak(series("class_held", by=by)), "class"),
                    "{{class}} " + word,
                    dashed=word == "stopped",
                )
                for by, word in (("operator", "paused"), ("stopping_rule", "stopped"))
            ],
            stacked=True,
            empty=NOT_SCRAPED,
        ),
        Chart(
            title="Sent again by the sidecar",
            about="A retry follows a failure. A requeued request was taken on by no engine. With "
            "the budget spent, the failure goes to the client. Only retries have a class.",
            unit=PER_MINUTE,
            queries=[
                Query(q.per_minute(series("retries_total", link="sidecar")), "retried", "orange"),
                Query(_incidents("requeued"), "requeued", "blue"),
                Query(_incidents("retry_budget_spent"), "not retried: budget spent", "red"),
            ],
            empty=NOT_SCRAPED,
        ),
    ],
)

OVERFLOW = Row(
    "How much goes to the overflow?",
    [
        Chart(
            title="Overflow share",
            about="The share of each class's ended requests that were sent to the remote service.",
            unit=SHARE,
            queries=[Query(q.share(_OVERFLOWED, series("outcomes_total"), "class"), "{{class}}")],
            top=0.1,
            empty=_NO_OVERFLOW,
        ),
        Chart(
            title="Overflow outcomes",
            about="How requests ended there. One that fails before its response begins goes back "
            "to the local queue.",
            unit=PER_MINUTE,
            queries=[Query(q.per_minute(_OVERFLOWED, "outcome"), "{{outcome}}")],
            stacked=True,
            colors=OUTCOME_COLORS,
            empty=_NO_OVERFLOW,
        ),
        Chart(
            title="Overflow charge",
            about="The pace of spending, at the configured price. It is not the service's bill.",
            unit="suffix:/h",
            queries=[
                Query(
                    f"3600 * {q.rate(series('overflow_charge_total'), 'currency')}", "{{currency}}"
                )
            ],
            empty=_NO_OVERFLOW,
        ),
    ],
)
