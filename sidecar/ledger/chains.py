"""Infers tasks: a reply that calls tools, and the request that brings their results, are one task.

A **step** is such a reply. It is found by the ids of its calls, or else by their names. Engines
repeat ids and clients trim history, so the keyed hashes of a few messages choose among the steps.
"""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from sidecar.ledger.timeline import HistoryHashes, Timeline
from sidecar.record import Hasher, Outcome
from sidecar.stream.conversation import (
    DIALECTS_WITH_TOOLS,
    Conversation,
    ToolCalls,
    read_conversation,
)

# Claude Code's, whose subagents share a session; Codex's; and those of older versions of Codex.
_SESSION_HEADERS = (
    *("x-claude-code-session-id", "x-claude-code-agent-id"),
    *("session-id", "session_id", "conversation_id"),
)
# An id this long is taken to be random. A shorter one may be a count, such as `call_0`.
_RANDOM_ID = 20
_MOST_COMPARED, _MOST_UNENDED = 32, 256
# The one before the latest is kept for a client that repeats a call which we saw complete.
_STEPS_PER_TASK = 2


class Step(msgspec.Struct, eq=False, gc=False):
    task: str
    request: HistoryHashes
    checksum: int
    keys: list[str]
    # A request has brought its results, and has not failed.
    answered: bool = False


