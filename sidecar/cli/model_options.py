"""The flags that say how fast a replica is."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import fail
from sidecar.config.convert import SettingError, convert

if TYPE_CHECKING:
    from sidecar.planning.calibrate.spec import EngineSpec


def _engine(metavar: str, text: str, **more: Any) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The engine", **more)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """Each is the key of the same name in an `EngineSpec`."""

    calibrate: Annotated[
        list[Path] | None,
        _engine(
            "FILE",
            "Fit the engine to this journal, or to a benchmark's results.",
            show_default="FILE, if a journal",
        ),
    ] = None
    prefill_rate: Annotated[
        str | None, _engine("N", "Assume that a replica reads this many prompt tokens a second.")
    ] = None
    token_time: Annotated[
        str | None, _engine("TIME", "Assume this between two tokens of a reply, such as 25ms.")
    ] = None
    slots: Annotated[str | None, _engine("N", "How many requests a replica runs at once.")] = None
    service_rate: Annotated[
        str | None, _engine("RATE", "Assume that a replica serves this, such as 8/min.")
    ] = None
    service_variation: Annotated[
        str | None, _engine("RATIO", "Of a --service-rate: 0 is fixed, 1 is exponential.")
    ] = None
    cold_start: Annotated[str | None, _engine("TIME", "Until a new replica takes requests.")] = None

    def spec(self) -> "EngineSpec":
        """Exits 2 if the flags are bad."""
        from sidecar.planning.calibrate.spec import EngineSpec

        try:
            spec = convert(dataclasses.asdict(self), EngineSpec)
        except SettingError as error:
            fail(f"{_flag(str(error.at[0]))}: {error}")
        spec.check(_flag)
        return spec


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
