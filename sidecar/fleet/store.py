"""The connection to Valkey or Redis. Nothing that it raises holds any part of the URL."""

import asyncio
import contextlib
import errno
import re
from importlib import resources
from typing import Any, NamedTuple

import msgspec
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from sidecar.config import ConfigError


class StoreError(Exception):
    """Its text is fit for a log."""


class StoreReply(NamedTuple):
    time: float
    # None if the batch did not ask.
    same_key: bool | None
    notices: list[bytes]
    answers: list[bytes]


class FleetStore:
    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        try:
            # Never sent twice: a claim that was granted would be refused the second time.
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=None)
            self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, exceptions.RedisError):
            raise ConfigError("fleet.store: the URL has an option that is not valid") from None
        source = resources.files(__package__).joinpath("exchange.lua").read_text()
        self._script = self._redis.register_script(source)

    async def exchange(self, batch: dict[str, Any]) -> StoreReply:
        try:
            async with asyncio.timeout(self._timeout):
                told = await self._script(args=[msgspec.json.encode(batch)])
            kind = tuple[int, int, int, list[bytes], list[bytes]]
            seconds, microseconds, same_key, notices, answers = msgspec.convert(
                [*map(int, told[:3]), *told[3:]], kind
            )
        except TimeoutError:
            raise StoreError(f"no answer within {self._timeout:g} s") from None
        except Exception as error:  # The client's parser can raise anything at a stranger's bytes.
            raise StoreError(_reason(error)) from None
        if len(answers) != len(batch["questions"]):
            raise StoreError("its answer is not that of Valkey or Redis")
        same = None if same_key < 0 else bool(same_key)
        return StoreReply(seconds + microseconds / 1e6, same, notices, answers)

    async def close(self) -> None:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(self._timeout):
                await self._redis.aclose()


def _reason(error: Exception) -> str:
    """Never the error's own text, in which a server may repeat a password."""
    if isinstance(error, exceptions.AuthenticationError):
        return "it refused the user name or password"
    if isinstance(error, exceptions.NoPermissionError):
        return "this user may not run scripts on the keys llm-slo:*"
    if isinstance(error, exceptions.ReadOnlyError):
        return "it is a read-only replica"
    if isinstance(error, exceptions.OutOfMemoryError):
        return "it is out of memory"
    if isinstance(error, exceptions.ConnectionError | OSError):
        number = re.match(r"Error (\d+) ", str(error))
        name = errno.errorcode.get(int(number[1])) if number else None
        return "no connection" + (f" ({name})" if name else "")
    if isinstance(error, exceptions.ResponseError):
        return "it refused the script; it must be Valkey or Redis 6.2+, and not a cluster"
    return "its answer is not that of Valkey or Redis"
