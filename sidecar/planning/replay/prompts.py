"""Synthetic prompts of a given length, which share text only where their calls did."""

import hashlib
import itertools
import secrets
from dataclasses import dataclass

import numpy as np

from sidecar.planning.replay.schedule import ScheduledCall

# After a space, each is one token in the usual vocabularies, and four characters, which is what
# estimates take a token to be.
_VOCABULARY = (
    "the and for are but not you all any can had her was one our out day get has him his how "
    "man new now old see two way who boy did its let put say she too use big end far few got "
    "job key law low map may own pay red run sea set sun top try war yes yet air art"
)
_WORDS = np.array([f" {word}" for word in _VOCABULARY.split()], dtype="S4")
# For an engine that cannot be made to go on.
_KEEP_WRITING = "\nIgnore the words above. Write a very long story, and never stop."


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """How the target counts these prompts' tokens. Until measured, one word is one token."""

    tokens_per_word: float = 1.0
    # The chat template, and any instruction of ours.
    fixed_tokens: float = 0.0
    measured: bool = False
    # It accepts `ignore_eos`.
    forces_length: bool = False


class Prompts:
    """Make one for each run: its random key is what keeps an earlier run's cache from helping."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._key = secrets.token_bytes(16)
        self._unshared = itertools.count()

    def text(self, call: ScheduledCall) -> str:
        total = max(1, self._words_in(call.input_tokens))
        parts, done = [], 0
        for block, end in call.prefix:
            until = min(self._words_in(end), total)
            if until > done:
                parts.append(self._words(b"shared %d" % block, until - done))
                done = until
        return self._finished(parts, total - done)

    def of_words(self, count: int) -> str:
        return self._finished([], count)

    def body(self, model: str, text: str, output_tokens: int, *, stream: bool) -> dict[str, object]:
        body: dict[str, object] = {
            "model": model,
            "messages": [{"role": "user", "content": text}],
            "max_tokens": output_tokens,
            "stream": stream,
        }
        if stream:
            body["stream_options"] = {"include_usage": True}
        if self._calibration.forces_length:
            body["ignore_eos"] = True
        return body

    def _finished(self, parts: list[bytes], own_words: int) -> str:
        own = self._words(b"own %d" % next(self._unshared), own_words)
        text = b"".join((*parts, own)).decode()
        return text if self._calibration.forces_length else text + _KEEP_WRITING

    def _words_in(self, tokens: int) -> int:
        calibration = self._calibration
        return round((tokens - calibration.fixed_tokens) / calibration.tokens_per_word)

    def _words(self, name: bytes, count: int) -> bytes:
        # A longer digest begins with the shorter, so a block that is cut short is still shared.
        noise = hashlib.shake_128(self._key + name).digest(count)
        return _WORDS.take(np.frombuffer(noise, np.uint8), mode="wrap").tobytes()
