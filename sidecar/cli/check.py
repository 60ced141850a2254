from pathlib import Path
from typing import Annotated

import msgspec
import typer

from sidecar.cli.common import BAD_INPUT, JsonOption, fail, print_json
from sidecar.config import Config, ConfigError, load_config


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A YAML config.")],
    as_json: JsonOption = False,
) -> None:
    """Validate a config, without starting anything. With --json, print every setting."""
    from sidecar.proxy.tokenizers import load_tokenizers

    try:
        config = load_config(file, environ={})
        load_tokenizers(config)
    except ConfigError as error:
        if not as_json:
            fail(str(error))
        print_json({"valid": False, "error": str(error)})
        raise typer.Exit(BAD_INPUT) from None
    if as_json:
        print_json({"valid": True, "config": config})
    else:
        print(f"{file} is valid.", *_summary(config), sep="\n")


def _summary(config: Config) -> list[str]:
    upstreams = ", ".join(str(upstream.url) for upstream in config.upstreams)
    lines = [f"upstream: {upstreams or 'none here; pass --upstream or set SIDECAR_UPSTREAM'}"]
    lines += _routing(config) if len(config.upstreams) > 1 else []
    for name, settings in config.classes.items():
        targets = msgspec.structs.asdict(settings.targets)
        listed = ", ".join(f"{key} {target!s}" for key, target in targets.items() if target)
        default = " (default)" if name == config.default_class else ""
        lines.append(
            f"class {name}{default}: {settings.goal * 100:g}% within {listed or 'any time'}"
        )
    for name, team in config.teams.items():
        parts = [f"weight {team.weight:g}"]
        parts += [f"class {team.class_name}"] if team.class_name else []
        parts += [f"at most {team.max_slots} at once"] if team.max_slots else []
        lines.append(f"team {name}: {', '.join(parts)}")
    return lines + _scheduling(config)


def _routing(config: Config) -> list[str]:
    lines = [f"models of {u.name}: {', '.join(u.models)}" for u in config.upstreams if u.models]
    if unsaid := [upstream.name for upstream in config.upstreams if not upstream.models]:
        lines.append(
            f"models of {', '.join(unsaid)}: whatever each lists, which is not checked here;"
            " `sidecar doctor` shows where each model's requests will go"
        )
    return lines


def _scheduling(config: Config) -> list[str]:
    admission, lines = config.admission, []
    limits = config.concurrency_limits
    if any(limits):
        listed = ", ".join(str(limit or "none") for limit in limits)
        lines.append(f"limit: {listed}; the rest wait in {admission.policy} order")
    if overflow := config.overflow:
        classes, tenants = overflow.data_boundary.classes, overflow.data_boundary.tenants
        whose = "any tenant" if isinstance(tenants, str) else ", ".join(map(repr, tenants))
        lines.append(f"overflow: {', '.join(classes)} from {whose} may leave for {overflow.url}")
        cap = "none" if overflow.cap is None else f"{overflow.cap:g} {overflow.price.currency}"
        lines.append(f"overflow's daily cap: {cap}")
    return lines
