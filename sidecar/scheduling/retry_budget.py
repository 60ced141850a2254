"""Keeps the sidecar's own retries to a share of the traffic, lest they multiply an outage."""

from collections import deque

WINDOW_SECONDS = 60
# In each window, beyond the share, so that a quiet service can retry at all.
FLOOR = 3


class RetryBudget:
    def __init__(self) -> None:
        self._seconds: deque[list[int]] = deque()
        self._arrivals = self._retries = 0

    def arrived(self, now: float) -> None:
        self._second(now)[1] += 1
        self._arrivals += 1

    def spend(self, share: float, now: float) -> bool:
        second = self._second(now)
        if self._retries + 1 > FLOOR + share * self._arrivals:
            return False
        second[2] += 1
        self._retries += 1
        return True

    def _second(self, now: float) -> list[int]:
        """The second, with its arrivals and its retries."""
        seconds, second = self._seconds, int(now)
        if not seconds or seconds[-1][0] != second:
            seconds.append([second, 0, 0])
            while seconds[0][0] <= second - WINDOW_SECONDS:
                _, arrivals, retries = seconds.popleft()
                self._arrivals -= arrivals
                self._retries -= retries
        return seconds[-1]
