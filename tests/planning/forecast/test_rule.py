"""`plan` and Prometheus give the same replicas for the same series."""

import numpy as np
import pytest
import yaml

from sidecar.planning.forecast.autoscaler import INTERVAL_S, ScalingRule
from tests.alerts.rules import FOLDER, VERSIONS, program, run

STEPS = 70


def case(seed):
    random = np.random.default_rng(seed)
    rule = ScalingRule(
        slots=int(random.choice([1, 3, 8])),
        headroom=float(random.choice([0, 0.25, 1])),
        min_replicas=int(random.integers(1, 4)),
        lead_s=float(random.choice([0, 45, 300, 900])),
    )
    running, queued, engine_queued, shed = (
        np.maximum(random.normal(1, 12, STEPS).cumsum(), 0).round() for _ in range(4)
    )
    service = random.choice([0, 0.5, 20, 2000], STEPS)
    states = {"running": running, "queued": queued, "engine_queued": engine_queued, "shed": shed}
    series = {f'saturation_requests{{job="j", state="{s}"}}': v for s, v in states.items()} | {
        f'{name}{{job="j"}}': np.broadcast_to(value, STEPS)
        for name, value in {
            "service_time_seconds": service,
            "replica_slots": rule.slots,
            "upstream_up": 1,
            "autoscaling_headroom_ratio": rule.headroom,
            "autoscaling_min_replicas": rule.min_replicas,
            "autoscaling_lead_seconds": rule.lead_s,
        }.items()
    }
    steps = zip(running, queued + engine_queued, shed, service, strict=True)
    desired = [rule.desired(running=r, waiting=w, shed=s, service_s=t) for r, w, s, t in steps]
    assert len(set(desired)) > 2
    return {
        "interval": f"{INTERVAL_S}s",
        "input_series": [
            {"series": f"llm_sidecar_{name}", "values": " ".join(map(str, values))}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": "sum(llm_sidecar:desired_replicas)",
                "eval_time": f"{step * INTERVAL_S}s",
                "exp_samples": [{"labels": "{}", "value": replicas}],
            }
            for step, replicas in enumerate(desired)
        ],
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_it_agrees_with_the_recording_rule_at_every_step(version, tmp_path):
    document = {
        "rule_files": [str(FOLDER / "scaling.rules.yml")],
        "evaluation_interval": f"{INTERVAL_S}s",
        "tests": [case(seed) for seed in range(8)],
    }
    (file := tmp_path / "test.yml").write_text(yaml.safe_dump(document))
    assert "SUCCESS" in run(program("promtool", version), "test", "rules", file)
