"""What a user says of an engine, by flags or in a file, and the model that follows from it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from msgspec import Meta, field
from msgspec.structs import replace

from sidecar.config import Config
from sidecar.config.schema import ConfigSection
from sidecar.config.values import Delay, Duration
from sidecar.planning.calibrate.files import calibrate_on_files
from sidecar.planning.calibrate.fleet import with_replicas_apart
from sidecar.planning.calibrate.procedure import calibrate
from sidecar.planning.calibrate.structure import USUAL_CHUNK_TOKENS
from sidecar.planning.simulate import EngineCalibration, EngineModel, PlanError
from sidecar.planning.traces import Trace
from sidecar.planning.traces.workload import Rate

_LEAST_VARIATION, _MOST_VARIATION = 0.001, 10
_SLOWEST_PER_S, _FASTEST_PER_S = 1 / 86_400, 10**6
_LONGEST_TOKEN, _LONGEST_START = Duration(60), Duration(30 * 86_400)


class TokenTime(Duration):
    @classmethod
    def parse(cls, value: object) -> Self:
        seconds = Duration.parse(value)
        # Elsewhere a bare number is seconds, but vendors quote this one in milliseconds.
        if seconds >= 1 and not str(value).strip()[-1].isalpha():
            raise ValueError(f"{value} needs a unit, such as {value}ms")
        return cls(seconds)


class Modelled(NamedTuple):
    model: EngineModel
    # None if the speeds were stated.
    calibration: EngineCalibration | None


class EngineSpec(ConfigSection, frozen=True, kw_only=True):
    """One replica: measured in `calibrate`, or stated as two speeds, or stated as one rate."""

    calibrate: list[Path] = field(default_factory=list)
    # Prompt tokens a second for the whole replica, and the time between two tokens of one reply.
    prefill_rate: Annotated[float, Meta(ge=1, le=10**9)] | None = None
    token_time: TokenTime | None = None
    service_rate: Rate | None = None
    service_variation: float | None = None
    slots: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    cold_start: Delay | None = None

    def check(self, name: Callable[[str], str] = str) -> None:
        """Raises PlanError. `name` spells a key as the user would."""
        speeds = ("prefill_rate", "token_time")
        given = {key for key in self.__struct_fields__ if getattr(self, key) not in (None, [])}
        ways = [key for key in ("calibrate", *speeds, "service_rate") if key in given]
        if len(ways) > 1 and tuple(ways) != speeds:
            raise PlanError(f"give {name(ways[0])} or {name(ways[-1])}, not both")
        needs = {"prefill_rate": ("token_time", "slots"), "token_time": ("prefill_rate",)}
        for key, others in (needs | {"service_variation": ("service_rate",)}).items():
            if key in given and (lacking := [name(k) for k in others if k not in given]):
                raise PlanError(f"{name(key)} needs {' and '.join(lacking)}")
        rate, variation = self.service_rate, self.service_variation
        if rate is not None and not _SLOWEST_PER_S <= rate <= _FASTEST_PER_S:
            raise PlanError(f"{name('service_rate')} must be from 1/day to {_FASTEST_PER_S}/s")
        if variation and not _LEAST_VARIATION <= variation <= _MOST_VARIATION:
            limits = f"0, or from {_LEAST_VARIATION} to {_MOST_VARIATION}"
            raise PlanError(f"{name('service_variation')} must be {limits}")
        for key, most in (("token_time", _LONGEST_TOKEN), ("cold_start", _LONGEST_START)):
            if (getattr(self, key) or 0) > most:
                raise PlanError(f"{name(key)} must be at most {most}")

    def model(self, trace: Trace, config: Config) -> Modelled | None:
        """None if nothing was said, and the trace does not show how it was served."""
        calibration, slots = None, self.slots or 1
        if self.service_rate:
            noise = self.service_variation or 0.0
            model = EngineModel(
                slots=slots, service_s=slots / self.service_rate, decode_noise=noise
            )
        elif self.prefill_rate and self.token_time:
            model = EngineModel(
                slots=slots,
                prefill_per_token_s=1 / self.prefill_rate,
                prefill_batch_tokens=USUAL_CHUNK_TOKENS,
                step_s=(float(self.token_time),),
            )
        elif self.calibrate or trace.measured:
            # A period lacks the requests that shared the engine at its edges.
            sources = [Path(source) for source in trace.sources if trace.is_period]
            if files := self.calibrate or (all(map(Path.is_file, sources)) and sources):
                calibration = calibrate_on_files(files, config)
            else:
                calibration = calibrate(with_replicas_apart(trace), config)
            model = replace(calibration.model, slots=self.slots or calibration.model.slots)
        else:
            return None
        given = self.cold_start, config.autoscaling.cold_start
        cold_start_s = next((float(s) for s in given if s is not None), model.cold_start_s)
        return Modelled(replace(model, cold_start_s=cold_start_s), calibration)
