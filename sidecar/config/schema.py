"""Every setting, with its default."""

import re
import ssl
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field

from sidecar.config.values import Address, Delay, Duration, IpRange, OptionalText, Size, UpstreamUrl

Engine = Literal["vllm", "sglang", "llamacpp", "ollama", "tgi", "triton", "simulated", "unknown"]
DialectName = Literal[
    "openai_chat",
    "openai_completions",
    "openai_responses",
    "openai_embeddings",
    "anthropic",
    "ollama",
    "llamacpp",
    "tgi",
    "sglang",
    "opaque",
]
WebhookFormat = Literal["auto", "alertmanager", "alertmanager_api", "slack"]
Count = Annotated[int, Meta(ge=1)]
CountOrZero = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
# Bounded, so that no sum of them overflows.
Money = Annotated[float, Meta(ge=0, le=10**15)]
Watts = Annotated[float, Meta(ge=0, le=10**7)]
# It may be written in any letter case, as in a header, and is kept in lower case.
ClassName = Annotated[str, Meta(extra={"lower": True})]
Concurrency = Count | Literal["auto"] | None

# The teams that the sidecar names by itself.
ANONYMOUS, OTHER_TEAMS, NOBODY, UNNAMED_PREFIX = "anonymous", "other", "nobody", "key-"

_SHORTEST_DEFAULT_MAX_WAIT = 5 * 60.0


class SecretUrl:
    """A URL that is itself a credential. No text form of it, and no error, has any part of it."""

    def __init__(self, secret: str) -> None:
        self.secret = secret

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        try:
            parts = urlsplit(text)
            valid = (parts.hostname or "").encode("idna") and parts.port != 0
        except ValueError:
            valid = False
        one_word = text.isprintable() and " " not in text
        if not (valid and one_word and parts.scheme in ("http", "https")):
            raise ValueError("not a URL; write it like https://host/path, with no spaces")
        return cls(text)

    def __repr__(self) -> str:
        return "(secret)"


class StoreUrl(SecretUrl):
    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        scheme, _, rest = text.partition("://")
        if scheme not in ("redis", "rediss", "valkey", "valkeys"):
            rest = ""
        try:
            SecretUrl.parse(f"http://{rest}")
            database = urlsplit(f"http://{rest}").path.strip("/")
            int(database or 0)
        except ValueError:
            raise ValueError(
                "not a store's URL; write it like redis://:password@host:6379/0,"
                " with any / ? # or @ in the password percent-encoded"
            ) from None
        return cls(f"{scheme.replace('valkey', 'redis')}://{rest}")


class ConfigSection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Upstream(ConfigSection, frozen=True, kw_only=True):
    url: UpstreamUrl
    given_name: str | None = field(default=None, name="name")
    engine: Engine | None = None
    ca_file: Path | None = None
    api_key_env: str | None = None
    # Instead of `admission.max_concurrency`.
    max_concurrency: Concurrency = None
    # Instead of those that it lists.
    models: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)] | None = None

    @property
    def name(self) -> str:
        return self.given_name or self.url.socket_path or self.url.authority

    def api_key(self, environ: Mapping[str, str]) -> str | None:
        """The key that `api_key_env` names, if it is set and can go in a header."""
        # A secret read from a file often ends in a newline.
        key = environ.get(self.api_key_env or "", "").strip()
        return key if key and key.isprintable() else None

    def ssl_context(self) -> ssl.SSLContext | None:
        return ssl.create_default_context(cafile=self.ca_file) if self.url.tls else None


class Tls(ConfigSection, frozen=True, kw_only=True):
    cert_file: Path
    key_file: Path

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context


class Targets(ConfigSection, frozen=True, kw_only=True):
    wait: Duration | None = None
    first_token: Duration | None = None
    first_usable: Duration | None = None
    tpot: Duration | None = None
    silence: Duration | None = None
    completion: Duration | None = None

    def by_objective(self) -> dict[str, float]:
        return {k: float(v) for k, v in msgspec.structs.asdict(self).items() if v is not None}


class StoppingRule(ConfigSection, frozen=True, kw_only=True):
    after: Duration
    action: Literal["pause", "shed"] = "pause"
    resume_after: Duration = Duration(60)


class RequestClass(ConfigSection, frozen=True, kw_only=True):
    goal: Annotated[float, Meta(gt=0, lt=1)] = 0.95
    priority: int = 20
    targets: Targets = Targets()
    task_completion: Duration | None = None
    tasks_end_by_api: bool = False
    excuse_abandonment_within: Duration | None = None
    reserved_slots: CountOrZero = 0
    max_slots: Count | None = None
    spare_only: bool = False
    # Instead of `admission.max_wait`.
    max_wait: Duration | None = None
    stopping_rule: StoppingRule | None = None


