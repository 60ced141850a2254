"""Settings of what watches the traffic: probes, metrics, journal, webhook, fleet and log."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from msgspec import Meta

from sidecar.config.schema.section import ConfigSection
from sidecar.config.values import Duration, Size, UpstreamUrl

WebhookFormat = Literal["auto", "alertmanager", "alertmanager_api", "slack"]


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


class MetricSettings(ConfigSection, frozen=True, kw_only=True):
    buckets: Annotated[list[Duration], Meta(min_length=1)] | None = None
    """These replace the edges of the latency histograms, which run from 1 ms to 1 h. Either way
    there is an edge at every target, and one at or above the longest time limit."""


class ProbeSettings(ConfigSection, frozen=True, kw_only=True):
    interval: Duration = Duration(2)
    """The probes take a reading this often. A reading expires after two intervals and 5 s."""
    engine: bool = True
    """The sidecar reads the engine's own metrics. Turn this off for a llama.cpp whose averaged
    gauges you rely on, since every scrape resets them, or that scrapes keep from falling asleep."""
    engine_metrics_url: UpstreamUrl | None = None
    """The engine's metrics are read here instead of at the upstream's `/metrics`, as Triton needs.
    A URL with no path gets `/metrics`. It applies only to a single upstream."""
    gpu: bool = True
    """The sidecar reads NVIDIA GPUs, if it can see any."""
    gpus: list[str] = []
    """Only these GPUs are read, by index or better by UUID. With none listed, all are read, because
    NVML ignores `CUDA_VISIBLE_DEVICES`."""
    dcgm_url: UpstreamUrl | None = None
    """GPUs are read from this DCGM exporter, which must be on the same node. Use it where the
    sidecar's container cannot see the GPU."""


class Tracing(ConfigSection, frozen=True, kw_only=True):
    keep_failed_and_late: bool = False
    """The spans of a request that failed or was late are exported even if its trace was not
    sampled. Such a trace has only the sidecar's spans, because the choice is made at the end."""


class Retention(ConfigSection, frozen=True, kw_only=True):
    max_age: Duration | None = Duration(30 * 86400)
    """Rows older than this are deleted."""
    max_size: Size | None = Size(2**30)
    """The oldest rows are deleted to keep the file under this size. A size under 256KiB counts as
    that."""
    max_totals_age: Duration | None = Duration(400 * 86400)
    """Hourly totals and incidents are kept for this long, so that a month's report is whole after
    its requests have gone."""


class Notify(ConfigSection, frozen=True, kw_only=True):
    webhook: SecretUrl | None = None
    """Incidents are posted to this URL. It is treated as a secret, and no log shows any part of
    it."""
    format: WebhookFormat = "auto"
    """The body is a Slack message (`slack`), alerts for Alertmanager to route (`alertmanager_api`),
    or what Alertmanager itself sends to a webhook (`alertmanager`). `auto` chooses the first for
    Slack's hosts, the second for a path that ends in `/api/v2/alerts`, and otherwise the third."""
    instance: str | None = None
    """Messages call this sidecar by this name. Unset, it is the host's name and the proxy's
    port."""
    repeat: Duration | None = Duration(4 * 3600)
    """A reminder is sent this often while an incident lasts, and `off` sends none. With
    `alertmanager_api` the alert is sent every minute regardless."""


class Fleet(ConfigSection, frozen=True, kw_only=True):
    store: StoreUrl | None = None
    """The sidecars share this Valkey or Redis, as in `redis://:password@host:6379/0`. For TLS write
    `rediss://` or `valkeys://`, with `?ssl_ca_certs=FILE` for an authority of your own. It needs
    the `fleet` extra, and the same `SIDECAR_FLEET_KEY` on every sidecar."""
    timeout: Duration = Duration(1)
    """The sidecar carries on alone when the store takes longer than this to answer. No request
    waits for the store, so this is only how late a record or a count can be."""


class Log(ConfigSection, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """Messages below this level are not logged."""
    format: Literal["auto", "json", "text"] = "auto"
    """Lines are JSON or text. `auto` is text on a terminal, and JSON elsewhere."""
    requests: bool = False
    """Each request is logged in one line, which is its record without the task and the tenant."""
