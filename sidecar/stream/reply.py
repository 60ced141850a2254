"""What the engine has produced so far, and when. Dialects translate their events into its verbs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

import msgspec

from sidecar.record import Cause, short_text
from sidecar.stream.ask import Ask
from sidecar.stream.conversation import ToolCalls
from sidecar.stream.engine_times import NO_TIMES, EngineTimes
from sidecar.stream.errors import ENGINE_ABORT, Failure
from sidecar.stream.inline_calls import MAX_TOOL_CALLS, InlineCalls
from sidecar.stream.json_text import JsonProgress
from sidecar.stream.keep_alives import names_keep_alive
from sidecar.stream.think_tags import Thinking, ThinkTags, is_plain_answer

_MAX_CHOICES = 4096
_IMPLAUSIBLE_COUNT = 10**9
_ABORT_REASONS = frozenset(
    {"abort", "aborted", "error", "cancelled", "server_error", "insufficient_system_resource"}
    | {"network_error", "timeout"}
)
_TOKEN_LIMIT_REASONS = frozenset(
    {"length", "max_tokens", "max_output_tokens", "limit", "model_context_window_exceeded"}
    | {"model_length"}
)
_AUTO = Thinking.AUTO
_reasoning_characters = attrgetter("reasoning.characters")


class Usage(msgspec.Struct, frozen=True, gc=False):
    """`input` includes `cached`, and `output` includes `reasoning`. None is not reported."""

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    reasoning: int | None = None

    def updated(self, newer: "Usage") -> "Usage":
        """Engines report running totals, so a newer count replaces the older one."""
        return Usage(
            _newer(self.input, newer.input),
            self.cached if newer.cached is None else _newer(self.cached, newer.cached),
            _newer(self.output, newer.output),
            self.reasoning if newer.reasoning is None else _newer(self.reasoning, newer.reasoning),
        )


NO_USAGE = Usage()


class Pace(msgspec.Struct, gc=False):
    """The timing of output events. Gaps leave out the time that a slow client held things up."""

    gap_edges: Sequence[float] = ()
    events: int = 0
    first_at: float | None = None
    last_at: float | None = None
    # The last sign of progress, moved later by any hold since.
    quiet_since: float | None = None
    longest_gap: float = 0.0
    gap_sum: float = 0.0
    gap_counts: list[int] = []
    # While an event is arriving: how far its bytes have moved `quiet_since`, and their gaps.
    _unread_for: float | None = None
    _unread_gap: float = 0.0

    def output(self, now: float) -> None:
        if self.first_at is None or self.quiet_since is None:
            self.first_at, self.gap_counts = now, [0] * (len(self.gap_edges) + 1)
        else:
            gap = now - self.quiet_since
            if gap > self.longest_gap:
                self.longest_gap = gap
            if self._unread_for:
                gap += self._unread_for
            self.gap_counts[bisect_left(self.gap_edges, gap)] += 1
            self.gap_sum += gap
        if self._unread_for is not None:
            self.keep_unread()
        self.events += 1
        self.last_at = self.quiet_since = now

    def unread(self, now: float) -> None:
        """Bytes came that may be output. They are progress until they are shown not to be."""
        gap = math.inf if self.quiet_since is None else now - self.quiet_since
        self._unread_for = (self._unread_for or 0.0) + gap
        if self.first_at is not None:
            self._unread_gap = max(self._unread_gap, gap)
        self.quiet_since = now

    def keep_unread(self) -> None:
        self.longest_gap = max(self.longest_gap, self._unread_gap)
        self._unread_for, self._unread_gap = None, 0.0

    def forget_unread(self) -> None:
        """They turned out to be a ping, or another event with no output."""
        if self._unread_for is not None and self.quiet_since is not None:
            was_quiet = self._unread_for < math.inf
            self.quiet_since = self.quiet_since - self._unread_for if was_quiet else None
        self._unread_for, self._unread_gap = None, 0.0

    def held(self, since: float, until: float) -> None:
        if self.quiet_since is not None:
            self.quiet_since += until - max(since, self.quiet_since)

    def silence(self, now: float) -> float | None:
        if self.first_at is None or self.quiet_since is None:
            return None
        return max(self.longest_gap, self._unread_gap, now - self.quiet_since)


class Text(msgspec.Struct, gc=False):
    """The size of some output, and the output itself only while a tokenizer may need it."""

    parts: list[str] | None = None
    characters: int = 0
    # The last piece, if the search for tags has not seen it.
    unsearched: str = ""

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


class Choice(msgspec.Struct, eq=False, gc=False):
    """One of a reply's choices: whether it holds anything usable, and since when."""

    answer: Text
    reasoning: Text
    _thinking: Thinking
    _json: JsonProgress | None
    _inline_calls: InlineCalls | None
    finished: bool = False
    cut: Cause | None = None
    # What this choice showed about the model's template, if anything.
    preopened: bool | None = None
    # Made when the first text comes that could be part of a tag.
    _tags: ThinkTags | None = None
    _calls: dict[object, JsonProgress] = {}
    _first_text_at: float | None = None
    _text_began_as_reasoning: bool = False
    _answer_at: float | None = None
    _result_at: float | None = None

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
        settled = self._answer_at is not None and not self._json
        settled = settled and (self._tags is None or self._tags.is_plainly_answering)
        settled = settled and (self._inline_calls is None or self._inline_calls.is_idle)
        return text if text.parts is None and (reasoning or settled) else None

    def add_text(self, text: str, now: float) -> None:
        if self._first_text_at is None and not text.isspace():
            self._first_text_at = now
        if self._tags is None and self._thinking is _AUTO and is_plain_answer(text):
            self.answer.unsearched = text[-1]
            self._add_answer(text, now)
        else:
            tags = self._current_tags()
            self._add_split(tags, *tags.feed(text), now)

    def add_reasoning(self, text: str) -> None:
        self._current_tags().split_by_engine = True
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

    def finish(self, reason: str | None, last_output_at: float) -> None:
        self.finished = True
        by_token_limit = reason in _TOKEN_LIMIT_REASONS
        if tags := self._tags:
            self._add_split(tags, *tags.flush(), last_output_at)
            is_guess = self._thinking is Thinking.LEARNED_PREOPENED or tags.is_bare_harmony
            if is_guess and tags.only_presumed_reasoning and not by_token_limit:
                # It ended by itself without closing a tag, so it was an answer all along.
                self.reasoning.move_to(self.answer)
                self._answer_at, self.preopened = self._first_text_at, False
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

    def _current_tags(self) -> ThinkTags:
        tags = self._tags = self._tags or ThinkTags(self._thinking)
        if self.answer.unsearched:
            tags.skipped(self.answer.unsearched)
            self.answer.unsearched = ""
        return tags

    def _add_split(self, tags: ThinkTags, reasoning: str, answer: str, now: float) -> None:
        if tags.closed_unopened:
            tags.closed_unopened = False
            self.answer.move_to(self.reasoning)
            self._answer_at = None
            self._inline_calls = self._inline_calls and InlineCalls()
            self.preopened = None if tags.is_bare_harmony else True
            self._add_inline_reasoning(tags, reasoning)
        elif reasoning:
            self._add_inline_reasoning(tags, reasoning)
        if tags.opened_call:
            self.add_tool_call("in the text", answer, now)
        elif answer:
            self._add_answer(answer, now)

    def _add_answer(self, answer: str, now: float) -> None:
        self.answer.add(answer)
        if self._answer_at is None and not answer.isspace():
            # The start of an answer is held back for as long as it could be the start of a tag.
            self._answer_at = now if self._text_began_as_reasoning else self._first_text_at
        if self._json:
            self._json.feed(answer)
        if self._inline_calls:
            self._inline_calls.feed(answer)

    def _add_inline_reasoning(self, tags: ThinkTags, reasoning: str) -> None:
        self._text_began_as_reasoning = True
        # An engine that fills a reasoning field may leave the same text between the tags.
        if not tags.split_by_engine:
            self.reasoning.add(reasoning)
        if self._json and tags.only_presumed_reasoning:
            self._json.feed(reasoning)  # It may yet turn out to be the answer.
        elif self._json:
            self._json = JsonProgress()


