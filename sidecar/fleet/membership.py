"""Whether this sidecar is one of a fleet, and with what. One that is not loads no more of this."""

from typing import TYPE_CHECKING

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError
from sidecar.ledger.keyed import KeyedTracker
from sidecar.ledger.tracker import Tracker
from sidecar.observers import Faults
from sidecar.record import Hasher

if TYPE_CHECKING:
    from sidecar.fleet.store_client import StoreClient


def tracker_type_for(config: Config, shared: Hasher | None) -> type[Tracker]:
    if not config.fleet.store:
        return KeyedTracker if shared else Tracker
    if not shared:
        raise ConfigError(
            "fleet.store needs SIDECAR_FLEET_KEY, the same for every sidecar;"
            " make one with: openssl rand -hex 32"
        )
    from sidecar.fleet.tracker import FleetTracker

    return FleetTracker


def store_client_for(
    config: Config, tracker: Tracker, hasher: Hasher, clock: Clock, faults: Faults
) -> "StoreClient | None":
    if not config.fleet.store:
        return None
    from sidecar.fleet.store_client import StoreClient
    from sidecar.fleet.tracker import FleetTracker

    return (
        StoreClient(config, tracker, hasher, clock, faults)
        if isinstance(tracker, FleetTracker)
        else None
    )
