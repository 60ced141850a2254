"""Every setting, with its default.

The string under each field is its entry in docs/reference/settings.md, which `make generate`
writes. Python drops such strings when it compiles, so they cost a running sidecar nothing.
"""

from sidecar.config.schema.capacity import Admission, AutoRange, Autoscaling, Retries
from sidecar.config.schema.observing import (
    Fleet,
    Log,
    MetricSettings,
    Notify,
    ProbeSettings,
    Retention,
    SecretUrl,
    Tracing,
    WebhookFormat,
)
from sidecar.config.schema.relay import (
    DialectName,
    Engine,
    Limits,
    Model,
    RouteMapping,
    Shutdown,
    Timeouts,
    Tls,
    Upstream,
)
from sidecar.config.schema.section import (
    Amount,
    ClassName,
    Concurrency,
    ConfigSection,
    Count,
    CountOrZero,
)
from sidecar.config.schema.spending import (
    DataBoundary,
    Energy,
    Money,
    Overflow,
    Price,
    Prices,
    Purchase,
)
from sidecar.config.schema.traffic import (
    ANONYMOUS,
    DEFAULT_CLASSES,
    NOBODY,
    OTHER_TEAMS,
    UNNAMED_PREFIX,
    ClassRule,
    RequestClass,
    StoppingRule,
    Targets,
    TaskSettings,
    TeamSettings,
)
from sidecar.config.values import Address, Duration, IpRange, OptionalText, Size

__all__ = [
    "ANONYMOUS",
    "DEFAULT_CLASSES",
    "NOBODY",
    "OTHER_TEAMS",
    "UNNAMED_PREFIX",
    "Admission",
    "Amount",
    "AutoRange",
    "Autoscaling",
    "ClassName",
    "ClassRule",
    "Concurrency",
    "Config",
    "ConfigSection",
    "Count",
    "CountOrZero",
    "DataBoundary",
    "DialectName",
    "Energy",
    "Engine",
    "Fleet",
    "Limits",
    "Log",
    "MetricSettings",
    "Model",
    "Money",
    "Notify",
    "Overflow",
    "Price",
    "Prices",
    "ProbeSettings",
    "Purchase",
    "RequestClass",
    "Retention",
    "Retries",
    "RouteMapping",
    "SecretUrl",
    "Shutdown",
    "StoppingRule",
    "Targets",
    "TaskSettings",
    "TeamSettings",
    "Timeouts",
    "Tls",
    "Tracing",
    "Upstream",
    "WebhookFormat",
]


class Config(ConfigSection, frozen=True, kw_only=True):
    upstreams: list[Upstream] = []
    """An upstream is an LLM server that the sidecar forwards to. Several must have the same base
    path. `--upstream` keeps only the first entry, and replaces its URL."""
    listen: Address = Address("127.0.0.1", 8800)
    """Clients connect to this address. Unless it is on loopback, routes that administer the engine
    get a 403."""
    admin_listen: Address = Address("127.0.0.1", 8801)
    """Metrics, the admin API and the live page are served at this address."""
    tls: Tls | None = None
    """With this section, the proxy's port speaks HTTPS. The admin port does not."""
    trusted_proxies: list[IpRange] = []
    """Peers at these addresses or ranges, such as `10.0.0.0/8`, are believed. They may choose any
    class, name a tenant or a team, set a deadline that counts, and say when a request began."""
    allowed_hosts: list[str] = []
    """These names are accepted in `Host` besides local ones, where `*` matches any text. The admin
    port checks `Host` against DNS rebinding, and so does a loopback listener in front of Ollama."""
    routes: list[RouteMapping] = []
    """These are further inference routes to measure. They are tried before the built-in ones."""
    allowed_paths: list[str] | None = None
    """If this is set, only these paths pass through, besides `routes` and the main inference
    routes. `*` matches any text, but a route that administers the engine opens only if it is
    named."""
    default_class: ClassName = "interactive"
    """A request gets this class when neither its team nor a rule chooses one."""
    classes: dict[ClassName, RequestClass]
    """A class is a kind of traffic with its own targets. A file changes the three default classes
    key by key, and may add more, which start from the defaults in the table. Names may be written
    in any letter case."""
    class_rules: list[ClassRule] = []
    """The first rule whose conditions all hold chooses a request's class, unless its team has a
    class."""
    teams: dict[str, TeamSettings] = {}
    """A team is who sent a request. Each API key is a team by itself until you name it here. A
    request is a named team's if it has one of the keys and all of the headers. An entry with
    neither, under a name that the sidecar gave such as `key-1a2b3c4d` or `anonymous`, only gives
    that team settings."""
    models: dict[str, Model] = {}
    """These are settings for each model by name, or under `"*"` for all the others. A model that is
    named here always has its own `model` label."""
    request_usage: bool = True
    """The sidecar asks the engine for token counts in streams, and hides them from a client that
    did not ask. Without it, most engines' streams have estimated counts."""
    admission: Admission = Admission()
    """These decide how many requests run at once, and which of the rest goes next."""
    autoscaling: Autoscaling = Autoscaling()
    """These are only exported as metrics. A Prometheus rule works out the replicas from them."""
    retries: Retries = Retries()
    """These govern the retries that the sidecar makes itself. It makes none by default."""
    overflow: Overflow | None = None
    """An overflow is a remote service that takes requests which would wait too long. That sends
    your users' prompts to someone else and costs money, so you must say what may leave and how much
    may be spent."""
    prices: Prices | None = None
    """These are the prices of one replica, which is one upstream of one sidecar. There are no
    built-in prices, and what you leave out is not priced. Give at least one of `gpu_hour`,
    `purchase`, `energy` and `upkeep_per_month`."""
    retry_window: Duration = Duration(60)
    """A client's request counts as a retry if it comes within this time of the failure that it
    repeats."""
    tasks: TaskSettings = TaskSettings()
    """A task is the several calls that serve one job, such as an agent's turn."""
    fleet: Fleet = Fleet()
    """A fleet is several sidecars behind one load balancer, which share a store so that retries and
    tasks stay whole."""
    journal: OptionalText | None = OptionalText("auto")
    """The record of every request is kept in this SQLite file. `auto` is `journals/journal.db` in
    the state folder, and `off` keeps none."""
    retention: Retention = Retention()
    """These say how much the journal keeps. `off` lifts any of them."""
    probes: ProbeSettings = ProbeSettings()
    """Probes read the engine, the GPUs and the host. None of them can delay or fail a request."""
    tracing: Tracing = Tracing()
    """Tracing itself is switched on by the standard `OTEL_*` variables."""
    notify: Notify = Notify()
    """The sidecar can post each incident to a webhook, with no Prometheus."""
    timeouts: Timeouts = Timeouts()
    """These end a request or a connection. They are not targets, and there is no limit on a
    stream's total time."""
    limits: Limits = Limits()
    """These bound the sidecar's buffers and tables. A refusal names the setting that caused it."""
    shutdown: Shutdown = Shutdown()
    """These say what happens after SIGTERM or SIGINT."""
    metrics: MetricSettings = MetricSettings()
    """These shape the metrics that the admin port serves."""
    log: Log = Log()
    """The log goes to standard error, and never holds prompts, outputs or keys."""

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
