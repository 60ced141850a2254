"""A trace's rows as attempts, and the rules that their sidecars ran under."""

import contextlib
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import polars as pl

from sidecar.config import Config
from sidecar.journal.layout import Environment
from sidecar.ledger.link_keys import SEPARATOR, LinkKeys
from sidecar.record import Cause, Outcome

Row = dict[str, Any]
# How much later than its retry an original may seem to arrive, on another host's clock.
SKEW = 2.0
_DEFAULTS = Config(classes={})


class ClassRules(msgspec.Struct):
    targets: dict[str, float] = {}
    task_completion: float | None = None
    tasks_end_by_api: bool = False
    excuse_abandonment_within: float | None = None


class Settings(msgspec.Struct):
    retry_window: float = float(_DEFAULTS.retry_window)
    task_idle: float = float(_DEFAULTS.tasks.idle)
    classes: dict[str, ClassRules] = {}


class Rules:
    def __init__(self, environments: Sequence[Environment]) -> None:
        self._since: list[float] = []
        self._settings: list[Settings] = []
        for each in environments:
            with contextlib.suppress(msgspec.ValidationError, ValueError):
                settings = msgspec.convert(each.observed.get("linking"), Settings)
                self._since.append(datetime.fromisoformat(each.at).timestamp())
                self._settings.append(settings)
        self.known = bool(self._settings)
        self.longest_retry_window = max(s.retry_window for s in self._settings or [Settings()])

    def at(self, moment: float) -> Settings:
        if not self.known:
            return Settings()
        return self._settings[max(0, bisect_right(self._since, moment) - 1)]


@dataclass(slots=True, eq=False)
class Attempt:
    index: int
    row: Row
    keys: LinkKeys
    # The root that its own sidecar gave it.
    piece: str
    # In seconds since the epoch. One that has not ended has infinity.
    at: float
    ended_at: float
    position: int
    # Its sidecar took it for a repeat, and the other sidecars' attempts show otherwise.
    cut_off: bool = False

    @property
    def completed(self) -> bool:
        return bool(self.row["outcome"] == Outcome.COMPLETED)

    @property
    def known_wait(self) -> float:
        return float(sum(self.row[part] or 0 for part in ("before_s", "queue_s", "engine_wait_s")))


def key_column(name: str) -> pl.Expr:
    parts = pl.col("link_keys").str.split_exact(SEPARATOR, len(LinkKeys._fields))
    return parts.struct[LinkKeys._fields.index(name)].alias(name)


def read_attempts(requests: pl.DataFrame, wanted: pl.Series) -> Iterator[Attempt]:
    rows = requests.with_row_index().filter(wanted).drop("prefix_ids")
    for row in rows.iter_rows(named=True):
        words = row["link_keys"].split(SEPARATOR)[: len(LinkKeys._fields)]
        if len(words) < len(LinkKeys._fields) or None in (row["id"], row["root_id"]):
            continue
        keys, at = LinkKeys(*words), row["at"] / 1e6
        if row["ended_s"] is not None:
            ended_at = at + row["ended_s"] - (row["before_s"] or 0)
        else:
            # When its sidecar died is not known, but no request runs for ever.
            ended_at = at + 3600 if row["cause"] == Cause.SIDECAR_DIED else math.inf
        position = int(keys.position) if keys.position.isdecimal() else 0
        yield Attempt(row["index"], row, keys, row["root_id"], at, ended_at, position)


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
