"""The output of a planning command, independent of whether it is printed or saved as HTML.

A command builds a **document** of figures, tables, notes and charts. `page` renders it as one HTML
file, and `sidecar.cli.presenting` prints it. Every string in a document is plain text.
"""

from sidecar.planning.pages.document import (
    Block,
    Cell,
    Chart,
    ChartSeries,
    Code,
    Document,
    Figure,
    Figures,
    Mark,
    Note,
    Section,
    TableBlock,
    Tone,
)

__all__ = [
    "Block",
    "Cell",
    "Chart",
    "ChartSeries",
    "Code",
    "Document",
    "Figure",
    "Figures",
    "Mark",
    "Note",
    "Section",
    "TableBlock",
    "Tone",
]
