"""The page of limits has every bound that can be set, with the default that it really has."""

import re

import msgspec
import yaml

from sidecar.config import parse_config
from sidecar.config.schema import Overflow
from tests.programs import ROOT

PAGE = (ROOT / "docs/reference/limits.md").read_text()
LISTED = dict(re.findall(r"^\| `([a-z_]+\.[a-z_]+)` \| ([^|]+) \|", PAGE, re.MULTILINE))
DEFAULTS = msgspec.to_builtins(parse_config({}), enc_hook=str)


def test_every_bound_is_listed():
    bounds = {
        f"{section}.{key}"
        for section, settings in DEFAULTS.items()
        if isinstance(settings, dict)
        for key in settings
        if section in ("limits", "timeouts") or key.startswith("max_")
    }
    assert bounds - LISTED.keys() == set()


def test_every_listed_default_is_the_real_one():
    settings = {}
    for name, value in LISTED.items():
        section, key = name.split(".")
        settings.setdefault(section, {})[key] = value if value == "off" else yaml.safe_load(value)
    # There is no overflow by default, so its own defaults are read from its type.
    of_overflow = {field.name: field.default for field in msgspec.structs.fields(Overflow)}
    assert settings.pop("overflow").items() <= of_overflow.items()
    assert msgspec.to_builtins(parse_config(settings), enc_hook=str) == DEFAULTS


def test_the_budget_has_room_for_a_full_queue_and_the_largest_requests():
    assert f"{parse_config({}).buffer_budget!s} on defaults" in PAGE
    raised = {"admission": {"max_queue_bytes": "1GiB"}, "limits": {"max_request_bytes": "256MiB"}}
    assert str(parse_config(raised).buffer_budget) == "2GiB"
