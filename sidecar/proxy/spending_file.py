"""Saves the day's spending at the overflow, so that its cap outlasts the process."""

import asyncio
import contextlib
import logging
import secrets
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sidecar.clock import Clock
from sidecar.config.schema import Overflow
from sidecar.logs import fields
from sidecar.scheduling.spending import OverflowSpending
from sidecar.scheduling.ticket import Ticket

log = logging.getLogger(__name__)

# How often it reads what other sidecars have spent, and tries again after a failure.
_REFRESH = 5.0
_LOG_EVERY = 600.0
_TABLE = """CREATE TABLE IF NOT EXISTS spending (
    day INTEGER, account TEXT, run TEXT, amount REAL NOT NULL, PRIMARY KEY (day, account, run))"""
_WRITE = """INSERT INTO spending SELECT :day, :account, :run, :amount WHERE true
    ON CONFLICT DO UPDATE SET amount = :amount WHERE amount != :amount"""
_OTHERS = """SELECT total(amount) FROM spending
    WHERE day = :day AND account = :account AND run != :run"""


class SpendingFile:
    """Each run keeps a row of its own, so sidecars that share a state folder share the cap."""

    def __init__(self, state_dir: Path, spending: OverflowSpending, clock: Clock) -> None:
        self._path = state_dir / "overflow" / "spending.sqlite"
        self._spending = spending
        self._clock = clock
        self._run = secrets.token_hex(8)
        self._thread = ThreadPoolExecutor(1, "spending")
        self._saving: set[asyncio.Task[None]] = set()
        self._refresh_at = self._log_at = clock.now()
        self._closed = False

    def watch(self, overflow: Overflow) -> None:
        """Call this as time passes."""
        spending, now = self._spending, self._clock.now()
        spending.wall_offset = self._clock.wall() - now
        spending.advance(now)
        spending.suspended &= overflow.cap is not None
        if spending.cap_reached and now >= self._log_at:
            self._log_at = now + _LOG_EVERY
            log.warning(
                "the overflow has reached its daily cap; requests stay in the queue",
                extra=fields(
                    spent=spending.total, cap=overflow.cap, currency=str(overflow.price.currency)
                ),
            )
        if now >= self._refresh_at and not self._saving:
            self.save_soon(overflow)

    async def confirm(self, ticket: Ticket, overflow: Overflow) -> bool:
        """Saves what is reserved. False if that failed, or another sidecar had taken the room."""
        if overflow.cap is not None:
            await self._save(overflow)
        return self._spending.still_allows(ticket, overflow)

    def save_soon(self, overflow: Overflow) -> None:
        self._refresh_at = self._clock.now() + _REFRESH
        if overflow.cap is not None and not self._closed:
            self._saving.add(task := asyncio.create_task(self._save(overflow), name="spending"))
            task.add_done_callback(self._saving.discard)

    def close(self, overflow: Overflow | None) -> None:
        self._closed = True
        for task in self._saving:
            task.cancel()
        if overflow and overflow.cap is not None:
            self._thread.submit(self._sync_for(overflow))
        self._thread.shutdown()

    async def _save(self, overflow: Overflow) -> None:
        spending, day = self._spending, self._spending.day
        try:
            elsewhere = await asyncio.wrap_future(self._thread.submit(self._sync_for(overflow)))
        except (OSError, sqlite3.Error) as error:
            if not spending.suspended:
                log.error(
                    "cannot save the overflow's spending; nothing goes there until this is mended",
                    extra=fields(file=str(self._path), reason=str(error)),
                )
            spending.suspended = True
            return
        if spending.suspended:
            log.info("the overflow's spending is being saved again")
        spending.suspended = False
        if spending.day == day:
            spending.elsewhere = elsewhere

    def _sync_for(self, overflow: Overflow) -> Callable[[], float]:
        account = f"{overflow.name} {overflow.price.currency}"
        return partial(self._sync, self._spending.day, account, self._spending.own)

    def _sync(self, day: int, account: str, amount: float) -> float:
        """Writes this run's amount, and returns that of all the others."""
        row = {"day": day, "account": account, "run": self._run, "amount": amount}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            database.execute(_TABLE)
            database.execute("DELETE FROM spending WHERE day < :day - 7", row)
            database.execute(_WRITE, row)
            return float(database.execute(_OTHERS, row).fetchone()[0])
