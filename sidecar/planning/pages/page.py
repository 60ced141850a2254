"""Renders a document as one self-contained HTML file, which may load nothing else."""

import base64
import hashlib
import itertools
import re
from collections.abc import Sequence
from importlib import resources

import jinja2

from sidecar import __version__
from sidecar.planning.pages import Block, Chart, Document, charts

# A command, flag or key in a note.
_CODE = re.compile(r"`([^`]+)`")


def render(document: Document) -> bytes:
    has_charts = any(isinstance(b, Chart) for part in document.sections for b in part.blocks)
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    scripts = [plotly.read_text("utf-8"), _file("page.js")] if has_charts else []
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    text = environment.from_string(_file("page.html")).render(
        document=document,
        style=_file("page.css"),
        scripts=scripts,
        script_sources=" ".join(map(_digest, scripts)) or "'none'",
        runs=_runs,
        around_code=_CODE.split,
        figure=charts.figure,
        version=__version__,
    )
    # A file's name can hold bytes that are no text.
    return text.encode(errors="replace")


def _runs(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbours of one kind, so that charts can share a row."""
    by_kind = itertools.groupby(blocks, lambda block: type(block).__name__)
    return [(kind, list(run)) for kind, run in by_kind]


def _file(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
