"""What the schema's types cannot say: settings that must agree, and files that must open."""

import re
import ssl
from collections.abc import Callable
from pathlib import Path

from sidecar.config.convert import SettingError, suggestion
from sidecar.config.schema import Config
from sidecar.config.yaml_file import KeyPath


def check(config: Config) -> None:
    _check_classes(config)
    _check_paths(config)
    _check_files(config)
    if len(config.upstreams) > 1:
        raise SettingError(("upstreams",), "this version takes one; run a sidecar for each")
    if config.admission.max_concurrency is not None:
        raise SettingError(
            ("admission", "max_concurrency"), "this version only observes; leave it null"
        )
    if config.listen.port and str(config.listen) == str(config.admin_listen):
        # Blame the one that was moved, since only that has a line to point at.
        if config.listen.port == Config(classes={}).admin_listen.port:
            raise SettingError(("listen",), "must differ from admin_listen")
        raise SettingError(("admin_listen",), "must differ from listen")


def _check_classes(config: Config) -> None:
    for name in config.classes:
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", name):
            raise SettingError(("classes", name), "name a class with a-z, 0-9, _ and -")
    uses: dict[KeyPath, str] = {("default_class",): config.default_class}
    for i, rule in enumerate(config.class_rules):
        uses["class_rules", i, "class"] = rule.class_name
        if rule.max_input_tokens and rule.max_input_tokens < (rule.min_input_tokens or 0):
            raise SettingError(
                ("class_rules", i, "max_input_tokens"), "must be at least min_input_tokens"
            )
        digest = rule.credential_sha256
        if digest is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
            raise SettingError(
                ("class_rules", i, "credential_sha256"),
                "expected 64 hex digits, from: printf %s KEY | sha256sum",
            )
    for at, name in uses.items():
        if name not in config.classes:
            raise SettingError(at, f"no class {name!r}; {suggestion(name, config.classes)}")


def _check_paths(config: Config) -> None:
    paths: dict[KeyPath, str | None] = {
        **{("routes", i, "path"): route.path for i, route in enumerate(config.routes)},
        **{("class_rules", i, "route"): rule.route for i, rule in enumerate(config.class_rules)},
        **{("allowed_paths", i): path for i, path in enumerate(config.allowed_paths or ())},
    }
    for at, path in paths.items():
        if path is not None and not path.startswith(("/", "*")):
            raise SettingError(at, f"{path!r} must start with /")


def _check_files(config: Config) -> None:
    for i, upstream in enumerate(config.upstreams):
        if upstream.ca_file:
            at = ("upstreams", i, "ca_file")
            if not upstream.url.tls:
                raise SettingError(at, "applies only to an https URL")
            _must_exist(at, upstream.ca_file)
            _must_load(at, upstream.ssl_context, "not a PEM certificate")
    if config.tls:
        _must_exist(("tls", "cert_file"), config.tls.cert_file)
        _must_exist(("tls", "key_file"), config.tls.key_file)
        _must_load(("tls",), config.tls.ssl_context, "not a PEM certificate and its plain key")
    for name, model in config.models.items():
        if model.tokenizer:
            _must_exist(("models", name, "tokenizer"), model.tokenizer)


def _must_exist(at: KeyPath, path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        raise SettingError(at, f"{path}: {error.strerror}") from None


def _must_load(at: KeyPath, load: Callable[[], object], problem: str) -> None:
    try:
        load()
    except ssl.SSLError:
        raise SettingError(at, problem) from None
    except OSError as error:
        raise SettingError(at, str(error.strerror)) from None
