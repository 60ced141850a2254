"""How a measured time becomes a target that is worth suggesting."""

from sidecar.config.values import Duration

# The least that is suggested. Below it, a target would page on a hiccup that nobody notices.
FLOORS = {
    "wait": 1.0,
    "first_token": 1.0,
    "first_usable": 1.0,
    "tpot": 0.01,
    "silence": 2.0,
    "completion": 1.0,
}
_ROUND = (
    *(0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75),
    *(1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45),
    *(60 * minutes for minutes in (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45)),
)
_HOUR = 3600


def rounded_up(seconds: float) -> Duration:
    return Duration(next((s for s in _ROUND if s >= seconds), -(-seconds // _HOUR) * _HOUR))
