"""Validates what the schema's types cannot: settings that must agree, and files that must open."""

import math
import re
import ssl
from collections.abc import Callable
from pathlib import Path

from sidecar.config.convert import SettingError, suggestion
from sidecar.config.schema import ANONYMOUS, NOBODY, OTHER_TEAMS, UNNAMED_PREFIX, Config, Upstream
from sidecar.config.yaml_file import KeyPath


def check(config: Config) -> None:
    _check_classes(config)
    _check_teams(config)
    _check_paths(config)
    _check_files(config)
    _check_upstreams(config)
    _check_slots(config)
    _check_overflow(config)
    _check_prices(config)
    if config.buffer_budget < 2 * (largest := config.limits.max_request_bytes):
        raise SettingError(
            ("limits", "max_buffered_bytes"),
            f"must be at least twice max_request_bytes, which is {largest!s}",
        )
    if config.listen.port and str(config.listen) == str(config.admin_listen):
        # Blame the one that was moved, since only that has a line to point at.
        if config.listen.port == Config(classes={}).admin_listen.port:
            raise SettingError(("listen",), "must differ from admin_listen")
        raise SettingError(("admin_listen",), "must differ from listen")


def is_class_name(name: str) -> bool:
    return re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", name) is not None


def _check_classes(config: Config) -> None:
    for name in config.classes:
        if not is_class_name(name):
            raise SettingError(("classes", name), "name a class with a-z, 0-9, _ and -")
    uses: dict[KeyPath, str] = {("default_class",): config.default_class}
    for i, rule in enumerate(config.class_rules):
        uses["class_rules", i, "class"] = rule.class_name
        if rule.max_input_tokens and rule.max_input_tokens < (rule.min_input_tokens or 0):
            raise SettingError(
                ("class_rules", i, "max_input_tokens"), "must be at least min_input_tokens"
            )
        if rule.credential_sha256 is not None:
            _check_digest(("class_rules", i, "credential_sha256"), rule.credential_sha256)
    for name, team in config.teams.items():
        if team.class_name is not None:
            uses["teams", name, "class"] = team.class_name
    for i, name in enumerate(config.overflow.data_boundary.classes if config.overflow else ()):
        uses["overflow", "data_boundary", "classes", i] = name
    for at, name in uses.items():
        if name not in config.classes:
            raise SettingError(at, f"no class {name!r}; {suggestion(name, config.classes)}")


def team_name_problem(name: str) -> str | None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        return "name a team with letters, digits, _ . and -"
    if name.lower() in (ANONYMOUS, OTHER_TEAMS, NOBODY) or name.startswith(UNNAMED_PREFIX):
        return f"the sidecar gives the name {name!r} by itself; choose another"
    return None


def _check_teams(config: Config) -> None:
    owners: dict[object, str] = {}
    for name, team in config.teams.items():
        if team.is_unnamed(name):
            continue
        if problem := team_name_problem(name):
            raise SettingError(("teams", name), problem)
        if not (team.credential_sha256 or team.headers):
            raise SettingError(("teams", name), "needs credential_sha256 or headers")
        if team.headers and not config.trusted_proxies:
            raise SettingError(
                ("teams", name, "headers"), "count only from trusted_proxies, and there is none"
            )
        for i, digest in enumerate(team.credential_sha256):
            _check_digest(("teams", name, "credential_sha256", i), digest)
        headers = frozenset((header.lower(), value) for header, value in team.headers.items())
        for digest in team.credential_sha256 or [""]:
            if (owner := owners.setdefault((digest.lower(), headers), name)) != name:
                raise SettingError(("teams", name), f"has requests that are {owner!r}'s already")


def _check_digest(at: KeyPath, digest: str) -> None:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise SettingError(at, "expected 64 hex digits, from: printf %s KEY | sha256sum")


