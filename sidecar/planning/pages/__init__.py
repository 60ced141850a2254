"""What a planning command has to say, apart from where it is shown.

A command builds a **document** of figures, tables, notes and charts. `page` renders it as one HTML
file, and `sidecar.cli.presenting` prints it. Every string in a document is plain text.
"""

from sidecar.planning.pages.document import (
    Block,
    Cell,
    Chart,
    Code,
    Document,
    Figure,
    Figures,
    Mark,
    Note,
    Section,
    Series,
    Table,
    Tone,
)

__all__ = [
    "Block",
    "Cell",
    "Chart",
    "Code",
    "Document",
    "Figure",
    "Figures",
    "Mark",
    "Note",
    "Section",
    "Series",
    "Table",
    "Tone",
]
