"""The engine wait of a request that does not stream, and so never shows when its work began."""

from sidecar.tracking.engine_traffic import EngineTraffic, Gauges, Visit

_SAME_TIME = 2.0
_REALLY_WAITED = 0.25
_GAUGE_ROUNDS = 64


def from_streams(traffic: EngineTraffic, visit: Visit) -> float | None:
    """What a stream waited that went in at about the same time and place in the queue."""
    at = visit.sent_at
    peers = [
        (abs(peer.ahead - visit.ahead), abs(sent_at - at), peer.wait)
        for sent_at, peer in traffic.streams.near(at, at - _SAME_TIME, at + _SAME_TIME)
        if peer.wait is not None
        # An engine may have to load another model, or this one again once it was idle.
        and peer.model == visit.model
        and peer.left_at > at
        and abs(peer.ahead - visit.ahead) <= max(1, visit.ahead / 5)
        # One that just took the last free slot says nothing about those behind it.
        and (peer.ahead >= visit.ahead or peer.wait > _REALLY_WAITED)
    ]
    return min(peers)[2] if peers else None


def from_gauges(traffic: EngineTraffic, visit: Visit, now: float, fresh: float) -> float | None:
    """From the engine's own metrics, read no more than `fresh` seconds before it went in."""
    at = visit.sent_at
    rounds = [gauges for _, gauges in traffic.gauges.near(at, at - fresh, now, _GAUGE_ROUNDS)]
    if not rounds:
        return None
    queued = [gauges for gauges in rounds if gauges.waiting]
    if queued and not all(map(_all_ours, queued)):
        return _mean_reported(rounds)
    # A burst can come and go between two readings, so earlier ones say what the engine can hold.
    earlier = [gauges for _, gauges in traffic.gauges.near(at, 0, at, _GAUGE_ROUNDS)]
    if not queued and visit.ahead < max(1, *(g.running or 0 for g in (*earlier, *rounds))):
        return 0.0
    full = queued[0] if queued else next((g for g in reversed(earlier) if g.waiting), None)
    if full is None or full.running is None:
        return None
    # First come, first served: it starts once enough of those ahead of it have left.
    must_leave = visit.ahead - int(full.running) + 1
    if must_leave <= 0:
        return 0.0
    started_at = traffic.departures.time_of(visit.departures_before + must_leave - 1)
    return max(0.0, (now if started_at is None else started_at) - at)


def _all_ours(gauges: Gauges) -> bool:
    if gauges.running is None:
        return False
    # The two counts are taken a moment apart.
    return gauges.waiting + gauges.running <= gauges.ours * 1.2 + 1


def _mean_reported(rounds: list[Gauges]) -> float | None:
    first, last = rounds[0], rounds[-1]
    seconds = (last.queue_seconds or 0) - (first.queue_seconds or 0)
    requests = (last.queued_requests or 0) - (first.queued_requests or 0)
    return seconds / requests if requests > 0 and seconds >= 0 else None
