"""The flags that say how fast a replica is, and the model that they give."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidecar.cli.common import fail, parse_flag, seconds
from sidecar.cli.trace_options import TraceFlags
from sidecar.config import Config
from sidecar.config.values import Delay, Duration

if TYPE_CHECKING:
    from sidecar.planning.simulate import EngineCalibration, EngineModel
    from sidecar.planning.traces import Trace

_LEAST_VARIATION, _MOST_VARIATION = 0.001, 10
_SLOWEST_PER_S, _FASTEST_PER_S = 1 / 86_400, 10**6
_LONGEST_S = 30 * 86_400


def _engine(flag: str, metavar: str, text: str, **more: Any) -> object:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="The engine", **more)


Calibrate = Annotated[
    list[Path] | None,
    _engine("--calibrate", "JOURNAL", "Fit the engine to this.", show_default="FILE, if a journal"),
]
ServiceRate = Annotated[
    str | None, _engine("--service-rate", "RATE", "Assume that a replica serves this, as 8/min.")
]
Slots = Annotated[
    int | None,
    _engine("--slots", "N", "How many a replica runs at once.", min=1, max=100_000),
]
ServiceVariation = Annotated[
    float | None,
    _engine("--service-variation", "RATIO", "Of an assumed time: 0 is fixed, 1 is exponential."),
]
ColdStart = Annotated[
    str | None, _engine("--cold-start", "TIME", "Until a new replica takes requests.")
]


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """Making one checks the flags, and exits 2 if they are bad."""

    calibrate: list[Path] | None = None
    service_rate: str | None = None
    slots: int | None = None
    service_variation: float | None = None
    cold_start: str | None = None

    def __post_init__(self) -> None:
        if self.calibrate and self.service_rate is not None:
            fail("pass --calibrate or --service-rate, not both")
        if self.service_variation is not None and self.service_rate is None:
            fail("--service-variation needs --service-rate")
        _rate(self.service_rate)
        variation = self.service_variation
        if variation and not _LEAST_VARIATION <= variation <= _MOST_VARIATION:
            fail(f"--service-variation must be 0, or from {_LEAST_VARIATION} to {_MOST_VARIATION}")
        time("--cold-start", self.cold_start)

    def model(
        self, trace: "Trace", config: Config
    ) -> "tuple[EngineModel, EngineCalibration | None] | None":
        """None if no flag gives one, and the trace is no journal. It may raise PlanError."""
        from msgspec.structs import replace

        from sidecar.planning.simulate import EngineModel

        calibration, slots = None, self.slots or 1
        if per_s := _rate(self.service_rate):
            noise = self.service_variation or 0.0
            model = EngineModel(slots=slots, service_s=slots / per_s, decode_noise=noise)
        elif self.calibrate or trace.measured:
            from sidecar.planning.calibrate import calibrate
            from sidecar.planning.plan.fleet import with_replicas_apart

            journal = TraceFlags().read(self.calibrate) if self.calibrate else trace
            calibration = calibrate(with_replicas_apart(journal), config, self.slots)
            model = calibration.model
        else:
            return None
        given = time("--cold-start", self.cold_start), config.autoscaling.cold_start
        cold_start_s = next((float(s) for s in given if s is not None), model.cold_start_s)
        return replace(model, cold_start_s=cold_start_s), calibration


def time(flag: str, text: str | None, *, may_be_zero: bool = True) -> float | None:
    if text is None:
        return None
    value = seconds(flag, text, Delay if may_be_zero else Duration)
    if value > _LONGEST_S:
        fail(f"{flag} must be at most {Duration(_LONGEST_S)}")
    return value


def _rate(text: str | None) -> float | None:
    from sidecar.planning.traces.workload import Rate

    if text is None:
        return None
    per_s = float(parse_flag("--service-rate", Rate.parse, text))
    if not _SLOWEST_PER_S <= per_s <= _FASTEST_PER_S:
        fail(f"--service-rate must be from 1/day to {_FASTEST_PER_S}/s")
    return per_s
