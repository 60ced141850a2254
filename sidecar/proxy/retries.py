"""Decides whether a request that failed is sent again, and after how long.

A request that no engine took on is requeued, and stays the same request. Any other is retried, as
a new request in the same lineage. Both need a client that has been sent nothing.
"""

import math
import random

from sidecar.config import Config
from sidecar.observers import Workaround
from sidecar.proxy.services import Services
from sidecar.scheduling.ticket import Ticket

# An upstream that passes its health check and takes no request must not keep one circling.
_MAX_REQUEUES = 8
_MAX_BACKOFF = 10.0
RETRIED_STATUSES = frozenset({429, 502, 503, 504, 529})
_LOADING_STATUS = frozenset({503})


def requeued_statuses(config: Config) -> frozenset[int]:
    """Those after which a request with no retries left may still be sent again."""
    may_requeue = len(config.upstreams) > 1 or config.holds_while_unready
    return _LOADING_STATUS if may_requeue else frozenset()


def allow_requeue(services: Services, ticket: Ticket, model: str | None) -> bool:
    """For another upstream, or for the same one once it is back. Counts the requeue."""
    admission = services.admission
    can_wait = services.config.holds_while_unready or admission.has_other_for(ticket, model)
    if not can_wait or ticket.requeues >= _MAX_REQUEUES:
        return False
    ticket.requeues += 1
    admission.suspect(ticket)
    services.observers.worked_around(Workaround.REQUEUED)
    return True


def allow_retry(
    services: Services, ticket: Ticket, model: str | None, retry_after: str = "0"
) -> float | None:
    """The pause before the retry, which is counted. None if there is to be no retry."""
    settings = services.config.retries
    if ticket.retries >= settings.max_retries or services.draining:
        return None
    pause = 0.0
    if not services.admission.has_other_for(ticket, model):
        backoff = min(settings.backoff * 2 ** min(ticket.retries, 16), _MAX_BACKOFF)
        # A date is for the client to honour.
        asked = float(retry_after) if retry_after.strip().isdecimal() else math.inf
        pause = max(asked, backoff * random.uniform(0.5, 1))
    if pause > _MAX_BACKOFF:
        return None
    if not services.retry_budget.spend(settings.budget, services.clock.now()):
        services.observers.worked_around(Workaround.RETRY_BUDGET_SPENT)
        return None
    ticket.retries += 1
    return pause
