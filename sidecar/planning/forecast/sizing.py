"""Finds the replicas for each hour's load, by the simulation and the targets of `plan`.

A *load* is a number of busy replicas. An hour with twice the load of the history's busiest stretch
gets what `plan --demand 2` would give. Such factors are rounded up to *steps*, about 4% apart.
"""

import bisect
import dataclasses
import math
from typing import Self

import numpy as np
from msgspec.structs import replace

from sidecar.planning.forecast.history import PEAK_S, PeakHistory
from sidecar.planning.forecast.hours import HOUR_S, Floats, Ints
from sidecar.planning.plan.sample import busiest_stretch, replica_seconds
from sidecar.planning.plan.sizing import fewest_on_stretch, fewest_replicas
from sidecar.planning.plan.study import Study
from sidecar.planning.simulate import Demand, EngineModel
from sidecar.planning.simulate.demand import MADE_AT

BUSY = "busy_replicas"
# A long history would take minutes to simulate, and its busiest part decides the answer.
_MOST_CALLS = 100_000
# Steps to a doubling. Beyond so many doublings either way, nothing is simulated.
_DOUBLING, _MOST_DOUBLINGS = 16, 10
# With this many replicas for each step to a known number, proportion is as good as a simulation.
_MANY = 8


def usable_model(study: Study) -> EngineModel:
    """Slots beyond the sidecar's limit are never used."""
    model, limit = study.model, study.scenario.config.admission.max_concurrency
    return replace(model, slots=min(model.slots, limit)) if isinstance(limit, int) else model


def work_of(demand: Demand, study: Study) -> tuple[Floats, Floats]:
    """When each call is made, in seconds since the epoch, and the replica-minutes that it takes."""
    made = demand.calls.select(MADE_AT).to_series().to_numpy() + (demand.start or 0.0)
    order = np.argsort(made, kind="stable")
    return made[order], replica_seconds(demand, usable_model(study))[order] / 60


class Sizing:
    """More load never gets fewer replicas, and none gets fewer than the warm minimum."""

    def __init__(self, study: Study, history: PeakHistory, fewest: int) -> None:
        self._study, self._found = study, {0: fewest}
        self._minimum = study.scenario.config.autoscaling.min_replicas
        self.for_observed_peak = max(fewest, self._minimum)
        # The highest of all peaks is high by chance. That of the hour with the most work is not.
        made, work = work_of(study.stretch(study.scenario).demand, study)
        hours = ((made - history.hours.origin) // HOUR_S).astype(int).clip(0)
        hour = np.bincount(hours, work).argmax()
        peak = history.peaks[BUSY][hour] if hour < history.length else math.nan
        self._load = peak if peak > 0 else history.highest[BUSY]
        # Where the targets let a queue last, its replicas have to stay until it is served.
        [run, *_] = study.on_stretch(study.scenario.but(replicas=fewest)).each
        longest_wait = run.calls["wait_s"].fill_null(0).to_numpy().max()
        self.held_hours = math.ceil((longest_wait - PEAK_S) / HOUR_S)

    @classmethod
    def of(cls, study: Study, history: PeakHistory) -> Self | None:
        """None if no number of replicas meets the targets."""
        dated = dataclasses.replace(study.demand, start=study.demand.start or 0.0)
        peak = busiest_stretch(dated, study.model, _MOST_CALLS).demand
        study = dataclasses.replace(study, demand=peak)
        fewest = fewest_replicas(study, study.scenario)
        return cls(study, history, fewest) if fewest else None

    def needed(self, loads: Floats) -> Ints:
        """For consecutive hours."""
        own = np.array([self._for_load(load) for load in loads], np.int64)
        held = (own[max(at - self.held_hours, 0) : at + 1].max() for at in range(len(own)))
        return np.fromiter(held, np.int64)

    def first_short(self, loads: Floats, replicas: int) -> int | None:
        """The first hour that needs more than these."""
        hour = bisect.bisect_right(np.maximum.accumulate(loads), replicas, key=self._for_load)
        return hour if hour < len(loads) else None

    def _for_load(self, load: float) -> int:
        doublings = math.log2(max(load / self._load, 2**-_MOST_DOUBLINGS))
        return max(self._for_step(math.ceil(doublings * _DOUBLING - 0.01)), self._minimum)

    def _for_step(self, step: int) -> int:
        """Whole doublings are found outward from the history, and other steps between those."""
        if step not in self._found:
            gap = min(step & -step, _DOUBLING)
            if gap < _DOUBLING:
                least, most = self._for_step(step - gap), self._for_step(step + gap)
                guess = least + (most - least) / (1 + 2 ** (gap / _DOUBLING))
            elif step < 0:
                least, most = 1, self._for_step(step + gap)
                guess = most / 2
            else:
                least = self._for_step(step - gap)
                # Even steady arrivals that become random need no more than this.
                most, guess = 4 * least + 4, 2 * least
            count, is_many = math.ceil(guess), least >= _MANY * gap
            if least < most and not is_many and step <= _MOST_DOUBLINGS * _DOUBLING:
                scenario = self._study.scenario.but(demand=2 ** (step / _DOUBLING))
                count = fewest_on_stretch(self._study, scenario, count, least=least) or most
            self._found[step] = min(count, most)
        return self._found[step]
