"""Plain tables for a terminal."""

from collections.abc import Iterable, Sequence

from sidecar.cli.common import inert


def seconds_text(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.1f}s"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    text = "-" if value is None else inert(str(value))
    return text if len(text) <= 40 else text[:37] + "..."
