"""Synthetic requests of a given length, which share text only where their calls did."""

import hashlib
import secrets
from typing import NamedTuple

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


class Calibration(NamedTuple):
    """How the target treats these prompts. Until measured, one word is one token."""

    # It accepts `ignore_eos`.
    forces_length: bool
    tokens_per_word: float = 1.0
    # The chat template, and any instruction of ours.
    fixed_tokens: float = 0.0


class Prompts:
    """Make one for each run: its random key is what keeps an earlier run's cache from helping."""

    def __init__(self, model: str, calibration: Calibration) -> None:
        self._model = model
        self._calibration = calibration
        self._key = secrets.token_hex()

    def body(self, call: ScheduledCall) -> dict[str, object]:
        forces_length, tokens_per_word, fixed_tokens = self._calibration
        total = max(1, round((call.input_tokens - fixed_tokens) / tokens_per_word))
        noise = bytearray()
        for part, end in call.prefix:
            count = min(round((end - fixed_tokens) / tokens_per_word), total) - len(noise)
            # A longer digest begins with the shorter, so a part that is cut short is still shared.
            noise += hashlib.shake_128(f"{self._key} {part}".encode()).digest(max(0, count))
        noise += secrets.token_bytes(total - len(noise))
        text = _WORDS.take(np.frombuffer(noise, np.uint8), mode="wrap").tobytes().decode()
        ending = "" if forces_length else _KEEP_WRITING
        body: dict[str, object] = {
            "model": self._model,
            "messages": [{"role": "user", "content": text + ending}],
            "max_tokens": call.output_tokens,
            "stream": call.stream,
        }
        if call.stream:
            body["stream_options"] = {"include_usage": True}
        if forces_length:
            body["ignore_eos"] = True
        return body
