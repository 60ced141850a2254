"""Picks a few named series out of a page in Prometheus's text format. No I/O."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Small enough that even a slice of nothing but wanted lines takes a few milliseconds.
SLICE_BYTES = 32 * 2**10

_LABEL = re.compile(r'(\w{1,128})="((?:[^"\\]|\\.)*+)"')


class ScrapedSeries(NamedTuple):
    # With `_` for `:`, since SGLang has been seen with both.
    name: str
    labels: dict[str, str]
    value: float


class SeriesFilter:
    """Finds the named series with one regular expression, so other lines are never parsed."""

    def __init__(self, names: Iterable[str]) -> None:
        spellings = {spelt for name in names for spelt in (name, name.replace(":", "_"))}
        choices = "|".join(map(re.escape, sorted(spellings)))
        self._line = re.compile(
            rf"\n({choices})(?:\{{([^\n]{{0,4096}})\}})?[ \t]+(\S{{1,64}})".encode()
        )

    def slices(self, page: bytes) -> Iterator[list[ScrapedSeries]]:
        """The series a slice at a time, so that the caller can let other work run in between."""
        page, start = b"\n" + page, 0
        while start < len(page):
            end = page.find(b"\n", start + SLICE_BYTES)
            end = len(page) if end < 0 else end
            found = (_series(*groups) for groups in self._line.findall(page, start, end))
            yield [series for series in found if series]
            start = end


def _series(name: bytes, labels: bytes, text: bytes) -> ScrapedSeries | None:
    try:
        value = float(text)
    except ValueError:
        return None
    if not math.isfinite(value) or value < 0:
        return None
    pairs = _LABEL.findall(labels.decode(errors="replace"))
    return ScrapedSeries(name.decode().replace(":", "_"), dict(pairs), value)
