import numpy as np
import pytest

from sidecar.planning.pages.report_drift import drift_sentence
from sidecar.planning.report.drift import compare, profile
from tests.planning.report.made import population, served, unserved


def of(records):
    return profile(population(records))


def streams(seed, count, prefill, **changes):
    noise = np.random.default_rng(seed).lognormal(0, 0.3, count).tolist()
    return [served(n, 0, prefill * by, 20, **changes) for n, by in enumerate(noise)]


def drifted(drift):
    changes = (change for change in drift.changes if change.status == "drifted")
    return {(c.measure, c.statistic, c.name, c.direction) for c in changes}


def test_a_slower_first_token_in_two_dozen_requests_is_drift_despite_a_cold_start():
    fast = of([served(0, 0, 9, 20), *(served(n, 0, 0.03, 20) for n in range(1, 24))])
    slow = of([served(n, 0, 1.52 + (n % 3 - 1) / 10, 20) for n in range(24)])
    assert drifted(compare(slow, fast)) == {("first_token", "p50", None, "worse")}
    assert drift_sentence(compare(slow, fast)).startswith(
        "Drift in first token. It got worse: median first token from 30 ms to 1.52 s."
    )
    assert "better: median first token from 1.52 s to 30 ms" in drift_sentence(compare(fast, slow))


def test_a_queue_that_only_grows_is_no_swing():
    growing = of([served(n, 0, 0.03 + n / 12, 20) for n in range(36)])
    assert drifted(compare(growing, of(streams(1, 36, 0.03)))) == {
        ("first_token", "p50", None, "worse")
    }


def test_a_slowdown_that_begins_within_the_period_does_not_hide_in_its_swings():
    def tokens(*times):
        return of([served(n, 0, 0.03, 20, tpot_s=time) for n, time in enumerate(times)])

    drift = compare(tokens(*[0.1] * 40, *[1.2] * 50), tokens(*[0.1] * 90))
    assert ("tpot", "p50", None, "worse") in drifted(drift)


def test_a_millisecond_is_no_drift():
    drift = compare(
        of(streams(1, 500, 0.002, tpot_s=0.002)), of(streams(2, 500, 0.001, tpot_s=0.001))
    )
    assert drift_sentence(drift) == "No drift."


@pytest.mark.parametrize("count", [30, 100, 600])
def test_two_halves_of_a_steady_queue_do_not_drift(count):
    for seed in range(8):
        random, free, moment, records = np.random.default_rng(seed), 0.0, 0.0, []
        for _ in range(2 * count):
            moment += random.exponential(1)
            wait, work = max(free - moment, 0.0), random.exponential(0.7)
            free = moment + wait + work
            records.append(served(moment, wait, 0.05, work, ["wait"] * (wait > 5)))
        assert not compare(of(records[count:]), of(records[:count])).drifted


def test_the_tail_and_one_class_are_compared_too():
    def period(slow):
        chat = [served(n, 0, slow if n % 8 == 0 else 0.2, 60) for n in range(400)]
        batch = [served(n + 0.5, 0, 0.2, 60, class_name="batch", tpot_s=0.02) for n in range(400)]
        return of([*chat, *batch])

    expected = {("first_token", "p95", name, "worse") for name in (None, "interactive")}
    assert drifted(compare(period(4), period(0.2))) == expected


def test_shares_on_time_and_failed():
    failing = [unserved(n, "upstream_error") if n % 25 == 0 else served(n) for n in range(1000)]
    drift = compare(of(failing), of([served(n) for n in range(1000)]))
    told = "share on time from 100% to 96%; share failed from 0% to 4%."
    assert f"It got worse: {told}" in drift_sentence(drift)


def test_what_one_side_lacks_is_named_and_not_called_steady():
    whole = streams(1, 50, 0.2, stream=False, first_token_s=None)
    drift = compare(of(whole), of(streams(2, 50, 0.2, tpot_s=0.02)))
    assert drift.not_compared == ["first_token", "tpot"]
    assert "No drift." not in drift_sentence(drift)
    assert drift_sentence(drift).endswith("one side or both: first token, time per token.")
