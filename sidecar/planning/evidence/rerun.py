"""Puts into a package what a rerun needs, and keeps credentials out of it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from sidecar.config.convert import SettingError
from sidecar.config.yaml_file import KeyPath
from sidecar.planning.evidence import package
from sidecar.planning.evidence.commands import Shell
from sidecar.planning.evidence.plan import EvidencePlan, WorkloadSpec
from sidecar.planning.evidence.samples import SampleSet

# They are scripts and settings, and are read whole to look for credentials.
_MAX_COPIED_BYTES = 16 * 2**20
# Only the usual forms. A value that starts with `$` is a variable, which is the remedy.
_VALUE = r"""["']?(?![$`<{/~.])[^\s"'&$]"""
_CREDENTIALS = {
    "a password in a URL": rf"://[^\s/:@]{{0,200}}:{_VALUE}[^\s/@]{{0,200}}@",
    "an authorization header": rf"\b(?:bearer|authorization:\s*basic|api-key:)\s+{_VALUE}{{6}}",
    "a key or a password": (
        rf"(?:(?:api[-_]?key|(?<![a-z])token|secret|password)=|--(?:api-key|token|password)\s+)"
        rf"{_VALUE}{{4}}|\bcurl\b.{{0,200}}\s(?:-u|--user)\s+[^\s:]+:{_VALUE}"
    ),
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
}
# Servers that check no key are given ones like "x" or "EMPTY", which any text may hold.
_SHORTEST_KEY = 8


def credential_in(text: str, api_key: str | None) -> str | None:
    """What kind it is, in words that give none of it away."""
    if api_key and len(api_key) >= _SHORTEST_KEY and api_key in text:
        return "the target's API key"
    return next((kind for kind, form in _CREDENTIALS.items() if re.search(form, text, re.I)), None)


def files_to_copy(plan: EvidencePlan, shell: Shell, api_key: str | None) -> dict[Path, Path]:
    """By their place in the package. Raises SettingError for a bad command or file."""
    named: dict[Path, KeyPath] = {}
    for at, command in plan.commands().items():
        if not command[0].strip() or any("\0" in word for word in command):
            raise SettingError(at, "is not a command")
        _refuse_credential(at, " ".join(command), api_key)
        if program := shell.missing_program(command):
            raise SettingError(at, f"{program!r} was not found, or is not executable")
        for path in shell.files_named(command):
            is_script = path.suffix in (".py", ".sh") or os.access(shell.home / path, os.X_OK)
            if is_script and ".." not in path.parts:
                named[path] = at
    named |= {path: ("include", i) for i, path in enumerate(plan.include)}
    for path, at in named.items():
        if (
            not path.parts
            or path.is_absolute()
            or ".." in path.parts
            or not str(path).isprintable()
        ):
            raise SettingError(at, "name a file inside the plan's folder")
        if path.parts[0].lower() in package.RESERVED:
            raise SettingError(at, f"a package has its own {path.parts[0]}; rename it")
    copies = {path: _checked(at, shell.home / path, api_key) for path, at in named.items()}
    if ca := plan.target.ca_file:
        copies[Path(package.CA_FILE)] = _checked(("target", "ca_file"), shell.home / ca, api_key)
    return copies


def write_rerun(
    folder: Path,
    plan: EvidencePlan,
    home: Path,
    copies: Mapping[Path, Path],
    samples: Mapping[str, SampleSet],
) -> None:
    """The copies, and the plan with its paths inside the folder."""
    copies, task_types = dict(copies), dict(plan.task_types)
    for name, found in samples.items():
        quality = replace(found.spec, samples=quality_file(name, "samples.jsonl"))
        if quality.json_schema:
            copies[schema := quality_file(name, "schema.json")] = home / quality.json_schema
            quality = replace(quality, json_schema=schema)
        task_types[name] = replace(task_types[name], quality=replace(quality, sha256=found.sha256))
    for path, source in copies.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / path)
    target = replace(plan.target, ca_file=plan.target.ca_file and Path(package.CA_FILE))
    workload = WorkloadSpec(files=[Path(package.TRACE)], peak=plan.workload.peak)
    plan = replace(plan, target=target, workload=workload, task_types=task_types)
    # From its values and not its text, whose comments and URL may hold a credential.
    document = _without_blanks(msgspec.to_builtins(plan, enc_hook=str))
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)
    package.write(folder / package.PLAN, text.encode())


def quality_file(task_type: str, what: str) -> Path:
    return Path(package.QUALITY, f"{task_type}.{what}")


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_blanks(v) for k, v in value.items() if v not in (None, [], {})}
    return [_without_blanks(item) for item in value] if isinstance(value, list) else value


def _checked(at: KeyPath, file: Path, api_key: str | None) -> Path:
    try:
        if not file.is_file() or file.stat().st_size > _MAX_COPIED_BYTES:
            raise SettingError(at, f"{file} is not a file of up to 16 MiB")
        _refuse_credential(at, file.read_text(errors="replace"), api_key)
    except OSError as error:
        raise SettingError(at, f"{file}: {error.strerror}") from None
    return file


def _refuse_credential(at: KeyPath, text: str, api_key: str | None) -> None:
    if kind := credential_in(text, api_key):
        raise SettingError(at, f"seems to hold {kind}; use a $VARIABLE, which is not stored")
