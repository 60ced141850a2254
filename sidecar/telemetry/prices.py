"""What a replica costs at the user's prices. `report` and `plan` use the same arithmetic.

The series are worked out at each scrape from the others, so a request costs nothing more.
"""

import statistics
from datetime import UTC, datetime, time
from typing import NamedTuple

from sidecar.config.schema import Prices
from sidecar.telemetry import catalogue as m
from sidecar.telemetry.series import Series

HOURS_A_YEAR = 365 * 24
HOURS_A_MONTH = HOURS_A_YEAR / 12


class Hourly(NamedTuple):
    """Of one replica. None is a part with no price, or one that does not apply."""

    hardware: float | None
    upkeep: float | None
    energy_measured: float | None
    energy_assumed: float | None

    @property
    def total(self) -> float:
        return sum(part or 0.0 for part in self)


def hourly(prices: Prices, gpu_watts: float = 0.0, measured_share: float = 0.0) -> Hourly:
    """`gpu_watts` is the mean that one GPU drew, in the share of the time that was measured."""
    hardware = None if prices.gpu_hour is None else prices.gpu_hour * prices.gpus
    if purchase := prices.purchase:
        hardware = purchase.price / (purchase.life_years * HOURS_A_YEAR)
    upkeep = None if prices.upkeep_per_month is None else prices.upkeep_per_month / HOURS_A_MONTH
    measured = assumed = None
    if energy := prices.energy:
        if measured_share:
            measured = prices.gpus * gpu_watts * measured_share * energy.per_kwh / 1000
        if measured_share < 1 or energy.other_watts:
            watts = prices.gpus * energy.gpu_watts * (1 - measured_share) + energy.other_watts
            assumed = watts * energy.per_kwh / 1000
    return Hourly(hardware, upkeep, measured, assumed)


class Spending:
    def __init__(self, now: float) -> None:
        self._until = now
        self._spent: dict[tuple[str, ...], float] = {}

    def add_to(self, series: Series, prices: Prices | None, now: float) -> float:
        """`series` already holds the upstreams' requests in flight, and the GPUs' readings.

        Returns what a second of one upstream costs now.
        """
        elapsed, self._until = now - self._until, now
        if prices is None:
            return 0.0
        currency = str(prices.currency)
        power = series.numbers.get(m.GPU_POWER, {}).values()
        replica = hourly(prices, statistics.fmean(power), 1) if power else hourly(prices)
        in_flight = series.numbers[m.UPSTREAM_IN_FLIGHT]
        upstreams = series.numbers[m.UPSTREAM_UP]
        for part, price in replica._asdict().items():
            if price is not None:
                series.set(m.PRICE, (part, currency), price * len(upstreams) / 3600)
        series.set(m.PRICE_DATE, (), datetime.combine(prices.as_of, time(), UTC).timestamp())
        busy = sum(bool(in_flight.get(upstream)) for upstream in upstreams)
        for state, replicas in (("busy", busy), ("idle", len(upstreams) - busy)):
            spent = self._spent.get((state, currency), 0.0)
            self._spent[state, currency] = spent + replicas * elapsed * replica.total / 3600
            series.set(m.COST, (state, currency), self._spent[state, currency])
        return replica.total / 3600
