"""A request's token counts: the engine's if it gave them, else a tokenizer's, else an estimate."""

from sidecar.config.schema import Price
from sidecar.record import Record, TokenSource
from sidecar.stream.ask import CHARACTERS_PER_TOKEN
from sidecar.stream.reply import Reply
from sidecar.stream.usage import Usage


def lacks_counts(reply: Reply) -> bool:
    """The engine did some work, and did not say how much."""
    usage = reply.usage
    worked = reply.pace.events or reply.unreadable or usage.input or usage.output
    return bool(worked) and (usage.input is None or usage.output is None)


def best_counts(reply: Reply, counted: Usage | None) -> tuple[Usage, TokenSource]:
    """The source named is the weakest that any of the counts came from."""
    reported = reply.usage
    if not reported.reasoning and reply.reasoning_seen:
        # Ollama reports 0 whatever happened. The split is known only if there was no answer.
        answered = any(c.answer.characters or c.usable_at for c in reply.choices.values())
        reported = reported._replace(reasoning=None if answered else reported.output)
    if not lacks_counts(reply):
        known = reported.input is not None and reported.output is not None
        return (reported, TokenSource.REPORTED) if known else (Usage(), TokenSource.UNKNOWN)
    fallback = counted or _estimate(reply)
    if reply.unreadable or reported.output is not None:
        fallback = Usage(input=fallback.input)
    usage = fallback.updated(reported)
    if usage == reported:
        return usage, TokenSource.UNKNOWN if usage == Usage() else TokenSource.REPORTED
    return usage, TokenSource.TOKENIZER if counted else TokenSource.ESTIMATED


def _estimate(reply: Reply) -> Usage:
    reasoning = sum(choice.reasoning.characters for choice in reply.choices.values())
    characters = reasoning + sum(choice.answer.characters for choice in reply.choices.values())
    # An event holds at least one token, and may hold many.
    output = max(reply.pace.events, round(characters / CHARACTERS_PER_TOKEN))
    return Usage(
        input=reply.ask.input_estimate,
        output=output,
        reasoning=round(output * reasoning / characters) if reasoning else None,
    )


def charge_for(record: Record, price: Price) -> float | None:
    """As exact as the record's token counts are."""
    if record.input_tokens is None and record.output_tokens is None:
        return None
    read = record.input_tokens or 0
    return price.of(read, record.output_tokens or 0, min(record.cached_tokens or 0, read))
