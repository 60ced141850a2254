"""Random variation around the model's prefill and decode times."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from sidecar.planning.simulate.model import EngineModel

_DRAWN_AT_ONCE = 1024


class Noise(NamedTuple):
    """Endless factors with a mean of 1, from a gamma distribution."""

    prefill: Iterator[float]
    decode: Iterator[float]

    @classmethod
    def of(cls, model: EngineModel, seed: int) -> Self:
        prefill, decode = np.random.default_rng(seed).spawn(2)
        return cls(_factors(model.prefill_noise, prefill), _factors(model.decode_noise, decode))


def _factors(spread: float, random: np.random.Generator) -> Iterator[float]:
    if not spread:
        return itertools.repeat(1.0)
    draws = (
        random.gamma(spread**-2, spread**2, _DRAWN_AT_ONCE).tolist() for _ in itertools.count()
    )
    return itertools.chain.from_iterable(draws)
