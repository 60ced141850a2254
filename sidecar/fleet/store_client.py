"""Sends queries to the store in batches, beside the requests, and reports when it cannot."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Sequence

from sidecar.clock import Clock
from sidecar.config import Config, ConfigError
from sidecar.fleet.outbox import Query
from sidecar.fleet.sealing import JunkError, cipher_of
from sidecar.fleet.tracker import FleetTracker
from sidecar.logs import fields
from sidecar.observers import Faults, Observer, Sample
from sidecar.record import Hasher

log = logging.getLogger(__name__)

# Even with nothing to send: it fetches notices, and finds the store gone, or back.
_HEARTBEAT = 1.0
# Small enough that neither the store nor this event loop is held up by one.
_BATCH = 100
_MARK = "llm-slo:fleet"
# The store takes a replica for dead after 30 s without one.
_MARK_EVERY = 5.0


class StoreClient(Observer):
    name = "fleet"

    def __init__(
        self, config: Config, tracker: FleetTracker, hasher: Hasher, clock: Clock, faults: Faults
    ) -> None:
        try:
            from sidecar.fleet.store import FleetStore

            cipher_of(hasher)
        except ImportError:
            raise ConfigError(
                "fleet.store needs the fleet extra: pip install 'llm-slo-sidecar[fleet]'"
            ) from None
        assert config.fleet.store is not None
        self._store = FleetStore(config.fleet.store.secret, config.fleet.timeout)
        self._tracker, self._outbox = tracker, tracker.outbox
        self._clock, self._faults = clock, faults
        self._timeout = config.fleet.timeout
        self._common_fields = {
            # Fleets with different keys never touch each other's entries.
            "prefix": f"llm-slo:{hasher.digest('fleet')[:8]}:",
            "replica": secrets.token_hex(8),
            "retry_window": float(config.retry_window),
            "task_idle": float(config.tasks.idle),
        }
        self._offset = self._marked_at = 0.0
        self._problem: str | None = None
        self._same_key = True
        self._written = self._junk = 0
        self._work, self._idle = asyncio.Event(), asyncio.Event()
        self._running: asyncio.Task[None] | None = None
        self._outbox.on_query = self._wake

    def samples(self) -> Sequence[Sample]:
        labels = {"exporter": self.name}
        return (
            Sample("exporter_up", labels, float(self._outbox.open and self._same_key)),
            Sample("exporter_written_total", labels, self._written),
            Sample("exporter_dropped_total", labels, self._outbox.dropped),
        )

    def start(self) -> None:
        self._running = asyncio.create_task(self._run(), name=self.name)

    async def settled(self) -> None:
        """Until every query is answered or given up, and the notices have been fetched."""
        if self._running and self._outbox.open:
            self._wake()
            await self._idle.wait()

    async def catch_up(self) -> None:
        """Before a shutdown, so that tasks are closed on what all the replicas know."""
        self._tracker.tasks.publish_all()
        await self._settled_or_out_of_time()

    async def close(self) -> None:
        await self._settled_or_out_of_time()
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])
        await self._store.close()

    async def _settled_or_out_of_time(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * self._timeout):
                await self.settled()

    def _wake(self) -> None:
        self._idle.clear()
        self._work.set()

    async def _run(self) -> None:
        try:
            while True:
                self._work.clear()
                with self._faults.contained(self.name):
                    await self._exchange()
                if not (self._outbox or self._work.is_set()):
                    self._idle.set()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_HEARTBEAT):
                            await self._work.wait()
        finally:
            self._go_alone([])

    async def _exchange(self) -> None:
        from sidecar.fleet.store import StoreError

        queries, offset, sent_at = self._outbox.take(_BATCH), self._offset, self._clock.now()
        reply = None
        try:
            questions = [query.question(offset) for query in queries]
            batch = {**self._common_fields, "now": sent_at + offset, "questions": questions}
            if not self._outbox.open or sent_at - self._marked_at >= _MARK_EVERY:
                batch["mark"], self._marked_at = _MARK, sent_at
            reply = await self._store.exchange(batch)
        except StoreError as error:
            if self._problem != str(error):
                log.error("no fleet store; carrying on alone", extra=fields(reason=str(error)))
            self._problem = str(error)
            return
        finally:
            if reply is None:
                self._go_alone(queries)
        now = self._clock.now()
        # The store read its clock between these two readings of ours. The offset moves only as far
        # as that demands, so the quickest round trips set it, and it follows drift and jumps.
        self._offset = min(max(offset, reply.time - now), reply.time - sent_at)
        if reply.same_key is not None:
            self._note_key(reply.same_key)
        for notice in reply.notices:
            with self._faults.contained(self.name):
                try:
                    self._tracker.noticed(notice.decode(errors="replace"), now)
                except JunkError:
                    self._note_junk()
        for query, answer in zip(queries, reply.answers, strict=True):
            with self._faults.contained(self.name):
                try:
                    query.answered(answer, offset, now)
                    self._written += 1
                except JunkError:
                    self._note_junk()
                    query.unanswered(now)
        if not self._outbox.open:
            log.info("fleet store connected" if self._problem is None else "fleet store is back")
            self._problem, self._outbox.open = None, True
            self._tracker.publish_all()

    def _go_alone(self, queries: list[Query]) -> None:
        outbox = self._outbox
        outbox.open = False
        for query in dict.fromkeys((*queries, *outbox.take(len(outbox)))):
            outbox.dropped += 1
            with self._faults.contained(self.name):
                query.unanswered(self._clock.now())

    def _note_key(self, same: bool) -> None:
        if self._same_key and not same:
            log.error(
                "other sidecars use this fleet store with another SIDECAR_FLEET_KEY,"
                " so nothing is shared with them"
            )
        elif same and not self._same_key:
            log.info("no other SIDECAR_FLEET_KEY is in use at the fleet store any more")
        self._same_key = same

    def _note_junk(self) -> None:
        self._outbox.dropped += 1
        self._junk += 1
        if self._junk.bit_count() == 1:
            log.warning(
                "the fleet store has an entry that no sidecar wrote, or refused one; it is ignored",
                extra=fields(count=self._junk),
            )
