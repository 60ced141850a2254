"""Hands a sidecar what its engine probe would have read."""

from sidecar.observers import Reading, Sample


async def start(rig, **settings):
    """With the real probe off, so that it reads nothing between a test's own readings."""
    await rig.start(probes={"engine": False}, **settings)
    await rig.ready()


def read(rig, engine, samples):
    upstream = rig.sidecar.upstreams[0]
    upstream.engine = engine or upstream.engine
    rig.sidecar.observers.probed(Reading("engine", True, 0, samples, 10, upstream.name))


def gauges(rig, waiting, running, engine=None, tokens=0):
    values = {
        "engine_waiting_requests": waiting,
        "engine_running_requests": running,
        "engine_output_tokens_total": tokens,
    }
    read(rig, engine, [Sample(name, {"upstream": "engine"}, n) for name, n in values.items()])


def no_answer(rig, after):
    rig.sidecar.observers.probed(Reading("engine", False, after, [], 10, "engine"))


def loaded_models(rig, *names):
    labels = [{"upstream": "engine", "model": f"{name}:latest", "memory": "gpu"} for name in names]
    read(rig, "ollama", [Sample("engine_loaded_model_bytes", each, 1) for each in labels])
