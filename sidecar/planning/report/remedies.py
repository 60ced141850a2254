"""The advice that a report gives for each cause of lateness that is not an incident."""

_BY_PART = {
    "waiting": (
        "More work arrives than can start. Add a replica, move batch work off the peak, or let"
        " urgent classes go first. `sidecar ramp` finds how much this server can take."
    ),
    "prefill": (
        "Reading the prompts takes the time. Shorten them, put what they share first and turn on"
        " the engine's prefix cache, or use a GPU with more compute. A longer queue will not help."
    ),
    "generation": (
        "Writing the output takes the time. Cap output and reasoning length, lower"
        " `max_concurrency` so that each stream runs faster, or use a smaller or quantised model."
    ),
    "between_calls": (
        "The time goes outside the model, in tools, retrieval or the application. Speed those up"
        " or run calls in parallel. More GPUs will not help."
    ),
    "unsplit": (
        "The record cannot tell the engine's queue from its work. Stream the requests, turn on the"
        " engine's metrics, or set `max_concurrency` to its slots so that the wait is measured."
    ),
    "failures": "They failed, and were not merely slow. Start from the causes under Outcomes.",
    "engine_down": (
        "The engine was down or restarting, or cut its connections, and its backlog followed. Read"
        " why in its log. If it was planned, choose a quiet time or drain the engine first."
    ),
    "model_loading": (
        "They met a model load, or the backlog that it left. Load the model before traffic comes,"
        " and keep it in memory."
    ),
    "no_output": (
        "The record does not say why: the engine may have been frozen or restarting, or the queue"
        " paused. Read the engine's log for that time."
    ),
    "sidecar_restart": (
        "The sidecar stopped under them. Give it longer to drain, or read its log if it died."
    ),
}
# By where most of the wait was, or by the commonest outcome.
_BY_DETAIL = {
    "before_s": (
        "The wait came before the attempt that counted: failed attempts, back-off or a front proxy."
        " Mend what makes first attempts fail before adding capacity."
    ),
    "engine_wait_s": (
        "Requests queue inside the engine, where classes mean nothing. Set `max_concurrency` to its"
        " slots so that urgent work goes first, and add slots or a replica if all of it is urgent."
    ),
    "rejected": (
        "They were shed. Add capacity or an overflow, or raise the queue's limits if their callers"
        " would rather wait. The causes under Outcomes name the limit."
    ),
    "unusable": (
        "They ended with nothing usable. Raise the token limit, or cap reasoning, as the causes"
        " under Outcomes suggest."
    ),
}


def remedy(part: str, detail: str | None = None) -> str:
    return _BY_DETAIL.get(detail or "", _BY_PART[part])
