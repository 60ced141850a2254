"""Pieces of PromQL. Names and labels come from the catalogue, so a wrong one stops the build."""

from sidecar.telemetry.catalogue import CATALOGUE, PREFIX

STEP = "$__rate_interval"
RANGE = "$__range"
# What a figure means by "now". It holds several scrapes even at one a minute.
RECENT = "5m"

_METRICS = {metric.name.removeprefix(PREFIX): metric for metric in CATALOGUE}


def series(
    name: str,
    suffix: str = "",
    *,
    every_class: bool = False,
    every_team: bool = False,
    **labels: str,
) -> str:
    """A selector that obeys each dashboard variable for which the metric has a label."""
    if name not in _METRICS:
        raise ValueError(f"the catalogue has no metric {PREFIX}{name}")
    metric = _METRICS[name]
    if unknown := labels.keys() - set(metric.labels):
        raise ValueError(f"{metric.name} has no label {min(unknown)}")
    obeyed = {"class": not every_class, "model": True, "team": not every_team}
    chosen = [label for label, obey in obeyed.items() if obey]
    variables = ["job", "instance", *(label for label in chosen if label in metric.labels)]
    matchers = [f'{label}=~"${label}"' for label in variables]
    matchers += [f'{k}{"=~" if "|" in v else "="}"{v}"' for k, v in labels.items()]
    return f"{metric.name}{suffix}{{{', '.join(matchers)}}}"


def _over(function: str, expression: str, by: str) -> str:
    return f"{function} by ({by}) ({expression})" if by else f"{function}({expression})"


def total(expression: str, by: str = "") -> str:
    return _over("sum", expression, by)


def highest(expression: str, by: str = "") -> str:
    return _over("max", expression, by)


def lowest(expression: str, by: str = "") -> str:
    return _over("min", expression, by)


def peak(selector: str) -> str:
    """A gauge's highest value around each point, so that zooming out hides no spike."""
    return f"max_over_time({selector}[{STEP}])"


def rate(selector: str, by: str = "", window: str = STEP) -> str:
    return total(f"rate({selector}[{window}])", by)


def per_minute(selector: str, by: str = "", window: str = STEP) -> str:
    return f"60 * {rate(selector, by, window)}"


def count(selector: str, by: str = "", window: str = RANGE) -> str:
    return total(f"increase({selector}[{window}])", by)


def divide(top: str, bottom: str) -> str:
    """No value where the divisor is 0, so that a quiet spell is a gap and never NaN."""
    return f"({top}) / ({bottom} > 0)"


def share(part: str, whole: str, by: str = "", window: str = STEP) -> str:
    return divide(count(part, by, window), count(whole, by, window))


def quantile(q: float, name: str, by: str = "", window: str = STEP) -> str:
    buckets = rate(series(name, "_bucket"), f"{by}, le" if by else "le", window)
    # The comparison drops the NaN of an empty histogram.
    return f"histogram_quantile({q}, {buckets}) >= 0"


def mean(name: str, by: str = "", window: str = STEP) -> str:
    return share(series(name, "_sum"), series(name, "_count"), by, window)


def target(objective: str) -> str:
    return lowest(series("slo_target_seconds", objective=objective), "class")
