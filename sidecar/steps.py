"""Long work, cut into steps so that the event loop can relay tokens between them."""

import asyncio
from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
# Yields wherever others should have a turn, and returns its result.
Steps = Generator[None, None, T]
# Not 0: a request needs several turns of the loop, and must not meet a step in each.
PAUSE = 0.001


def at_once(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as done:
            result: T = done.value
            return result


async def in_turns(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        await asyncio.sleep(PAUSE)
