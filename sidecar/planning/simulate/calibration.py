"""A model that was fitted, and how far it can be trusted."""

import msgspec
import numpy as np

from sidecar.ledger.percentiles import value_at
from sidecar.planning.simulate.demand import MADE_AT, Demand
from sidecar.planning.simulate.model import EngineModel

_SPAN_S = 60.0


class LoadLevel(msgspec.Struct, frozen=True, kw_only=True):
    """Rates are for each replica, each over its own busiest minute."""

    requests_per_s: float
    input_tokens_per_s: float
    output_tokens_per_s: float
    input_tokens_p95: float
    output_tokens_p95: float


class EngineCalibration(msgspec.Struct, frozen=True, kw_only=True):
    model: EngineModel
    sources: tuple[str, ...] = ()
    # How many requests it was fitted on, and how many others it was tested on.
    requests: int = 0
    held_out_requests: int = 0
    # The most that the journal shows.
    calibrated_up_to: LoadLevel
    replicas_seen: tuple[int, ...] = (1,)
    # The most seen decoding at once.
    largest_batch: int | None = None
    # If not, `model.slots` is only the most seen at once, and there may be more.
    slots_seen_full: bool = True
    # The model's fields that the journal could not tell.
    assumed: tuple[str, ...] = ()
    # |predicted - measured| / measured, by figure, such as `completion_mean`. None if not known.
    held_out_error: dict[str, float | None] = {}
    # It comes from a benchmark's averages, and not from single requests.
    from_averages: bool = False
    # Averages under load do not show how much of a first token was a queue. This was the quickest.
    quickest_first_token_s: float = 0.0
    notes: tuple[str, ...] = ()


def load_level(demand: Demand, replicas: int = 1) -> LoadLevel:
    calls = demand.calls.select("input_tokens", "output_tokens", made=MADE_AT).sort("made")
    made = calls["made"].to_numpy()
    ends = np.searchsorted(made, made + _SPAN_S)
    span = float(np.clip(made[-1] - made[0], 1, _SPAN_S))
    inputs, outputs = calls["input_tokens"].to_numpy(), calls["output_tokens"].to_numpy()
    totals = (np.concatenate([[0], np.cumsum(x)]) for x in (np.ones(len(made)), inputs, outputs))
    rates = [float((total[ends] - total[:-1]).max()) / span / replicas for total in totals]
    return LoadLevel(
        requests_per_s=rates[0],
        input_tokens_per_s=rates[1],
        output_tokens_per_s=rates[2],
        input_tokens_p95=value_at(0.95, np.sort(inputs).tolist()),
        output_tokens_p95=value_at(0.95, np.sort(outputs).tolist()),
    )
