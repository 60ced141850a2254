"""Keeps two sidecars to one limit: the old one's requests queue in the new one's scheduler."""

import itertools
from collections.abc import Callable, Iterable

from sidecar.clock import Clock
from sidecar.config import Config
from sidecar.proxy.admission import AdmissionQueue
from sidecar.record import Cause
from sidecar.replacement.messages import Answer, Claim, Message, Release
from sidecar.scheduling.ticket import Ticket, TicketDecision, Upstreams


def urls_by_name(config: Config) -> dict[str, str]:
    return {str(upstream.name): str(upstream.url) for upstream in config.upstreams}


class BorrowedSlots:
    """The old sidecar's side. It still decides for an upstream that the new one does not have."""

    def __init__(
        self, admission: AdmissionQueue, send: Callable[[Message], None], shared: Iterable[str]
    ) -> None:
        self._admission, self._send = admission, send
        urls = urls_by_name(admission.scheduler.config)
        self._urls = {name: url for name, url in urls.items() if url in shared}
        self._names = {url: name for name, url in self._urls.items()}
        self._serials = itertools.count()
        self._numbers: dict[Ticket, int] = {}
        self._tickets: dict[int, Ticket] = {}

    def begin(self, tickets: Iterable[Ticket]) -> None:
        self._admission.share_with(self, self._urls)
        # The running ones first, or a waiting one would be given a slot that is taken.
        for ticket in sorted(tickets, key=lambda each: (each.queued, each.arrived_at)):
            if ticket.queued or (ticket.upstream in self._urls and not ticket.overflowed):
                self.claim(ticket)

    def end(self) -> None:
        self._admission.share_with(None, ())

    def claim(self, ticket: Ticket) -> None:
        if urls := [self._urls[name] for name in self._shared_for(ticket)]:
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
                upstreams=urls,
                avoid=self._urls.get(ticket.avoid or ""),
                running_on=self._urls.get(ticket.upstream or ""),
            )
            self._send(claim)

    def release(self, ticket: Ticket) -> None:
        if (number := self._numbers.pop(ticket, None)) is not None:
            del self._tickets[number]
            self._send(Release(number))

    def answered(self, answer: Answer) -> None:
        if (ticket := self._tickets.get(answer.number)) is None:
            return
        if answer.refusal is Cause.UNKNOWN_MODEL:
            # The new sidecar has been reloaded, and no longer has any of the claim's upstreams.
            self.release(ticket)
            for name in self._shared_for(ticket):
                del self._urls[name]
            self._admission.share_with(self, self._urls)
            self._admission.decide()
        else:
            upstream = self._names.get(answer.upstream or "")
            decision = TicketDecision(ticket, answer.refusal, answer.retry_after)
            self._admission.decided_elsewhere(decision, upstream)

    def _shared_for(self, ticket: Ticket) -> list[str]:
        allowed = self._urls if ticket.upstreams is None else ticket.upstreams
        return [name for name in self._urls if name in allowed or name == ticket.upstream]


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
        names = {url: name for name, url in urls_by_name(config).items()}

        def upstreams() -> Upstreams:
            urls = urls_by_name(scheduler.config)
            allowed = frozenset(name for name, url in urls.items() if url in claim.upstreams)
            return None if len(allowed) == len(urls) else allowed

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
            upstreams=upstreams(),
            avoid=names.get(claim.avoid or ""),
        )

        def answer(decision: TicketDecision) -> None:
            url = urls_by_name(scheduler.config).get(ticket.upstream or "")
            self._send(Answer(claim.number, url, decision.refusal, decision.retry_after))

        if claim.running_on is None:
            self._admission.enqueue_for(ticket, answer, upstreams)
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
