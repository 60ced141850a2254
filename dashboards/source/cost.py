"""What does it cost? Only sidecars that have `prices` count, in the costs and in their divisors."""

from dashboards.source import promql as q
from dashboards.source.board import Row
from dashboards.source.panels import Chart, Figure, Query
from dashboards.source.promql import RANGE, STEP, series
from dashboards.source.shared import AN_HOUR, MONEY, NO_PRICES

_SIDECAR = "job, instance"
_PRICED = f"{_SIDECAR}, currency"


def _grown(name: str, suffix: str = "", **labels: str) -> str:
    """For each sidecar. A replica's cost has no class, so nothing beside it may have one."""
    return q.count(series(name, suffix, every_class=True, **labels), _SIDECAR)


_OWN, _CHARGED = (
    f"increase({series(name, every_class=True)}[{RANGE}])"
    for name in ("cost_total", "overflow_charge_total")
)
_IN_ALL = q.total(f"{_OWN} or ({_CHARGED} and on ({_PRICED}) {_OWN})", "currency")
_IS_PRICED = f"({q.count(series('cost_total'), _PRICED)} >= bool 0)"


def _where_priced(counts: str) -> str:
    return q.total(f"{_IS_PRICED} * on ({_SIDECAR}) group_left () ({counts})", "currency")


def _cost_per(counts: str) -> str:
    return q.divide(_IN_ALL, _where_priced(counts))


def _wasted() -> str:
    work = _grown("phase_seconds_total", phase="prefill|reasoning|generation|unsplit")
    # Work with no known split is wasted in full, though its phase is the engine's wait.
    share = f"clamp_max({_grown('wasted_seconds_total')} / clamp_min({work}, 1e-9), 1)"
    busy = q.count(series("cost_total", state="busy"), _PRICED)
    return q.total(f"{busy} * on ({_SIDECAR}) group_left () {share}", "currency")


def _figure(title: str, about: str, expression: str, lacking: str = "") -> Figure:
    return Figure(
        title=title,
        about=about,
        unit=MONEY,
        queries=[Query(expression, "{{currency}}")],
        empty=f"No prices, or {lacking}" if lacking else NO_PRICES,
    )


_PER_REQUEST = _cost_per(_grown("arrivals_total"))
_TOKENS = " + ".join(_grown(f"{side}_length_tokens", "_sum") for side in ("input", "output"))
_CALLS_PER_TASK = q.divide(
    *(_where_priced(_grown("task_calls", suffix)) for suffix in ("_sum", "_count"))
)

COST = Row(
    "What does it cost?",
    [
        _figure(
            "Cost per request",
            "The whole cost in this range, over the requests, retries and failures included.",
            _PER_REQUEST,
            "no requests",
        ),
        _figure(
            "Cost per on-time result",
            "The whole cost in this range, over the `on_time` verdicts met. An unmeasured "
            "result is not among them.",
            _cost_per(_grown("slo_verdicts_total", objective="on_time", verdict="met")),
            "none on time",
        ),
        _figure(
            "Cost per task",
            "An estimate: the cost per request, times the calls in a task.",
            f"({_PER_REQUEST}) * ({_CALLS_PER_TASK})",
            "no tasks",
        ),
        _figure(
            "Cost per million tokens",
            "The whole cost in this range, over the input and output of completed requests.",
            f"1e6 * {_cost_per(_TOKENS)}",
            "no tokens",
        ),
    ],
    [
        _figure(
            "Cost in this range",
            "The replicas at the configured prices while their sidecars ran, and the overflow.",
            _IN_ALL,
        ),
        _figure(
            "Cost of idle time",
            "The part of it for replicas that had no request, as seen at each scrape.",
            q.count(series("cost_total", state="idle"), "currency"),
        ),
        _figure(
            "Cost of wasted work",
            "An estimate: the replicas' busy time, times the share of their work whose result "
            "nobody received.",
            _wasted(),
        ),
        Figure(
            title="Age of the prices",
            about="Since the oldest `prices.as_of`. It turns orange after 180 days.",
            unit="suffix: days",
            queries=[
                Query(f"(time() - {q.lowest(series('price_timestamp_seconds'))}) / 86400", "age")
            ],
            steps=((None, "text"), (180, "orange")),
            decimals=0,
            empty=NO_PRICES,
        ),
    ],
    [
        Chart(
            title="Cost an hour",
            about="What the replicas cost, by part, and the overflow. Energy is assumed where no "
            "GPU's power is read.",
            unit=AN_HOUR,
            queries=[
                Query(
                    f"3600 * {q.total(series('price_per_second'), 'part, currency')}",
                    "{{part}}, {{currency}}",
                ),
                Query(
                    "3600 * "
                    + q.total(
                        f"rate({series('overflow_charge_total', every_class=True)}[{STEP}])"
                        f" and on ({_PRICED}) {series('price_per_second')}",
                        "currency",
                    ),
                    "overflow, {{currency}}",
                ),
            ],
            stacked=True,
            empty=NO_PRICES,
        ),
    ],
)
