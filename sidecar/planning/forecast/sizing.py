"""Converts forecast demand into a number of replicas."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from sidecar.config import Config
from sidecar.config.schema import Autoscaling
from sidecar.planning.forecast.hours import Floats, Ints
from sidecar.planning.plan.question import PlanOptions, with_one_limit
from sidecar.planning.plan.sample import replica_seconds
from sidecar.planning.simulate import Demand, EngineCalibration, EngineModel
from sidecar.planning.traces import Trace

BUSY = "busy_replicas"


@dataclass(frozen=True, kw_only=True)
class Sizing:
    model: EngineModel
    settings: Autoscaling
    # How many there are, or can be.
    replicas: int = 1
    calibration: EngineCalibration | None = None

    @classmethod
    def asked(
        cls,
        model: EngineModel,
        calibration: EngineCalibration | None,
        replicas: int | None,
        trace: Trace,
        config: Config,
    ) -> Self:
        """With the replicas that `plan` would take."""
        # It reads nothing else of a demand, and a long history's would be slow to make.
        lengths = trace.has("input_tokens") and trace.has("output_tokens")
        demand = dataclasses.replace(Demand.of_columns(at=[0.0]), has_lengths=lengths)
        config = with_one_limit(config)
        had = PlanOptions(replicas=replicas).scenario(trace, demand, config, model).replicas
        return cls(
            model=within_limit(model, config),
            settings=config.autoscaling,
            replicas=replicas or max(had, config.autoscaling.min_replicas),
            calibration=calibration,
        )

    def replica_minutes(self, demand: Demand) -> Floats:
        """Of each call. So many per minute is the number of busy replicas."""
        return replica_seconds(demand, self.model) / 60

    def needed(self, busy: Floats) -> Ints:
        with_headroom = np.ceil(busy * (1 + self.settings.headroom) - 1e-9)
        return np.maximum(with_headroom, self.settings.min_replicas).astype(np.int64)


def within_limit(model: EngineModel, config: Config) -> EngineModel:
    """Slots beyond the sidecar's limit are never used."""
    limit = config.admission.max_concurrency
    return replace(model, slots=min(model.slots, limit)) if isinstance(limit, int) else model
