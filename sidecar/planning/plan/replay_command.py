"""The `replay` command that puts a scenario's load on real servers."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sidecar.config import Config, Duration, Size, parse_config
from sidecar.config.schema import Admission
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, Scenario

_FIRST_PORT = 8000
# A replay that would take longer than the first sends only the busiest span, lasting the second.
_LONGEST_S, _PEAK_S = 1800, 600


@dataclass(frozen=True)
class Inputs:
    """The files and flags of the command line, as the user gave them."""

    files: Sequence[Path] = ()
    # The flags that say how to read the files, with their values.
    read_flags: Sequence[str] = ()
    config_file: Path | None = None


def replay_command(study: Study, scenario: Scenario, inputs: Inputs) -> str:
    config, working = scenario.config, scenario.replicas - scenario.down
    known = [str(upstream.url) for upstream in config.upstreams]
    spare = (f"http://127.0.0.1:{_FIRST_PORT + n}" for n in range(working + len(known)))
    urls = [*known, *(url for url in spare if url not in known)][:working]
    command = ["sidecar", "replay", *map(_path, inputs.files), *inputs.read_flags]
    if scenario.demand != 1:
        command += ["--speed", f"{scenario.demand:.4g}"]
    if study.demand.duration / scenario.demand > _LONGEST_S:
        command += ["--peak", str(Duration(max(1, round(_PEAK_S * scenario.demand))))]
    if config.admission.max_concurrency:
        # `--target` would leave the queue out, so the servers go in a config beside it.
        settings = json.dumps(_settings(config, urls), separators=(",", ":"))
        given = shlex.join(["printf", "%s", settings])
        return f"{given} | {shlex.join([*command, '--config', '/dev/stdin'])}"
    if inputs.config_file:
        command += ["--config", _path(inputs.config_file)]
    return shlex.join([*command, *(word for url in urls for word in ("--target", url))])


def left_out(scenario: Scenario, demand: Demand) -> list[str]:
    """What of the scenario that command does not reproduce."""
    parts = {
        "the shorter or longer inputs": scenario.input_scale != 1,
        "the move off the peak": scenario.off_peak,
        "the overflow": scenario.config.overflow,
        "the stated patience": scenario.patience_s,
        "the choice of teams": demand.only_teams,
        "the change in a team's demand": demand.team_factors,
        # A replay sends every call with one key.
        "the sharing between teams": scenario.config.admission.max_concurrency
        and len(demand.teams) > 1,
    }
    return [part for part, used in parts.items() if used]


def _path(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _settings(config: Config, urls: list[str]) -> dict[str, object]:
    access = {
        str(u.url): {"api_key_env": u.api_key_env, "ca_file": u.ca_file and str(u.ca_file)}
        for u in config.upstreams
    }
    usual = parse_config({})
    settings = {
        "upstreams": [
            {"url": url} | {key: value for key, value in access.get(url, {}).items() if value}
            for url in urls
        ],
        "admission": _unlike(config.admission, Admission()),
        "classes": {
            name: _unlike(found, usual.classes.get(name))
            for name, found in config.classes.items()
            if found != usual.classes.get(name)
        },
        "default_class": config.default_class != usual.default_class and config.default_class,
    }
    return {key: value for key, value in settings.items() if value}


def _unlike(settings: msgspec.Struct, usual: msgspec.Struct | None) -> dict[str, object]:
    mine, theirs = (
        msgspec.to_builtins(s or {}, enc_hook=lambda v: int(v) if isinstance(v, Size) else float(v))
        for s in (settings, usual)
    )
    return {key: value for key, value in mine.items() if key not in theirs or theirs[key] != value}
