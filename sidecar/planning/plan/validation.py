"""Flags a result that rests on something never measured, and gives a replay to check it."""

import json
import shlex
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from sidecar import words
from sidecar.config import Config, Duration, Size, parse_config
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Scenario

# The busiest minute of the same traffic varies by about this much.
_MARGIN = 1.1
_LOADS = {
    "requests_per_s": "requests a second on each replica",
    "input_tokens_per_s": "input tokens a second on each replica",
    "output_tokens_per_s": "output tokens a second on each replica",
    "input_tokens_p95": "input tokens at p95",
    "output_tokens_p95": "output tokens at p95",
}
_FIRST_PORT = 8000
# A replay that would take longer than the first sends only the busiest span, lasting the second.
_LONGEST_S, _PEAK_S = 1800, 600


class Validation(msgspec.Struct, kw_only=True):
    status: Literal["within calibrated range", "awaiting validation"]
    reasons: list[str] = []
    # None if there is nothing to check, or the trace has no lengths to send.
    replay: str | None = None
    not_replayed: list[str] = []


def validation_of(study: Study, scenario: Scenario) -> Validation:
    if not (reasons := list(_reasons(study, scenario))):
        return Validation(status="within calibrated range")
    found, demand = Validation(status="awaiting validation", reasons=reasons), study.demand
    is_limited = scenario.config.admission.max_concurrency
    left_out = {
        "the shorter or longer inputs": scenario.input_scale != 1,
        "the move off the peak": scenario.off_peak,
        "the overflow": scenario.config.overflow,
        "the stated patience": scenario.patience_s,
        "the choice of teams": demand.only_teams,
        "the change in a team's demand": demand.team_factors,
        # A replay sends every call with one key.
        "the sharing between teams": is_limited and len(demand.teams) > 1,
    }
    if demand.has_lengths:
        found.replay = _replay_command(study, scenario)
        found.not_replayed = [part for part, used in left_out.items() if used]
    return found


def _reasons(study: Study, scenario: Scenario) -> Iterator[str]:
    if (calibration := study.calibration) is None:
        yield "the engine's speed is assumed"
        return
    if calibration.from_averages:
        yield "the engine's speed comes from a benchmark's averages"
    if (working := scenario.working) not in calibration.replicas_seen:
        yield f"it was never tested on {words.counted(working, 'replica')}"
    if study.model.slots != calibration.model.slots:
        yield f"it was never tested with {words.counted(study.model.slots, 'slot')}"
    for name, label in _LOADS.items():
        level = getattr(study.load, name)
        level *= scenario.demand / working if name.endswith("per_s") else 1
        level *= scenario.input_scale if name.startswith("input") else 1
        if level > (seen := getattr(calibration.calibrated_up_to, name)) * _MARGIN:
            yield f"{words.number(level)} {label}, calibrated to {words.number(seen)}"
    if scenario.config.overflow:
        yield "the overflow is taken to be as fast as an idle replica"


def _replay_command(study: Study, scenario: Scenario) -> str:
    config, working = scenario.config, scenario.working
    known = [str(upstream.url) for upstream in config.upstreams]
    spare = (f"http://127.0.0.1:{_FIRST_PORT + n}" for n in range(working + len(known)))
    urls = [*known, *(url for url in spare if url not in known)][:working]
    command = ["sidecar", "replay", *study.trace_arguments]
    if scenario.demand != 1:
        command += ["--speed", f"{scenario.demand:.4g}"]
    if study.demand.duration / scenario.demand > _LONGEST_S:
        command += ["--peak", str(Duration(max(1, round(_PEAK_S * scenario.demand))))]
    if config.admission.max_concurrency or study.stated.goal or study.stated.times:
        # `--target` would leave these out, so the servers go in a config beside them.
        settings = _settings(config, urls, {*study.demand.classes, config.default_class})
        given = shlex.join(["printf", "%s", json.dumps(settings, separators=(",", ":"))])
        return f"{given} | {shlex.join([*command, '--config', '/dev/stdin'])}"
    if study.config_file:
        command.append(f"--config={study.config_file}")
    return shlex.join([*command, *(word for url in urls for word in ("--target", url))])


def _settings(config: Config, urls: list[str], classes: set[str]) -> dict[str, object]:
    mine, usual = (
        msgspec.to_builtins(
            {"admission": c.admission, "classes": c.classes, "default_class": c.default_class},
            enc_hook=lambda value: int(value) if isinstance(value, Size) else float(value),
        )
        for c in (config, parse_config({}))
    )
    mine["classes"] = {name: each for name, each in mine["classes"].items() if name in classes}
    access = {
        str(u.url): {"api_key_env": u.api_key_env, "ca_file": u.ca_file and str(u.ca_file)}
        for u in config.upstreams
    }
    upstreams = [_unlike({"url": url} | access.get(url, {}), {}) for url in urls]
    return {"upstreams": upstreams} | _unlike(mine, usual)


def _unlike(mine: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _unlike(value, usual.get(key) or {}) if isinstance(value, dict) else value
        for key, value in mine.items()
        if value != usual.get(key)
    }
