"""Draws a stage's calls, so that every stage has the same mix of classes and lengths."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from sidecar.planning.replay.schedule import Job, ScheduledCall


class Mix:
    """Calls are drawn singly, whatever task they were in."""

    def __init__(self, calls: Iterable[ScheduledCall], seed: int = 0) -> None:
        alone = (replace(call, waits_for=(), gap_s=0.0) for call in calls)
        self._calls = sorted(alone, key=lambda c: (c.class_name, c.output_tokens, c.input_tokens))
        self._random = random.Random(seed)
        counts = Counter(call.class_name for call in self._calls)
        self.shares = {name: count / len(self._calls) for name, count in counts.items()}

    def typical(self) -> ScheduledCall:
        """Of the commonest class, with its median lengths."""
        name = max(self.shares, key=self.shares.__getitem__)
        calls = [call for call in self._calls if call.class_name == name]
        middle = len(calls) // 2
        return ScheduledCall(
            class_name=name,
            input_tokens=sorted(call.input_tokens for call in calls)[middle],
            output_tokens=calls[middle].output_tokens,
        )

    def weights(
        self, first_token_s: float | None, tpot_s: float | None
    ) -> Callable[[ScheduledCall], float]:
        """How many average calls each is worth, given the times of the typical one.

        Without it, a short stage would look fast whenever it drew few long calls.
        """
        if not (first_token_s and tpot_s):
            return lambda call: 1.0
        per_input = first_token_s / self.typical().input_tokens

        def cost(call: ScheduledCall) -> float:
            return per_input * call.input_tokens + tpot_s * (call.output_tokens - 1)

        mean = sum(map(cost, self._calls)) / len(self._calls)
        return lambda call: cost(call) / mean

    def arrivals(self, count: int, rate: float) -> list[Job]:
        """A Poisson process, given its count, so that a stage's mean rate is exactly `rate`."""
        times = sorted(self._random.uniform(0, count / rate) for _ in range(count))
        calls = self._deck(count, Counter())
        return [Job(at=at, calls=(call,)) for at, call in zip(times, calls, strict=True)]

    def decks(self, size: int, *, offline: bool) -> Iterator[Job]:
        """Without end. Each `size` of them have the whole mix. Offline, no client leaves."""
        uses: Counter[int] = Counter()
        while True:
            for call in self._deck(size, uses):
                yield Job(at=0.0, calls=(replace(call, patience_s=None) if offline else call,))

    def _deck(self, size: int, uses: Counter[int]) -> list[ScheduledCall]:
        # Even steps through the sorted calls vary far less than free draws would.
        offset, step = self._random.random(), len(self._calls) / size
        deck = []
        for place in (min(int((n + offset) * step), len(self._calls) - 1) for n in range(size)):
            call = self._calls[place]
            if call.prefix and (copy := uses[place]):
                # Otherwise a call that is drawn again would find all of itself in the cache.
                call = replace(call, prefix=tuple((hash((b, copy)), end) for b, end in call.prefix))
            uses[place] += 1
            deck.append(call)
        self._random.shuffle(deck)
        return deck