# As a file would write them, because a file's classes are laid over these key by key.
DEFAULT_CLASSES = {
    "interactive": {
        "goal": 0.99,
        "priority": 30,
        "targets": {"wait": "5s", "first_token": "10s", "silence": "30s", "completion": "10m"},
    },
    "long_running": {
        "goal": 0.95,
        "priority": 20,
        "targets": {"wait": "60s", "silence": "2m", "completion": "30m"},
    },
    "batch": {"goal": 0.95, "priority": 10, "targets": {"completion": "1h"}},
}


class ClassRule(ConfigSection, frozen=True, kw_only=True):
    """Chooses `class_name` for a request that meets every condition given."""

    class_name: ClassName = field(name="class")
    route: str | None = None
    model: str | None = None
    stream: bool | None = None
    min_input_tokens: Count | None = None
    max_input_tokens: Count | None = None
    credential_sha256: str | None = None
    headers: dict[str, str] = {}


class TeamSettings(ConfigSection, frozen=True, kw_only=True):
    """A request is this team's if it has one of the credentials, and all of the headers."""

    credential_sha256: list[str] = []
    # They count only from `trusted_proxies`.
    headers: dict[str, str] = {}
    class_name: ClassName | None = field(default=None, name="class")
    weight: Annotated[float, Meta(ge=0.001, le=1000)] = 1
    max_slots: Count | None = None

    def is_unnamed(self, name: str) -> bool:
        """Whether these are the settings of a team under the name that the sidecar gave it."""
        is_given = name == ANONYMOUS or re.fullmatch(UNNAMED_PREFIX + "[0-9a-f]{8}", name)
        return bool(is_given) and not (self.credential_sha256 or self.headers)


class RouteMapping(ConfigSection, frozen=True, kw_only=True):
    path: str
    dialect: DialectName
    stream: bool | None = None


class Model(ConfigSection, frozen=True, kw_only=True):
    reasoning: Literal["auto", "preopened", "none"] = "auto"
    tokenizer: Path | None = None


class Timeouts(ConfigSection, frozen=True, kw_only=True):
    connect: Duration | None = Duration(10)
    # Long enough to load a large model from disk and then prefill a long prompt on a CPU.
    first_token: Duration | None = Duration(30 * 60)
    # Engines go quiet while they hide reasoning or hold back a tool call until it is whole.
    silence: Duration | None = Duration(10 * 60)
    # Off, because nothing tells a long answer from a stalled one when it is not streamed.
    non_streaming: Duration | None = None
    # As in nginx. It runs from the first byte of a request's head.
    client_head: Duration = Duration(60)
    client_stall: Duration | None = Duration(5 * 60)
    # Above the 60 s to 10 min of common load balancers, so that they close first.
    client_idle: Duration = Duration(15 * 60)
    # vLLM, SGLang and llama.cpp close idle connections at 5 s.
    upstream_idle: Duration = Duration(4)


class Limits(ConfigSection, frozen=True, kw_only=True):
    max_request_bytes: Size = Size(64 * 2**20)
    # Tokens and baggage outgrow the usual 8 KiB.
    max_header_bytes: Size = Size(64 * 2**10)
    max_headers: Count = 256
    # Tool schemas reach a few dozen. Python's own decoders give out a little under 1,000.
    max_json_depth: Annotated[int, Meta(ge=1, le=500)] | None = 256
    # Bytes a second. The worst mobile links manage several times this.
    min_upload_rate: Size = Size(2**10)
    max_requests_per_second: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    # Room for 10,000 streams, as many queued, and as many idle.
    max_connections: Count = 30_000
    max_admin_connections: Count = 256
    # None: see `Config.buffer_budget`.
    max_buffered_bytes: Size | None = None
    max_parse_bytes: Size = Size(16 * 2**20)
    max_models: Count = 32
    max_teams: Count = 64
    max_tokenizer_jobs: Count = 64
    recent_requests: Count = 1000
    max_lineages: Count = 20_000
    max_tasks: Count = 10_000
    max_journal_queue: Count = 20_000
    max_fleet_queue: Count = 20_000
    live_history: Duration = Duration(30 * 60)


class AutoRange(ConfigSection, frozen=True, kw_only=True):
    least: Count = field(default=1, name="min")
    start: Count = 4
    most: Count = field(default=1024, name="max")


