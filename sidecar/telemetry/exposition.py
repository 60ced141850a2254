"""Writes a snapshot in Prometheus's formats, a few series at a time.

Rendering is pure Python and holds the GIL, so a thread would stall the streams just the same.
Small parts let the caller give the event loop a turn between them.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import cast

from prometheus_client import PROCESS_COLLECTOR, CollectorRegistry, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.samples import Exemplar
from prometheus_client.utils import floatToGoString

from sidecar.telemetry import catalogue
from sidecar.telemetry.series import Histogram, Labels, Series

# About half a millisecond of rendering.
_SAMPLES_PER_PART = 50
_END = b"# EOF\n"
_edge_text = cache(floatToGoString)


class _OneFamily:
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


class Exposition:
    def __init__(self, series: Series, accept: str) -> None:
        self._series = series
        self._encode, self.content_type = choose_encoder(accept)

    def parts(self) -> Iterator[bytes]:
        described: set[str] = set()
        for family in PROCESS_COLLECTOR.collect():
            yield self._text(family, described)
        for metric in catalogue.CATALOGUE:
            for family in self._families(metric):
                yield self._text(family, described)
        if "openmetrics" in self.content_type:
            yield _END

    def _text(self, family: Metric, described: set[str]) -> bytes:
        text = self._encode(cast(CollectorRegistry, _OneFamily(family))).removesuffix(_END)
        if family.name in described:
            return text.split(b"\n", 2)[2]  # Without its HELP and TYPE lines.
        described.add(family.name)
        return text

    def _families(self, metric: catalogue.Metric) -> Iterator[Metric]:
        """The metric's series, as several families of the same name."""
        name = metric.name.removesuffix("_total") if metric.kind == "counter" else metric.name
        values: dict[Labels, float | Histogram] = {
            **self._series.numbers.get(metric, {}),
            **self._series.histograms.get(metric, {}),
        }
        family = Metric(name, metric.help, metric.kind)
        for label_values, value in values.items():
            labels = dict(zip(metric.labels, map(str, label_values), strict=True))
            if isinstance(value, Histogram):
                _add_histogram(family, labels, value)
            else:
                family.add_sample(metric.name, labels, value)
            if len(family.samples) >= _SAMPLES_PER_PART:
                yield family
                family = Metric(name, metric.help, metric.kind)
        if family.samples:
            yield family


def _add_histogram(family: Metric, labels: dict[str, str], histogram: Histogram) -> None:
    edges = (*histogram.edges, float("inf"))
    for bucket, (edge, count) in enumerate(zip(edges, accumulate(histogram.counts), strict=True)):
        latest = histogram.exemplars.get(bucket)
        exemplar = Exemplar({"trace_id": latest.trace_id}, *latest[1:]) if latest else None
        bucket_labels = labels | {"le": _edge_text(edge)}
        family.add_sample(f"{family.name}_bucket", bucket_labels, count, exemplar=exemplar)
    family.add_sample(f"{family.name}_count", labels, sum(histogram.counts))
    family.add_sample(f"{family.name}_sum", labels, histogram.total)
