"""Posts one message. Errors from aiohttp quote the URL, so none of their text leaves this file."""

import asyncio
from urllib.parse import urlsplit

import aiohttp

from sidecar import __version__
from sidecar.clock import Clock
from sidecar.config import Address
from sidecar.config.schema import SecretUrl

TIMEOUT = 10.0
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"llm-slo-sidecar/{__version__}"}


async def post(url: SecretUrl, body: bytes, clock: Clock) -> str | None:
    """Why it was not accepted, or None if it was."""
    is_local = Address(urlsplit(url.secret).hostname or "", 0).is_loopback
    try:
        async with asyncio.timeout(None) as limit:
            timer = clock.call_later(TIMEOUT, lambda: limit.reschedule(0))
            try:
                status = await _status(url, body, use_proxy=not is_local)
            finally:
                timer.cancel()
    except TimeoutError:
        return f"no answer in {TIMEOUT:g} s"
    except aiohttp.ClientSSLError:
        return "TLS failed"
    except aiohttp.ClientConnectorDNSError:
        return "the host's name was not found"
    except aiohttp.ClientConnectorError:
        return "no connection"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return type(error).__name__
    return None if 200 <= status < 300 else f"status {status}"


async def _status(url: SecretUrl, body: bytes, *, use_proxy: bool) -> int:
    # Messages are rare, so no connection is kept. A redirect would turn the POST into a GET.
    async with (
        aiohttp.ClientSession(trust_env=use_proxy, headers=_HEADERS) as session,
        session.post(url.secret, data=body, allow_redirects=False) as response,
    ):
        return response.status
