"""Separates reasoning from answer when the engine leaves both in the text.

A block of reasoning opens at the start of the text, or was opened by the chat template so that
only its closing tag is ever seen. Any tag may be split across events.
"""

import re
from enum import Enum, auto

_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = re.compile("|".join(map(re.escape, _TAGS)))
_CLOSING = re.compile("|".join(map(re.escape, _TAGS.values())))
_CLOSING_OF = {opening: re.compile(re.escape(closing)) for opening, closing in _TAGS.items()}
_ANY_TAG = re.compile(f"(?P<opening>{_OPENING.pattern})|{_CLOSING.pattern}")
_STARTS_OF_OPENING = frozenset(tag[:end] for tag in _TAGS for end in range(1, len(tag)))
_OVERLAP = max(len(tag) for pair in _TAGS.items() for tag in pair) - 1
_LAST_CHARACTERS = frozenset(tag[-1] for pair in _TAGS.items() for tag in pair)
_FIRST_CHARACTERS = frozenset(tag[0] for pair in _TAGS.items() for tag in pair)
TAG_CHARACTERS = _FIRST_CHARACTERS | _LAST_CHARACTERS


class Thinking(Enum):
    """What to expect of a model's text."""

    AUTO = auto()
    PREOPENED = auto()
    # Seen to be pre-opened before. Unlike the setting, a finished answer can disprove it.
    LEARNED_PREOPENED = auto()
    NONE = auto()


class _State(Enum):
    START = auto()
    REASONING = auto()
    ANSWER_UNLESS_CLOSED = auto()
    ANSWER = auto()


class ThinkTags:
    __slots__ = ("_closing", "_presumed", "_state", "_tail", "closed_unopened", "split_by_engine")

    def __init__(self, thinking: Thinking) -> None:
        self._state = _State.ANSWER if thinking is Thinking.NONE else _State.START
        self._presumed = thinking in (Thinking.PREOPENED, Thinking.LEARNED_PREOPENED)
        self._closing = _CLOSING
        self._tail = ""
        self.closed_unopened = False
        # An engine that sends reasoning in a field has consumed the template's tag itself.
        self.split_by_engine = False

    @property
    def only_presumed_reasoning(self) -> bool:
        """No tag has been seen: the text counts as reasoning on the model's reputation alone."""
        return self._presumed and self._state is _State.REASONING

    @property
    def is_plainly_answering(self) -> bool:
        """Text with none of `TAG_CHARACTERS` is answer, and need not be fed."""
        if self._state is _State.ANSWER_UNLESS_CLOSED:
            return _FIRST_CHARACTERS.isdisjoint(self._tail)
        return self._state is _State.ANSWER

    def feed(self, text: str) -> tuple[str, str]:
        """Returns the reasoning and the answer in `text`.

        If this call sets `closed_unopened`, all that it returned as answer before was reasoning.
        """
        state = self._state
        if state is _State.ANSWER:
            return "", text
        if state is _State.START:
            return self._start(text)
        window = self._tail + text
        self._tail = window[-_OVERLAP:]
        reasoning = state is _State.REASONING
        tag = None
        if not _LAST_CHARACTERS.isdisjoint(text):
            tag = (self._closing if reasoning else _ANY_TAG).search(window)
        if tag is None:
            return (text, "") if reasoning else ("", text)
        self._state = _State.ANSWER
        if tag.lastgroup == "opening":  # In mid-answer, so the model is writing about tags.
            return "", text
        self.closed_unopened = not reasoning
        end = tag.end() - len(window) + len(text)
        return text[:end], text[end:]

    def flush(self) -> tuple[str, str]:
        """The text ended on what could still have become an opening tag; it did not."""
        if self._state is not _State.START or not self._tail:
            return "", ""
        self._state = _State.REASONING if self._presumed else _State.ANSWER
        held, self._tail = self._tail, ""
        return self.feed(held)

    def _start(self, text: str) -> tuple[str, str]:
        text = self._tail + text
        start = text.lstrip()
        if self.split_by_engine:
            self._presumed = False
        if opening := _OPENING.match(start):
            self._closing = _CLOSING_OF[opening[0]]
            self._state, self._presumed = _State.REASONING, False
        elif not start:
            return "", text
        elif start in _STARTS_OF_OPENING:
            self._tail = start
            return "", ""
        elif self._presumed:
            self._state = _State.REASONING
        else:
            self._state = _State.ANSWER if self.split_by_engine else _State.ANSWER_UNLESS_CLOSED
        self._tail = ""
        return self.feed(text)