class Chains:
    def __init__(
        self,
        hasher: Hasher,
        is_open: Callable[[str, str], bool],
        join_task: Callable[[Timeline], None],
    ) -> None:
        # In a fleet, so that each replica gives a task the same name.
        self.names_by_first_call = False
        # By caller and task, least recently active first.
        self.steps: OrderedDict[tuple[str, str], list[Step]] = OrderedDict()
        self._hasher, self._is_open, self._join_task = hasher, is_open, join_task
        # The inner dicts are ordered sets.
        self._by_key: dict[str, dict[Step, None]] = {}
        self._unended: dict[str, dict[Timeline, None]] = {}
        self._answering: dict[Timeline, Step] = {}

    def arrived(
        self, timeline: Timeline, document: dict[str, Any], caller: str, headers: Mapping[str, str]
    ) -> None:
        """Gives it a task, if it brings the results of tool calls."""
        if timeline.route.dialect.name not in DIALECTS_WITH_TOOLS:
            return
        found = read_conversation(document, offers_tools=timeline.reply.ask.offers_tools)
        if found is None:
            return
        scope = self._scope(caller, headers)
        texts = found.opening, found.turn, found.previous, found.last
        hashes = (None if text is None else self._hasher.digest("message", text) for text in texts)
        timeline.history = history = HistoryHashes(caller, scope, *hashes)
        if found.answers:
            self._continue(timeline, history, found, found.answers)
        self._unended.setdefault(scope, {})[timeline] = None

    def repeated(self, earlier: Timeline, timeline: Timeline) -> None:
        """The sidecar's own retry."""
        if history := earlier.history:
            timeline.history = history
            self._unended.setdefault(history.scope, {})[timeline] = None
            if step := self._answering.pop(earlier, None):
                self._answering[timeline] = step

    def ended(self, timeline: Timeline, caller: str) -> None:
        completed, step = timeline.outcome is Outcome.COMPLETED, self._answering.pop(timeline, None)
        if step and not completed:
            step.answered = False
        is_new = timeline.history is None or self._forget_unended(timeline, timeline.history)
        if is_new and timeline.reply.calls and (completed or timeline.hints.task):
            history = timeline.history or HistoryHashes(caller, self._scope(caller, {}))
            self._add_step(timeline, history)

    def restore(self, step: Step) -> None:
        """Another sidecar's, unless it is here already."""
        known = self.steps.get((step.request.caller, step.task), ())
        if not any((each.keys, each.request) == (step.keys, step.request) for each in known):
            self._keep(step)

    def advance(self) -> None:
        while self.steps and not self._is_open(*(oldest := next(iter(self.steps)))):
            for step in self.steps.pop(oldest):
                self._unindex(step)

    def _scope(self, caller: str, headers: Mapping[str, str]) -> str:
        return self._hasher.digest("chain", caller, *(headers.get(h, "") for h in _SESSION_HEADERS))

    def _continue(
        self, timeline: Timeline, history: HistoryHashes, found: Conversation, calls: ToolCalls
    ) -> None:
        match = max(self._matches(history, calls), default=None, key=lambda each: each[0])
        if (match is None or not all(match[0][2:])) and self._add_unended_steps(history.scope):
            match = max(self._matches(history, calls), default=None, key=lambda each: each[0])
        hints = timeline.hints
        hints.task_is_inferred = True
        if match is None:
            hints.task, hints.task_began_unseen = self._name(history, found.first_call_id), True
            return
        self._answering[timeline] = step = match[1]
        hints.task, step.answered = step.task, True
        history.turn = history.turn or step.request.turn

    def _add_unended_steps(self, scope: str) -> bool:
        """A client may act on a finished reply before its stream ends. False if there is none."""
        added = False
        for other in [*islice(self._unended.get(scope, ()), _MOST_UNENDED)]:
            if other.history and other.reply.calls and other.reply.seen_choices_finished:
                self._forget_unended(other, other.history)
                self._add_step(other, other.history)
                added = True
        return added

    def _matches(
        self, history: HistoryHashes, calls: ToolCalls
    ) -> Iterator[tuple[tuple[int, ...], Step]]:
        """The steps that it could follow, newest first, each with how well it fits."""
        for word, is_id in _words(calls):
            key = self._key(history, word, is_id)
            for step in (*self._newest(f"{key} {history.turn}"), *self._newest(key)):
                before = step.request
                same_turn = history.turn is not None and history.turn == before.turn
                follows = history.previous is not None and history.previous == before.last
                same_arguments = calls.checksum == step.checksum
                turn_is_unknown = None in (history.turn, before.turn)
                is_random = is_id and len(word) >= _RANDOM_ID
                if is_id:
                    fits = is_random or turn_is_unknown or follows or same_arguments
                else:
                    fits = follows + same_arguments + turn_is_unknown >= 2
                if (fits or same_turn) and self._is_open(history.caller, step.task):
                    opens_alike = history.opening == before.opening
                    alike = same_arguments, follows, same_turn
                    yield (
                        (is_random, is_id, sum(alike), *alike, opens_alike, not step.answered),
                        step,
                    )

    def _newest(self, key: str) -> Iterator[Step]:
        return islice(reversed(self._by_key.get(key, {})), _MOST_COMPARED)

    def _key(self, history: HistoryHashes, word: str, is_id: bool) -> str:
        return self._hasher.digest("call id" if is_id else "tool name", history.scope, word)

    def _add_step(self, timeline: Timeline, history: HistoryHashes) -> None:
        hints, calls = timeline.hints, timeline.reply.calls
        assert calls
        if hints.task is None:
            name = self._name(history, next(iter(calls.ids), None))
            hints.task = secrets.token_hex(16) if self._is_open(history.caller, name) else name
            hints.task_is_inferred = True
            self._join_task(timeline)
        if not hints.task_is_inferred:
            return
        words = [*_words(calls)]
        if timeline.reply.id and timeline.route.dialect.name == "openai_responses":
            words.append((timeline.reply.id, True))
        keys = [self._key(history, word, is_id) for word, is_id in words]
        keys += [f"{key} {history.turn}" for key in keys]
        self._keep(Step(hints.task, history, calls.checksum, [*dict.fromkeys(keys)]))

    def _keep(self, step: Step) -> None:
        for key in step.keys:
            self._by_key.setdefault(key, {})[step] = None
        steps = self.steps.pop((step.request.caller, step.task), [])
        self.steps[step.request.caller, step.task] = steps
        steps.append(step)
        if len(steps) > _STEPS_PER_TASK:
            self._unindex(steps.pop(0))

    def _name(self, history: HistoryHashes, first_call_id: str | None) -> str:
        if self.names_by_first_call and first_call_id and len(first_call_id) >= _RANDOM_ID:
            return self._hasher.digest("task name", history.scope, first_call_id)
        return secrets.token_hex(16)

    def _forget_unended(self, timeline: Timeline, history: HistoryHashes) -> bool:
        """False if it was made a step before it ended."""
        unended = self._unended.get(history.scope, {})
        if timeline not in unended:
            return False
        del unended[timeline]
        if not unended:
            del self._unended[history.scope]
        return True

    def _unindex(self, step: Step) -> None:
        for key in step.keys:
            del self._by_key[key][step]
            if not self._by_key[key]:
                del self._by_key[key]


def _words(calls: ToolCalls) -> list[tuple[str, bool]]:
    """What a step is found by, and whether each is an id."""
    return [*((each, True) for each in calls.ids), *((name, False) for name in calls.names)]
