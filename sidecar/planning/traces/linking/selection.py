"""Picks out the few rows that linking could change, so that millions of others cost nothing."""

import polars as pl

from sidecar.planning.traces.linking.stored import VERDICT_COLUMNS, key_column
from sidecar.record import Link, Outcome


def rows_in_question(requests: pl.DataFrame, retry_window: float) -> pl.Series:
    """Every row of a lineage that could be joined to another, or that was judged twice."""
    rows, root_id = requests.lazy(), pl.col("root_id")
    is_root = pl.col("id") == root_id
    orphan = is_root & pl.col("link").eq_missing(Link.UNMATCHED.value)
    orphans = rows.filter(orphan).select(*map(key_column, ("fingerprint", "retry_of")))
    fingerprints, named = orphans.collect().get_columns()
    wanted = key_column("fingerprint").is_in(fingerprints.implode())
    wanted |= _may_repeat(retry_window)
    wanted |= key_column("request").is_in(named.implode())
    keyed = rows.select(root_id, key_column("idempotency")).filter(pl.col("idempotency") != "")
    retried = rows.filter(~is_root).select(root_id).collect().to_series()
    counts = rows.filter(root_id.is_in(retried.implode())).group_by(root_id)
    kinds = (
        rows.filter(wanted),
        keyed.unique().filter(pl.col("idempotency").is_duplicated()),
        counts.agg(pl.col(VERDICT_COLUMNS).count()).filter(pl.max_horizontal(VERDICT_COLUMNS) > 1),
    )
    roots = pl.concat([each.select(root_id) for each in kinds]).collect().to_series()
    whole = pl.col("root_id").is_in(roots.implode()) & pl.col("link_keys").is_not_null()
    return requests.select(whole.fill_null(False)).to_series()


def _may_repeat(retry_window: float) -> pl.Expr:
    """True for a request that did not complete, and for those like it that came soon after."""
    at, fingerprint = pl.col("at"), key_column("fingerprint")
    failed = pl.col("outcome").ne_missing(Outcome.COMPLETED.value)
    ends_at = pl.when(failed).then(at + (pl.col("ended_s").fill_null(0) + retry_window) * 1e6)
    soon_after = at <= ends_at.cum_max().forward_fill().over(fingerprint)
    return soon_after & fingerprint.is_duplicated()
