"""The output of a planning command, independent of whether it is printed or saved as HTML.

A command builds a **document** of figures, tables, notes and charts. `page` renders it as one HTML
file, and `sidecar.cli.presenting` prints it. Every string in a document is plain text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Tone = Literal["good", "warn", "bad"] | None


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str = ""
    tone: Tone = None


@dataclass(frozen=True)
class Figures:
    figures: Sequence[Figure]


@dataclass(frozen=True)
class Note:
    """A paragraph. With a tone, it stands out."""

    text: str
    tone: Tone = None


@dataclass(frozen=True)
class Code:
    """Lines to copy, such as a command or a config."""

    text: str


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = None


@dataclass(frozen=True)
class TableBlock:
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    title: str = ""
    # These hold words, and are set to the left. The others hold numbers.
    text_columns: Sequence[int] = (0,)
    page_only: bool = False

    def cells(self) -> list[list[Cell]]:
        return [[Cell(c) if isinstance(c, str) else c for c in row] for row in self.rows]


@dataclass(frozen=True)
class ChartSeries:
    name: str
    x: Sequence[float] | Sequence[str] | Sequence[datetime]
    y: Sequence[float | None]
    style: Literal["line", "steps", "points", "line+points", "bars"] = "line"
    # An interval for each point, as absolute values.
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None
    tone: Tone = None
    # Written beside each point.
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Mark:
    """A dashed line across a chart: at `y` for a target, or at `x` for a moment or a limit."""

    label: str
    x: float | datetime | None = None
    y: float | None = None
    tone: Tone = None
    # Shades the span from `x` to here instead.
    until: float | datetime | None = None
    # Of a span's label, which would be cut off if it ran past the edge of the chart.
    align: Literal["left", "center", "right"] = "center"


@dataclass(frozen=True)
class Chart:
    """Shown only in HTML, so any fact in it must also be in a table or a figure."""

    title: str
    series: Sequence[ChartSeries]
    x_label: str = ""
    y_label: str = ""
    marks: Sequence[Mark] = ()
    stacked: bool = False
    log_x: bool = False
    log_y: bool = False
    y_range: tuple[float, float] | None = None
    # Otherwise it shares a row with the chart beside it, where there is room.
    wide: bool = False


Block = Figures | Note | Code | TableBlock | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    # The terminal gets the short answer.
    page_only: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    # The answer, in a sentence or two.
    headline: str
    tone: Tone = None
    # What it is about, such as the files and the period.
    subject: str = ""
    figures: Sequence[Figure] = ()
    notes: Sequence[Note] = ()
    sections: Sequence[Section] = ()
