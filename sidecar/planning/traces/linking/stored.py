"""Turns a trace's rows back into timelines, and its settings into the ledger's rules."""

import contextlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from sidecar.config import parse_config
from sidecar.engine_wait.estimator import EngineWait
from sidecar.journal.layout import Environment
from sidecar.ledger.hints import Hints
from sidecar.ledger.known_timeline import ANY_ROUTE, KnownTimeline
from sidecar.ledger.link_keys import SEPARATOR, LinkKeys
from sidecar.ledger.rules import ClassRules, Rules, rules_of
from sidecar.record import Cause, Objective, Outcome, Record, Verdict, WaitSource, epoch_seconds
from sidecar.stream.ask import Ask
from sidecar.stream.reply import Reply, Usage

Row = dict[str, Any]
VERDICT_COLUMNS = [f"verdict_{objective}" for objective in Objective]
# When its sidecar died is not known, but no request runs for ever.
_LONGEST_UNENDED = 3600.0


class StoredRules:
    """What was in force at each time. A class that the files do not describe has no targets."""

    def __init__(self, environments: Sequence[Environment], classes: Iterable[str]) -> None:
        self._since: list[float] = []
        self._stored: list[Rules] = []
        for each in environments:
            with contextlib.suppress(msgspec.ValidationError, ValueError):
                rules = msgspec.convert(each.observed.get("linking"), Rules)
                self._since.append(epoch_seconds(each.at))
                self._stored.append(rules)
        self.known = bool(self._stored)
        self._stored = self._stored or [replace(rules_of(parse_config({})), classes={})]
        self.longest_retry_window = max(rules.retry_window for rules in self._stored)
        blank = dict.fromkeys(classes, ClassRules())
        self._whole = [replace(r, classes=blank | r.classes) for r in self._stored]

    def at(self, moment: float) -> Rules:
        return self._whole[self._position(moment)]

    def describes(self, class_name: str, moment: float) -> bool:
        return class_name in self._stored[self._position(moment)].classes

    def _position(self, moment: float) -> int:
        return max(0, bisect_right(self._since, moment) - 1)


class StoredTimeline(KnownTimeline, eq=False, kw_only=True):
    """Its times are seconds since the epoch."""

    row: Row
    keys: LinkKeys

    @property
    def piece(self) -> str:
        """The root that its own sidecar gave it."""
        return str(self.row["root_id"])

    def time_of(self, column: str) -> float | None:
        """For one of the row's times since submission."""
        seconds = self.row[column]
        return None if seconds is None else self.arrived_at + seconds - (self.row["before_s"] or 0)

    @property
    def ends_at(self) -> float | None:
        died = self.row["cause"] == Cause.SIDECAR_DIED
        return self.time_of("ended_s") or (self.arrived_at + _LONGEST_UNENDED if died else None)

    def arrive(self, at: float, before: float) -> None:
        """`before` is how long it is known to have waited already."""
        row = self.row
        self.submitted_at, self.arrived_at, self.arrived_wall = at - before, at, at
        self.uploaded_at = at + (row["upload_s"] or 0)
        if row["deadline_s"] is not None:
            self.hints.deadline = row["deadline_s"] - (row["before_s"] or 0)
        if row["upstream"] is None:
            return
        self.sent(sent_at := self.uploaded_at + (row["queue_s"] or 0), row["upstream"])
        source = WaitSource(row["engine_wait_source"] or WaitSource.UNKNOWN)
        self.engine_wait = EngineWait(row["engine_wait_s"], source)
        if source in (WaitSource.REPORTED, WaitSource.ESTIMATED):
            self.began_work(sent_at + (row["engine_wait_s"] or 0))
        # After a miss, its sidecar had seen it wait, though it could not say for how long in all.
        elif row["verdict_wait"] != Verdict.MISSED:
            self.began_work(sent_at)

    def finish(self, at: float) -> Record:
        self.ended_at, self.outcome = at, Outcome(self.row["outcome"] or Outcome.INTERRUPTED)
        self.reply.pace.last_at = self.time_of("final_s")
        return self.record()

    def record(self, counted: Usage | None = None) -> Record:
        record, row = KnownTimeline.record(self), self.row
        record.tpot_s, record.silence_s = row["tpot_s"], row["silence_s"]
        record.input_tokens, record.output_tokens = row["input_tokens"], row["output_tokens"]
        return record


def read_timelines(requests: pl.DataFrame, wanted: pl.Series) -> Iterator[StoredTimeline]:
    rows = requests.with_row_index().filter(wanted).drop("prefix_ids")
    for row in rows.iter_rows(named=True):
        words = row["link_keys"].split(SEPARATOR)[: len(LinkKeys._fields)]
        if len(words) == len(LinkKeys._fields) and None not in (row["id"], row["root_id"]):
            yield _timeline(row, LinkKeys(*words))


def _timeline(row: Row, keys: LinkKeys) -> StoredTimeline:
    at, reply = row["at"] / 1e6, Reply(Ask(stream=bool(row["stream"])))
    reply.unreadable = row["cause"] == Cause.UNREADABLE
    since_submission = ("first_token", "first_usable", "completion", "deadline")
    return StoredTimeline(
        row=row,
        keys=keys,
        id=row["id"],
        root_id=row["root_id"],
        route=ANY_ROUTE,
        class_name=row["class"] or "",
        hints=Hints(trusted=keys.trusted == "1"),
        reply=reply,
        arrived_wall=at,
        submitted_at=at,
        arrived_at=at,
        uploaded_at=at,
        arrival_known=all(row[f"verdict_{o}"] != Verdict.UNMEASURED for o in since_submission),
        prefix_hashes=[],
        trace=None,
        # A cause that a later release has added changes no verdict.
        cause=next((cause for cause in Cause if cause == row["cause"]), None),
    )


def key_column(name: str) -> pl.Expr:
    parts = pl.col("link_keys").str.split_exact(SEPARATOR, len(LinkKeys._fields))
    return parts.struct[LinkKeys._fields.index(name)].alias(name)


def with_rows(frame: pl.DataFrame, rows: Mapping[int, Row], names: Sequence[str]) -> pl.DataFrame:
    """With these columns of these rows replaced."""
    if not rows:
        return frame
    places = sorted(rows)
    cells = {name: [_plain(rows[place][name]) for place in places] for name in names}
    new = pl.DataFrame(cells, {name: frame.schema[name] for name in names})
    order = pl.int_range(frame.height, eager=True)
    order.scatter(places, range(frame.height, frame.height + len(places)))
    return frame.with_columns(pl.concat([frame[name], new[name]]).gather(order) for name in names)


def _plain(value: object) -> object:
    return str(value) if isinstance(value, str) else value
