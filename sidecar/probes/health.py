"""Keeps an `UpstreamStatus` current: whether the upstream is ready, what it is, what it serves.

Only an answer or a failed connection changes readiness. A slow reply changes nothing, because
taking a busy replica out of service would push its load onto the others.
"""

import asyncio
import contextlib
import logging
import math
import os
from collections.abc import Callable, Mapping

from sidecar.clock import Clock, wait
from sidecar.config import Upstream
from sidecar.config.schema import Engine
from sidecar.logs import fields
from sidecar.observers import ABSENT, ModelList, UpstreamStatus
from sidecar.probes.client import TIMEOUT, NoAnswerError, ProbeResponse, UpstreamClient
from sidecar.probes.identify import Identity, identify, model_entries
from sidecar.probes.inventory import describe, model_list
from sidecar.probes.lifecycle import State

log = logging.getLogger(__name__)

READY_INTERVAL = 2.0
UNREADY_INTERVAL = 0.5
MODELS_INTERVAL = 30.0
_UNANSWERED_INTERVAL = 5.0
MAX_LISTED_MODELS = 1024
MAX_MODEL_NAME = 256
# A busy engine can be late to one TLS handshake; a host that is gone misses them all.
CONNECT_TIMEOUTS_TO_FAIL = 3

# Passive routes only: SGLang's /health generates a token, and an unknown engine may be SGLang.
_HEALTH_PATHS: dict[Engine | None, str] = {
    "vllm": "/health",
    "sglang": "/ready",
    "llamacpp": "/health",
    "ollama": "/api/version",
    "tgi": "/health",
    "triton": "/v2/health/ready",
    "simulated": "/health",
}


def health_path(engine: Engine | None) -> str:
    return _HEALTH_PATHS.get(engine, "/v1/models")


def is_ready(engine: Engine | None, reply: ProbeResponse) -> bool:
    """A 401 or 404 counts as ready: the server is up, and only this route is closed to us."""
    return not reply.unavailable and not (engine == "triton" and reply.status == 400)


