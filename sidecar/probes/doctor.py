"""`sidecar doctor`: is the upstream usable, what is it, and what can be measured behind it?"""

import contextlib
import os
from dataclasses import dataclass, field

from sidecar.clock import SystemClock
from sidecar.config import Config, Upstream
from sidecar.config.schema import Engine
from sidecar.observers import ModelList, UpstreamStatus
from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.doctor_evidence import UnknownModelError, gather
from sidecar.probes.doctor_findings import Finding, findings, gpu_finding
from sidecar.probes.doctor_speed import Speed, measure_speed
from sidecar.probes.health import HealthProbe, health_path, is_ready
from sidecar.probes.identify import identify
from sidecar.probes.metrics_page import MetricsPage
from sidecar.probes.runner import gpu_probe
from sidecar.scheduling.models import ModelDirectory


@dataclass
class Diagnosis:
    """The result for one upstream. `model` and `generation` can hold the engine's own text."""

    upstream: str
    # None when it says that it is ready, and nothing shows whether it generates.
    usable: bool | None = False
    problem: str | None = None
    # What must be done before a sidecar is started in front of it.
    fix: str | None = None
    wants_key: bool = False
    engine: Engine | None = None
    version: str | None = None
    model: str | None = None
    generation: str | None = None
    warning: str | None = None
    # With several upstreams, those that are routed to it. None if they are not known.
    models: list[str] | None = None
    findings: dict[str, Finding] = field(default_factory=dict)
    speed: Speed | None = None


async def diagnose(
    config: Config, model: str | None, generate: bool, timed: bool = False
) -> list[Diagnosis]:
    """One for each upstream. Raises UnknownModelError if none serves `model`."""
    upstreams = config.upstreams
    if len(upstreams) == 1:
        return [await _diagnose(config, upstreams[0], model, generate, timed)]
    lists = {each.name: await _list_of(each) for each in upstreams}
    directory = ModelDirectory(upstreams, lists)
    among = directory.serving(model) if model else None
    if among == frozenset():
        raise UnknownModelError(f"no upstream serves {model!r}")
    diagnoses = []
    for upstream in upstreams:
        tried = model if among is None or upstream.name in among else None
        diagnosis = await _diagnose(config, upstream, tried, generate, timed)
        diagnosis.models = directory.models_of(upstream.name)
        if diagnosis.findings:
            _add_routing(diagnosis, upstream, directory, lists[upstream.name])
        diagnoses.append(diagnosis)
    return diagnoses


async def _list_of(upstream: Upstream) -> ModelList | None:
    """As the sidecar would learn it."""
    status = UpstreamStatus(upstream.name)
    await HealthProbe(upstream, status, SystemClock(), logs=False).refresh()
    return status.model_list


def _add_routing(
    diagnosis: Diagnosis, upstream: Upstream, directory: ModelDirectory, listed: ModelList | None
) -> None:
    if diagnosis.models is None:
        fixes = ("set `models` for this upstream", "set its api_key_env, if its list needs a key")
        detail = (
            "its models are not known, so it gets every model that no other upstream lists, and"
            " none that another does. If it lacks one of those, those requests fail"
        )
        diagnosis.findings["routing"] = Finding("no", detail, fixes)
        if diagnosis.usable:
            diagnosis.usable, diagnosis.problem = None, "its models are not known"
    elif missing := directory.refused_by_engine(upstream.name, listed):
        detail = f"the config gives it {', '.join(missing)}, which it does not list"
        diagnosis.findings["routing"] = Finding("no", detail, ("correct its `models`",))
        diagnosis.usable, diagnosis.problem = False, "it lacks a model that is routed to it"
        diagnosis.fix = "Correct the upstream's `models` in the config"
    elif directory.has_only_replicas:
        detail = "all the upstreams have the same models, so any of them may get any request"
        diagnosis.findings["routing"] = Finding("yes", detail)
    else:
        detail = f"it gets the requests for {', '.join(diagnosis.models) or 'no model'}"
        diagnosis.findings["routing"] = Finding("yes", detail)


async def _diagnose(
    config: Config, upstream: Upstream, model: str | None, generate: bool, timed: bool
) -> Diagnosis:
    diagnosis = Diagnosis(str(upstream.url))
    if upstream.url.base_path.endswith("/v1"):
        diagnosis.warning = (
            "the sidecar puts this URL's path before each request's own, so a client that sends "
            "/v1/models would reach /v1/v1/models. Leave /v1 out of one of the two"
        )
    client = UpstreamClient(upstream)
    await _check_health(client, upstream, diagnosis)
    if diagnosis.problem:
        return diagnosis
    page = MetricsPage(upstream, config.probes.engine_metrics_url, os.environ)
    evidence = await gather(client, page, diagnosis.engine or "unknown", model, generate)
    diagnosis.model = evidence.model
    diagnosis.generation = evidence.generation
    diagnosis.findings = findings(evidence, config, upstream) | {"gpu": await _gpu(config)}
    if evidence.generation_broke:
        diagnosis.problem = "it says that it is ready, but did not generate"
        diagnosis.fix = "Look in the engine's log for why, and restart it if it is frozen"
    elif evidence.sample or evidence.serves_others:
        diagnosis.usable = True
    else:
        diagnosis.usable = None
        diagnosis.problem = (
            "it says that it is ready, as a frozen engine also does, and was not seen to generate"
        )
    if diagnosis.findings["access"].available != "yes" and not evidence.sample:
        diagnosis.wants_key = True
        diagnosis.fix = diagnosis.fix or _key_fix(upstream)
    # Only after a first reply, which has warmed the model.
    if timed and evidence.sample and evidence.model:
        diagnosis.speed = await measure_speed(upstream, evidence.model)
    return diagnosis


def _key_fix(upstream: Upstream) -> str:
    if upstream.api_key_env:
        return f"Put a key that the engine accepts in the variable {upstream.api_key_env}"
    if upstream.url.authorization:
        return "Correct the user and password in the URL"
    return "The engine wants a key. Put it in a variable, and name that as its api_key_env"


async def _gpu(config: Config) -> Finding:
    probe = gpu_probe(config, SystemClock(), os.environ)
    with contextlib.closing(probe):
        reading = await probe.read() if config.probes.gpu else None
    return gpu_finding(config, reading, probe.inventory)


async def _check_health(client: UpstreamClient, upstream: Upstream, diagnosis: Diagnosis) -> None:
    # As in the health probe, a server may drop or ignore routes that it lacks and still be ready.
    with contextlib.suppress(NoAnswerError):
        if identity := await identify(client, upstream.engine):
            diagnosis.engine, diagnosis.version = identity.engine, identity.version
    path = health_path(diagnosis.engine)
    try:
        reply = await client.get(path)
    except NoAnswerError as error:
        diagnosis.problem = f"cannot reach it: {error}"
        diagnosis.fix = (
            "Start the engine or correct its URL. For a certificate of your own, set its ca_file"
            if upstream.url.tls
            else "Start the engine or correct its URL. vLLM usually listens on port 8000,"
            " llama-server on 8080 and Ollama on 11434, and `sidecar fake-engine` simulates one"
        )
        return
    if not is_ready(diagnosis.engine, reply):
        diagnosis.problem = (
            f"it is not ready: {path} answered {reply.status}. It may be loading a model"
        )
        diagnosis.fix = "Wait until the engine's log says that it is ready"
