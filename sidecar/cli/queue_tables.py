"""The queue's state, for a terminal."""

from collections.abc import Sequence
from typing import Any

from sidecar.cli.tables import print_table, seconds_text

_MODELS_SHOWN = 3


def print_state(state: dict[str, Any]) -> None:
    print_table(
        ("UPSTREAM", "STATE", "RUNNING", "LIMIT", "MODELS"),
        (
            (u["name"], _upstream_state(u), u["running"], _limit(u), _models(u))
            for u in state["upstreams"]
        ),
    )
    print()
    print_table(
        ("CLASS", "STATE", "QUEUED", "RUNNING", "EXPECTED WAIT"),
        (
            (
                c["name"],
                _class_state(c),
                c["queued"],
                c["running"],
                seconds_text(c["expected_wait_s"]),
            )
            for c in state["classes"]
        ),
    )
    if overflow := state.get("overflow"):
        print()
        print_table(
            ("OVERFLOW", "STATE", "RUNNING", "SPENT TODAY", "DAILY CAP"),
            [_overflow_row(overflow, state["overflowing"])],
        )
    if requests := state.get("requests"):
        keys = ("id", "class", "phase", "upstream", "attempt", "team", "tenant", "model")
        print()
        print_table(
            ("AGE", *map(str.upper, keys)),
            ((seconds_text(r["age_s"]), *(r[key] for key in keys)) for r in requests),
        )


def _upstream_state(upstream: dict[str, Any]) -> str:
    if upstream.get("removed"):
        return "removed, finishing"
    if upstream.get("drained") and upstream["running"]:
        return "draining"
    readiness = "ready" if upstream["ready"] else "not ready"
    return f"drained, {readiness}" if upstream.get("drained") else readiness


def _models(upstream: dict[str, Any]) -> str:
    if (models := upstream.get("models")) is None:
        return "unknown"
    more = f" and {len(models) - _MODELS_SHOWN} more" * (len(models) > _MODELS_SHOWN)
    return (", ".join(models[:_MODELS_SHOWN]) or "none") + more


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
