"""Whether this sidecar is one of a fleet, and with what."""

from sidecar.config import Config, ConfigError
from sidecar.fleet.tracker import FleetTracker
from sidecar.ledger.keyed import KeyedTracker
from sidecar.ledger.tracker import Tracker
from sidecar.record import Hasher


def tracker_type_for(config: Config, shared: Hasher | None) -> type[Tracker]:
    if shared:
        return FleetTracker if config.fleet.store else KeyedTracker
    if config.fleet.store:
        raise ConfigError(
            "fleet.store needs SIDECAR_FLEET_KEY, the same for every sidecar;"
            " make one with: openssl rand -hex 32"
        )
    return Tracker
