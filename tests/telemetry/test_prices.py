import pytest

from sidecar.config import ConfigError, parse_config
from sidecar.config.changes import needing_restart
from sidecar.observers import Reading, Sample

DATED = {"currency": "EUR", "as_of": "2026-01-01"}
# A second costs 2 for hardware, 1 for upkeep, and 1 for each 100 W.
PRICES = DATED | {
    "gpus": 2,
    "gpu_hour": 3600,
    "upkeep_per_month": 730 * 3600,
    "energy": {"per_kwh": 36_000, "gpu_watts": 300, "other_watts": 100},
}
OVERFLOW = {
    "url": "http://127.0.0.1:9",
    "when_wait_exceeds": 1,
    "data_boundary": {"classes": ["batch"], "tenants": "any"},
    "models": {"a": "b"},
    "price": DATED | {"input_per_million": 1, "output_per_million": 2},
    "daily_cap": "none",
    "reviewed_as_substitute": True,
}


async def test_without_prices_there_is_no_series(rig):
    await rig.start()
    scrape = await rig.scrape()
    for name in ("price_per_second", "price_timestamp_seconds", "cost_total"):
        assert not scrape.select(name)


async def test_time_is_paid_for_idle_or_busy(rig):
    await rig.start(prices=PRICES)
    rig.clock.advance(3)
    scrape = await rig.scrape()
    assert scrape("price_per_second", currency="EUR") == pytest.approx(10)
    assert scrape("price_timestamp_seconds") == 1_767_225_600
    await rig.open_stream()
    rig.clock.advance(2)
    scrape = await rig.scrape()
    assert scrape("cost_total", state="idle") == pytest.approx(30)
    assert scrape("cost_total", state="busy") == pytest.approx(20)


async def test_measured_power_replaces_the_stated(rig):
    await rig.start(prices=PRICES)
    power = [
        Sample("gpu_power_watts", {"gpu": n, "uuid": n}, w) for n, w in (("0", 50), ("1", 150))
    ]
    rig.sidecar.observers.probed(Reading("test", True, 0, power, valid_for=5))
    scrape = await rig.scrape()
    assert scrape("price_per_second", part="energy_measured") == pytest.approx(2)
    assert scrape("price_per_second", part="energy_assumed") == pytest.approx(1)


def test_prices_can_be_reloaded():
    assert needing_restart(parse_config({}), parse_config({"prices": PRICES})) == []


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        ({"currency": "EUR", "gpu_hour": 1}, "prices: needs the key 'as_of'"),
        (DATED, "prices: needs gpu_hour, purchase, energy or upkeep_per_month"),
        (PRICES | {"as_of": "1/2/2026"}, "'1/2/2026' is not a date"),
        (PRICES | {"gpu_hour": "$2"}, "prices.gpu_hour: '$2' is not a number"),
        (PRICES | {"gpu_hour": "nan"}, "nan must be at least 0"),
        (PRICES | {"currency": "2 EUR"}, "write a short name or a sign"),
        (PRICES | {"currency": "USD"}, "is 'USD', but overflow.price.currency is 'EUR'"),
        (PRICES | {"purchase": {"price": 1, "life_years": 3}}, "cannot go with gpu_hour"),
        (DATED | {"purchase": {"price": 1, "life_years": 0}}, "life_years: 0 must be at least"),
        (DATED | {"energy": {"per_kwh": 1}}, "prices.energy: needs the key 'gpu_watts'"),
    ],
)
def test_a_mistake_is_named(prices, message):
    with pytest.raises(ConfigError) as raised:
        parse_config({"prices": prices, "overflow": OVERFLOW})
    assert message in str(raised.value)
