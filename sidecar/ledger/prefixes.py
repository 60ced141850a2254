"""Keyed hashes of a prompt's beginnings, which show sharing without keeping any of the text."""

from collections import OrderedDict
from typing import Any

from sidecar.state import Hasher
from sidecar.stream.ask import prompt_parts

# In bytes, from 256 to 1 MiB in steps of √2, so that a shared length is known to within 30%.
PREFIX_LENGTHS = tuple(round(256 * 2 ** (step / 2)) for step in range(25))
_REMEMBERED_PREFIXES = 20_000


def prefix_hashes(hasher: Hasher, model: str | None, prompt: list[Any]) -> list[str]:
    """One for each of `PREFIX_LENGTHS` that the prompt's text reaches."""
    texts, room = [], PREFIX_LENGTHS[-1]
    for part in prompt_parts(prompt):
        if isinstance(part, str):
            texts.append(part[:room])
            if (room := room - len(part)) <= 0:
                break
    text = "".join(texts).encode(errors="replace")
    hashes: list[str] = []
    if len(text) < PREFIX_LENGTHS[0]:
        return hashes
    state, start = hasher.start("prefix"), 0
    state.update(f"{model}\0".encode())
    for end in PREFIX_LENGTHS:
        if end > len(text):
            break
        state.update(text[start:end])
        hashes.append(state.hexdigest()[:12])
        start = end
    return hashes


class SeenPrefixes:
    def __init__(self) -> None:
        self._seen: OrderedDict[str, bool] = OrderedDict()

    def repeats(self, hashes: list[str]) -> bool:
        """Whether most of this prompt was sent lately, so that the engine may have it cached."""
        longest = hashes[-2:]
        repeated = False
        for digest in longest:
            repeated |= self._seen.pop(digest, False)
            self._seen[digest] = True
        while len(self._seen) > _REMEMBERED_PREFIXES:
            self._seen.popitem(last=False)
        return repeated
