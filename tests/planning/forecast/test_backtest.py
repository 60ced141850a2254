import numpy as np
import pytest

from sidecar.planning.forecast.backtest import outlook
from sidecar.planning.forecast.hours import DAY, WEEK
from sidecar.planning.forecast.methods import seasonal
from tests.planning.forecast.generated import HOURS, accuracy, office_hours, peaks


def test_it_beats_last_week_and_its_intervals_hold_on_a_week_that_it_has_not_seen():
    error, last_weeks, coverage, _ = accuracy(6, growth=0.05, gaps=0.1)
    assert error < 0.9 * last_weeks
    assert 0.87 < coverage < 0.98


def test_it_finds_a_trend_and_invents_none():
    def growth(**kind):
        return [seasonal(*peaks(seed, **kind)[::2]).growth_per_week for seed in range(10)]

    # A straight line through 5% a week, as a share of where it ends.
    assert np.mean(growth(growth=0.05)) == pytest.approx(0.042, abs=0.006)
    assert growth().count(0) >= 9


def test_last_week_wins_after_a_step():
    past, _, slots = peaks(0, doubles_in_week=6)
    ahead = outlook(past, HOURS.slots(len(slots) + WEEK))
    assert ahead.fit.method == "same_as_last_week"
    assert ahead.fit.backtest.same_as_last_week_error < ahead.fit.backtest.seasonal_error
    assert list(ahead.expected[:WEEK]) == list(past[-WEEK:])
    assert (ahead.high[WEEK:] > ahead.high[:WEEK]).all()


def test_one_wild_day_changes_little():
    past, _, slots = peaks(1)
    usual = seasonal(past, slots).expected
    past[-4 * DAY : -3 * DAY] *= 20
    assert seasonal(past, slots).expected.max() < 1.2 * usual.max()


@pytest.mark.parametrize(
    ("days", "method", "backtested"),
    [
        (1, None, False),
        (2, "busiest_day", False),
        (7, "same_as_last_week", False),
        (19, "same_as_last_week", False),
        (21, "seasonal", True),
    ],
)
def test_the_method_follows_the_length_of_the_history(days, method, backtested):
    slots = HOURS.slots((days + 7) * DAY)
    noise = np.random.default_rng(0).lognormal(0, 0.2, days * DAY)
    ahead = outlook(office_hours(slots[: days * DAY]) * noise, slots)
    assert (ahead and ahead.fit.method, bool(ahead and ahead.fit.backtest)) == (method, backtested)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_or_broken_history_gives_ordered_finite_figures(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(5 * DAY, 5 * WEEK))
    past = random.poisson(random.choice([0, 0.01, 0.3]), count).astype(float)
    past[random.random(count) < random.choice([0, 0.3])] = np.nan
    past[int(random.integers(count)) :] *= random.choice([0, 1])
    ahead = outlook(past, HOURS.slots(count + 4 * WEEK))
    assert np.isfinite(ahead.high).all()
    assert ((ahead.low >= 0) & (ahead.low <= ahead.expected) & (ahead.expected <= ahead.high)).all()
