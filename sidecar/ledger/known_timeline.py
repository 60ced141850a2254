"""The timeline of a request whose times are given, by a simulation or a journal, and not read."""

import math

from sidecar.ledger.timeline import Timeline
from sidecar.stream.dialects import DIALECTS
from sidecar.stream.reply import Reply
from sidecar.stream.routes import Route

# Nothing in the ledger depends on a known request's route.
ANY_ROUTE = Route("/v1/chat/completions", DIALECTS["openai_chat"], None)


class KnownTimeline(Timeline, eq=False, kw_only=True):
    work_began_at: float = math.inf

    def wait_until(self, moment: float) -> float:
        return self.before + max(0.0, min(moment, self.work_began_at) - self.uploaded_at)

    def sent(self, at: float, upstream: str | None) -> None:
        self.dispatched_at, self.upstream = at, upstream

    def began_work(self, at: float) -> None:
        self.work_began_at = at

    def first_token(self, at: float) -> None:
        # A new one, because many timelines with no output may share a reply.
        self.reply = Reply(self.reply.ask)
        self.reply.pace.output(at)

    def first_usable(self, at: float) -> None:
        self.reply.now = at
        self.reply.result()

    def longest_silence(self, seconds: float) -> None:
        """No later silence is timed, since its tokens have no events of their own."""
        self.reply.pace.longest_gap, self.reply.pace.quiet_since = seconds, math.inf