class HealthProbe:
    def __init__(
        self,
        upstream: Upstream,
        status: UpstreamStatus,
        clock: Clock,
        timeout: float = TIMEOUT,
        on_state: Callable[[State, str | None], None] = lambda state, reason: None,
        environ: Mapping[str, str] = os.environ,
        logs: bool = True,
    ) -> None:
        # Unlike the status, this outlasts an outage.
        self.identity: Identity | None = None
        self._on_state = on_state
        self._starting = True
        self._loading = False
        self._configured = upstream.engine
        self._status = status
        self._clock = clock
        self._client = UpstreamClient(upstream, timeout, environ)
        self._check: asyncio.Task[None] | None = None
        self._identified = False
        self._last_health_status: int | None = None
        self._connect_timeouts = 0
        self._models_due = -math.inf
        self._logs = logs
        self._logged: object = None
        status.engine = upstream.engine or status.engine

    async def run(self) -> None:
        while True:
            await self.refresh()
            interval = READY_INTERVAL if self._status.ready else UNREADY_INTERVAL
            await wait(self._clock, interval, asyncio.Event())

    def identify_again(self) -> None:
        """A restart may have brought another version, or other models."""
        self._identified = False

    async def refresh(self) -> None:
        """Check now, or join the check that is under way."""
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._guarded_check(), name="health check")
        # Unlike a plain await, this neither cancels the shared check nor fails when it is closed.
        await asyncio.wait([self._check])

    def cancel(self) -> None:
        if self._check:
            self._check.cancel()

    async def close(self) -> None:
        self.cancel()
        if self._check:
            await asyncio.wait([self._check])

    async def _guarded_check(self) -> None:
        try:
            await self._check_health()
        except NoAnswerError as error:
            self._note_silence(error)
        except Exception:
            if self._not_yet_logged("fault"):
                log.exception("health check failed", extra=fields(upstream=self._status.name))

    async def _check_health(self) -> None:
        status = self._status
        if not self._identified:
            await self._identify()
        reply = await self._client.get(health_path(status.engine))
        if self._identified and self._last_health_status not in (None, reply.status):
            # Another server may have taken the port between two checks.
            await self._identify()
            reply = await self._client.get(health_path(status.engine))
        self._last_health_status = reply.status
        self._connect_timeouts = 0
        if not is_ready(status.engine, reply):
            reason = f"{health_path(status.engine)} answered {reply.status}"
            self._set_unready(reason, "loading" if self._is_loading(reply) else "down")
            return
        if self._clock.now() >= self._models_due:
            await self.list_models()
        status.ready, self._starting = True, False
        self._on_state("ready", None)
        if self._not_yet_logged((status.engine, status.version)):
            log.info(
                "upstream is ready",
                extra=fields(upstream=status.name, engine=status.engine, version=status.version),
            )

    def _is_loading(self, reply: ProbeResponse) -> bool:
        if reply.status == 503 and b"loading" in reply.body[:1024].lower():
            return True
        # These two answer the same when paused or broken, but not on a port that has just opened.
        said = (self._status.engine, reply.status)
        return self._starting and said in (("sglang", 503), ("triton", 400))

    async def _identify(self) -> None:
        self._identified = False
        try:
            identity = await identify(self._client, self._configured)
        except NoAnswerError:
            # The health route decides readiness: a server may drop or ignore routes it lacks.
            identity = None
        if identity:
            self._identified = True
            self.identity = identity
            self._models_due = -math.inf
            self._status.engine, self._status.version = identity.engine, identity.version
        else:
            self._forget_engine()

    def _forget_engine(self) -> None:
        self._identified = False
        self._status.engine, self._status.version = self._configured, None

    async def list_models(self) -> None:
        status, reply = self._status, None
        self._models_due = self._clock.now() + MODELS_INTERVAL
        with contextlib.suppress(NoAnswerError):
            reply = await self._client.get("/v1/models")
        is_answer = reply is not None and not reply.unavailable and reply.status not in (408, 429)
        if status.model_list is None or status.model_list is ABSENT:
            status.model_list = ModelList(status.engine, None)
        if reply is None or not is_answer:
            if status.model_list.names is None:
                self._models_due = self._clock.now() + _UNANSWERED_INTERVAL
            return
        entries = model_entries(reply)[:MAX_LISTED_MODELS]
        listed = model_list(status.engine, entries if reply.ok else None, MAX_LISTED_MODELS)
        if listed != status.model_list:
            status.model_list = listed
        if not reply.ok:
            return
        with contextlib.suppress(NoAnswerError):
            names = {entry["id"] for entry in entries if len(entry["id"]) <= MAX_MODEL_NAME}
            if self._status.engine == "ollama":
                names |= {name.lower().removesuffix(":latest") for name in names}
            self._status.listed_models = frozenset(names)
            is_ollama = self._status.engine == "ollama"
            tags = (await self._client.get("/api/tags")).json() if is_ollama else {}
            self._status.models = describe(entries, tags)

    def _note_silence(self, error: NoAnswerError) -> None:
        timed_out = error.failure == "connect_timeout"
        self._connect_timeouts = self._connect_timeouts + 1 if timed_out else 0
        gone = error.failure == "unreachable" or self._connect_timeouts >= CONNECT_TIMEOUTS_TO_FAIL
        if gone:
            # Whatever listens there next may be another engine.
            self._forget_engine()
            self._last_health_status = None
            self._starting = True
        if gone or not self._status.ready:
            self._set_unready(str(error), "down" if gone or not self._loading else "loading")

    def _set_unready(self, reason: str, state: State) -> None:
        self._status.ready, self._loading = False, state == "loading"
        if self._status.model_list is None or self._status.model_list is ABSENT:
            self._status.model_list = None if self._loading else ABSENT
        self._on_state(state, reason)
        self._models_due = -math.inf
        if self._not_yet_logged(reason):
            log.warning(
                "upstream is not ready", extra=fields(upstream=self._status.name, reason=reason)
            )

    def _not_yet_logged(self, state: object) -> bool:
        changed, self._logged = state != self._logged, state
        return changed and self._logs
