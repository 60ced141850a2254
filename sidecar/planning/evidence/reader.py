"""Reads a plan, and finds every mistake that can be found before the first request is sent."""

import os
import re
from pathlib import Path

import msgspec

from sidecar.config import Upstream
from sidecar.config.checks import is_class_name
from sidecar.config.convert import SettingError, convert
from sidecar.config.yaml_file import KeyPath, YamlError, place_of, read_yaml
from sidecar.planning.evidence import layout
from sidecar.planning.evidence.commands import files_named, is_runnable
from sidecar.planning.evidence.credentials import credential_in
from sidecar.planning.evidence.plan import QUALITY_VERSIONS, EvidenceError, EvidencePlan, TaskType

# They are scripts and settings, and are read whole to look for credentials.
_MAX_INCLUDED_BYTES = 16 * 2**20


def read_plan(file: Path) -> EvidencePlan:
    """Its paths stay as written, relative to the plan's folder."""
    if file.is_dir():
        raise EvidenceError(f"{file} is a folder; name a plan, or check a package with --verify")
    try:
        document, lines = read_yaml(file)
    except YamlError as error:
        raise EvidenceError(str(error)) from None
    try:
        plan = convert(document, EvidencePlan)
        _check(plan, file.parent)
    except SettingError as error:
        raise EvidenceError(error.located(place_of(error.at, file, lines))) from None
    return plan


def upstream_of(plan: EvidencePlan, home: Path) -> Upstream:
    target = plan.target
    ca_file = target.ca_file and home / target.ca_file
    return Upstream(url=target.url, api_key_env=target.api_key_env, ca_file=ca_file)


def files_to_copy(plan: EvidencePlan, home: Path) -> dict[Path, KeyPath]:
    """What a rerun needs from the plan's folder, each with the key that names it."""
    scripts = {
        path: at
        for at, command in plan.commands().items()
        for path in files_named(command, home)
        if _is_inside(path) and (path.suffix in (".py", ".sh") or os.access(home / path, os.X_OK))
    }
    return scripts | {path: ("include", i) for i, path in enumerate(plan.include)}


def _is_inside(path: Path) -> bool:
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _check(plan: EvidencePlan, home: Path) -> None:
    try:
        msgspec.json.encode(plan, enc_hook=str)
    except UnicodeEncodeError:
        raise SettingError((), "an escape such as \\ud83d is half a character; type it") from None
    if not plan.task_types:
        raise SettingError(("task_types",), "name at least one")
    for name, kind in plan.task_types.items():
        _check_task_type(plan, name, kind)
    names = [failure.name for failure in plan.failures]
    for i, name in enumerate(names):
        if name in names[:i]:
            raise SettingError(("failures", i, "name"), f"two failures are named {name!r}")
    api_key = _checked_key(plan, home)
    for at, command in plan.commands().items():
        if not command[0].strip() or any("\0" in word for word in command):
            raise SettingError(at, "is not a command")
        _refuse_credential(at, " ".join(command), api_key)
        if not is_runnable(command, home):
            program = command[0] if len(command) > 1 else command[0].split()[0]
            raise SettingError(at, f"{program!r} was not found, or is not executable")
    for path, at in files_to_copy(plan, home).items():
        if not _is_inside(path) or not str(path).isprintable():
            raise SettingError(at, "name a file inside the plan's folder")
        if path.parts[0].lower() in layout.RESERVED:
            raise SettingError(at, f"a package has its own {path.parts[0]}; rename it")
        _check_copied(at, home / path, api_key)


def _check_task_type(plan: EvidencePlan, name: str, kind: TaskType) -> None:
    at = ("task_types", name)
    if not is_class_name(name):
        raise SettingError(at, "name a task type as its class is named, with a-z, 0-9, _ and -")
    if not kind.targets.by_objective() and kind.task_completion is None:
        raise SettingError(at, "needs `targets`, such as {completion: 30s}, or `task_completion`")
    for key in ("on_failure", "permitted_interruption"):
        if plan.failures and getattr(kind, key) is None:
            raise SettingError(at, f"needs the key {key!r}, since the plan has failures")
    if kind.quality is None:
        return
    for key in QUALITY_VERSIONS:
        if not plan.versions.get(key, "").strip():
            raise SettingError(("versions",), f"needs the key {key!r}: quality is tied to it")
    try:
        re.compile(kind.quality.regex or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise SettingError((*at, "quality", "regex"), f"not a valid regex: {error}") from None


def _checked_key(plan: EvidencePlan, home: Path) -> str | None:
    upstream = upstream_of(plan, home)
    api_key = upstream.api_key(os.environ)
    if upstream.ca_file:
        _check_copied(("target", "ca_file"), upstream.ca_file, api_key)
        try:
            upstream.ssl_context()
        except OSError:
            raise SettingError(("target", "ca_file"), "not a PEM certificate") from None
    return api_key


def _check_copied(at: KeyPath, file: Path, api_key: str | None) -> None:
    try:
        if not file.is_file() or file.stat().st_size > _MAX_INCLUDED_BYTES:
            raise SettingError(at, f"{file} is not a file of up to 16 MiB")
        _refuse_credential(at, file.read_text(errors="replace"), api_key)
    except OSError as error:
        raise SettingError(at, f"{file}: {error.strerror}") from None


def _refuse_credential(at: KeyPath, text: str, api_key: str | None) -> None:
    if kind := credential_in(text, api_key):
        raise SettingError(
            at, f"seems to hold {kind}, and would go into the package; use a $VARIABLE instead"
        )
