"""How a request ended. The order of the questions here is the precedence of the answers."""

from sidecar.record import Cause, Outcome, Phase
from sidecar.stream.errors import Failure
from sidecar.stream.reply import Reply

CLIENT_LEFT = Failure(Outcome.ABANDONED, Cause.AWAITING_OUTPUT)
CLIENT_LEFT_UPLOADING = Failure(Outcome.ABANDONED, Cause.UPLOADING)


def judge(reply: Reply, stop: Failure | None, phase: Phase) -> tuple[Outcome, Cause | None]:
    """`stop` is what cut the exchange short, or None if the response's body ended cleanly."""
    # An error that the engine sent explains whatever came after it, such as the client leaving.
    failure = reply.failure
    if failure is None and _reached_end(reply, stop):
        return _judge_output(reply)
    failure = failure or stop or _no_end(reply)
    if failure == CLIENT_LEFT and reply.closed_at is not None:
        return _no_end(reply)
    if failure == CLIENT_LEFT:
        received = reply.first_usable_at is not None or (reply.unreadable and reply.ask.stream)
        return Outcome.CANCELLED if received else Outcome.ABANDONED, Cause(phase)
    if reply.ask.malformed and (reply.failure or failure.outcome is Outcome.UPSTREAM_ERROR):
        return Outcome.CLIENT_ERROR, Cause.MALFORMED_BODY
    return failure


def _reached_end(reply: Reply, stop: Failure | None) -> bool:
    if reply.lacks_a_choice:
        return False
    if reply.closed_at is not None:
        return True
    if stop is None:
        return not reply.stopped_short
    return stop == CLIENT_LEFT and reply.every_choice_finished


def _no_end(reply: Reply) -> Failure:
    began = reply.ask.stream or reply.pace.events
    return Failure(Outcome.UPSTREAM_ERROR, Cause.TRUNCATED if began else Cause.BAD_RESPONSE)


def _judge_output(reply: Reply) -> tuple[Outcome, Cause | None]:
    if reply.no_generation:
        return Outcome.COMPLETED, reply.no_generation
    usable = reply.first_usable_at is not None
    cut = next((choice.cut for choice in reply.choices.values() if choice.cut), None)
    if reply.unreadable or (reply.may_have_missed_output and (cut or not usable)):
        return Outcome.COMPLETED, Cause.UNREADABLE
    if usable:
        return Outcome.COMPLETED, cut
    return Outcome.UNUSABLE, cut or (Cause.REASONING_ONLY if reply.reasoning_seen else Cause.EMPTY)
