"""Separates reasoning from answer when the engine leaves both in the text.

A block of reasoning opens at the start of the text, or was opened by the chat template so that
only its closing tag is ever seen. Any tag may be split across events.
"""

import re
from enum import Enum, auto

_HARMONY_FINAL = "<|channel|>final<|message|>"
# A chat template may open these.
_TEMPLATE_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<longcat_think>": "</longcat_think>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "<|channel|>": _HARMONY_FINAL,
}
_TAGS = _TEMPLATE_TAGS | {
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<reason>": "</reason>",
    "<Thought>": "</Thought>",
    "<THINK>": "</THINK>",
    "<|think|>": "<|end|>",
    "<unused94>": "<unused95>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start|>assistant": _HARMONY_FINAL,
}
# gpt-oss reasons until it turns to the user or to a tool. Engines may strip its special tokens.
_BARE_HARMONY = "analysis"
_HARMONY_CLOSING = re.compile(
    r"(?P<call>(?:assistant|>)(?:commentary|analysis)? to=functions\.)|assistantfinal"
    r"|<\|channel\|>(?:final ?(?:<\|constrain\|>\w{1,10})?|commentary)<\|message\|>"
)
_OPENING = re.compile("|".join(map(re.escape, _TAGS)))
_CLOSING = re.compile("|".join(map(re.escape, _TEMPLATE_TAGS.values())))
_CLOSING_OF = {
    opening: _HARMONY_CLOSING if closing == _HARMONY_FINAL else re.compile(re.escape(closing))
    for opening, closing in _TAGS.items()
}
_MENTIONS = "|".join(re.escape(tag) for tag in _TEMPLATE_TAGS if tag != "<|channel|>")
_ANY_TAG = re.compile(f"(?P<opening>{_MENTIONS})|{_CLOSING.pattern}")
_STARTS_OF_OPENING = frozenset(
    {tag[:end] for tag in _TAGS for end in range(1, len(tag))} | {_BARE_HARMONY}
)
# The longest tag and the character before it.
_OVERLAP = 56
_LAST_CHARACTERS = frozenset(tag[-1] for pair in _TEMPLATE_TAGS.items() for tag in pair)
_FIRST_CHARACTERS = frozenset(tag[0] for pair in _TAGS.items() for tag in pair)
TAG_CHARACTERS = _FIRST_CHARACTERS | _LAST_CHARACTERS
_NO_TAG = re.escape("".join(sorted(_FIRST_CHARACTERS)))
# Text that begins no tag, nor harmony's first word. While there is no other, none need be fed.
is_plain_answer = re.compile(rf"\s*+(?!an|a\Z)[^{_NO_TAG}]++").fullmatch


def _is_quoted(before: str, after: str) -> bool:
    """Whether a tag between these two characters is part of a sentence. Empty is the text's end."""
    if before == " ":
        return after in " .,;:!?)"
    return bool(after) and (after in ".,;:)" or (before == after and after in "`'\"*"))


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
    __slots__ = (
        "_closing",
        "_first_word",
        "_presumed",
        "_state",
        "_tail",
        "closed_unopened",
        "is_bare_harmony",
        "opened_call",
        "split_by_engine",
    )

    def __init__(self, thinking: Thinking) -> None:
        self._state = _State.ANSWER if thinking is Thinking.NONE else _State.START
        self._presumed = thinking in (Thinking.PREOPENED, Thinking.LEARNED_PREOPENED)
        self._closing = _CLOSING
        self._tail = ""
        # The text so far, while it could still become the word that opens harmony's reasoning.
        self._first_word = ""
        self.closed_unopened = False
        self.is_bare_harmony = False
        # What follows the reasoning is a tool call, not an answer.
        self.opened_call = False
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
            return _FIRST_CHARACTERS.isdisjoint(self._tail) and not (
                self.is_bare_harmony or self._first_word
            )
        return self._state is _State.ANSWER

    def skipped(self, text: str) -> None:
        """The last of the text that was not fed."""
        self._tail = text[-1:]
        if self._state is _State.START:
            self._state = _State.ANSWER_UNLESS_CLOSED

    def feed(self, text: str) -> tuple[str, str]:
        """Returns the reasoning and the answer in `text`.

        If this call sets `closed_unopened`, all that it returned as answer before was reasoning.
        """
        state = self._state
        if state is _State.ANSWER:
            return "", text
        if state is _State.START:
            return self._start(text)
        if self._first_word:
            self._follow_first_word(self._first_word + text)
        window = self._tail + text
        self._tail = window[-_OVERLAP:]
        reasoning = state is _State.REASONING
        tag = None
        if self._closing is _HARMONY_CLOSING:
            tag = self._closing.search(window)
        elif not _LAST_CHARACTERS.isdisjoint(window[-len(text) - 1 :]):
            tag = (self._closing if reasoning else _ANY_TAG).search(window)
        if tag is None:
            return (text, "") if reasoning else ("", text)
        if not (reasoning or self.is_bare_harmony):
            before, after = window[: tag.start()][-1:], window[tag.end() : tag.end() + 1]
            if text and not after:
                return "", text  # The next character will tell.
            if tag.lastgroup == "opening" or _is_quoted(before, after):
                self._state = _State.ANSWER  # The model is writing about tags.
                return "", text
        self._state = _State.ANSWER
        self.closed_unopened = not reasoning
        self.opened_call = tag.lastgroup == "call"
        end = max(0, tag.end() - len(window) + len(text))
        return text[:end], text[end:]

    def flush(self) -> tuple[str, str]:
        """The text has ended, perhaps on a tag or on what could still have become one."""
        if self._state is _State.ANSWER_UNLESS_CLOSED:
            return self.feed("")
        if self._state is not _State.START or not self._tail:
            return "", ""
        self._state = _State.REASONING if self._presumed else _State.ANSWER
        held, self._tail = self._tail, ""
        return self.feed(held)

    def _follow_first_word(self, word: str) -> None:
        if word.startswith(_BARE_HARMONY):
            self._closing, self.is_bare_harmony = _HARMONY_CLOSING, True
        self._first_word = word if _BARE_HARMONY[:-1].startswith(word) else ""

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
        elif start.startswith(_BARE_HARMONY) and not self.split_by_engine:
            self._follow_first_word(start)
            # An answer can begin with that word too, but not with a sentence joined to it.
            self._presumed = start[len(_BARE_HARMONY)].isupper()
            self._state = _State.REASONING if self._presumed else _State.ANSWER_UNLESS_CLOSED
        elif self._presumed:
            self._state = _State.REASONING
        else:
            self._state = _State.ANSWER if self.split_by_engine else _State.ANSWER_UNLESS_CLOSED
        self._tail = ""
        split = self.feed(text)
        if self._state is _State.ANSWER_UNLESS_CLOSED:
            self._follow_first_word(start)
        return split
