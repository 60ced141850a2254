"""`sidecar doctor`: is the upstream usable, what is it, and what can be measured behind it?"""

import contextlib
import os
from dataclasses import dataclass, field

from sidecar.clock import SystemClock
from sidecar.config import Config, Upstream
from sidecar.config.schema import Engine
from sidecar.probes.client import NoAnswerError, UpstreamClient
from sidecar.probes.doctor_evidence import gather
from sidecar.probes.doctor_findings import Finding, findings, gpu_finding
from sidecar.probes.health import health_path, is_ready
from sidecar.probes.identify import identify
from sidecar.probes.metrics_page import MetricsPage
from sidecar.probes.runner import gpu_probe


@dataclass
class Diagnosis:
    """The result for one upstream. `model` and `generation` can hold the engine's own text."""

    upstream: str
    # None when it says that it is ready, and nothing shows whether it generates.
    usable: bool | None = False
    problem: str | None = None
    engine: Engine | None = None
    version: str | None = None
    model: str | None = None
    generation: str | None = None
    warning: str | None = None
    findings: dict[str, Finding] = field(default_factory=dict)


async def diagnose(config: Config, model: str | None, generate: bool) -> list[Diagnosis]:
    """One for each upstream. Raises UnknownModelError if one has no such `model`."""
    return [await _diagnose(config, upstream, model, generate) for upstream in config.upstreams]


async def _diagnose(
    config: Config, upstream: Upstream, model: str | None, generate: bool
) -> Diagnosis:
    diagnosis = Diagnosis(str(upstream.url))
    if upstream.url.base_path.endswith("/v1"):
        diagnosis.warning = (
            "the sidecar puts this URL's path before each request's own, so a client that sends "
            "/v1/models would reach /v1/v1/models. Leave /v1 out of one of the two"
        )
    client = UpstreamClient(upstream)
    diagnosis.problem = await _problem(client, upstream.engine, diagnosis)
    if diagnosis.problem:
        return diagnosis
    page = MetricsPage(upstream, config.probes.engine_metrics_url, os.environ)
    evidence = await gather(client, page, diagnosis.engine or "unknown", model, generate)
    diagnosis.model = evidence.model
    diagnosis.generation = evidence.generation
    diagnosis.findings = findings(evidence, config, upstream) | {"gpu": await _gpu(config)}
    if evidence.generation_broke:
        diagnosis.problem = "it says that it is ready, but did not generate"
    elif evidence.sample or evidence.serves_others:
        diagnosis.usable = True
    else:
        diagnosis.usable = None
        diagnosis.problem = (
            "it says that it is ready, as a frozen engine also does, and was not seen to generate"
        )
    return diagnosis


async def _gpu(config: Config) -> Finding:
    probe = gpu_probe(config, SystemClock(), os.environ)
    with contextlib.closing(probe):
        reading = await probe.read() if config.probes.gpu else None
    return gpu_finding(config, reading, probe.inventory)


async def _problem(
    client: UpstreamClient, configured: Engine | None, diagnosis: Diagnosis
) -> str | None:
    # As in the health probe, a server may drop or ignore routes that it lacks and still be ready.
    with contextlib.suppress(NoAnswerError):
        if identity := await identify(client, configured):
            diagnosis.engine, diagnosis.version = identity.engine, identity.version
    path = health_path(diagnosis.engine)
    try:
        reply = await client.get(path)
    except NoAnswerError as error:
        return f"cannot reach it: {error}"
    if not is_ready(diagnosis.engine, reply):
        return f"it is not ready: {path} answered {reply.status}. It may be loading a model"
    return None
