"""Settings that involve money: the overflow, and the prices of one's own replicas."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from sidecar.config.schema.relay import Upstream
from sidecar.config.schema.section import Amount, ClassName, ConfigSection, Count
from sidecar.config.values import Delay, OptionalText, UpstreamUrl

# Bounded, so that no sum of them overflows.
Money = Annotated[float, Meta(ge=0, le=10**15)]
Watts = Annotated[float, Meta(ge=0, le=10**7)]


class DataBoundary(ConfigSection, frozen=True, kw_only=True):
    classes: Annotated[list[ClassName], Meta(min_length=1)]
    """Only requests of these classes may leave."""
    tenants: Annotated[list[str], Meta(min_length=1)] | Literal["any"]
    """Only requests of these tenants may leave, or with `any`, those of anyone. A tenant counts
    only from `trusted_proxies`."""


class Price(ConfigSection, frozen=True, kw_only=True):
    input_per_million: Amount
    """The service charges this for a million input tokens."""
    output_per_million: Amount
    """The service charges this for a million output tokens."""
    cached_input_per_million: Amount | None = None
    """The service charges this for a million cached input tokens. Unset, they cost the same as
    other input."""
    currency: OptionalText
    """These prices and the daily cap are in this currency."""
    as_of: date
    """The prices were true on this date."""

    def of(self, input_tokens: float, output_tokens: float, cached_tokens: float = 0) -> float:
        """The cached tokens are among the input tokens."""
        cached_price = self.cached_input_per_million
        return (
            (input_tokens - cached_tokens) * self.input_per_million
            + cached_tokens * (self.input_per_million if cached_price is None else cached_price)
            + output_tokens * self.output_per_million
        ) / 1e6


class Overflow(ConfigSection, frozen=True, kw_only=True):
    url: UpstreamUrl
    """This is the remote service's address. Leave `/v1` off."""
    name: OptionalText = OptionalText("overflow")
    """Records and labels call the service by this name. Sidecars with the same state folder, name
    and currency share one daily cap."""
    ca_file: Path | None = None
    """This PEM file is trusted instead of the system's certificate authorities."""
    api_key_env: OptionalText | None = None
    """This variable holds your key for the service. A caller's own key is never sent there."""
    when_wait_exceeds: Delay
    """A request may leave once its predicted or real wait passes this."""
    data_boundary: DataBoundary
    """This says whose prompts may leave."""
    models: dict[str, OptionalText]
    """This maps each local model's name to the remote one's. Requests for other models stay."""
    price: Price
    """This is what the service charges, for the records and the daily cap."""
    daily_cap: Money | Literal["none"] | None = None
    """The sidecar may spend this much in a day, from 00:00 UTC. A request leaves only if the most
    that it could cost fits in what is left. You must give it, as an amount or as `none` for no cap.
    Each sidecar of a fleet has a cap of its own."""
    assumed_output_tokens: Annotated[int, Meta(ge=1, le=10**9)] = 32_768
    """The cap allows for a reply of this many tokens when a request sets no limit. Set it to the
    remote model's maximum to be sure of the cap."""
    reviewed_as_substitute: bool
    """This must be `true`, to say that someone has compared the remote models' output with your own
    model's."""
    routes: Annotated[list[str], Meta(min_length=1)] = field(
        default_factory=lambda: ["/v1/chat/completions"]
    )
    """Only requests to these paths may leave."""
    max_concurrency: Count = 64
    """This many requests may be at the service at once. Further ones stay queued."""

    @property
    def cap(self) -> float | None:
        return None if isinstance(self.daily_cap, str) else self.daily_cap

    @property
    def upstream(self) -> Upstream:
        return Upstream(
            url=self.url, given_name=self.name, ca_file=self.ca_file, api_key_env=self.api_key_env
        )


class Purchase(ConfigSection, frozen=True, kw_only=True):
    price: Money
    """The whole replica cost this much to buy."""
    life_years: Annotated[float, Meta(ge=0.01, le=100)]
    """The price is spread evenly over this many years of 365 days."""


class Energy(ConfigSection, frozen=True, kw_only=True):
    per_kwh: Money
    """A kilowatt-hour costs this much."""
    gpu_watts: Watts
    """Each GPU is assumed to draw this much whenever its power is not measured."""
    other_watts: Watts = 0
    """The rest of a replica, such as its host and cooling, is assumed to draw this much."""


class Prices(ConfigSection, frozen=True, kw_only=True):
    currency: OptionalText
    """All prices are in this currency. Nothing is converted, so it must be the overflow's currency
    too."""
    as_of: date
    """The prices were true on this date. Results point out one that is over 180 days old, or in the
    future."""
    gpus: Annotated[float, Meta(ge=0.001, le=10_000)] = 1
    """A replica has this many GPUs, and `0.5` is half of a shared one. For a machine with no GPU,
    leave it at 1."""
    gpu_hour: Money | None = None
    """Renting one GPU for an hour costs this much."""
    purchase: Purchase | None = None
    """This prices hardware that you own. It cannot go with `gpu_hour`."""
    energy: Energy | None = None
    """This prices electricity. Leave it out if the rent covers that."""
    upkeep_per_month: Money | None = None
    """Anything else for one replica, such as space and staff, costs this much in a month of 730
    hours."""
