"""Writes the notes about the prices, and formats amounts of money."""

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime

from sidecar import words
from sidecar.config.schema import Prices
from sidecar.planning.errors import InputError

NO_PRICES = (
    "Nothing is priced, because there are no built-in prices. Pass --config FILE with yours,"
    " such as `prices: {currency: CODE, as_of: YYYY-MM-DD, gpu_hour: PRICE}`."
)
# Rental and token prices are revised a few times a year.
_OLD_AFTER_DAYS = 180


class CostError(InputError):
    """The prices cannot be applied to this trace."""


def money(amount: float | None) -> str:
    """To the cent, or to three digits where that would hide it."""
    if amount is None:
        return words.UNKNOWN
    if abs(amount) >= 1000:
        return f"{amount:,.0f}"
    places = max(2, 2 - math.floor(math.log10(abs(amount)))) if amount else 0
    return f"{amount:.{min(places, 12)}f}"


def per(amount: float | None, count: float) -> float | None:
    return amount / count if amount is not None and count > 0 else None


def date_notes(what: str, as_of: date) -> Iterator[str]:
    days = (datetime.now(UTC).date() - as_of).days
    if days > _OLD_AFTER_DAYS:
        yield f"The date of {what} is {as_of}, {days:,} days ago. Check that it still holds."
    # It is already tomorrow somewhere.
    elif days < -1:
        yield f"The date of {what} is {as_of}, which is in the future."


def price_notes(prices: Prices) -> Iterator[str]:
    yield from date_notes("your price list", prices.as_of)
    given = {
        "hardware": prices.purchase or prices.gpu_hour,
        "energy": prices.energy,
        "upkeep": prices.upkeep_per_month,
    }
    if left_out := [part for part, price in given.items() if price is None]:
        yield f"The cost leaves out {' and '.join(left_out)}, for which you gave no price."
