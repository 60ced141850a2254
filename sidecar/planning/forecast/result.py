"""The forecast, as `--json` prints it. Rates are per minute, over an hour's busiest five."""

from typing import Any

import msgspec

from sidecar.planning.forecast.backtest import INTERVAL, Backtest
from sidecar.planning.forecast.methods import Method
from sidecar.planning.forecast.sizing import BUSY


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
    # For the top of that interval, with headroom.
    replicas: int | None
    # When to ask for them, if they are more than in the hour before.
    scale_up_at: str | None
    events: list[str]

    def estimate(self, measure: str) -> ForecastInterval:
        """Of a measure that was forecast."""
        found: ForecastInterval = getattr(
            self, measure if measure == BUSY else f"{measure}_per_minute"
        )
        return found


class MethodFit(msgspec.Struct, kw_only=True):
    method: Method
    # As a share of the latest level, by the seasonal model, whether or not it won.
    growth_per_week: float | None
    backtest: Backtest | None


class QuietWindow(msgspec.Struct, kw_only=True):
    start: str
    end: str
    hours: int
    # Of the week's usual peak, at its own busiest.
    share_of_peak: float


class CapacityForecast(msgspec.Struct, kw_only=True):
    # The rate was stated, and not measured.
    assumed: bool
    # Of a calibrated model, as `plan` gives it.
    held_out_error: dict[str, float | None]
    replicas: int
    headroom: float
    min_replicas: int
    cold_start_s: float | None
    replicas_for_observed_peak: int
    # The first hour that needs more than `replicas`, by the expected demand and by the top of
    # its interval. Null if none does before `checked_until`, which is null with no forecast.
    runs_out_at: str | None = None
    may_run_out_at: str | None = None
    checked_until: str | None = None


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
    keda_triggers: list[dict[str, Any]] = []
    warnings: list[str] = []
    notes: list[str] = []
