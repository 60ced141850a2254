"""Saves what tells this service from others in the state folder: its upstreams and its journal."""

from collections.abc import Callable, Collection

from sidecar.config import Config
from sidecar.journal.journal import Journal
from sidecar.saved_state.file import SERVICE_PART, Service
from sidecar.saved_state.part import Whole


class ServicePart(Whole[Service]):
    def __init__(self, config: Callable[[], Config], journal: Journal | None) -> None:
        super().__init__(SERVICE_PART, Service, self._describe, self._remember)
        self._config = config
        self._journal = journal if config().journal == "auto" else None
        self._journal_name: str | None = None

    def upstreams(self) -> list[str]:
        return [str(upstream.url) for upstream in self._config().upstreams]

    def choose_journal(self, of_others: Collection[str]) -> None:
        if self._journal:
            self._journal.prefer(self._journal_name, of_others)

    def _describe(self) -> Service:
        chosen = self._journal.chosen_name if self._journal else None
        return Service(self.upstreams(), chosen or self._journal_name)

    def _remember(self, service: Service) -> None:
        self._journal_name = service.journal
