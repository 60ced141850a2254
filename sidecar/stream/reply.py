"""What the engine has produced so far, and when. Dialects translate their events into its verbs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice

from sidecar.record import Cause, short_text
from sidecar.stream.ask import Ask
from sidecar.stream.choice import Choice, ChoiceTotals
from sidecar.stream.engine_times import EngineTimes
from sidecar.stream.errors import ENGINE_ABORT, Failure
from sidecar.stream.think_tags import Thinking
from sidecar.stream.usage import NO_USAGE, Usage, sum_of_choices

_MAX_CHOICES = 4096
_ABORT_REASONS = frozenset(
    {"abort", "aborted", "error", "cancelled", "server_error", "insufficient_system_resource"}
    | {"network_error", "timeout"}
)


class Pace:
    """The timing of output events. Gaps leave out the time that a slow client held things up."""

    __slots__ = (
        "_unread_for",
        "_unread_gap",
        "events",
        "first_at",
        "gap_counts",
        "gap_edges",
        "gap_sum",
        "last_at",
        "longest_gap",
        "quiet_since",
    )

    def __init__(self, gap_edges: Sequence[float]) -> None:
        self.gap_edges = gap_edges
        self.events = 0
        self.first_at: float | None = None
        self.last_at: float | None = None
        # The last sign of progress, moved later by any hold since.
        self.quiet_since: float | None = None
        self.longest_gap = 0.0
        self.gap_sum = 0.0
        self.gap_counts = [0] * (len(gap_edges) + 1)
        # While an event is arriving: how far its bytes have moved `quiet_since`, and their gaps.
        self._unread_for: float | None = None
        self._unread_gap = 0.0

    def output(self, now: float) -> None:
        if self.first_at is None or self.quiet_since is None:
            self.first_at = now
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


class Reply:
    def __init__(
        self,
        ask: Ask,
        thinking: Thinking = Thinking.AUTO,
        gap_edges: Sequence[float] = (),
        keep_characters: int = 0,
    ) -> None:
        self.ask = ask
        self.pace = Pace(gap_edges)
        self.choices: dict[int, Choice] = {}
        # Set by the reader: the time of the event being read, and whether it held any output.
        self.now = 0.0
        self.produced = False
        # The event held something else that was read, such as an end or a total.
        self.understood = False
        self.model: str | None = None
        # When the role frame came, which engines send with their first output, even a hidden one.
        self.opened_at: float | None = None
        # Set by the reader: when the first bytes of a whole reply came.
        self.answered_at: float | None = None
        self.engine_times = EngineTimes()
        self.finish_reason: str | None = None
        self.closed_at: float | None = None
        self.failure: Failure | None = None
        self.no_generation: Cause | None = None
        self.reasoning_hidden = ask.hides_reasoning
        # Bytes have come, and cannot be read. In flight, output that can be read clears it again.
        self.unreadable = False
        self.skipped_events = 0
        self.may_have_missed_output = False
        # Some of it was too large to keep, so choices may be missing, or with `lost_text` text.
        self.condensed = self.lost_text = False
        self.usage_is_estimated = False
        self.first_event_characters = 0
        self._thinking = thinking
        self._totals = ChoiceTotals()
        self._closed_choices = 0
        self._keep_characters = keep_characters
        self._whole_usage = NO_USAGE
        self._usage_by_choice: dict[int, Usage] = {}
        # None until it has been worked out again from those two.
        self._total_usage: Usage | None = NO_USAGE

    def open(self) -> None:
        """A role frame. If several come before any output, the earlier ones were keep-alives."""
        if self.pace.first_at is None:
            self.opened_at = self.now

    def report_times(self, times: EngineTimes) -> None:
        load = self.engine_times.load if times.load is None else times.load
        self.engine_times = times._replace(load=load, at=self.answered_at or self.now)

    def text(self, index: int, text: str) -> None:
        self.produced = True
        (self.choices.get(index) or self.choice(index)).add_text(text, self.now)
        if self._keep_characters:
            self._count_kept(text)

    def reasoning(self, index: int, text: str) -> None:
        self.produced = True
        self.choice(index).add_reasoning(text)
        if self._keep_characters:
            self._count_kept(text)

    def tool_call(self, index: int, call: object, arguments: str) -> None:
        """Part of a call, which becomes usable when its JSON arguments close."""
        self.produced = True
        self.choice(index).add_tool_call(call, arguments, self.now)
        if self._keep_characters:
            self._count_kept(arguments)

    def result(self, index: int = 0) -> None:
        """Usable output that is not text, such as an embedding or audio."""
        self.produced = True
        self.choice(index).add_result(self.now)

    def unusable_output(self) -> None:
        """Something was generated that is neither reasoning nor answer, such as a special token."""
        self.produced = True

    def finish(self, index: int, reason: str | None) -> None:
        self.understood = True
        self.finish_reason = short_text(reason, 40) or self.finish_reason
        if reason and reason.lower() in _ABORT_REASONS:
            self.fail(ENGINE_ABORT)
        self._finish(self.choice(index), reason)

    def close(self) -> None:
        """The dialect's end marker."""
        if self.closed_at is None:
            self.closed_at = self.now
        for choice in islice(
            reversed(self.choices.values()), len(self.choices) - self._closed_choices
        ):
            self._finish(choice, self.finish_reason)
        self._closed_choices = len(self.choices)

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def report(self, usage: Usage, index: int | None = None) -> None:
        """Counts for one choice, or with no index for the whole reply."""
        by_choice = self._usage_by_choice
        if usage.input == 0:  # No prompt is that short, so it was not counted.
            usage = usage._replace(input=None, cached=usage.cached or None)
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
            self.choices[index] = Choice(
                self._thinking,
                self._totals,
                wants_json=self.ask.wants_json,
                offers_tools=self.ask.offers_tools,
                keep_text=self._keep_characters > 0,
            )
        return self.choices[index]

    @property
    def usage(self) -> Usage:
        if self._total_usage is None:
            summed = sum_of_choices(self._usage_by_choice, self.ask.choices_per_prompt)
            self._total_usage = summed.updated(self._whole_usage)
        return self._total_usage

    @property
    def first_usable_at(self) -> float | None:
        # Asked after each event of reasoning.
        if not self._totals.had_usable:
            return None
        first = None
        for choice in self.choices.values():
            if (at := choice.usable_at) is not None and (first is None or at < first):
                first = at
        return first

    @property
    def seen_choices_finished(self) -> bool:
        return 0 < self._totals.finished == len(self.choices)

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
    def stopped_short(self) -> bool:
        """Nothing read so far would be a proper end, were the body to end here."""
        # Not every choice: an engine may ignore `n`, and some dialects have no end marker.
        ended = self.closed_at is not None or self.seen_choices_finished
        return not (ended or self.unreadable or self.failure)

    @property
    def reasoning_seen(self) -> bool:
        return any(choice.reasoning.characters for choice in self.choices.values())

    def _finish(self, choice: Choice, reason: str | None) -> None:
        # After a failure, an end does not show that open reasoning or an open call was whole.
        if self.failure is None:
            last_at = self.pace.last_at
            reason = reason and reason.lower()
            choice.finish(reason, self.now if self.produced or last_at is None else last_at)

    def _count_kept(self, text: str) -> None:
        self._keep_characters = max(0, self._keep_characters - len(text))
        if not self._keep_characters:
            for choice in self.choices.values():
                choice.answer.parts = choice.reasoning.parts = None
