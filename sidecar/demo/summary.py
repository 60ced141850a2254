"""Sums up a demo's records, by class."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct

from sidecar.ledger.percentiles import FIELDS, FROM_SUBMISSION, Ranking, rank_lineages
from sidecar.observers import Detail, Observer
from sidecar.record import Link, Record

_RECORDS_FOR_PERCENTILES = 2000


class Percentiles(Struct):
    """None where it falls on a lineage that did not get that far."""

    p50: float | None
    p95: float | None


class ClassSummary(Struct):
    arrivals: int
    outcomes: dict[str, int]
    times: dict[str, Percentiles | None]


def _percentiles(ranking: Ranking) -> Percentiles | None:
    if not ranking.reached:
        return None
    return Percentiles(ranking.percentile(0.5).reached_in, ranking.percentile(0.95).reached_in)


class DemoStatistics(Observer):
    name = "demo"

    def __init__(self, classes: Iterable[str]) -> None:
        self._arrivals = dict.fromkeys(classes, 0)
        self._outcomes: dict[str, Counter[str]] = {name: Counter() for name in self._arrivals}
        self._records: deque[Record] = deque(maxlen=_RECORDS_FOR_PERCENTILES)

    def request_arrived(self, class_name: str, link: Link | None, model: str | None) -> None:
        self._arrivals[class_name] += 1

    def request_ended(self, record: Record, detail: Detail) -> None:
        self._outcomes[record.class_name][str(record.outcome)] += 1
        self._records.append(record)

    def by_class(self) -> dict[str, ClassSummary]:
        return {name: self._summary(name) for name in self._arrivals}

    def _summary(self, name: str) -> ClassSummary:
        lineages = defaultdict[str, list[Record]](list)
        for record in self._records:
            if record.class_name == name:
                lineages[record.root_id].append(record)
        times = {
            FIELDS[measure]: _percentiles(rank_lineages(measure, lineages.values()))
            for measure in FROM_SUBMISSION
        }
        return ClassSummary(self._arrivals[name], dict(self._outcomes[name].most_common()), times)
