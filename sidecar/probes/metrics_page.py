"""Fetches a page of metrics, and parses it without holding up the event loop."""

import asyncio
from collections.abc import Mapping

import msgspec

from sidecar.config import Upstream, UpstreamUrl
from sidecar.probes.client import NoAnswerError, ProbeResponse, UpstreamClient
from sidecar.probes.metrics_text import ScrapedSeries, SeriesFilter

MAX_PAGE_BYTES = 16 * 2**20
MAX_SERIES = 4096


class PageError(Exception):
    """A page of metrics could not be read. The message holds nothing that the server sent."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class MetricsPage:
    """The page at `url`, or the upstream's own `/metrics`."""

    def __init__(
        self, upstream: Upstream, url: UpstreamUrl | None, environ: Mapping[str, str]
    ) -> None:
        self._path = "" if url and url.base_path else "/metrics"
        if url:
            # The engine's key goes to no other server.
            same = (url.origin, url.socket_path) == (upstream.url.origin, upstream.url.socket_path)
            key = upstream.api_key_env if same else None
            upstream = msgspec.structs.replace(upstream, url=url, api_key_env=key)
        self._client = UpstreamClient(upstream, environ=environ)

    async def read(
        self, wanted: SeriesFilter, query: str = ""
    ) -> tuple[ProbeResponse, list[ScrapedSeries]]:
        try:
            reply = await self._client.get(self._path + query, MAX_PAGE_BYTES)
        except NoAnswerError as error:
            raise PageError(f"cannot be read: {error}") from None
        if not reply.ok:
            raise PageError(f"answered {reply.status}", reply.status)
        # A sum over part of a page would be a wrong number.
        if len(reply.body) >= MAX_PAGE_BYTES:
            raise PageError(f"is longer than {MAX_PAGE_BYTES // 2**20} MiB")
        series: list[ScrapedSeries] = []
        for found in wanted.slices(reply.body):
            series += found
            if len(series) > MAX_SERIES:
                raise PageError(f"has more than {MAX_SERIES} series to add up")
            await asyncio.sleep(0)
        return reply, series
