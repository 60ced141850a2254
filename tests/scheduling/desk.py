"""Drives a scheduler by hand, with tickets that have names."""

from sidecar.config import parse_config
from sidecar.scheduling.scheduler import Scheduler
from sidecar.scheduling.ticket import Ticket

CLASSES = {"i": "interactive", "l": "long_running", "b": "batch"}
OVERFLOW = {
    "url": "https://remote.invalid",
    "when_wait_exceeds": "10s",
    "data_boundary": {"classes": ["interactive"], "tenants": "any"},
    "models": {"m": "remote-m"},
    "price": {
        "input_per_million": 2,
        "output_per_million": 10,
        "currency": "USD",
        "as_of": "2023-11-01",
    },
    "daily_cap": "none",
    "reviewed_as_substitute": True,
}


def config(limit=1, upstreams="a", classes=None, overflow=None, teams=None, **admission):
    return parse_config(
        {
            "upstreams": [{"url": "http://127.0.0.1:1", "name": name} for name in upstreams],
            "admission": {"max_concurrency": limit, **admission},
            "classes": classes,
            "overflow": overflow,
            "teams": {
                name: {"headers": {"X-Team": name}} | settings
                for name, settings in (teams or {}).items()
            },
            "trusted_proxies": ["127.0.0.1"],
        }
    )


class Desk:
    """A name's first letter is its class."""

    def __init__(self, *arguments, **settings):
        self.scheduler = Scheduler(config(*arguments, **settings))
        self.now = 0.0
        self.tickets, self._names = {}, {}
        self.started, self.running, self.overflowed = [], [], []
        self.refused, self.retry_after = {}, {}

    def submit(self, names, **fields):
        for name in names.split():
            times = {"arrived_at": self.now, "queued_at": self.now}
            ticket = self.tickets[name] = Ticket(class_name=CLASSES[name[0]], **times, **fields)
            self._names[ticket] = name
            self.scheduler.submit(ticket)
            self.after(0)

    def after(self, seconds):
        self.now += seconds
        for ticket, refusal, retry_after in self.scheduler.decide(self.now):
            name = self._names[ticket]
            if refusal:
                self.refused[name], self.retry_after[name] = refusal, retry_after
            elif ticket.overflowed:
                self.overflowed.append(name)
            else:
                self.started.append(name)
                self.running.append(name)

    def finish(self, name=None, after=0.0):
        name = name or self.running[0]
        self.now += after
        self.running.remove(name)
        self.scheduler.release(self.tickets[name], self.now, served=True)
        self.after(0)

    def finish_all(self, each=1.0):
        while self.running:
            self.finish(after=each)
        return " ".join(self.started)
