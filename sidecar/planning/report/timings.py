"""The percentiles that a report gives for each measure."""

from typing import Self

import msgspec

from sidecar.ledger.percentiles import Percentile, Ranking


class Timing(msgspec.Struct, kw_only=True):
    """The four counts add up to the lineages that the measure applies to."""

    reached: int
    # It got there, or may have, but when is not known.
    unmeasured: int
    # Its client left first, or it is still in flight.
    unfinished: int
    failed: int
    p50: Percentile
    p90: Percentile
    p95: Percentile
    p99: Percentile
    max: Percentile

    @classmethod
    def of(cls, ranking: Ranking) -> Self:
        return cls(
            reached=len(ranking.reached),
            unmeasured=ranking.unmeasured,
            unfinished=len(ranking.unfinished),
            failed=ranking.failed,
            p50=ranking.percentile(0.5),
            p90=ranking.percentile(0.9),
            p95=ranking.percentile(0.95),
            p99=ranking.percentile(0.99),
            max=ranking.percentile(1),
        )
