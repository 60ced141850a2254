"""A request's token counts: the engine's if it gave them, else a tokenizer's, else an estimate."""

from msgspec.structs import replace

from sidecar.config.schema import Price
from sidecar.record import Record, TokenSource
from sidecar.stream.ask import CHARACTERS_PER_TOKEN
from sidecar.stream.reply import Reply, Usage

# Output was held back if each event carries more tokens than this, or if they come faster than
# this, after a longer time with none. No model at all is as fast as the last.
_MOST_TOKENS_PER_EVENT, _FAST_TOKEN, _IMPOSSIBLE_TOKEN = 5, 1e-3, 1e-4
_BACKLOG_CHARACTERS = 64


def _reported(reply: Reply) -> Usage:
    usage = reply.usage
    return replace(usage, output=None) if usage.output == 0 and reply.characters else usage


def lacks_counts(reply: Reply) -> bool:
    """The engine did some work, and did not say how much."""
    usage = _reported(reply)
    worked = reply.pace.events or reply.unreadable or usage.input or usage.output
    return bool(worked) and (usage.input is None or usage.output is None)


def best_counts(reply: Reply, counted: Usage | None) -> tuple[Usage, TokenSource]:
    """The source named is the weakest that any of the counts came from."""
    reported = _reported(reply)
    if not reported.reasoning and reply.reasoning_seen:
        # Ollama reports 0 whatever happened. The split is known only if there was no answer.
        answered = any(c.answer.characters or c.usable_at for c in reply.choices.values())
        reported = replace(reported, reasoning=None if answered else reported.output)
    if not lacks_counts(reply):
        known = reported.input is not None and reported.output is not None
        source = TokenSource.ESTIMATED if reply.usage_is_estimated else TokenSource.REPORTED
        return (reported, source) if known else (Usage(), TokenSource.UNKNOWN)
    fallback = counted or _estimate(reply)
    if reply.unreadable or reply.lost_text or reported.output is not None:
        fallback = Usage(input=fallback.input)
    usage = fallback.updated(reported)
    if usage == reported:
        return usage, TokenSource.UNKNOWN if usage == Usage() else TokenSource.REPORTED
    return usage, TokenSource.TOKENIZER if counted else TokenSource.ESTIMATED


def _estimate(reply: Reply) -> Usage:
    reasoning = sum(choice.reasoning.characters for choice in reply.choices.values())
    characters = reply.characters
    # An event holds at least one token, and may hold many.
    output = max(reply.pace.events, round(characters / CHARACTERS_PER_TOKEN))
    return Usage(
        input=reply.ask.input_estimate,
        output=output,
        reasoning=round(output * reasoning / characters) if reasoning else None,
    )


def time_per_token(reply: Reply, record: Record, sent_at: float) -> float | None:
    """None unless the pace at which a stream's output came is the pace at which it was made."""
    pace, tokens = reply.pace, record.output_tokens or 0
    hidden = reply.reasoning_hidden or (record.reasoning_tokens and not reply.reasoning_seen)
    if hidden or len(reply.choices) != 1 or min(pace.events, tokens) < 2:
        return None
    if pace.first_at is None or pace.last_at is None:
        return None
    first, characters, in_first = reply.first_event_characters, reply.characters, 1.0
    # A parser may release all that it has held in the first event, and then keep pace.
    if first >= _BACKLOG_CHARACTERS and first * pace.events > 4 * characters:
        in_first = min(max(1.0, tokens * first / max(first, characters)), tokens - 1)
    span = pace.last_at - pace.first_at
    seconds = span / (tokens - in_first)
    bunched = tokens - in_first > _MOST_TOKENS_PER_EVENT * pace.events or seconds < _FAST_TOKEN
    held_back = bunched and pace.first_at - (reply.opened_at or sent_at) > span
    return None if held_back or seconds < _IMPOSSIBLE_TOKEN else seconds


def charge_for(record: Record, price: Price) -> float | None:
    """As exact as the record's token counts are."""
    if record.input_tokens is None and record.output_tokens is None:
        return None
    read = record.input_tokens or 0
    return price.of(read, record.output_tokens or 0, min(record.cached_tokens or 0, read))
