"""The queue's state, for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from sidecar.cli.common import inert


def print_state(state: dict[str, Any]) -> None:
    _print_table(
        ("UPSTREAM", "STATE", "RUNNING", "LIMIT"),
        (
            (u["name"], "ready" if u["ready"] else "not ready", u["running"], _limit(u))
            for u in state["upstreams"]
        ),
    )
    print()
    _print_table(
        ("CLASS", "STATE", "QUEUED", "RUNNING", "EXPECTED WAIT"),
        (
            (c["name"], _class_state(c), c["queued"], c["running"], _seconds(c["expected_wait_s"]))
            for c in state["classes"]
        ),
    )
    if overflow := state.get("overflow"):
        print()
        _print_table(
            ("OVERFLOW", "STATE", "RUNNING", "SPENT TODAY", "DAILY CAP"),
            [_overflow_row(overflow, state["overflowing"])],
        )
    if requests := state.get("requests"):
        keys = ("id", "class", "phase", "upstream", "attempt", "tenant", "model")
        print()
        _print_table(
            ("AGE", *map(str.upper, keys)),
            ((_seconds(r["age_s"]), *(r[key] for key in keys)) for r in requests),
        )


def _limit(upstream: dict[str, Any]) -> str:
    notes = ["auto"] * (upstream["max_concurrency"] == "auto")
    notes += ["set by an operator"] * upstream["overridden"]
    return f"{upstream['limit'] or 'none'}" + (f" ({', '.join(notes)})" if notes else "")


def _overflow_row(overflow: dict[str, Any], running: int) -> Sequence[object]:
    state = "cap reached" if overflow["cap_reached"] else "open"
    amounts = (
        "none" if amount is None else f"{amount:.2f} {overflow['currency']}"
        for amount in (overflow["spent_today"], overflow["daily_cap"])
    )
    return (
        overflow["name"],
        "cannot save spending" if overflow["suspended"] else state,
        running,
        *amounts,
    )


def _class_state(row: dict[str, Any]) -> str:
    if row["paused"]:
        return "paused"
    return f"stopping rule: {row['stopped']}" if row["stopped"] else "open"


def _seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.1f}s"


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    text = "-" if value is None else inert(str(value))
    return text if len(text) <= 40 else text[:37] + "..."
