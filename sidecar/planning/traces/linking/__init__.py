"""Links the records of several sidecars after the fact, by feeding them to the ledger again.

Sidecars that share a key but no store each see a **piece** of a lineage, or a **part** of a task,
and take it for the whole. In a frame, `at` is in microseconds since the epoch.
"""

from collections.abc import Sequence

import polars as pl

from sidecar.journal.layout import Environment
from sidecar.planning.traces.linking.retries import join_retries
from sidecar.planning.traces.linking.stored import StoredRules
from sidecar.planning.traces.linking.tasks import join_tasks


def link_replicas(
    requests: pl.DataFrame,
    tasks: pl.DataFrame,
    environments: Sequence[Environment],
    notes: list[str],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`requests` has every column of a trace, and is sorted by `at`."""
    rules = StoredRules(environments, requests["class"].unique().cast(pl.String).fill_null(""))
    requests, joined, changed = join_retries(requests, rules)
    tasks, spread = join_tasks(tasks, requests, rules)
    if joined or spread:
        notes.append(
            f"Linked across replicas: {joined:,} of the retries and {spread:,} of the tasks."
            " Their times rest on the hosts' clocks agreeing."
        )
    if (changed or spread) and not rules.known:
        notes.append(
            "The files hold no targets, so what was linked keeps the verdicts of its last piece."
            " Give the journals themselves to have it judged from its first submission."
        )
    return requests, tasks
