"""Settings: `schema` says what they are, `values` parses single ones, `loader` gathers them."""

from sidecar.config.loader import ConfigError, load_config, parse_config
from sidecar.config.schema import (
    ClassRule,
    Config,
    Limits,
    Model,
    RequestClass,
    RouteMapping,
    Timeouts,
    Upstream,
)
from sidecar.config.values import Address, Duration, Size, UpstreamUrl

__all__ = [
    "Address",
    "ClassRule",
    "Config",
    "ConfigError",
    "Duration",
    "Limits",
    "Model",
    "RequestClass",
    "RouteMapping",
    "Size",
    "Timeouts",
    "Upstream",
    "UpstreamUrl",
    "load_config",
    "parse_config",
]
