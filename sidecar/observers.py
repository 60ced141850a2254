"""What passes between the request path and the parts that watch it. `app.py` joins them."""

from dataclasses import dataclass

from sidecar.config.schema import Engine


@dataclass
class UpstreamStatus:
    """What is known of an upstream. A probe writes it; the proxy, metrics and admin port read it."""

    name: str
    ready: bool = False
    # None until the upstream has answered; "unknown" once it has, as no engine that we know.
    engine: Engine | None = None
    version: str | None = None
    listed_models: frozenset[str] = frozenset()
