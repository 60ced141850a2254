"""Against queueing theory."""

import math

import numpy as np
import pytest

from sidecar.config import parse_config
from sidecar.planning.simulate import Demand, EngineModel, Scenario, simulate

PLAIN = Scenario(config=parse_config({}))


def poisson(rate, count):
    at = np.random.default_rng(3).exponential(1, count).cumsum()
    return Demand.of_columns(at=at / at[-1] * count / rate, output_tokens=[11] * count)


def erlang_c(servers, offered):
    last = offered**servers / math.factorial(servers) / (1 - offered / servers)
    return last / (last + sum(offered**k / math.factorial(k) for k in range(servers)))


def test_the_textbook_backlog():
    run = simulate(Demand.of_columns(at=np.arange(120) * 5.0), PLAIN, EngineModel(service_s=7.5))
    # By the last arrival, at 595 s, 79 have been served. The last ends at 120 * 7.5 s.
    assert (run.peak_backlog, run.drain_seconds) == (41, pytest.approx(305))
    assert run.outcomes == {"completed": 120}
    assert run.classes["interactive"].met == 3  # They wait 0, 2.5 and 5 s.
    assert run.replica_hours == pytest.approx(0.25)


@pytest.mark.parametrize(
    "model", [EngineModel(service_s=1), EngineModel(prefill_base_s=0.5, step_s=(0.05,))]
)
def test_m_d_1(model):
    run = simulate(poisson(0.5, 12_000), PLAIN, model)
    assert run.mean("wait") == pytest.approx(0.5 / (2 * (1 - 0.5)), rel=0.07)
    assert (run.calls["wait_s"] > 1e-9).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("scenario", "model"),
    [
        (PLAIN, EngineModel(slots=3, step_s=(0.1,), decode_noise=1)),
        (
            PLAIN.but(replicas=3).with_admission(max_concurrency=1),
            EngineModel(service_s=1, decode_noise=1),
        ),
    ],
    ids=["slots", "replicas"],
)
def test_m_m_c(scenario, model):
    run = simulate(poisson(1.8, 25_000), scenario, model)
    waits = erlang_c(3, 1.8)
    assert (run.calls["wait_s"] > 1e-9).mean() == pytest.approx(waits, abs=0.02)
    assert run.mean("wait") == pytest.approx(waits / (3 - 1.8), rel=0.1)
    late = waits * math.exp(-(3 - 1.8) * 1)
    assert (run.calls["wait_s"] > 1).mean() == pytest.approx(late, abs=0.015)


def test_with_no_queue_the_share_shed_is_erlang_b():
    scenario = PLAIN.but(client_retries=0).with_admission(max_concurrency=2, max_queue=0)
    run = simulate(poisson(1, 6000), scenario, EngineModel(slots=2, service_s=1))
    assert run.outcomes["rejected"] / 6000 == pytest.approx(0.5 / (1 + 1 + 0.5), abs=0.015)
