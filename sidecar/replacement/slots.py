"""Keeps two sidecars to one limit: the old one's requests queue in the new one's scheduler."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from sidecar.clock import Clock
from sidecar.config import Config, Upstream
from sidecar.config.values import UpstreamUrl
from sidecar.proxy.admission import AdmissionQueue
from sidecar.replacement.messages import Answer, Claim, GivenUpstream, Message, Release
from sidecar.scheduling.ticket import Ticket, TicketDecision


class BorrowedSlots:
    """The old sidecar's side. `configure` gives it an upstream that only the new one has."""

    def __init__(
        self,
        admission: AdmissionQueue,
        send: Callable[[Message], None],
        configure: Callable[[Config], None],
    ) -> None:
        self._admission, self._send, self._configure = admission, send, configure
        self._serials = itertools.count()
        self._numbers: dict[Ticket, int] = {}
        self._tickets: dict[int, Ticket] = {}

    def begin(self, tickets: Iterable[Ticket]) -> None:
        # The running ones first, or a waiting one would be given a slot that is taken.
        replicas = self._admission.scheduler.replicas
        for ticket in tickets:
            if ticket.upstream and not (ticket.overflowed or replicas.has_left(ticket)):
                self.claim(ticket, None)
        self._admission.share_with(self)

    def end(self) -> None:
        self._admission.share_with(None)

    def claim(self, ticket: Ticket, model: str | None) -> None:
        urls = self._admission.scheduler.config.urls_by_name
        self._numbers[ticket] = number = next(self._serials)
        self._tickets[number] = ticket
        claim = Claim(
            number=number,
            class_name=ticket.class_name,
            arrived_at=ticket.arrived_at,
            queued_at=ticket.queued_at,
            size=ticket.size,
            input_tokens=ticket.input_tokens,
            team=ticket.team,
            tenant=ticket.tenant,
            deadline_at=ticket.deadline_at,
            model=model,
            avoid=urls.get(ticket.avoid or ""),
            running_on=urls.get(ticket.upstream or ""),
        )
        self._send(claim)

    def release(self, ticket: Ticket) -> None:
        if (number := self._numbers.pop(ticket, None)) is not None:
            del self._tickets[number]
            self._send(Release(number))

    def answered(self, answer: Answer) -> None:
        if ticket := self._tickets.get(answer.number):
            upstream = self._name_of(answer.upstream) if answer.upstream else None
            decision = TicketDecision(ticket, answer.refusal, answer.retry_after)
            self._admission.decided_elsewhere(decision, upstream)

    def _name_of(self, given: GivenUpstream) -> str:
        config = self._admission.scheduler.config
        for each in config.upstreams:
            if (str(each.url), each.url.authorization) == (given.url, given.authorization):
                return each.name
        url = UpstreamUrl(given.url)
        url.authorization = given.authorization
        ca_file = Path(given.ca_file) if given.ca_file else None
        added = Upstream(url=url, given_name=given.name, ca_file=ca_file)
        kept = [u for u in config.upstreams if u.name != given.name and str(u.url) != given.url]
        self._configure(replace(config, upstreams=[*kept, added]))
        return given.name


class LentSlots:
    """The new sidecar's side."""

    def __init__(
        self, admission: AdmissionQueue, send: Callable[[Message], None], clock: Clock
    ) -> None:
        self.tickets: dict[int, Ticket] = {}
        self._admission, self._send, self._clock = admission, send, clock

    def claimed(self, claim: Claim) -> None:
        scheduler = self._admission.scheduler
        config = scheduler.config
        names = {url: name for name, url in config.urls_by_name.items()}
        is_known = claim.class_name in config.classes
        self.tickets[claim.number] = ticket = Ticket(
            class_name=claim.class_name if is_known else config.default_class,
            arrived_at=claim.arrived_at,
            queued_at=claim.queued_at,
            size=claim.size,
            input_tokens=claim.input_tokens,
            team=claim.team,
            tenant=claim.tenant,
            deadline_at=claim.deadline_at,
            avoid=names.get(claim.avoid or ""),
        )

        def answer(decision: TicketDecision) -> None:
            chosen = (each for each in scheduler.config.upstreams if each.name == ticket.upstream)
            given = next(map(_given, chosen), None)
            self._send(Answer(claim.number, given, decision.refusal, decision.retry_after))

        if claim.running_on is None:
            self._admission.enqueue_for(ticket, answer, claim.model)
        elif name := names.get(claim.running_on):
            scheduler.start_on(ticket, name, self._clock.now())

    def released(self, number: int) -> None:
        if ticket := self.tickets.pop(number, None):
            self._admission.release(ticket)
            self._admission.slot_freed()

    def release_all(self) -> None:
        while self.tickets:
            self._admission.release(self.tickets.popitem()[1])
        self._admission.slot_freed()


def _given(upstream: Upstream) -> GivenUpstream:
    ca_file = str(upstream.ca_file.absolute()) if upstream.ca_file else None
    return GivenUpstream(upstream.name, str(upstream.url), upstream.url.authorization, ca_file)