def _check_upstreams(config: Config) -> None:
    names = [upstream.name for upstream in config.upstreams]
    for i, name in enumerate(names):
        if name in names[:i]:
            raise SettingError(("upstreams", i), f"two upstreams are named {name!r}; set `name`")
        if config.upstreams[i].url.base_path != config.upstreams[0].url.base_path:
            raise SettingError(("upstreams", i, "url"), "every upstream needs the same base path")
    if len(names) > 1 and config.probes.engine_metrics_url:
        raise SettingError(("probes", "engine_metrics_url"), "applies only to a single upstream")


def _check_slots(config: Config) -> None:
    auto = config.admission.auto
    if auto.least > auto.most:
        raise SettingError(("admission", "auto", "min"), f"must be at most max, {auto.most}")
    limits = config.concurrency_limits
    slots = sum(auto.most if limit == "auto" else limit or math.inf for limit in limits)
    reserved = 0
    for name, settings in config.classes.items():
        at, reserved = ("classes", name), reserved + settings.reserved_slots
        if settings.reserved_slots > (settings.max_slots or math.inf):
            raise SettingError((*at, "reserved_slots"), "must be at most max_slots")
        if settings.reserved_slots and settings.spare_only:
            raise SettingError((*at, "reserved_slots"), "cannot go with spare_only")
        if reserved > slots:
            raise SettingError(
                (*at, "reserved_slots"), f"the classes reserve {reserved} slots of only {slots}"
            )
        lower = (other for other in config.classes.values() if other.priority < settings.priority)
        if settings.stopping_rule and not any(lower):
            raise SettingError((*at, "stopping_rule"), "no class has a lower priority to stop")


def _check_overflow(config: Config) -> None:
    overflow = config.overflow
    if overflow is None:
        return
    if not overflow.reviewed_as_substitute:
        raise SettingError(
            ("overflow", "reviewed_as_substitute"),
            "must be true: first review the remote models' output as a substitute for your own",
        )
    if overflow.daily_cap is None:
        raise SettingError(
            ("overflow",),
            "needs the key 'daily_cap', with a value; add `daily_cap: 50` to spend at most"
            f" 50 {overflow.price.currency} a day, or `daily_cap: none` to spend without limit",
        )
    if not overflow.models:
        raise SettingError(("overflow", "models"), "map a local model's name to the remote one's")
    if any(upstream.name == overflow.name for upstream in config.upstreams):
        raise SettingError(("overflow", "name"), f"an upstream is named {overflow.name!r} too")
    if overflow.data_boundary.tenants != "any" and not config.trusted_proxies:
        raise SettingError(
            ("overflow", "data_boundary", "tenants"),
            "only a peer in trusted_proxies can name a tenant, and there is none",
        )
    for i, route in enumerate(overflow.routes):
        if not re.fullmatch(r"(/[\w.-]+)+", route, re.ASCII):
            raise SettingError(("overflow", "routes", i), f"{route!r} is not a plain path")
        if overflow.url.base_path.endswith("/v1") and route.startswith("/v1/"):
            raise SettingError(("overflow", "url"), f"leave /v1 off, because {route} is added")


def _check_prices(config: Config) -> None:
    prices = config.prices
    if prices is None:
        return
    if not re.fullmatch(r"[^\s\d.,]{1,16}", prices.currency) or not prices.currency.isprintable():
        raise SettingError(("prices", "currency"), "write a short name or a sign, such as USD")
    if prices.gpu_hour is not None and prices.purchase:
        raise SettingError(("prices", "purchase"), "cannot go with gpu_hour; give one of them")
    given = prices.gpu_hour, prices.purchase, prices.energy, prices.upkeep_per_month
    if all(price is None for price in given):
        raise SettingError(("prices",), "needs gpu_hour, purchase, energy or upkeep_per_month")
    if config.overflow and (other := config.overflow.price.currency) != prices.currency:
        raise SettingError(
            ("prices", "currency"),
            f"is {prices.currency!r}, but overflow.price.currency is {other!r};"
            " nothing is converted, so give both in one currency",
        )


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
    servers: dict[KeyPath, Upstream] = {("upstreams", i): u for i, u in enumerate(config.upstreams)}
    if config.overflow:
        servers["overflow",] = config.overflow.upstream
    for place, upstream in servers.items():
        if upstream.ca_file:
            at = (*place, "ca_file")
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
