"""Writes a snapshot in Prometheus's formats, a few series at a time.

Rendering is pure Python and holds the GIL, so a thread would stall the streams just the same.
Small parts let the caller give the event loop a turn between them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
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

_Encoder = Callable[[CollectorRegistry], bytes]
_Group = Sequence[tuple[Labels, float | Histogram]]
# By metric, and by position within it.
_Written = dict[tuple[catalogue.Metric, int], tuple[_Group, bytes]]


class _OneFamily:
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


class Exposition:
    """Keeps the text of the last page, because most series have not changed by the next."""

    def __init__(self) -> None:
        self._content_type = ""
        self._written: _Written = {}

    def page(self, series: Series, accept: str) -> tuple[str, Iterator[bytes]]:
        """The content type, and the page in parts."""
        encode, content_type = choose_encoder(accept)
        if content_type != self._content_type:
            self._content_type, self._written = content_type, {}
        return content_type, _parts(series, encode, self._written, "openmetrics" in content_type)


def _parts(series: Series, encode: _Encoder, written: _Written, marks_end: bool) -> Iterator[bytes]:
    texts = [_text(encode, family) for family in PROCESS_COLLECTOR.collect()]
    for metric in catalogue.CATALOGUE:
        for position, group in enumerate(_groups(series, metric)):
            earlier, text = written.get((metric, position), (None, b""))
            if group != earlier:
                yield b"".join(texts)
                texts, text = [], _text(encode, _family(metric, group))
                if position:
                    text = text.split(b"\n", 2)[2]  # Without its HELP and TYPE lines.
                written[metric, position] = group, text
            texts.append(text)
    yield b"".join(texts) + (_END if marks_end else b"")


def _text(encode: _Encoder, family: Metric) -> bytes:
    return encode(cast(CollectorRegistry, _OneFamily(family))).removesuffix(_END)


def _groups(series: Series, metric: catalogue.Metric) -> Iterator[_Group]:
    """A histogram has some tens of samples, so it is a part by itself."""
    numbers = list(series.numbers.get(metric, {}).items())
    for start in range(0, len(numbers), _SAMPLES_PER_PART):
        yield numbers[start : start + _SAMPLES_PER_PART]
    for histogram in series.histograms.get(metric, {}).items():
        yield [histogram]


def _family(metric: catalogue.Metric, group: _Group) -> Metric:
    name = metric.name.removesuffix("_total") if metric.kind == "counter" else metric.name
    family = Metric(name, metric.help, metric.kind)
    for label_values, value in group:
        labels = dict(zip(metric.labels, map(str, label_values), strict=True))
        if isinstance(value, Histogram):
            _add_histogram(family, labels, value)
        else:
            family.add_sample(metric.name, labels, value)
    return family


def _add_histogram(family: Metric, labels: dict[str, str], histogram: Histogram) -> None:
    edges = (*histogram.edges, float("inf"))
    for bucket, (edge, count) in enumerate(zip(edges, accumulate(histogram.counts), strict=True)):
        latest = histogram.exemplars.get(bucket)
        exemplar = Exemplar({"trace_id": latest.trace_id}, *latest[1:]) if latest else None
        bucket_labels = labels | {"le": _edge_text(edge)}
        family.add_sample(f"{family.name}_bucket", bucket_labels, count, exemplar=exemplar)
    family.add_sample(f"{family.name}_count", labels, sum(histogram.counts))
    family.add_sample(f"{family.name}_sum", labels, histogram.total)
