"""Fits a model to a journal, and reports its error and its assumptions."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config, RequestClass
from sidecar.planning.calibrate import errors, resources
from sidecar.planning.calibrate.sample import RequestSample, sample_of
from sidecar.planning.calibrate.selection import MIN_REQUESTS, engine_name, engine_requests
from sidecar.planning.calibrate.speeds import fit_speeds
from sidecar.planning.calibrate.structure import fit_structure
from sidecar.planning.simulate import Demand, EngineCalibration, EngineModel, PlanError, load_level
from sidecar.planning.traces import Trace

_MIN_HELD_OUT = 8
POOR_ERROR = 0.25
_QUEUED_S = 0.1
_ASSUMPTIONS = {
    "prefill_base_s": "the prompts were alike in length, so prefill is taken to be in proportion",
    "prefill_per_pair_s": "a long prompt is taken to cost no more for each token than a short one",
    "step_per_context_token_s": "contexts were alike, so they are taken not to slow decoding",
    "prefill_per_token_s": "no first token was seen and the lengths were alike, so the split "
    "between prefill and decoding is a guess",
    "step_s": "every reply was one token, so a step is taken to be a prefill of one token",
    "step_per_request_s": "no two requests decoded at once, so a batch is taken to gain nothing",
    "prefill_batch_tokens": "the prompt tokens that share a step are the engine's usual number",
    "cached_base_tokens": "no part of a new prompt is taken to be cached",
    "prefix_hit_ratio": "no prefix was seen reused, so a shared one is taken to save nothing",
}


def calibrate(trace: Trace, config: Config | None = None) -> EngineCalibration:
    """Of the engine as it ran. Nothing that a plan supposes reaches this."""
    config = config or Config(classes={"interactive": RequestClass()})
    notes: list[str] = []
    requests = engine_requests(trace, notes)
    sample = sample_of(requests)
    if sample.timed.sum() < MIN_REQUESTS:
        raise PlanError(
            "too little to calibrate on: in the stretches that were sampled, fewer than "
            f"{MIN_REQUESTS} requests were served to the end. Give a period in which more were"
        )
    structure = fit_structure(requests, sample, engine_name(trace))
    speeds = fit_speeds(structure.shape, sample)
    base, hit_ratio = resources.prefix_cache(trace, config)
    model = replace(
        speeds.model,
        kv_tokens=resources.kv_tokens(trace, requests, speeds.model.slots),
        cold_start_s=resources.cold_start_s(trace, notes),
        cached_base_tokens=base or 0.0,
        prefix_hit_ratio=hit_ratio or 0.0,
        prefill_noise=errors.noise(speeds.explanation.prefill),
        decode_noise=errors.noise(speeds.explanation.decode),
        speed_error=errors.speed_error(speeds.explanation),
    )
    if never_decoded := (sample.output_tokens[sample.timed] == 1).all():
        step_s = model.prefill_time(1)
        model = replace(
            model, step_s=(step_s,), step_per_request_s=step_s, step_per_context_token_s=0.0
        )
    untold = {
        "step_s": never_decoded,
        "prefill_per_token_s": np.isnan(sample.first[sample.timed]).all()
        and "prefill_base_s" in speeds.assumed,
        "step_per_request_s": len(model.step_s) == 1,
        "prefill_batch_tokens": model.prefill_batch_tokens is not None,
        "cached_base_tokens": base is None,
        "prefix_hit_ratio": hit_ratio is None,
    }
    assumed = [name for name in _ASSUMPTIONS if untold.get(name) or name in speeds.assumed]
    if assumed:
        notes.append(f"Assumed: {'; '.join(_ASSUMPTIONS[name] for name in assumed)}.")
    if not structure.seen_full:
        assumed.append("slots")
        notes.append(
            "No request was seen to wait for a slot. The fit has "
            f"{words.counted(model.slots, 'slot')}, the most in use; the engine may have more."
        )
    held_out, error = _tested(sample, replace(structure.shape, kv_tokens=model.kv_tokens), notes)
    replicas = requests["upstream"].n_unique()
    notes += _caveats(trace, requests, speeds.stalls)
    if model.kv_tokens is None:
        notes.append("The journal does not tell the KV capacity, so only slots limit a replica.")
    return EngineCalibration(
        model=model,
        sources=trace.sources,
        requests=int(sample.timed.sum()),
        held_out_requests=held_out,
        calibrated_up_to=load_level(_served(requests), replicas),
        replicas_seen=(replicas,),
        largest_batch=len(model.step_s),
        slots_seen_full=structure.seen_full,
        assumed=tuple(assumed),
        held_out_error=error,
        notes=tuple(notes),
    )


def _tested(
    sample: RequestSample, shape: EngineModel, notes: list[str]
) -> tuple[int, dict[str, float | None]]:
    """The speeds are fitted again for this, without the held-out requests' times."""
    earlier, count = sample.before_held_out(), int((sample.held_out & sample.timed).sum())
    if count < _MIN_HELD_OUT or earlier.timed.sum() < MIN_REQUESTS:
        notes.append("Too few requests to hold some out, so the model's error is not known.")
        return 0, dict.fromkeys(errors.FIGURES)
    error = errors.held_out_error(fit_speeds(shape, earlier).model, sample)
    if (mean := error["completion_mean"] or 0) > POOR_ERROR:
        notes.append(
            f"The model was {words.percent(mean)} off on the held-out mean completion time. The "
            "engine's speed may have changed, or it had other work. Check any result by a replay."
        )
    return count, error


def _served(requests: pl.DataFrame) -> Demand:
    return Demand.of_columns(
        at=requests["sent"] - requests["sent"][0],
        input_tokens=requests["input_tokens"],
        output_tokens=requests["output_tokens"],
    )


def _caveats(trace: Trace, requests: pl.DataFrame, stalls: int) -> list[str]:
    caveats = []
    if requests.filter("timed")["first"].is_null().all():
        caveats.append(
            "No first token was timed, so prefill was inferred from whole replies, and is rough."
        )
    if stalls:
        caveats.append(f"Left out of the speeds: {words.counted(stalls, 'stall')}.")
    if (requests["queue_s"] > _QUEUED_S).sum() > requests.height / 10:
        caveats.append(
            "Requests queued in the sidecar. The held-out error is of the time in the engine, "
            "and a queue in front of it can make the error larger."
        )
    if trace.measured and len(trace.sources) > requests["upstream"].n_unique():
        caveats.append(
            "Journals with the same upstream name were taken for one replica. "
            "If they are of replicas that ran side by side, calibrate on one of them."
        )
    return caveats
