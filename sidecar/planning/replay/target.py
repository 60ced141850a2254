"""The server under test: what it is, which model to ask for, and how it counts tokens."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from sidecar import words
from sidecar.config import Config, Upstream, UpstreamUrl
from sidecar.config.schema import Admission, Engine, Retries
from sidecar.planning.errors import PlanningError
from sidecar.planning.replay.prompts import Calibration, Prompts
from sidecar.planning.replay.schedule import ReplayError, ScheduledCall
from sidecar.probes.client import NoAnswerError, ProbeResponse, UpstreamClient
from sidecar.probes.identify import identify, model_entries
from sidecar.stream.ask import dig

_OBEY_IGNORE_EOS: frozenset[Engine] = frozenset({"vllm", "sglang", "llamacpp", "simulated"})
# These take only a limit, and would ignore the field without a word.
_CANNOT_FORCE: frozenset[Engine] = frozenset({"ollama", "tgi"})
# Far enough apart to give the slope to 1%, and short enough for any context.
_CALIBRATION_WORDS = (8, 136)
# The first request may have to load the model.
_CALIBRATION_TIMEOUT = 600.0


class TargetError(PlanningError):
    """The target cannot be used. The message holds nothing that it generated."""


class Target(msgspec.Struct, kw_only=True):
    # Without credentials.
    urls: list[str]
    engine: Engine
    engine_version: str | None
    model: str

    def describe(self) -> str:
        engine = " ".join(filter(None, (self.engine, self.engine_version)))
        where = words.listed(self.urls)
        return f"{self.model} at {where}" + ("" if self.engine == "unknown" else f" ({engine})")


def aimed_at(config: Config, urls: Sequence[str], api_key_env: str | None = None) -> Config:
    """For measuring these servers as they are, without the config's limits, queue or retries."""
    known = {str(upstream.url): upstream for upstream in config.upstreams}
    upstreams = []
    for text in urls:
        try:
            url = UpstreamUrl.parse(text)
        except ValueError as error:
            raise ReplayError(f"--target: {error}") from None
        # The config's entry for the same server has its CA, its key and its engine.
        upstream = known.get(str(url), Upstream(url=url))
        key = api_key_env or upstream.api_key_env
        upstreams.append(replace(upstream, url=url, api_key_env=key, max_concurrency=None))
    classes = {
        name: replace(c, reserved_slots=0, max_slots=None, spare_only=False, stopping_rule=None)
        for name, c in config.classes.items()
    }
    return replace(
        config, upstreams=upstreams, classes=classes, admission=Admission(), retries=Retries()
    )


async def find_target(
    config: Config, environ: Mapping[str, str], model: str | None, likely: Sequence[str | None]
) -> Target:
    """With no `model`: the first `likely` one that it lists, or else its only one."""
    found = [await _look_at(upstream, environ) for upstream in config.upstreams]
    engine, version, listed = found[0]
    model = model or next((name for name in likely if name in listed), None)
    if model is None and len(listed) > 1:
        raise ReplayError(f"the target offers {words.listed(listed, 8)}; choose one with --model")
    if model is None and not listed:
        raise ReplayError(
            "the target lists no model; check that the URL is the server's base, with no "
            "endpoint such as /chat/completions, or name a model with --model"
        )
    urls = [str(upstream.url) for upstream in config.upstreams]
    return Target(urls=urls, engine=engine, engine_version=version, model=model or listed[0])


def uncalibrated(target: Target) -> Calibration:
    return Calibration(forces_length=target.engine in _OBEY_IGNORE_EOS)


async def calibrate(config: Config, environ: Mapping[str, str], target: Target) -> Calibration:
    """Two short requests to each upstream, which warm it up too. They are in no result."""
    found = []
    for upstream in config.upstreams:
        with _client(upstream, environ) as client:
            found.append(await _calibrate(client, upstream, target))
    return found[0]


async def _calibrate(client: UpstreamClient, upstream: Upstream, target: Target) -> Calibration:
    async def ask(count: int, forces: bool) -> ProbeResponse:
        call = ScheduledCall(class_name="", input_tokens=count, output_tokens=1, stream=False)
        body = Prompts(target.model, Calibration(forces)).body(call)
        return await client.post("/v1/chat/completions", body, _CALIBRATION_TIMEOUT)

    few, many = _CALIBRATION_WORDS
    forces = target.engine not in _CANNOT_FORCE
    first = await ask(few, forces)
    if first.status in (400, 422) and forces and target.engine not in _OBEY_IGNORE_EOS:
        forces = False
        first = await ask(few, forces)
    _check(first, upstream, f"a chat request for the model {target.model}")
    replies = (first, await ask(many, forces))
    short, long = (dig(reply.json(), "usage", "prompt_tokens") for reply in replies)
    if type(short) is not int or type(long) is not int or long <= short:
        return Calibration(forces)
    slope = (long - short) / (many - few)
    # A leading space that a template trims would otherwise bend every long prompt by a per cent.
    slope = 1.0 if abs(slope - 1) < 0.02 else slope
    return Calibration(forces, tokens_per_word=slope, fixed_tokens=long - slope * many)


async def _look_at(
    upstream: Upstream, environ: Mapping[str, str]
) -> tuple[Engine, str | None, list[str]]:
    if upstream.api_key_env and not upstream.api_key(environ):
        raise ReplayError("the environment variable that should hold the API key is not set")
    with _client(upstream, environ) as client:
        models = await client.get("/v1/models")
        if models.unavailable or models.status in (401, 403):
            _check(models, upstream, "a request for its models")
        identity = await identify(client, upstream.engine)
    listed = [entry["id"] for entry in model_entries(models)]
    return (identity.engine, identity.version, listed) if identity else ("unknown", None, listed)


def _check(reply: ProbeResponse, upstream: Upstream, what: str) -> None:
    if reply.ok:
        return
    if reply.status in (401, 403):
        advice = "name a variable that holds a valid API key with --api-key-env"
    elif reply.status in (400, 404, 422):
        advice = "check --model, and that it serves /v1/chat/completions"
    else:
        advice = "try again when it is ready and idle"
    raise TargetError(f"{upstream.url} answered {reply.status} to {what}; {advice}")


@contextlib.contextmanager
def _client(upstream: Upstream, environ: Mapping[str, str]) -> Iterator[UpstreamClient]:
    try:
        yield UpstreamClient(upstream, environ=environ)
    except NoAnswerError as error:
        raise TargetError(f"no answer from {upstream.url}: {error}") from None
