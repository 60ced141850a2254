"""The upstreams in force, and how a reload changes them. Everything else reads `statuses`."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError, Upstream
from sidecar.observers import UpstreamStatus
from sidecar.probes.health import HealthProbe
from sidecar.probes.runner import Probes

# How long a reload or a replacement waits for its first look at an upstream.
FIRST_CHECK_WITHIN = 5.0


class _Access(NamedTuple):
    """All that connections and probes are made from."""

    # Of the engine, and of its metrics. What was learned holds for as long as these do.
    urls: tuple[str, str]
    settings: tuple[object, ...]

    @classmethod
    def of(cls, config: Config, upstream: Upstream) -> "_Access":
        try:
            certificates = upstream.ca_file and hash(upstream.ca_file.read_bytes())
        except OSError as error:
            raise ConfigError(f"{upstream.ca_file}: {error.strerror}") from None
        credentials = upstream.url.authorization, upstream.api_key_env
        urls = str(upstream.url), str(config.probes.engine_metrics_url)
        return cls(urls, (certificates, credentials, upstream.engine))


@dataclass
class UpstreamChange:
    config: Config
    access: dict[str, _Access]
    # Those that are added, or are reached in another way from now on.
    renewed: dict[str, UpstreamStatus]


def loss_of_service(
    before: Mapping[str, Iterable[str]], after: Iterable[UpstreamStatus], unready: Sequence[str]
) -> str | None:
    """`before` has the models of each upstream that is ready now, and `unready` are new ones."""
    ready = [status for status in after if status.ready]
    served = {model for status in ready for model in status.listed_models}
    for name, models in before.items() if unready else ():
        if not (ready and served.issuperset(models)):
            return (
                f"the new upstream {', '.join(unready)} is not ready, and no other can take the"
                f" requests of {name}"
            )
    return None


class UpstreamSet:
    def __init__(
        self,
        config: Config,
        statuses: list[UpstreamStatus],
        probes: Probes,
        on_gone: Callable[[str], None],
    ) -> None:
        """`on_gone` is told of a name whose engine is no longer ours."""
        self._statuses, self._probes, self._on_gone = statuses, probes, on_gone
        self._access = {each.name: _Access.of(config, each) for each in config.upstreams}

    def plan(self, config: Config) -> UpstreamChange:
        """Changes nothing. Raises `ConfigError`."""
        if not config.upstreams:
            raise ConfigError("it has no upstream")
        access = {each.name: _Access.of(config, each) for each in config.upstreams}
        renewed = [name for name in access if access[name] != self._access.get(name)]
        renewed += [each.name for each in self._statuses if each.removed and each.name in access]
        return UpstreamChange(config, access, {name: UpstreamStatus(name) for name in renewed})

    async def check(self, change: UpstreamChange, clock: Clock, environ: Mapping[str, str]) -> None:
        """Learns whether the new ones are ready, and their models, before any request needs to.

        Raises `ConfigError` if one is not, and the change would leave a served model with none.
        """
        probes = [
            HealthProbe(each, change.renewed[each.name], clock, environ=environ)
            for each in change.config.upstreams
            if each.name in change.renewed
        ]
        checks = [asyncio.create_task(probe.refresh()) for probe in probes]
        try:
            await asyncio.wait(checks, timeout=FIRST_CHECK_WITHIN)
        finally:
            await asyncio.gather(*(probe.close() for probe in probes))
        unready = [name for name, status in change.renewed.items() if not status.ready]
        before = {s.name: s.listed_models for s in self._statuses if s.ready and not s.removed}
        if loss := loss_of_service(before, self._after(change), unready):
            raise ConfigError(f"{loss}; reload again when it is")

    def apply(self, change: UpstreamChange) -> None:
        after, leaving = self._after(change), []
        for status in self._statuses:
            name = status.name
            if name in change.renewed:
                self._probes.remove(name)
                if change.access[name].urls != self._access[name].urls:
                    self._on_gone(name)
                elif change.renewed[name].model_list is None or not change.renewed[name].ready:
                    change.renewed[name].model_list = status.model_list
            elif name not in change.access:
                status.removed = True
                leaving.append(status)
        self._statuses[:] = after + leaving
        self._access |= change.access
        for upstream in change.config.upstreams:
            if upstream.name in change.renewed:
                self._probes.add(change.config, upstream, change.renewed[upstream.name])
        self._probes.configure(change.config)

    def drop_finished(self, has_requests: Callable[[str], bool]) -> None:
        for status in [s for s in self._statuses if s.removed and not has_requests(s.name)]:
            self._probes.remove(status.name)
            self._statuses.remove(status)
            del self._access[status.name]
            self._on_gone(status.name)

    def _after(self, change: UpstreamChange) -> list[UpstreamStatus]:
        known = {status.name: status for status in self._statuses} | change.renewed
        return [known[name] for name in change.access]