class Reply(msgspec.Struct, gc=False):
    ask: Ask
    _thinking: Thinking = _AUTO
    pace: Pace = msgspec.field(default_factory=Pace)
    # How many more characters are kept for a tokenizer.
    keep_characters: int = 0
    choices: dict[int, Choice] = {}
    # Set by the reader: the time of the event being read, and whether it held any output.
    now: float = 0.0
    produced: bool = False
    # The event held something else that was read, such as an end or a total.
    understood: bool = False
    model: str | None = None
    # The engine's. In the Responses API, a later request can continue from it.
    id: str | None = None
    # The tools that it asks the client to call.
    calls: ToolCalls | None = None
    # When the role frame came, which engines send with their first output, even a hidden one.
    opened_at: float | None = None
    # Set by the reader: when the first bytes of a whole reply came.
    answered_at: float | None = None
    engine_times: EngineTimes = NO_TIMES
    finish_reason: str | None = None
    closed_at: float | None = None
    failure: Failure | None = None
    no_generation: Cause | None = None
    reasoning_hidden: bool = False
    # Bytes have come, and cannot be read. In flight, output that can be read clears it again.
    unreadable: bool = False
    skipped_events: int = 0
    may_have_missed_output: bool = False
    # Some of it was too large to keep, so choices may be missing, or with `lost_text` text.
    condensed: bool = False
    lost_text: bool = False
    usage_is_estimated: bool = False
    first_event_characters: int = 0
    # Kept as they change, so that no event has to visit every choice.
    had_usable: bool = False
    _finished_choices: int = 0
    _closed_choices: int = 0
    _whole_usage: Usage = NO_USAGE
    _usage_by_choice: dict[int, Usage] = {}
    # None until it has been worked out again from those two.
    _total_usage: Usage | None = NO_USAGE

    def __post_init__(self) -> None:
        self.reasoning_hidden = self.ask.hides_reasoning

    def note_model(self, model: str | None) -> None:
        """The name that comes with the first output stands. An earlier one may be a gateway's."""
        if not model or model == self.model or (self.model and self.pace.first_at is not None):
            return
        if model != self.ask.model:
            if names_keep_alive(model):
                return
            model = short_text(model)
        if self.model not in (None, model):
            self.opened_at = None
        self.model = model

    def open(self) -> None:
        """A role frame. If several come before any output, the earlier ones were keep-alives."""
        if self.pace.first_at is None:
            self.opened_at = self.now

    def report_times(self, times: EngineTimes) -> None:
        load = self.engine_times.load if times.load is None else times.load
        self.engine_times = times._replace(load=load, at=self.answered_at or self.now)

    def text(self, index: int, text: str) -> None:
        self.produced = True
        choice = self.choices.get(index) or self.choice(index)
        choice.add_text(text, self.now)
        self.had_usable = self.had_usable or choice.usable_at is not None
        if self.keep_characters:
            self._count_kept(text)

    def reasoning(self, index: int, text: str) -> None:
        self.produced = True
        self.choice(index).add_reasoning(text)
        if self.keep_characters:
            self._count_kept(text)

    def call_named(self, call_id: object, name: object) -> None:
        self.calls = self.calls or ToolCalls()
        self.calls.add(call_id, name)

    def tool_call(self, index: int, call: object, arguments: str) -> None:
        """Part of a call, which becomes usable when its JSON arguments close."""
        self.produced = True
        if self.calls and not index:
            self.calls.add_arguments(arguments)
        (choice := self.choice(index)).add_tool_call(call, arguments, self.now)
        self.had_usable = self.had_usable or choice.usable_at is not None
        if self.keep_characters:
            self._count_kept(arguments)

    def result(self, index: int = 0) -> None:
        """Usable output that is not text, such as an embedding or audio."""
        self.produced = self.had_usable = True
        self.choice(index).add_result(self.now)

    def unusable_output(self) -> None:
        """Something was generated that is neither reasoning nor answer, such as a special token."""
        self.produced = True

    def finish(self, index: int, reason: str | None) -> None:
        self.understood = True
        self.finish_reason = short_text(reason, 40) or self.finish_reason
        if reason and reason.lower() in _ABORT_REASONS:
            self.fail(ENGINE_ABORT)
        self._finish(self.choices.get(index) or self.choice(index), reason)

    def close(self) -> None:
        """The dialect's end marker."""
        if self.closed_at is None:
            self.closed_at = self.now
        if (seen := len(self.choices)) > self._finished_choices:
            for choice in islice(reversed(self.choices.values()), seen - self._closed_choices):
                self._finish(choice, self.finish_reason)
        self._closed_choices = seen

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def report(self, usage: Usage, index: int | None = None) -> None:
        """Counts for one choice, or with no index for the whole reply."""
        by_choice = self._usage_by_choice
        if usage.input == 0:  # No prompt is that short, so it was not counted.
            usage = Usage(None, usage.cached or None, usage.output, usage.reasoning)
        if index is None:
            self._whole_usage = self._whole_usage.updated(usage)
        elif index in by_choice or len(by_choice) < _MAX_CHOICES:
            by_choice[index] = by_choice.get(index, NO_USAGE).updated(usage)
        self._total_usage = None if by_choice else self._whole_usage

    def forget_usage(self) -> None:
        self._usage_by_choice.clear()
        self._whole_usage = self._total_usage = NO_USAGE

    def choice(self, index: int) -> Choice:
        if index not in self.choices:
            if len(self.choices) >= _MAX_CHOICES:
                return next(reversed(self.choices.values()))
            ask, keeps = self.ask, self.keep_characters
            self.choices[index] = Choice(
                Text([] if keeps else None),
                Text([] if keeps else None),
                self._thinking,
                JsonProgress() if ask.wants_json else None,
                InlineCalls() if ask.offers_tools else None,
            )
        return self.choices[index]

    @property
    def usage(self) -> Usage:
        if self._total_usage is None:
            summed = _sum_of_choices(self._usage_by_choice, self.ask.choices_per_prompt)
            self._total_usage = summed.updated(self._whole_usage)
        return self._total_usage

    @property
    def first_usable_at(self) -> float | None:
        if not self.had_usable:
            return None
        first = None
        for choice in self.choices.values():
            if (at := choice.usable_at) is not None and (first is None or at < first):
                first = at
        return first

    @property
    def seen_choices_finished(self) -> bool:
        return 0 < self._finished_choices == len(self.choices)

    @property
    def every_choice_finished(self) -> bool:
        return len(self.choices) >= self.ask.choices and self.seen_choices_finished

    @property
    def lacks_a_choice(self) -> bool:
        """One that was asked for never came, and not because the engine ignores `n`."""
        seen, ask = len(self.choices), self.ask
        if not 0 < seen < min(ask.choices, _MAX_CHOICES) or self.condensed or self.unreadable:
            return False
        one_for_each_prompt = seen == ask.prompts and max(self.choices) < seen
        return self.closed_at is None or not one_for_each_prompt

    @property
    def characters(self) -> int:
        return sum(choice.characters for choice in self.choices.values())

    @property
    def is_plainly_complete(self) -> bool:
        """It was read to its end, and its one choice is usable and whole."""
        choice, ask = self.choices.get(0), self.ask
        if choice is None or self.closed_at is None or ask.prompts * ask.choices_per_prompt > 1:
            return False
        in_doubt = self.failure or self.no_generation or self.unreadable or choice.cut
        return not in_doubt and len(self.choices) == 1 and choice.usable_at is not None

    @property
    def stopped_short(self) -> bool:
        """Nothing read so far would be a proper end, were the body to end here."""
        # Not every choice: an engine may ignore `n`, and some dialects have no end marker.
        ended = self.closed_at is not None or self.seen_choices_finished
        return not (ended or self.unreadable or self.failure)

    @property
    def reasoning_seen(self) -> bool:
        return any(map(_reasoning_characters, self.choices.values()))

    def _finish(self, choice: Choice, reason: str | None) -> None:
        # After a failure, an end does not show that open reasoning or an open call was whole.
        if self.failure is None and not choice.finished:
            last_at = self.pace.last_at
            reason = reason and reason.lower()
            choice.finish(reason, self.now if self.produced or last_at is None else last_at)
            self._finished_choices += 1
            self.had_usable = self.had_usable or choice.usable_at is not None

    def _count_kept(self, text: str) -> None:
        self.keep_characters = max(0, self.keep_characters - len(text))
        if not self.keep_characters:
            for choice in self.choices.values():
                choice.answer.parts = choice.reasoning.parts = None


def _newer(old: int | None, new: int | None) -> int | None:
    if new is None or not 0 <= new < _IMPLAUSIBLE_COUNT:
        return old
    # Some servers fill in a zero for what an event does not restate.
    return new or old or 0


def _sum_of_choices(by_choice: dict[int, Usage], choices_per_prompt: int) -> Usage:
    """Each choice has its own output, but the choices of one prompt share its input."""
    prompts = {index // choices_per_prompt: usage for index, usage in by_choice.items()}.values()
    return Usage(
        input=_sum([usage.input for usage in prompts]),
        cached=_sum([usage.cached for usage in prompts]),
        output=_sum([usage.output for usage in by_choice.values()]),
        reasoning=_sum([usage.reasoning for usage in by_choice.values()]),
    )


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