class Admission(ConfigSection, frozen=True, kw_only=True):
    # For each upstream.
    max_concurrency: Concurrency = None
    auto: AutoRange = AutoRange()
    policy: Literal["fifo", "priority", "deadline"] = "priority"
    ageing: Duration | None = Duration(30)
    # None: only under `priority`, because the other two promise an exact order.
    fair_share: bool | None = None
    max_queue: CountOrZero = 1000
    max_queue_bytes: Size = Size(256 * 2**20)
    # None: see `max_wait_of`.
    max_wait: Duration | None = None
    refuse_late: bool = False
    # None: only if there is a limit, or several upstreams.
    hold_while_unready: bool | None = None

    def max_wait_of(self, settings: RequestClass) -> float:
        """Unless it is set, until waiting alone would miss a target, and at least 5 minutes."""
        if given := settings.max_wait or self.max_wait:
            return given
        targets = settings.targets
        missable = targets.wait, targets.first_token, targets.first_usable, targets.completion
        nearest = min(filter(None, missable), default=settings.task_completion)
        return max(nearest or 0, _SHORTEST_DEFAULT_MAX_WAIT)

    def due_within(self, settings: RequestClass) -> float:
        """What the `deadline` policy allows a request that names no deadline."""
        return settings.targets.completion or self.max_wait_of(settings)


class Retries(ConfigSection, frozen=True, kw_only=True):
    max_retries: CountOrZero = 0
    budget: Annotated[float, Meta(ge=0, le=1)] = 0.1
    backoff: Delay = Delay(0.25)


class DataBoundary(ConfigSection, frozen=True, kw_only=True):
    classes: Annotated[list[ClassName], Meta(min_length=1)]
    tenants: Annotated[list[str], Meta(min_length=1)] | Literal["any"]


class Price(ConfigSection, frozen=True, kw_only=True):
    input_per_million: Amount
    output_per_million: Amount
    cached_input_per_million: Amount | None = None
    currency: OptionalText
    as_of: date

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
    name: OptionalText = OptionalText("overflow")
    ca_file: Path | None = None
    api_key_env: OptionalText | None = None
    when_wait_exceeds: Delay
    data_boundary: DataBoundary
    models: dict[str, OptionalText]
    price: Price
    # In the price's currency. A file must give it, and `checks` says how.
    daily_cap: Money | Literal["none"] | None = None
    # What the cap allows for a reply whose request sets no limit.
    assumed_output_tokens: Annotated[int, Meta(ge=1, le=10**9)] = 32_768
    reviewed_as_substitute: bool
    routes: Annotated[list[str], Meta(min_length=1)] = field(
        default_factory=lambda: ["/v1/chat/completions"]
    )
    max_concurrency: Count = 64

    @property
    def cap(self) -> float | None:
        return None if isinstance(self.daily_cap, str) else self.daily_cap

    @property
    def upstream(self) -> Upstream:
        return Upstream(
            url=self.url, given_name=self.name, ca_file=self.ca_file, api_key_env=self.api_key_env
        )


class Shutdown(ConfigSection, frozen=True, kw_only=True):
    delay: Delay = Delay(0)
    drain: Delay = Delay(5 * 60)


class MetricSettings(ConfigSection, frozen=True, kw_only=True):
    buckets: Annotated[list[Duration], Meta(min_length=1)] | None = None


class TaskSettings(ConfigSection, frozen=True, kw_only=True):
    header: OptionalText | None = None
    from_trace_id: bool = False
    infer: bool = True
    idle: Duration = Duration(5 * 60)


class ProbeSettings(ConfigSection, frozen=True, kw_only=True):
    interval: Duration = Duration(2)
    engine: bool = True
    engine_metrics_url: UpstreamUrl | None = None
    gpu: bool = True
    # Indexes or UUIDs. Empty means every GPU that can be seen.
    gpus: list[str] = []
    dcgm_url: UpstreamUrl | None = None


class Tracing(ConfigSection, frozen=True, kw_only=True):
    keep_failed_and_late: bool = False


class Retention(ConfigSection, frozen=True, kw_only=True):
    max_age: Duration | None = Duration(30 * 86400)
    max_size: Size | None = Size(2**30)
    # Of the hourly totals and the incidents, which outlast the requests.
    max_totals_age: Duration | None = Duration(400 * 86400)


class Notify(ConfigSection, frozen=True, kw_only=True):
    webhook: SecretUrl | None = None
    format: WebhookFormat = "auto"
    # What messages call this sidecar. By default the host's name and the proxy's port.
    instance: str | None = None
    repeat: Duration | None = Duration(4 * 3600)


