"""Finds how many of a model's requests an engine runs at once, when it has no gauges to say so.

Each possible number implies when each request began, and so its pace. Under the right number, the
pace of the last few requests predicts when the next one ends.
"""

import math
from collections import deque
from itertools import islice
from statistics import median_low

import msgspec

from sidecar.engine_wait.traffic import NOISE, PEERS, SAME_TIME, EngineRequest, History

# Past 16, people choose round numbers.
_NUMBERS = (*range(1, 17), 20, 24, 32, 48, 64, 96, 128, 256)
_MEMORY = 0.95
# That of a request which was five times too quick or slow, or ended before its turn had come.
_WORST_MISFIT = 6.0
# A number is believed once it has saved this much misfit, and a third of what there was.
_CLEAR_GAIN = 3.0
# How far one slot starts ahead of no queue, and of other numbers, where it is the engine's default.
_HEAD_START = 5.0
# An error under this share of the time that a request took is no better than any other.
_EXACT = 0.005
# How far a request's pace may stray and its turn still be taken for its start. With one slot,
# there is no other moment at which it can have begun.
_FITS_ONE_SLOT, _FITS = math.log(4), math.log(1.3)


class Place(msgspec.Struct, gc=False):
    """How things stood when a request was sent."""

    ahead: int
    departures_before: int


class _Fit(msgspec.Struct, gc=False):
    began_at: float
    pace: float
    # The log of how many times slower than expected that is. Infinite if it cannot be so.
    slower: float

    @property
    def misfit(self) -> float:
        """A negative log likelihood, under which one odd request counts for little."""
        return min(2 * math.log1p((self.slower / NOISE) ** 2 / 3), _WORST_MISFIT)


class _Guess:
    """How one number of slots has fared."""

    def __init__(self, paces: deque[float]) -> None:
        self.paces = paces.copy()
        # Its own, and that of having no queue, over the same requests.
        self.misfit = self.free_misfit = 0.0
        # Too many slots even out the noise in a pace, but predict the time of an end less well.
        self.log_error = 0.0

    @property
    def beats_no_queue(self) -> bool:
        return self.free_misfit - self.misfit > max(_CLEAR_GAIN, self.misfit / 2)


class SavedSlots(msgspec.Struct):
    likeliest: int | None
    free_paces: list[float]
    # By number of slots: the paces, the two misfits and the error.
    guesses: dict[int, tuple[list[float], float, float, float]]


class SlotCount:
    def __init__(
        self, inside: dict[EngineRequest, Place], departures: History[int], *, usually_one: bool
    ) -> None:
        self.likeliest: int | None = None
        self._inside, self._departures = inside, departures
        self._free_paces: deque[float] = deque(maxlen=PEERS)
        self._guesses = {1: _Guess(self._free_paces)}
        if usually_one:
            self._guesses[1].free_misfit, self._guesses[1].log_error = _HEAD_START, -_HEAD_START

    def saved(self) -> SavedSlots:
        guesses = {
            slots: ([*guess.paces], guess.misfit, guess.free_misfit, guess.log_error)
            for slots, guess in self._guesses.items()
        }
        return SavedSlots(self.likeliest, [*self._free_paces], guesses)

    def restore(self, saved: SavedSlots) -> None:
        self.likeliest, self._free_paces = saved.likeliest, deque(saved.free_paces, PEERS)
        for slots, (paces, *scores) in saved.guesses.items():
            guess = self._guesses[slots] = _Guess(deque(paces, PEERS))
            guess.misfit, guess.free_misfit, guess.log_error = scores

    def start(self, request: EngineRequest, work: float, now: float) -> float | None:
        """Learns from a request that has just ended. Returns when it began, if that is clear."""
        if (place := self._inside.get(request)) is None:
            return None
        aheads = {place.ahead, self._ahead_by_ending(request, place, now)}
        peers = min(self._departures.count - place.departures_before or PEERS, PEERS)
        free = _fit([request.sent_at], work, now, self._free_paces, peers)
        fits = {}
        for slots in _NUMBERS:
            if slots not in self._guesses:
                if slots > max(aheads):
                    break
                self._guesses[slots] = _Guess(self._free_paces)
            guess = self._guesses[slots]
            turns = [self._turn(request, place, ahead - slots) for ahead in aheads]
            fits[slots] = fit = _fit(turns, work, now, guess.paces, peers)
            if fit != free:
                _score(guess, fit, free, now)
            # The first request for a model that was not loaded has the load in its time.
            if fit.began_at < now and not (request.cold and fit.began_at == request.sent_at):
                guess.paces.append(fit.pace)
        if not request.cold:
            self._free_paces.append(free.pace)
        believed = [slots for slots, guess in self._guesses.items() if guess.beats_no_queue]
        self.likeliest = min(believed, key=lambda n: self._guesses[n].log_error, default=None)
        if self.likeliest is None:
            return None
        fit = fits[self.likeliest]
        if self.likeliest == 1:
            return fit.began_at if abs(fit.slower) <= _FITS_ONE_SLOT else None
        # The number may be a little off, which matters only for one at the head of the queue.
        in_doubt = fit.began_at > request.sent_at and any(
            fits[slots].began_at == request.sent_at and fits[slots].misfit < fit.misfit + 1
            for slots in believed
        )
        return fit.began_at if abs(fit.slower) <= _FITS and not in_doubt else None

    def _ahead_by_ending(self, request: EngineRequest, place: Place, now: float) -> int:
        """How many were ahead, if those that were sent with it began in the order that they end."""
        own, tied = request.arrivals_before, request.traffic.sent_with(request, SAME_TIME)
        passed = sum(other.arrivals_before < own and other in self._inside for other in tied)
        last_tied = max((other.arrivals_before for other in tied), default=own)
        left = self._departures.near(now, request.sent_at, now, 64)
        passed_by = sum(own < number <= last_tied for _, number in left)
        return place.ahead - passed + passed_by

    def _turn(self, request: EngineRequest, place: Place, queued_ahead: int) -> float:
        if queued_ahead < 0:
            return request.sent_at
        return self._departures.time_of(place.departures_before + queued_ahead)


def _fit(turns: list[float], work: float, now: float, paces: deque[float], peers: int) -> _Fit:
    """The better of these starts. Accidents make a request slower, so the lower median is used."""
    expected = median_low(islice(reversed(paces), peers)) if paces else None
    fits = []
    for at in turns:
        pace = (now - at) / work
        fits.append(_Fit(at, pace, math.log(pace / (expected or pace)) if at < now else math.inf))
    return min(fits, key=lambda fit: abs(fit.slower))


def _score(guess: _Guess, fit: _Fit, free: _Fit, now: float) -> None:
    elapsed = now - free.began_at

    def log_error(of: _Fit) -> float:
        seconds = abs(math.expm1(-of.slower)) * (now - of.began_at)
        return math.log((seconds if of.began_at < now else elapsed) + _EXACT * elapsed)

    guess.misfit = guess.misfit * _MEMORY + fit.misfit
    guess.free_misfit = guess.free_misfit * _MEMORY + free.misfit
    guess.log_error = guess.log_error * _MEMORY + log_error(fit) - log_error(free)
