"""One bound on the bytes that all connections hold. A declared size counts for nothing."""

# A few large holders must not shut out everyone else, so the last eighth is for small ones.
_SMALL_BYTES = 256 * 1024
# Measuring may hold this much without asking, so that a full budget loses no ordinary record.
FREE_BYTES = 16 * 1024


class Budget:
    __slots__ = ("limit", "used")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class Account:
    """What one connection holds of a budget, for each use."""

    __slots__ = ("_budget", "held")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.held: dict[str, int] = {}

    def hold(self, use: str, size: int, *, may_use_reserve: bool = False) -> bool:
        """Sets what is held for this use. False, with nothing changed, if there is no room."""
        budget = self._budget
        more = size - self.held.get(use, 0)
        limit = budget.limit
        if size > _SMALL_BYTES and not may_use_reserve:
            limit -= limit // 8
        if more > 0 and budget.used + more > limit:
            return False
        budget.used += more
        self.held[use] = size
        return True

    def hold_copy(self, use: str, size: int) -> bool:
        """For what measuring keeps of a response. If there is no room, it must keep none."""
        if size > FREE_BYTES and self.hold(use, size):
            return True
        self._budget.used -= self.held.pop(use, 0)
        return size <= FREE_BYTES

    def clear(self) -> None:
        self._budget.used -= sum(self.held.values())
        self.held.clear()
