import numpy as np
import polars as pl
import pytest

from sidecar.journal.layout import Environment
from sidecar.planning.report.drift import compare, profile
from sidecar.planning.report.lineages import Population
from sidecar.planning.traces import Trace, columns


def period(seed, rows=3000, scale=1.0, batch_scale=1.0, batch_share=0.2, run=1, observed=None):
    """Each user sends `run` requests of one class and about one size."""
    random = np.random.default_rng(seed)
    batch = np.repeat(random.random(rows // run) < batch_share, run)
    sizes = np.repeat(random.lognormal(6, 1, rows // run), run)
    frame = {
        "at": np.arange(rows, dtype=float),
        "class": np.where(batch, "batch", "chat"),
        "input_tokens": (sizes * scale * np.where(batch, batch_scale, 1)).astype(int),
        "output_tokens": random.lognormal(4, 1, rows).astype(int),
    }
    seen = Environment(
        at="", run="", sidecar_version="1", config_digest=str(seed), observed=observed
    )
    requests = columns.conform(pl.DataFrame(frame), columns.REQUESTS)
    return profile(Population(Trace(requests=requests, environments=(seen,) if observed else ())))


def flagged(drift):
    return {(c.measure, c.name) for c in drift.changes if c.status == "drifted"}


@pytest.mark.parametrize(("rows", "run"), [(10, 1), (60, 1), (3000, 1), (3000, 50)])
def test_two_draws_of_the_same_demand_do_not_drift(rows, run):
    periods = [period(seed, rows, run=run) for seed in range(6)]
    assert not any(compare(a, b).drifted for a in periods for b in periods)


def test_a_change_that_is_certain_but_small_is_not_drift():
    drift = compare(period(1, 100_000, scale=1.08, batch_share=0.22), period(2, 100_000))
    assert {change.status for change in drift.changes} == {"steady"}


def test_a_large_change_in_a_few_requests_is_unclear():
    drift = compare(period(1, 10, scale=5), period(2, 10))
    assert (drift.drifted, drift.changes[0].status) == (False, "unclear")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"scale": 1.6}, {("input_tokens", name) for name in (None, "chat", "batch")}),
        ({"batch_scale": 0.5}, {("input_tokens", "batch")}),
        ({"batch_share": 0.35}, {("class", "chat"), ("class", "batch")}),
        ({"batch_share": 0}, {("class", "chat"), ("class", "batch")}),
    ],
)
def test_what_changed_is_flagged_and_nothing_else(change, expected):
    drift = compare(period(1, **change), period(2))
    assert (drift.drifted, flagged(drift)) == (True, expected)


def test_versions_are_compared_only_where_both_sides_know_them():
    def observed(version, digest):
        models = [{"name": "m", "digest": digest}]
        return {"engine": "vllm", "engine_version": version, "models": models}

    baseline = period(1, observed=observed("0.11", "aa"))
    drift = compare(period(2, observed=observed("0.12", "bb")), baseline)
    changed = [(v.name, v.baseline, v.current) for v in drift.versions]
    assert changed == [("digest of m", ["aa"], ["bb"]), ("engine version", ["0.11"], ["0.12"])]
    assert drift.drifted
    assert not compare(period(2, observed=observed(None, "aa")), baseline).drifted
    assert not compare(period(2), baseline).versions_compared
