"""One of a reply's choices: whether it holds anything usable, and since when."""

from sidecar.record import Cause
from sidecar.stream.inline_calls import MAX_TOOL_CALLS, InlineCalls
from sidecar.stream.json_text import JsonProgress
from sidecar.stream.think_tags import Thinking, ThinkTags

_TOKEN_LIMIT_REASONS = frozenset(
    {"length", "max_tokens", "max_output_tokens", "limit", "model_context_window_exceeded"}
    | {"model_length"}
)


class Text:
    """The size of some output, and the output itself only while a tokenizer may need it."""

    __slots__ = ("characters", "only_counted", "parts")

    def __init__(self, keep: bool) -> None:
        self.characters = 0
        # The last piece, if it was counted without being added.
        self.only_counted = ""
        self.parts: list[str] | None = [] if keep else None

    def add(self, text: str) -> None:
        self.characters += len(text)
        if self.parts is not None:
            self.parts.append(text)

    def move_to(self, other: "Text") -> None:
        other.characters += self.characters
        self.characters = 0
        if self.parts is not None and other.parts is not None:
            other.parts += self.parts
            self.parts.clear()


class ChoiceTotals:
    """Shared by a reply's choices, so that no event has to visit them all."""

    __slots__ = ("finished", "had_usable")

    def __init__(self) -> None:
        self.finished = 0
        self.had_usable = False


class Choice:
    def __init__(
        self,
        thinking: Thinking,
        totals: ChoiceTotals,
        *,
        wants_json: bool,
        offers_tools: bool,
        keep_text: bool,
    ) -> None:
        self.answer = Text(keep_text)
        self.reasoning = Text(keep_text)
        self.finished = False
        self.cut: Cause | None = None
        # What this choice showed about the model's template, if anything.
        self.preopened: bool | None = None
        self._thinking = thinking
        self._totals = totals
        self._tags = ThinkTags(thinking)
        self._json = JsonProgress() if wants_json else None
        self._calls: dict[object, JsonProgress] = {}
        self._inline_calls = InlineCalls() if offers_tools else None
        self._first_text_at: float | None = None
        self._text_began_as_reasoning = False
        self._answer_at: float | None = None
        self._result_at: float | None = None

    @property
    def usable_at(self) -> float | None:
        answer_at, result_at = self._answer_at, self._result_at
        if answer_at is None or result_at is None:
            return result_at if answer_at is None else answer_at
        return min(answer_at, result_at)

    @property
    def characters(self) -> int:
        return self.answer.characters + self.reasoning.characters

    def only_counts(self, *, reasoning: bool) -> Text | None:
        """Where more of the same text is counted, if counting is all that adding it would do."""
        text = self.reasoning if reasoning else self.answer
        settled = self._answer_at is not None and not self._json and self._tags.is_plainly_answering
        settled = settled and (self._inline_calls is None or self._inline_calls.is_idle)
        return text if text.parts is None and (reasoning or settled) else None

    def add_text(self, text: str, now: float) -> None:
        if self._first_text_at is None and not text.isspace():
            self._first_text_at = now
        if self.answer.only_counted:
            self._tags.skipped(self.answer.only_counted)
            self.answer.only_counted = ""
        self._add_split(*self._tags.feed(text), now)

    def add_reasoning(self, text: str) -> None:
        self._tags.split_by_engine = True
        self.reasoning.add(text)

    def add_tool_call(self, call: object, arguments: str, now: float) -> None:
        self.answer.add(arguments)
        if call not in self._calls and len(self._calls) < MAX_TOOL_CALLS:
            self._calls[call] = JsonProgress()
        if progress := self._calls.get(call):
            if progress.closed and arguments.lstrip()[:1] == "{":  # Another, under the same name.
                progress = self._calls[call] = JsonProgress()
            progress.feed(arguments)
            if progress.closed:
                self.add_result(now)

    def add_result(self, now: float) -> None:
        if self._result_at is None:
            self._result_at = now
            self._totals.had_usable = True

    def finish(self, reason: str | None, last_output_at: float) -> None:
        if self.finished:
            return
        self.finished = True
        self._totals.finished += 1
        by_token_limit = reason in _TOKEN_LIMIT_REASONS
        self._add_split(*self._tags.flush(), last_output_at)
        is_guess = self._thinking is Thinking.LEARNED_PREOPENED or self._tags.is_bare_harmony
        if is_guess and self._tags.only_presumed_reasoning and not by_token_limit:
            # It ended by itself without closing a tag, so it was an answer all along.
            self.reasoning.move_to(self.answer)
            self._answer_at = self._first_text_at
            self._totals.had_usable |= self._answer_at is not None
            self.preopened = False
        for call in self._calls.values():
            if call.is_cut(by_token_limit=by_token_limit):
                self.cut = Cause.TOOL_CALL_CUT
            else:
                self.add_result(last_output_at)
        if self._inline_calls and self._inline_calls.is_cut(by_token_limit=by_token_limit):
            self.cut = Cause.TOOL_CALL_CUT
            self._answer_at = self._answer_at if self._inline_calls.has_more else None
        if reason == "malformed_function_call":
            self.cut = Cause.TOOL_CALL_CUT
        answered_in_json = self._json if self._answer_at is not None else None
        if answered_in_json and answered_in_json.is_cut(by_token_limit=by_token_limit):
            self.cut = Cause.JSON_CUT
            self._answer_at = None
        if reason == "repetition":  # The engine stopped a model that was going round in a loop.
            self.cut = Cause.REPETITION
            self._answer_at = None

    def _add_split(self, reasoning: str, answer: str, now: float) -> None:
        tags = self._tags
        if tags.closed_unopened:
            tags.closed_unopened = False
            self.answer.move_to(self.reasoning)
            self._answer_at = None
            self._inline_calls = self._inline_calls and InlineCalls()
            self.preopened = None if tags.is_bare_harmony else True
            self._add_inline_reasoning(reasoning)
        elif reasoning:
            self._add_inline_reasoning(reasoning)
        if tags.opened_call:
            self.add_tool_call("in the text", answer, now)
        elif answer:
            self._add_answer(answer, now)

    def _add_answer(self, answer: str, now: float) -> None:
        self.answer.add(answer)
        if self._answer_at is None and not answer.isspace():
            # The start of an answer is held back for as long as it could be the start of a tag.
            self._answer_at = now if self._text_began_as_reasoning else self._first_text_at
            self._totals.had_usable = True
        if self._json:
            self._json.feed(answer)
        if self._inline_calls:
            self._inline_calls.feed(answer)

    def _add_inline_reasoning(self, reasoning: str) -> None:
        self._text_began_as_reasoning = True
        # An engine that fills a reasoning field may leave the same text between the tags.
        if not self._tags.split_by_engine:
            self.reasoning.add(reasoning)
        if self._json and self._tags.only_presumed_reasoning:
            self._json.feed(reasoning)  # It may yet turn out to be the answer.
        elif self._json:
            self._json = JsonProgress()
