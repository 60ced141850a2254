"""Gathers settings. A flag beats a `SIDECAR_*` variable, which beats the file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sidecar.config.checks import check
from sidecar.config.convert import SettingError, convert, with_lower_keys
from sidecar.config.schema import DEFAULT_CLASSES, Config
from sidecar.config.yaml_file import KeyPath, YamlError, read_yaml

_ALIASES: dict[KeyPath, KeyPath] = {
    ("upstream",): ("upstreams", 0, "url"),
    ("max_concurrency",): ("admission", "max_concurrency"),
}
_LIST_KEYS = ("trusted_proxies", "allowed_hosts", "allowed_paths", "buckets", "tenants")


class ConfigError(Exception):
    """Bad settings. The message names the file and line, variable or flag, and the key."""


def load_config(
    path: Path | None, environ: Mapping[str, str], flags: Mapping[str, object] | None = None
) -> Config:
    """`flags` maps a dotted key, or an alias of one, to its value; None means not given."""
    document: dict[str, Any] = {}
    sources: dict[KeyPath, str] = {}
    if path:
        try:
            document, lines = read_yaml(path)
        except YamlError as error:
            raise ConfigError(str(error)) from None
        sources = {at: f"{path}:{line}" for at, line in lines.items()}
    document = _with_lower_classes(document, sources)
    for source, keys, value in (*_from_environment(environ), *_from_flags(flags or {})):
        at = _ALIASES.get(keys, keys)
        document = _with_value(document, at, value)
        sources = {key: place for key, place in sources.items() if key[: len(at)] != at}
        sources[at] = source
        for length in range(1, len(at)):
            sources.setdefault(at[:length], source)
    return _build(document, sources)


def parse_config(document: Mapping[str, Any]) -> Config:
    """The config that a file with these contents would give."""
    return _build(_with_lower_classes(dict(document), {}), {})


def _build(document: dict[str, Any], sources: Mapping[KeyPath, str]) -> Config:
    try:
        config = convert(_merged({"classes": DEFAULT_CLASSES}, document), Config)
        check(config)
    except SettingError as error:
        raise _located(error, sources) from None
    return config


def _with_lower_classes(document: dict[str, Any], sources: dict[KeyPath, str]) -> dict[str, Any]:
    """Before the defaults and the variables, which name them in lower case, are laid over them."""
    if not isinstance(classes := document.get("classes"), dict):
        return document
    try:
        classes = with_lower_keys(classes, ("classes",))
    except SettingError as error:
        raise _located(error, sources) from None
    for at in [at for at in sources if at[:1] == ("classes",) and at[1:]]:
        sources["classes", str(at[1]).lower(), *at[2:]] = sources.pop(at)
    return document | {"classes": classes}


def _located(error: SettingError, sources: Mapping[KeyPath, str]) -> ConfigError:
    at = error.at
    source = next((sources[at[:n]] for n in range(len(at), -1, -1) if at[:n] in sources), None)
    return ConfigError(error.located(source))


def _merged(defaults: Any, given: Any) -> Any:
    if not isinstance(defaults, dict) or not isinstance(given, dict | None):
        return given
    return defaults | {k: _merged(defaults.get(k), v) for k, v in (given or {}).items()}


def _from_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, KeyPath, object]]:
    for name, value in sorted(environ.items()):
        keys = tuple(name.removeprefix("SIDECAR_").lower().split("__"))
        # Other SIDECAR_ names are not ours to refuse: Kubernetes sets SIDECAR_PORT for a Service.
        is_setting = keys[0] in Config.__struct_fields__ or keys in _ALIASES or len(keys) > 1
        if name.startswith("SIDECAR_") and is_setting and value:
            yield name, keys, _listed(value) if keys[-1] in _LIST_KEYS else value


def _listed(text: str) -> str | list[str]:
    """One item stays text, as it may in a file, so that `off` keeps its meaning."""
    items = [item.strip() for item in text.split(",") if item.strip()]
    return items[0] if len(items) == 1 else items


def _from_flags(flags: Mapping[str, object]) -> Iterator[tuple[str, KeyPath, object]]:
    for key, value in flags.items():
        if value is not None:
            yield "--" + key.replace(".", "-").replace("_", "-"), tuple(key.split(".")), value


def _with_value(container: Any, at: KeyPath, value: object) -> Any:
    if not at:
        return value
    key = at[0]
    if isinstance(key, int):
        # `--upstream` replaces the file's URL but keeps the rest of that entry, such as its CA.
        first = container[0] if isinstance(container, list) and container else container
        return [_with_value(first, at[1:], value)]
    mapping = container if isinstance(container, dict) else {}
    return mapping | {key: _with_value(mapping.get(key), at[1:], value)}
