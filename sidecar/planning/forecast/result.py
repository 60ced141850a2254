"""The forecast, as `--json` prints it. Rates are per minute, over an hour's busiest five."""

from typing import Any

import msgspec

from sidecar.planning.forecast.backtest import INTERVAL, MethodFit
from sidecar.planning.forecast.sizing import BUSY
from sidecar.planning.plan.targets import Target


class ForecastInterval(msgspec.Struct):
    expected: float
    low: float
    high: float


class Hour(msgspec.Struct, kw_only=True):
    start: str
    requests_per_minute: ForecastInterval
    input_tokens_per_minute: ForecastInterval | None
    output_tokens_per_minute: ForecastInterval | None
    # Replicas that the peak would keep fully busy.
    busy_replicas: ForecastInterval | None
    # That meet the targets at the top of that interval.
    replicas: int | None = None
    # When to ask for them, if they are more than in the hour before.
    scale_up_at: str | None = None
    events: list[str]

    def estimate(self, measure: str) -> ForecastInterval:
        """Of a measure that was forecast."""
        found: ForecastInterval = getattr(self, measure + "_per_minute" * (measure != BUSY))
        return found


class QuietWindow(msgspec.Struct, kw_only=True):
    start: str
    end: str
    hours: int
    # Of the week's usual peak, at its own busiest.
    share_of_peak: float


class CapacityForecast(msgspec.Struct, kw_only=True):
    # The engine's speed was stated, and not measured.
    assumed: bool
    assumptions: list[str] = []
    # Of a calibrated model, as `plan` gives it.
    held_out_error: dict[str, float | None]
    replicas: int
    # None is added to what the targets need.
    headroom: float = 0.0
    min_replicas: int
    cold_start_s: float | None
    # Null if no number meets the targets, or if one that the user chose cannot be judged.
    replicas_for_observed_peak: int | None
    unjudged_targets: list[Target]
    # The first hour that needs more than `replicas`, by the expected demand and by the top of
    # its interval. Null if none does before `checked_until`, which is null if no hour was sized.
    runs_out_at: str | None = None
    may_run_out_at: str | None = None
    checked_until: str | None = None


class ScheduleCost(msgspec.Struct, kw_only=True):
    """Over the hours of the forecast."""

    currency: str
    # With the time that they take to start.
    replica_hours: float
    schedule: float
    # The schedule's most, throughout.
    fixed_replicas: int
    fixed: float


class Forecast(msgspec.Struct, kw_only=True):
    sources: tuple[str, ...]
    assumed: bool
    timezone: str
    observed_hours: int
    # Too short for a backtest. With no `hours`, too short for any forecast.
    history_too_short: bool = True
    # By measure.
    observed_peak: dict[str, float]
    fits: dict[str, MethodFit] = {}
    interval: float = INTERVAL
    hours: list[Hour] = []
    quiet_windows: list[QuietWindow] = []
    capacity: CapacityForecast | None = None
    cost: ScheduleCost | None = None
    keda_triggers: list[dict[str, Any]] = []
    warnings: list[str] = []
    notes: list[str] = []
