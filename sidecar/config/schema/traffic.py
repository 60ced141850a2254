"""Settings that sort traffic into classes, teams and tasks, and say what each is promised."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from sidecar.config.schema.section import (
    ClassName,
    ConfigSection,
    Count,
    CountOrZero,
)
from sidecar.config.values import Duration, OptionalText

# The teams that the sidecar names by itself.
ANONYMOUS, OTHER_TEAMS, NOBODY, UNNAMED_PREFIX = "anonymous", "other", "nobody", "key-"


class Targets(ConfigSection, frozen=True, kw_only=True):
    wait: Duration | None = None
    """A request should wait no longer than this before the engine starts work on it."""
    first_token: Duration | None = None
    """A stream's first output of any kind should come within this time of submission."""
    first_usable: Duration | None = None
    """A stream's first answer text or whole tool call should come within this time of submission.
    Reasoning does not count as usable."""
    tpot: Duration | None = None
    """A stream's mean time for each output token after the first should be at most this."""
    silence: Duration | None = None
    """No pause in a stream's output should be longer than this."""
    completion: Duration | None = None
    """The whole reply should have come within this time of submission."""

    def by_objective(self) -> dict[str, float]:
        return {k: float(v) for k, v in msgspec.structs.asdict(self).items() if v is not None}


class StoppingRule(ConfigSection, frozen=True, kw_only=True):
    after: Duration
    """The rule acts once the class has been failing for this long. A class is failing while it
    misses more than its goal allows, or has a request queued past its `wait` target."""
    action: Literal["pause", "shed"] = "pause"
    """With `pause` the lower classes' requests stay in the queue, and with `shed` they are
    refused."""
    resume_after: Duration = Duration(60)
    """The lower classes resume after this much time in which the class has missed no more than half
    of what its goal allows."""


class RequestClass(ConfigSection, frozen=True, kw_only=True):
    goal: Annotated[float, Meta(gt=0, lt=1)] = 0.95
    """This share of the class's requests should meet its targets. It is above 0 and below 1."""
    priority: int = 20
    """A class with a higher number is a higher class: it leaves the queue first, and is refused
    last."""
    targets: Targets = Targets()
    """These are the times that a request should meet. One that is unset is not judged, and `off`
    removes a default one."""
    task_completion: Duration | None = None
    """A task, which is all the calls that serve one job, should have its result within this
    time."""
    tasks_end_by_api: bool = False
    """A task has a result only once the application ends it through the admin API. Use this for
    jobs that are submitted and then polled for. A task that goes idle first is missed."""
    excuse_abandonment_within: Duration | None = None
    """A request whose client leaves within this time is not counted as a miss. That suits
    autocomplete, where each keystroke abandons a request."""
    reserved_slots: CountOrZero = 0
    """No other class may take this many slots, even while they are idle. If the limit falls to the
    number reserved, the other classes get none."""
    max_slots: Count | None = None
    """The class may run at most this many requests at once. This works without a concurrency limit
    too."""
    spare_only: bool = False
    """The class starts a request only when no other class has one that could start, and it gains
    nothing from `admission.ageing`."""
    max_wait: Duration | None = None
    """This replaces `admission.max_wait` for the class."""
    stopping_rule: StoppingRule | None = None
    """While this class is failing, the rule stops every class of a lower priority."""


# As a file would write them, because a file's classes are laid over these key by key.
DEFAULT_CLASSES = {
    "interactive": {
        "goal": 0.99,
        "priority": 30,
        "targets": {"wait": "5s", "first_token": "10s", "silence": "30s", "completion": "10m"},
    },
    "long_running": {
        "goal": 0.95,
        "priority": 20,
        "targets": {"wait": "60s", "silence": "2m", "completion": "30m"},
    },
    "batch": {"goal": 0.95, "priority": 10, "targets": {"completion": "1h"}},
}


class ClassRule(ConfigSection, frozen=True, kw_only=True):
    class_name: ClassName = field(name="class")
    """A request that meets every condition of the rule gets this class."""
    route: str | None = None
    """The request's path must match this, where `*` matches any text."""
    model: str | None = None
    """The request's model must match this, where `*` matches any text."""
    stream: bool | None = None
    """The request must stream, or with `false` must not."""
    min_input_tokens: Count | None = None
    """The prompt must be estimated at this many tokens or more."""
    max_input_tokens: Count | None = None
    """The prompt must be estimated at this many tokens or fewer."""
    credential_sha256: str | None = None
    """The request's API key must have this SHA-256, which `printf %s KEY | sha256sum` prints."""
    headers: dict[str, str] = {}
    """Each of these headers must match its value, where `*` matches any text. A caller can write
    any header, so raise a class this way only if your front proxy sets the header."""


class TeamSettings(ConfigSection, frozen=True, kw_only=True):
    credential_sha256: list[str] = []
    """This lists the SHA-256 of each of the team's API keys, which `sidecar teams NAME` prints. A
    short key can be guessed from its hash, so keep the file private."""
    headers: dict[str, str] = {}
    """A request must have these headers with exactly these values. They count only from
    `trusted_proxies`. Teams with headers are tried first, in the order given."""
    class_name: ClassName | None = field(default=None, name="class")
    """The team's requests get this class, whatever `class_rules` say."""
    weight: Annotated[float, Meta(ge=0.001, le=1000)] = 1
    """This is the team's share of slot time beside the other teams that are waiting in a class."""
    max_slots: Count | None = None
    """The team may run at most this many requests at once, over all classes. This works without a
    concurrency limit too."""

    def is_unnamed(self, name: str) -> bool:
        """Whether these are the settings of a team under the name that the sidecar gave it."""
        is_given = name == ANONYMOUS or re.fullmatch(UNNAMED_PREFIX + "[0-9a-f]{8}", name)
        return bool(is_given) and not (self.credential_sha256 or self.headers)


class TaskSettings(ConfigSection, frozen=True, kw_only=True):
    header: OptionalText | None = None
    """Requests with the same value in this header are one task, as with `X-Sidecar-Task`."""
    from_trace_id: bool = False
    """Requests that name no task are joined by the trace id in their `traceparent`."""
    infer: bool = True
    """A reply that ends in tool calls, and the request that brings their results, are joined into
    one task with no header."""
    idle: Duration = Duration(5 * 60)
    """A task ends after this long with no call. Set it above the longest pause between a job's
    calls."""
