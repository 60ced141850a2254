"""The remote service: what may leave for it, and exactly what it is sent."""

from collections.abc import Mapping, Sequence

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError
from sidecar.config.schema import Overflow
from sidecar.proxy.headers import Header, only
from sidecar.proxy.pool import Pool
from sidecar.tracking.timeline import Timeline

# A list of what may go, because a credential can be in any header.
_FORWARDED = frozenset({b"accept", b"anthropic-version"})


class OverflowRoute:
    def __init__(
        self, settings: Overflow, config: Config, clock: Clock, environ: Mapping[str, str]
    ) -> None:
        self.settings = settings
        self.pool = Pool(settings.upstream, clock, config.timeouts.upstream_idle)
        self._key = settings.upstream.api_key(environ)
        if settings.api_key_env and self._key is None:
            raise ConfigError(f"overflow.api_key_env: {settings.api_key_env} holds no key")

    def admits(self, timeline: Timeline, path: str) -> bool:
        settings, hints, ask = self.settings, timeline.hints, timeline.reply.ask
        boundary = settings.data_boundary
        return (
            timeline.class_name in boundary.classes
            and (boundary.tenants == "any" or (hints.trusted and hints.tenant in boundary.tenants))
            and ask.model in settings.models
            and path in settings.routes
            and not ask.only_loads_model
        )

    def headers(self, received: Sequence[Header], dialect: str) -> list[Header]:
        url = self.pool.url
        headers = [(b"Host", url.authority.encode()), (b"Content-Type", b"application/json")]
        headers += only(received, _FORWARDED)
        if self._key and dialect == "anthropic":
            headers.append((b"X-Api-Key", self._key.encode()))
        elif authorization := (f"Bearer {self._key}" if self._key else url.authorization):
            headers.append((b"Authorization", authorization.encode()))
        return headers
