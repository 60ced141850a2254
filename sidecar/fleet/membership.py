"""Whether this sidecar is one of a fleet, and with what."""

from typing import Any

from sidecar.config import Config, ConfigError
from sidecar.fleet.tracker import FleetTracker
from sidecar.ledger.keyed import KeyedTracker
from sidecar.ledger.tracker import Tracker
from sidecar.state import Hasher


def tracker_type_for(config: Config, shared: Hasher | None) -> type[Tracker]:
    if shared:
        return FleetTracker if config.fleet.store else KeyedTracker
    if config.fleet.store:
        raise ConfigError(
            "fleet.store needs SIDECAR_FLEET_KEY, the same for every sidecar;"
            " make one with: openssl rand -hex 32"
        )
    return Tracker


def linking_rules(config: Config) -> dict[str, Any]:
    """For the journal, so that its reader can link as the sidecars would have."""
    classes = {
        name: {
            "targets": settings.targets.by_objective(),
            "task_completion": _seconds(settings.task_completion),
            "tasks_end_by_api": settings.tasks_end_by_api,
            "excuse_abandonment_within": _seconds(settings.excuse_abandonment_within),
        }
        for name, settings in config.classes.items()
    }
    return {
        "retry_window": float(config.retry_window),
        "task_idle": float(config.tasks.idle),
        "classes": classes,
    }


def _seconds(duration: float | None) -> float | None:
    return None if duration is None else float(duration)
