import math

import pytest

from sidecar.planning.stats import interval, lower_bound, samples_needed, upper_bound


def chance_of_at_least(successes, trials, share):
    ways = range(successes, trials + 1)
    return sum(math.comb(trials, k) * share**k * (1 - share) ** (trials - k) for k in ways)


@pytest.mark.parametrize(("successes", "trials"), [(1, 1), (1, 9), (7, 10), (95, 100), (299, 299)])
def test_the_bounds_leave_exactly_the_stated_chance(successes, trials):
    low, (wider_low, _) = lower_bound(successes, trials), interval(successes, trials)
    assert chance_of_at_least(successes, trials, low) == pytest.approx(0.05)
    assert chance_of_at_least(successes, trials, wider_low) == pytest.approx(0.025)
    high = upper_bound(successes - 1, trials)
    assert chance_of_at_least(successes, trials, high) == pytest.approx(0.95)


def test_nothing_is_known_from_no_trials():
    assert interval(0, 0) == (0, 1)
    with pytest.raises(ValueError, match="3 successes in 2"):
        lower_bound(3, 2)


@pytest.mark.parametrize(
    ("goal", "misses", "needed"),
    [(0.99, 0, 299), (0.95, 0, 59), (0.999, 0, 2995), (0.99, 1, 473), (0.95, 2, 124), (1, 0, None)],
)
def test_samples_needed(goal, misses, needed):
    assert samples_needed(goal, misses) == needed
