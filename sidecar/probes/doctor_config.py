"""The starting config that `sidecar doctor --write-config` writes. No I/O."""

import math
import textwrap
from collections.abc import Iterator

import msgspec
import yaml

from sidecar.config import Config, Duration, Upstream, UpstreamUrl, parse_config
from sidecar.config.suggested import FLOORS, rounded_up
from sidecar.probes.doctor import Diagnosis
from sidecar.probes.doctor_evidence import MAX_QUOTE

# A first token also pays for a longer prompt and for a queue; later ones only for a fuller batch.
_HEADROOM = {"first_token": 10, "tpot": 5}
_LONG_REPLY_TOKENS = 2000
_BASIS = {
    "first_token": f"{_HEADROOM['first_token']} times what was measured, for longer prompts and a"
    f" queue; at least {Duration(FLOORS['first_token'])!s}",
    "tpot": f"time per token: {_HEADROOM['tpot']} times what was measured, for a busy engine;"
    f" at least {Duration(FLOORS['tpot'])!s}",
    "completion": f"a reply of {_LONG_REPLY_TOKENS:,} tokens at those two targets",
}


def url_to_serve(url: UpstreamUrl) -> str:
    """Without credentials, and without the `/v1` that clients send themselves."""
    if not url.base_path.endswith("/v1"):
        return str(url)
    return str(url).removesuffix("/v1").removesuffix(":")


def starting_targets(diagnoses: list[Diagnosis]) -> dict[str, Duration]:
    """Those that follow from a measurement, of the slowest upstream."""
    speeds = [diagnosis.speed for diagnosis in diagnoses if diagnosis.speed]
    measured = {
        "first_token": [speed.first_token_s for speed in speeds],
        "tpot": [speed.tpot_s for speed in speeds if speed.tpot_s],
    }
    targets = {
        key: rounded_up(max(max(times) * _HEADROOM[key], FLOORS[key]))
        for key, times in measured.items()
        if times
    }
    if tpot := targets.get("tpot"):
        targets["completion"] = rounded_up(targets["first_token"] + _LONG_REPLY_TOKENS * tpot)
    return targets


def starting_config(config: Config, diagnoses: list[Diagnosis]) -> str:
    """Of `config`, only the upstreams are carried over."""
    lines = [
        "# Written by `sidecar doctor`. The targets are a start: they say what this engine can do,",
        "# not what your users need. After real traffic, see `sidecar report --suggest-targets`.",
        "upstreams:",
    ]
    for upstream, diagnosis in zip(config.upstreams, diagnoses, strict=True):
        lines += _upstream(upstream, diagnosis)
    defaults, targets = parse_config({}), starting_targets(diagnoses)
    name = defaults.default_class
    slowest = ", from the slowest upstream" if len(diagnoses) > 1 else ""
    lines += [
        "classes:",
        f"  {name}:  # every request, until a rule chooses another class",
        f"    goal: {defaults.classes[name].goal:.0%}  # the share that should meet the targets",
        "    targets:" + (f"  # rounded up{slowest}" if targets else ""),
    ]
    for key, default in msgspec.structs.asdict(defaults.classes[name].targets).items():
        if key in targets:
            lines.append(f"      {key}: {targets[key]!s}  # {_BASIS[key]}")
        elif default:
            lines.append(f"      {key}: {default!s}  # not measured, so this is the default")
    return "\n".join(lines) + "\n"


def _upstream(upstream: Upstream, diagnosis: Diagnosis) -> Iterator[str]:
    note = "Not measured, because no chat completion could be timed."
    if diagnosis.speed:
        # `ascii` escapes whatever could end the comment.
        note = f"Measured on {(diagnosis.model or '')[:MAX_QUOTE]!a}: {diagnosis.speed}."
    if upstream.url.authorization:
        note += " The URL's user and password are left out."
    yield from textwrap.wrap(note, 100, initial_indent="  # ", subsequent_indent="  # ")
    entry = msgspec.to_builtins(upstream, enc_hook=str) | {"url": url_to_serve(upstream.url)}
    given = {key: value for key, value in entry.items() if value is not None}
    text = yaml.safe_dump([given], sort_keys=False, width=math.inf)
    yield from (f"  {line}" for line in text.splitlines())