class Fleet(ConfigSection, frozen=True, kw_only=True):
    store: StoreUrl | None = None
    # No request waits for the store. This is how late a record or a count can be when it hangs.
    timeout: Duration = Duration(1)


class Autoscaling(ConfigSection, frozen=True, kw_only=True):
    """Only exported: Prometheus works out the replicas."""

    # Requests that one replica serves at once. None: its limit, or as many as it ran when full.
    slots: Count | None = None
    headroom: Annotated[float, Meta(ge=0, le=10)] = 0.25
    min_replicas: Count = 1
    # None: as measured.
    cold_start: Delay | None = None


class Purchase(ConfigSection, frozen=True, kw_only=True):
    price: Money
    life_years: Annotated[float, Meta(ge=0.01, le=100)]


class Energy(ConfigSection, frozen=True, kw_only=True):
    per_kwh: Money
    # Of each GPU, for whenever its power is not measured.
    gpu_watts: Watts
    # Of the rest of a replica, which nothing measures.
    other_watts: Watts = 0


class Prices(ConfigSection, frozen=True, kw_only=True):
    """Of one replica. What is left out is not priced."""

    currency: OptionalText
    as_of: date
    # A part of a shared GPU may be given.
    gpus: Annotated[float, Meta(ge=0.001, le=10_000)] = 1
    gpu_hour: Money | None = None
    purchase: Purchase | None = None
    energy: Energy | None = None
    upkeep_per_month: Money | None = None


class Log(ConfigSection, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"
    requests: bool = False


class Config(ConfigSection, frozen=True, kw_only=True):
    upstreams: list[Upstream] = []
    listen: Address = Address("127.0.0.1", 8800)
    admin_listen: Address = Address("127.0.0.1", 8801)
    tls: Tls | None = None
    trusted_proxies: list[IpRange] = []
    allowed_hosts: list[str] = []
    routes: list[RouteMapping] = []
    allowed_paths: list[str] | None = None
    default_class: ClassName = "interactive"
    classes: dict[ClassName, RequestClass]
    class_rules: list[ClassRule] = []
    teams: dict[str, TeamSettings] = {}
    models: dict[str, Model] = {}
    request_usage: bool = True
    admission: Admission = Admission()
    autoscaling: Autoscaling = Autoscaling()
    retries: Retries = Retries()
    overflow: Overflow | None = None
    prices: Prices | None = None
    retry_window: Duration = Duration(60)
    tasks: TaskSettings = TaskSettings()
    fleet: Fleet = Fleet()
    # A file, `auto` for one in the state folder, or None for no journal.
    journal: OptionalText | None = OptionalText("auto")
    retention: Retention = Retention()
    probes: ProbeSettings = ProbeSettings()
    tracing: Tracing = Tracing()
    notify: Notify = Notify()
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()
    shutdown: Shutdown = Shutdown()
    metrics: MetricSettings = MetricSettings()
    log: Log = Log()

    @property
    def urls_by_name(self) -> dict[str, str]:
        """The upstreams', without their credentials."""
        return {upstream.name: str(upstream.url) for upstream in self.upstreams}

    def concurrency_of(self, upstream: Upstream) -> Concurrency:
        return upstream.max_concurrency or self.admission.max_concurrency

    @property
    def concurrency_limits(self) -> list[Concurrency]:
        """One for each upstream, or just one if the file leaves its upstream to a flag."""
        return [*map(self.concurrency_of, self.upstreams)] or [self.admission.max_concurrency]

    def share_of(self, team: str | None) -> str | None:
        """Once any team is named, the rest have one share, so that made-up keys gain nothing."""
        names_any = any(not each.is_unnamed(name) for name, each in self.teams.items())
        return OTHER_TEAMS if names_any and team not in self.teams else team

    @property
    def currency(self) -> str | None:
        priced = self.prices or (self.overflow.price if self.overflow else None)
        return str(priced.currency) if priced else None

    @property
    def buffer_budget(self) -> Size:
        """Unless it is set, it grows with the two limits that it would otherwise undercut."""
        needed = self.admission.max_queue_bytes + 4 * self.limits.max_request_bytes
        return self.limits.max_buffered_bytes or Size(max(needed, 512 * 2**20))

    @property
    def holds_while_unready(self) -> bool:
        if self.admission.hold_while_unready is not None:
            return self.admission.hold_while_unready
        return len(self.upstreams) > 1 or any(map(self.concurrency_of, self.upstreams))
