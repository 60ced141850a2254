"""The sections of a plan that show the engine model, and what remains to be validated."""

import itertools
from collections.abc import Iterator

from sidecar import words
from sidecar.planning.pages import Code, Note, Section, TableBlock
from sidecar.planning.pages.document import Block
from sidecar.planning.plan.result import Plan
from sidecar.planning.simulate import EngineCalibration, EngineModel

_SENDS_LOAD = "A replay sends real load, so check its URLs first. --json has one for each result."
_NO_LENGTHS = "To be checked with `sidecar replay`, the trace needs token counts."
_RESULTS = {
    "prediction": "The prediction",
    "fewest_replicas": "The fewest replicas",
    "growth": "The growth left",
    "cheapest_remedy": "The cheapest remedy",
}


def model_note(plan: Plan) -> Note:
    model = plan.model
    if plan.calibration is None:
        kind = "on average" if model.decode_noise else "fixed"
        return Note(
            f"Assumed: each replica has {words.counted(model.slots, 'slot')}, and a request takes "
            f"{words.duration(model.service_s)} ({kind}) whatever its size. Its output starts "
            "at once, so a real first token would come later.",
            "warn",
        )
    errors = [
        f"{words.percent(error)} on {name.replace('_', ' ')}"
        for name, error in plan.calibration.held_out_error.items()
        if error is not None
    ]
    fitted = f"The engine model was fitted on {words.counted(plan.calibration.requests, 'request')}"
    if not errors:
        return Note(f"{fitted}. Its error on held-out requests is not known.", "warn")
    held_out = f"{plan.calibration.held_out_requests:,} held out"
    return Note(f"{fitted}. Its error on {held_out}: {', '.join(errors)}.")


def validation_sections(plan: Plan) -> list[Section]:
    """Results that one command would check are named together. The terminal gets two commands."""
    groups: dict[tuple[str | None, str], list[str]] = {}
    for name, found in plan.validation.items():
        if found.reasons:
            why = "; ".join(found.reasons) + "."
            if found.not_replayed:
                why += f" The command leaves out {words.listed(found.not_replayed)}."
            groups.setdefault((found.replay, why), []).append(_RESULTS[name])
    if not groups:
        return []
    checks: list[list[Block]] = [
        [Note(f"{', '.join(names).capitalize()}: {why}"), *([Code(command)] if command else [])]
        for (command, why), names in groups.items()
    ]
    runnable = any(command for command, _ in groups)
    first = [*itertools.chain(*checks[:2]), Note(_SENDS_LOAD if runnable else _NO_LENGTHS)]
    rest = Section("Also awaiting validation", [*itertools.chain(*checks[2:])], page_only=True)
    return [Section("Awaiting validation", first), *([rest] if rest.blocks else [])]


def model_section(model: EngineModel, calibration: EngineCalibration) -> Section:
    level = calibration.calibrated_up_to
    rows = [
        (label, value + (" (assumed)" if name in calibration.assumed else ""))
        for name, label, value in _terms(model, calibration)
    ]
    seen = [
        ("Replicas", ", ".join(map(str, calibration.replicas_seen))),
        ("Decoding at once", words.number(calibration.largest_batch)),
        ("Requests a second, each replica", words.number(level.requests_per_s)),
        ("Input tokens a second, each replica", words.number(level.input_tokens_per_s)),
        ("Output tokens a second, each replica", words.number(level.output_tokens_per_s)),
        ("Input tokens, p95", words.number(level.input_tokens_p95)),
        ("Output tokens, p95", words.number(level.output_tokens_p95)),
    ]
    blocks = [TableBlock(("Term", "Value"), rows), TableBlock(("Calibrated up to", "Value"), seen)]
    return Section("Engine model", blocks, page_only=True)


def _terms(model: EngineModel, calibration: EngineCalibration) -> Iterator[tuple[str, str, str]]:
    yield "slots", "Slots", f"{model.slots}{'' if calibration.slots_seen_full else ' or more'}"
    yield "kv_tokens", "KV capacity in tokens", words.number(model.kv_tokens)
    yield "prefill_per_token_s", "Prefill of 1,000 tokens", words.duration(model.prefill_time(1000))
    shared = "no" if model.prefill_batch_tokens is None else "yes"
    yield "prefill_batch_tokens", "Prefill holds up decoding", shared
    for batch in sorted({1, model.slots}):
        seconds = words.duration(model.step_time(batch, batch * 500))
        yield "step_s", f"A token, in a batch of {batch} with contexts of 500", seconds
    yield "cold_start_s", "Cold start", words.duration(model.cold_start_s)
    yield "speed_error", "Speed allowed for in intervals", f"±{words.percent(model.speed_error)}"
