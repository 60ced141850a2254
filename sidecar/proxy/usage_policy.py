"""Learns which upstreams to ask for a stream's counts. Some refuse, and some give them unasked."""

import logging
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence

from sidecar.clock import Clock
from sidecar.ledger.timeline import Timeline
from sidecar.ledger.tokens import lacks_counts
from sidecar.logs import fields
from sidecar.observers import Observer, UpstreamStatus, Workaround
from sidecar.stream.ask import Ask, dig
from sidecar.stream.reply import Reply
from sidecar.stream.routes import Inference, Route

log = logging.getLogger(__name__)

# The engine may have been replaced by then.
_ASK_AGAIN_AFTER = 600.0
# Where asking has worked, one refusal says more about the request than about the engine.
_REFUSALS_IN_A_ROW = 3
_MAX_MODELS = 1024
# Headers that tie the request to the exact bytes of its body.
_ABOUT_THE_BYTES = re.compile(r"content-(encoding|md5|sha)|digest|signature|hmac|checksum")
_SIGNED = ("aws4-", "signature ", "hmac")


class UsagePolicy:
    def __init__(
        self, upstreams: Sequence[UpstreamStatus], clock: Clock, observer: Observer
    ) -> None:
        self._upstreams = {upstream.name: upstream for upstream in upstreams}
        self._clock = clock
        self._observer = observer
        # By upstream and route.
        self._refusals_to_go = Counter[tuple[str, str]]()
        self._refused_at: dict[tuple[str, str], float] = {}
        # By upstream and model, since one address can front several engines.
        self._tells_anyway: dict[tuple[str, str | None], bool] = {}

    def upstreams_changed(
        self, upstreams: Sequence[UpstreamStatus], renewed: Container[str]
    ) -> None:
        """Forgets what was learned of those that are gone or `renewed`."""
        self._upstreams = {each.name: each for each in upstreams if not each.removed}
        kept = {name for name in self._upstreams if name not in renewed}
        for by_route in (self._refusals_to_go, self._refused_at):
            for key in [key for key in by_route if key[0] not in kept]:
                del by_route[key]
        self._tells_anyway = {k: tells for k, tells in self._tells_anyway.items() if k[0] in kept}

    def may_ask(self, inference: Inference, headers: Mapping[str, str]) -> bool:
        """Whether to prepare a body that asks. The upstream is not chosen yet."""
        route, ask = inference.route, inference.ask
        if not (ask.stream and route.dialect.usage_is_opt_in) or _must_not_change(headers):
            return False
        # SGLang obeys this option by itself, and asking would turn it off.
        if dig(inference.document, "stream_options", "continuous_usage_stats") and any(
            upstream.engine == "sglang" for upstream in self._upstreams.values()
        ):
            return False
        return any(self.asks(name, route, ask) for name in self._upstreams)

    def asks(self, upstream: str, route: Route, ask: Ask) -> bool:
        refused_at = self._refused_at.get((upstream, route.path))
        if refused_at is not None and self._clock.now() - refused_at < _ASK_AGAIN_AFTER:
            return False
        is_llamacpp = self._upstreams[upstream].engine == "llamacpp"
        return not self._tells_anyway.get((upstream, ask.model), is_llamacpp)

    def accepted(self, upstream: str, timeline: Timeline, *, had_timings: bool) -> None:
        self._refusals_to_go[upstream, timeline.route.path] = _REFUSALS_IN_A_ROW
        self._note_tells_anyway(upstream, timeline.reply.ask, had_timings)

    def learn_unasked(self, upstream: str, reply: Reply) -> None:
        """A whole stream with no counts shows that its model must be asked after all."""
        if reply.closed_at is not None and not reply.failure and lacks_counts(reply):
            self._note_tells_anyway(upstream, reply.ask, False)

    def refused(self, upstream: str, route: Route) -> None:
        """A request failed, or its stream was compressed, only because usage was asked for."""
        key = upstream, route.path
        self._refusals_to_go[key] -= 1
        if self._refusals_to_go[key] <= 0:
            self._refused_at[key] = self._clock.now()
            self._observer.worked_around(Workaround.USAGE_REQUEST_REFUSED)
            log.warning(
                "the upstream does not take stream_options; not asking for a while",
                extra=fields(upstream=upstream, route=route.path),
            )

    def refusals(self, upstream: str) -> dict[str, float]:
        """When it last refused, by route."""
        return {path: at for (name, path), at in self._refused_at.items() if name == upstream}

    def restore_refusal(self, upstream: str, path: str, at: float) -> None:
        self._refused_at.setdefault((upstream, path), at)

    def _note_tells_anyway(self, upstream: str, ask: Ask, tells: bool) -> None:
        self._tells_anyway[upstream, ask.model] = tells
        if len(self._tells_anyway) > _MAX_MODELS:
            del self._tells_anyway[next(iter(self._tells_anyway))]


def _must_not_change(headers: Mapping[str, str]) -> bool:
    """Whether the body is compressed or signed."""
    is_signed = headers.get("authorization", "").lower().startswith(_SIGNED)
    return is_signed or _ABOUT_THE_BYTES.search(" ".join(headers).lower()) is not None
