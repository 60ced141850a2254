"""One class's settings and counts, over all its lanes."""

from dataclasses import dataclass

from msgspec.structs import replace

from sidecar.config import RequestClass


@dataclass(slots=True, eq=False)
class ClassQueue:
    name: str
    settings: RequestClass
    queued: int = 0
    running: int = 0
    paused: bool = False

    def retire(self) -> None:
        """A class that is no longer configured keeps no slot from the others."""
        self.settings = replace(self.settings, reserved_slots=0)
