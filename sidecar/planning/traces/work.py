"""The ledger's rules for work and waste, as expressions over a trace's requests."""

import polars as pl

from sidecar.ledger.waste import WASTED_OUTCOMES
from sidecar.planning.traces.columns import one_of
from sidecar.record import REFUSED_CAUSES, REFUSED_OUTCOME, WAIT_WITH_WORK

TAKEN_ON = (
    pl.col("upstream").is_not_null()
    & ~one_of("outcome", REFUSED_OUTCOME)
    & ~one_of("cause", *REFUSED_CAUSES)
)
WASTED = TAKEN_ON & one_of("outcome", *WASTED_OUTCOMES)
_KNOWN_WAIT = pl.when(~one_of("engine_wait_source", WAIT_WITH_WORK)).then("engine_wait_s")
WORK_BEGAN_AT = pl.sum_horizontal("at", "upload_s", "queue_s", _KNOWN_WAIT)
_NOT_WORKING = pl.sum_horizontal("before_s", "upload_s", "queue_s", _KNOWN_WAIT)
WORK_SECONDS = (pl.col("ended_s") - _NOT_WORKING).clip(0)
