"""Follows tool calls that the engine left in the text, only to see whether the last was cut."""

import re

from sidecar.stream.json_text import JsonProgress

# How each family of models opens a call, and closes one whose content may not be JSON.
_CLOSING_OF = {
    "<tool_call>": "</tool_call>",
    "<seed:tool_call>": "</seed:tool_call>",
    "<minimax:tool_call>": "</minimax:tool_call>",
    "<function=": "</function>",
    "<|tool_call>": "<tool_call|>",
    "<|tool_call_begin|>": "<|tool_call_end|>",
    "<\uff5ctool▁call▁begin\uff5c>": "<\uff5ctool▁call▁end\uff5c>",
    "<|python_tag|>": "<|eom_id|>",
    "<|python_start|>": "<|python_end|>",
    "[TOOL_CALLS]": "</s>",
    "<tool_calls>": "</tool_calls>",
    "<TOOLCALL>": "</TOOLCALL>",
    "<function_calls>": "</function_calls>",
    "<\uff5cDSML\uff5cfunction_calls>": "</\uff5cDSML\uff5cfunction_calls>",
    "<longcat_tool_call>": "</longcat_tool_call>",
    "<start_function_call>": "<end_function_call>",
    "<|tool_call|>": "<|end_of_text|>",
    "<|tool_call_start|>": "<|tool_call_end|>",
    "<|action_start|>": "<|action_end|>",
    "<|START_ACTION|>": "<|END_ACTION|>",
}
# These only come before a list of calls, and are no text of the answer.
_HEADINGS = ("<|tool_calls_section_begin|>", "<\uff5ctool▁calls▁begin\uff5c>")
_OPENING = re.compile("|".join(map(re.escape, (*_CLOSING_OF, *_HEADINGS))))
_FIRST_CHARACTERS = frozenset(tag[0] for tag in _CLOSING_OF)
_OVERLAP = max(map(len, (*_CLOSING_OF, *_CLOSING_OF.values(), *_HEADINGS))) - 1
MAX_TOOL_CALLS = 256


class InlineCalls:
    __slots__ = ("_calls", "_closing", "_json", "_name", "_tail", "has_more")

    def __init__(self) -> None:
        self._tail = ""
        self._calls = 0
        # These three describe the call that is open.
        self._closing: str | None = None
        self._json = JsonProgress()
        # What stands before its JSON.
        self._name = ""
        # There is more than the open call: text before it, or a call that is whole.
        self.has_more = False

    @property
    def is_idle(self) -> bool:
        """Text that has no `<` or `[` need not be fed."""
        return self.has_more and self._closing is None and not self._tail

    def feed(self, text: str) -> None:
        while text and self._calls < MAX_TOOL_CALLS:
            text = self._seek(text) if self._closing is None else self._follow(self._closing, text)

    def is_cut(self, *, by_token_limit: bool) -> bool:
        if self._closing is None:
            return False
        return by_token_limit or (self._json.opened and not self._is_markup)

    @property
    def _is_markup(self) -> bool:
        return "<" in self._name

    def _seek(self, text: str) -> str:
        window = self._tail + text
        if opening := _OPENING.search(window):
            self.has_more |= bool(window[: opening.start()].strip())
            self._closing, self._tail = _CLOSING_OF.get(opening[0]), ""
            self._json, self._name = JsonProgress(), ""
            return window[opening.end() :]
        start = max(window.rfind(first, -_OVERLAP) for first in _FIRST_CHARACTERS)
        start = len(window) if start < 0 else start
        self.has_more |= bool(window[:start].strip())
        self._tail = window[start:]
        return ""

    def _follow(self, closing: str, text: str) -> str:
        inside, closed, rest = (self._tail + text).partition(closing)
        new = inside[len(self._tail) :]
        if not self._json.opened:
            name, brace, new = new.partition("{")
            self._name = (self._name + name.strip())[:_OVERLAP]
            new = brace and ("[{" if self._name == "[" else "{") + new
        self._json.feed(new)
        self._tail = inside[-_OVERLAP:]
        if closed or (self._json.closed and not self._is_markup):
            self._closing, self._tail, self.has_more = None, "", True
            self._calls += 1
        return rest
